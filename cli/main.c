/* The tilec program: finds the command and runs it. */
#include "cli/command.h"

#include <errno.h>
#include <unistd.h>

#define COMMANDS(X)                                                                                                    \
    X(compile)                                                                                                         \
    X(run)                                                                                                             \
    X(check)                                                                                                           \
    X(bench)                                                                                                           \
    X(tune)                                                                                                            \
    X(build)                                                                                                           \
    X(analyze)                                                                                                         \
    X(schedule)                                                                                                        \
    X(describe)                                                                                                        \
    X(library)

#define X(name) extern const Command name##_command;
COMMANDS(X)
#undef X
#define X(name) &name##_command,
static const Command *const commands[] = {COMMANDS(X)};
#undef X

static void print_overview(FILE *to) {
    fputs("Usage: tilec COMMAND FILE [OPTION]...\n\n"
          "Compiles tile kernels for NVIDIA GPUs, and runs them on a GPU or on its own simulator.\n\n"
          "Commands:\n",
          to);
    for (int i = 0; i < COUNT(commands); i++) fprintf(to, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nPlain `tilec FILE` compiles. `tilec COMMAND --help` gives a command's options, and `tilec --version` the\n"
          "version. The exit status is 0 for success, 1 for a fault in the kernel, its data or a check, and 2 for\n"
          "wrong usage.\n",
          to);
}

static const Command *find_command(const char *name) {
    const char *names[COUNT(commands) + 1] = {0};
    for (int i = 0; i < COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0) return commands[i];
        names[i] = commands[i]->name;
    }
    bool file_or_option = name[0] == '-' || strpbrk(name, "./") || access(name, F_OK) == 0;
    return file_or_option ? NULL : commands[choose("command", name, names)];
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("tilec %s\n", tilec_version());
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        const Command *topic = argc > 2 ? find_command(argv[2]) : NULL;
        topic ? command_help(topic) : print_overview(stdout);
        return EXIT_SUCCESS;
    }
    const Command *named = find_command(argv[1]);
    CommandLine line = named ? command_parse(named, argc - 1, argv + 1) : command_parse(&compile_command, argc, argv);
    return line.command->run(&line);
}

int main(int argc, char **argv) {
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to standard output: %s", strerror(errno));
    return status;
}
