/* server/cli/cli.h: the commands of `hearth`, one a file. */
#pragma once
#include "engine/engine.h"

struct command {
    const char *name;
    const char *summary; /* one line of `hearth --help` */
    /* Takes the arguments after the command's name. On false, main prints any error and exits with status 1. */
    bool (*run)(int count, char *arguments[], struct error *err);
    /* For `hearth NAME --help`, which main answers before `run` is called. */
    void (*print_help)(void);
};

extern const struct command serve_command, inspect_command, bench_command, snapshot_command, health_command;
