/* Parses a command's options, and prints its help from the same table. */
#include "cli/command.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>

enum { MAX_OPTIONS = 64, FIRST_LONG_CODE = 256, HELP_COLUMN = 26 };

static const Option help_option = {"help", NULL, "show this text", 'h'};

static int list_options(const Command *command, const Option **options) {
    int count = 0;
    for (const Option *const *group = command->groups; *group; group++)
        for (const Option *option = *group; option->name; option++) options[count++] = option;
    options[count++] = &help_option;
    return count;
}

static void print_option(const Option *option) {
    int column = printf("  %s--%s %s", option->letter ? formatted("-%c, ", option->letter) : "", option->name,
                        option->value ? option->value : "");
    for (const char *text = option->help; *text; column = 0) {
        int length = (int)strcspn(text, "\n");
        printf("%*s%.*s\n", MAX(HELP_COLUMN - column, 1), "", length, text);
        text += length + (text[length] == '\n');
    }
}

void command_help(const Command *command) {
    printf("Usage: tilec %s %s [OPTION]...\n\n%s\n\nOptions:\n", command->name, command->operands, command->details);
    const Option *options[MAX_OPTIONS];
    int count = list_options(command, options);
    for (int i = 0; i < count; i++) print_option(options[i]);
}

CommandLine command_parse(const Command *command, int argc, char **argv) {
    const Option *options[MAX_OPTIONS];
    int count = list_options(command, options);
    struct option longs[MAX_OPTIONS + 1] = {0};
    const char *letters = ":";
    for (int i = 0; i < count; i++) {
        const Option *option = options[i];
        int code = option->letter ? option->letter : FIRST_LONG_CODE + i;
        longs[i] = (struct option){option->name, option->value ? required_argument : no_argument, NULL, code};
        if (option->letter) letters = formatted("%s%c%s", letters, option->letter, option->value ? ":" : "");
    }

    CommandLine line = {command, .options = allocate(argc, sizeof *line.options)};
    for (int code; (code = getopt_long(argc, argv, letters, longs, NULL)) != -1;) {
        if (code == ':') fail_usage("%s needs a value", argv[optind - 1]);
        int i = 0;
        while (i < count && longs[i].val != code) i++;
        if (i == count) {
            const char *given = optopt > 0 && optopt < FIRST_LONG_CODE ? formatted("-%c", optopt) : argv[optind - 1];
            fail_usage("`tilec %s` has no option %s; see `tilec %s --help`", command->name, given, command->name);
        }
        if (options[i] == &help_option) {
            command_help(command);
            leave(EXIT_SUCCESS);
        }
        line.options[line.option_count++] = (tilec_setting){options[i]->name, optarg ? optarg : ""};
    }
    line.operands = argv + optind;
    line.operand_count = argc - optind;
    return line;
}

Settings option_all(const CommandLine *line, const char *name) {
    Settings all = {allocate(line->option_count, sizeof *all.at)};
    for (int i = 0; i < line->option_count; i++)
        if (strcmp(line->options[i].name, name) == 0) all.at[all.count++].value = line->options[i].value;
    return all;
}

const char *option_text(const CommandLine *line, const char *name) {
    Settings all = option_all(line, name);
    return all.count ? all.at[all.count - 1].value : NULL;
}

int64_t option_integer(const CommandLine *line, const char *name, int64_t least, int64_t most, int64_t absent) {
    const char *text = option_text(line, name);
    int64_t value = absent;
    if (text && (!parse_integer(text, &value) || value < least || value > most))
        fail_usage("--%s takes an integer from %" PRId64 " to %" PRId64 ", not `%s`", name, least, most, text);
    return value;
}

double option_float(const CommandLine *line, const char *name, double absent) {
    const char *text = option_text(line, name);
    double value = absent;
    if (text && (!parse_float(text, &value) || !isfinite(value) || value < 0))
        fail_usage("--%s takes a number of 0 or more, not `%s`", name, text);
    return value;
}

int choose(const char *what, const char *text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0) return i;
    const char *list = "";
    for (int i = 0; choices[i]; i++) list = joined(list, ", ", choices[i]);
    fail_usage("unknown %s `%s`; %s%s", what, text, *list ? "choose from " : "there are none", list);
}

int option_choice(const CommandLine *line, const char *name, const char *const *choices, int absent) {
    const char *text = option_text(line, name);
    return text ? choose(formatted("--%s", name), text, choices) : absent;
}

tilec_setting setting_split(const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals) return (tilec_setting){NULL, text};
    return (tilec_setting){formatted("%.*s", (int)(equals - text), text), equals + 1};
}

Settings option_settings(const CommandLine *line, const char *name) {
    Settings all = option_all(line, name);
    for (int i = 0; i < all.count; i++) {
        const char *text = all.at[i].value;
        all.at[i] = setting_split(text);
        if (!all.at[i].name || !*all.at[i].name || !*all.at[i].value)
            fail_usage("--%s takes NAME=VALUE, not `%s`", name, text);
    }
    return all;
}
