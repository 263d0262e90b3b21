#include "config/settings.h"
#include "config/triton_flags.h"
#include <stdlib.h>

#define AT(field) offsetof(struct settings, field)
#define LARGEST_SIZE (INT64_C(1) << 50)
enum { DAY = 24 * 60 * 60 };

static const struct option table[] = {
    {"repository", OPTION_LIST, AT(repositories), NULL, "a folder of models; the same as DIR"},
    {"config", OPTION_TEXT, AT(config), NULL, "a YAML file of these settings"},
    {"state", OPTION_TEXT, AT(state), NULL, "the folder for uploads and what is live (default under $XDG_STATE_HOME)"},
    {"host", OPTION_TEXT, AT(host), "127.0.0.1", "the address to listen on"},
    {"port", OPTION_INTEGER, AT(port), "8000", "the port; 0 takes a free one", 0, 65535},
    {"admin_port", OPTION_INTEGER, AT(admin_port), NULL, "moves the admin routes to this port", 0, 65535},
    {"metrics_port", OPTION_INTEGER, AT(metrics_port), NULL, "also serves /metrics on this port", 0, 65535},
    {"device", OPTION_TEXT, AT(device), "auto", "cpu, cuda:N, or auto for the first GPU, else the CPU"},
    {"precision", OPTION_PRECISION, AT(precision), "auto", "auto, fp32, tf32, bf16 or fp16"},
    {"eager", OPTION_BOOL, AT(eager), "false", "run requests op by op on the slow reference interpreter"},
    {"threads", OPTION_INTEGER, AT(threads), NULL, "threads that run models on the CPU (default one a core)", 0, 1024},
    {"http_threads", OPTION_INTEGER, AT(http_threads), NULL, "threads that serve HTTP (default by cores)", 0, 256},

    {"model_control_mode", OPTION_CHOICE, AT(control_mode), "watch", "when models load",
     .choices = "watch|poll|none|explicit"},
    {"load_model", OPTION_LIST, AT(load_models), NULL, "a model to start with in explicit mode; * is all"},
    {"poll_seconds", OPTION_SECONDS, AT(poll_seconds), NULL, "between looks at the disk (default by its size)", 0, DAY},
    {"strict_readiness", OPTION_BOOL, AT(strict_readiness), "true", "ready only once every model serves"},
    {"exit_on_error", OPTION_BOOL, AT(exit_on_error), "false", "exit if a model fails to load at start-up"},

    {"admin_token", OPTION_TEXT, AT(admin_token), NULL,
     "for admin routes (default made, and kept in the state folder)"},
    {"api_key", OPTION_TEXT, AT(api_key), NULL, "if set, every route but the health checks needs it"},
    {"tls_certificate", OPTION_TEXT, AT(tls_certificate), NULL, "a PEM file; with --tls-key, every port uses HTTPS"},
    {"tls_key", OPTION_TEXT, AT(tls_key), NULL, "the certificate's PEM key"},

    {"max_body_bytes", OPTION_BYTES, AT(max_body_bytes), "256MiB", "the largest request", 1, LARGEST_SIZE},
    {"max_upload_bytes", OPTION_BYTES, AT(max_upload_bytes), "64GiB", "the largest snapshot upload", 1, LARGEST_SIZE},
    {"max_request_memory", OPTION_BYTES, AT(max_request_memory), NULL,
     "what all requests may hold (default a quarter of the free memory)", 1, LARGEST_SIZE},
    {"max_connections", OPTION_INTEGER, AT(max_connections), "4096", "open connections", 1, 1 << 20},
    {"max_queue", OPTION_INTEGER, AT(max_queue), "4096", "waiting requests, for each model version", 1, 1 << 20},
    {"idle_seconds", OPTION_SECONDS, AT(idle_seconds), "120", "before a silent connection is closed", 1, DAY},
    {"drain_seconds", OPTION_SECONDS, AT(drain_seconds), "25", "how long a shutdown waits for requests", 0, DAY},

    {"log_level", OPTION_CHOICE, AT(log_level), "info", "the lowest shown", .choices = "debug|info|warning|error"},
    {"log_format", OPTION_CHOICE, AT(log_format), "text", "the form of each line", .choices = "text|json"},
    {"access_log", OPTION_BOOL, AT(access_log), "false", "log each request, with an id"},
};
_Static_assert(COUNT(table) <= 64, "struct options keeps one bit for each");

static bool check(const struct settings *settings, struct error *err) {
    if (!settings->repositories.count) return error_set(err, ERR_INVALID, "name a folder of models: hearth serve DIR");
    if (!settings->tls_certificate != !settings->tls_key)
        return error_set(err, ERR_INVALID, "--tls-certificate and --tls-key go together");
    if (settings->load_models.count && settings->control_mode != CONTROL_EXPLICIT)
        return error_set(err, ERR_INVALID, "--load-model needs --model-control-mode explicit");
    return true;
}

bool settings_read(int count, char *const arguments[], struct settings *out, struct error *err) {
    *out = (struct settings){0};
    struct options options = {table, COUNT(table), out, &out->pool};
    char **flags;
    if (!triton_flags_translate(&count, arguments, &flags, &out->ignored_flags, &out->pool, err)) return false;
    /* The first round only finds the file, which the other two sources must then be read over. */
    for (int round = 0; round < 2; round++)
        if (!(round ? !out->config || options_read_yaml(&options, out->config, NULL, err)
                    : options_set_defaults(&options, err)) ||
            !options_read_environment(&options, err) || !options_read_flags(&options, count, flags, "repository", err))
            return false;
    if (!out->max_request_memory) out->max_request_memory = MAX((int64_t)host_memory_available() / 4, 64 << 20);
    return check(out, err);
}

void settings_free(struct settings *settings) { pool_free(&settings->pool); }
void settings_print_help(void) { options_print_help(table, COUNT(table)); }
