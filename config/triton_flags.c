#include "config/triton_flags.h"
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *triton, *hearth;
} renamed[] = {
    {"--model-repository", "--repository"},
    {"--model-store", "--repository"},
    {"--http-port", "--port"},
    {"--http-address", "--host"},
    {"--http-thread-count", "--http-threads"},
    {"--http-max-input-size", "--max-body-bytes"},
    {"--repository-poll-secs", "--poll-seconds"},
    {"--exit-timeout-secs", "--drain-seconds"},
};

/* Flags that restrict access or choose other files, such as --http-restricted-api, are left out: they are errors. */
static const char *const tuning[] = {
    "--grpc-*",
    "--allow-grpc",
    "--reuse-*-port",
    "--allow-http",
    "--allow-*metrics",
    "--metrics-config",
    "--metrics-address",
    "--metrics-interval-ms",
    "--backend-*",
    "--*-pool-byte-size",
    "--trace-*",
    "--cache-*",
    "--response-cache-*",
    "--rate-limit*",
    "--strict-model-config",
    "--model-load-*",
    "--buffer-manager-*",
    "--disable-auto-complete-config",
    "--log-info",
    "--log-warning",
    "--log-error",
    "--log-file",
    "--id",
    "--min-supported-compute-capability",
    "--host-policy",
    "--repoagent-directory",
    "--cuda-virtual-address-size",
};

static bool only_tunes(const char *name, const char *value) {
    for (size_t i = 0; i < COUNT(tuning); i++)
        if (fnmatch(tuning[i], name, 0) == 0) return true;
    return strcmp(name, "--log-format") == 0 && (strcmp(value, "default") == 0 || strcmp(value, "ISO8601") == 0);
}

bool triton_flags_translate(int *count, char *const arguments[], char ***out, struct text_list *ignored,
                            struct pool *pool, struct error *err) {
    char **kept = *out = POOL_NEW(pool, char *, *count + 1);
    if (!kept) return error_no_memory(err);
    for (int i = 0; i < *count; i++) {
        const char *attached = arguments[i] + strcspn(arguments[i], "=");
        const char *name = pool_format(pool, "%.*s", (int)(attached - arguments[i]), arguments[i]);
        if (!name) return error_no_memory(err);
        bool value_follows = !*attached && i + 1 < *count && arguments[i + 1][0] != '-' &&
                             strcmp(name, "--disable-auto-complete-config") != 0;
        const char *value = value_follows ? arguments[i + 1] : attached + (*attached == '=');
        if (only_tunes(name, value)) {
            if (!POOL_APPEND(pool, ignored->items, ignored->count, name)) return error_no_memory(err);
            i += value_follows;
            continue;
        }
        if (strcmp(name, "--log-verbose") == 0) {
            bool verbose = true;
            parse_bool(value, &verbose);
            *kept++ = verbose ? "--log-level=debug" : "--log-level=info";
            i += value_follows;
            continue;
        }
        for (size_t j = 0; j < COUNT(renamed); j++)
            if (strcmp(name, renamed[j].triton) == 0) name = renamed[j].hearth;
        if (!(*kept++ = pool_format(pool, "%s%s", name, attached))) return error_no_memory(err);
    }
    *count = (int)(kept - *out);
    return true;
}
