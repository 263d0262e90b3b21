#include "server/cli/cli.h"
#include "server/server.h"
#include <stdio.h>

static bool serve(int count, char *arguments[], struct error *err) {
    struct settings settings;
    bool ok = settings_read(count, arguments, &settings, err);
    if (ok) {
        log_configure(settings.log_level, settings.log_format);
        for (int i = 0; i < settings.ignored_flags.count; i++)
            log_warning("ignoring %s, which only applies to Triton", settings.ignored_flags.items[i]);
        ok = server_run(&settings, err);
        if (!ok) log_error("%s", err->message);
        err->code = ERR_NONE; /* It is in the log, in the log's format. */
    }
    settings_free(&settings);
    return ok;
}

static void print_help(void) {
    puts("Usage: hearth serve DIR... [FLAGS]\n\n"
         "Serves the models in DIR. Each flag is also a variable, such as HEARTH_MAX_QUEUE, and a key of the --config\n"
         "file, such as max_queue. A flag beats the variable, which beats the file. tritonserver's common flags "
         "work.\n");
    settings_print_help();
}

const struct command serve_command = {"serve", "Serve a folder of models", serve, print_help};
