#include "server/base/heap.h"
#include "server/cli/cli.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {&serve_command, &inspect_command, &bench_command, &snapshot_command,
                                                 &health_command};

static void print_help(FILE *out) {
    fputs("Usage: hearth COMMAND [ARGUMENTS]\n\nServes models over HTTP, and swaps their weights live.\n\n", out);
    for (size_t i = 0; i < COUNT(commands); i++) fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'hearth COMMAND --help' lists a command's flags, and 'hearth --version' prints the version.\n", out);
}

static bool asks_for_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool run(const struct command *command, int count, char *arguments[], struct error *err) {
    for (int i = 0; i < count; i++)
        if (asks_for_help(arguments[i])) {
            command->print_help();
            return true;
        }
    return command->run(count, arguments, err);
}

int main(int count, char *arguments[]) {
    enum { EXIT_USAGE = 2 };
    heap_configure();
    const char *name = count > 1 ? arguments[1] : "";
    if (strcmp(name, "--version") == 0) return puts("hearth " HEARTH_VERSION) < 0;
    if (asks_for_help(name) || strcmp(name, "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) != 0) continue;
        struct error err = {0};
        if (run(commands[i], count - 2, arguments + 2, &err)) return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
        fflush(stdout);
        if (err.code) fprintf(stderr, "hearth: %s\n", err.message);
        return EXIT_FAILURE;
    }
    if (*name) fprintf(stderr, "hearth: there is no command '%s'\n\n", name);
    print_help(stderr);
    return EXIT_USAGE;
}
