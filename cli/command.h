/* A command, its options, and the command line as parsed for it. A new command is a file and a row in main.c. */
#pragma once

#include "cli/support.h"

/* A group of options is an array that ends in a zeroed one. */
typedef struct {
    const char *name;
    const char *value; /* what the help calls its value; NULL if it takes none */
    const char *help;
    char letter;
} Option;

typedef struct {
    const struct Command *command;
    char **operands;
    int operand_count;
    tilec_setting *options; /* in the order given, by their long names */
    int option_count;
} CommandLine;

typedef struct Command {
    const char *name, *operands;
    const char *summary; /* one line */
    const char *details; /* paragraphs and examples */
    const Option *groups[8];
    int (*run)(const CommandLine *line); /* gives the exit status */
} Command;

/* argv[0] is skipped. Answers --help itself. */
CommandLine command_parse(const Command *command, int argc, char **argv);
void command_help(const Command *command);

/* The option's last value: "" if it takes none, and NULL if it is absent. */
const char *option_text(const CommandLine *line, const char *name);
int64_t option_integer(const CommandLine *line, const char *name, int64_t least, int64_t most, int64_t absent);
double option_float(const CommandLine *line, const char *name, double absent); /* never negative */
/* The value's position in `choices`, which ends in NULL. */
int option_choice(const CommandLine *line, const char *name, const char *const *choices, int absent);

typedef struct {
    tilec_setting *at;
    int count;
} Settings;

/* Every use of an option, with NULL names. */
Settings option_all(const CommandLine *line, const char *name);
/* Every use of an option that takes NAME=VALUE. */
Settings option_settings(const CommandLine *line, const char *name);
/* Splits at the first `=`. The name is NULL if there is none. */
tilec_setting setting_split(const char *text);
/* The position of `text` in `choices`, which ends in NULL; else a usage error that calls it an unknown `what`. */
int choose(const char *what, const char *text, const char *const *choices);
