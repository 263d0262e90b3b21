/* config/settings.h: the server's settings. A flag beats HEARTH_* in the environment, which beats the YAML file. */
#pragma once
#include "config/options.h"

/* When the repository changes what it serves. */
enum control_mode {
    CONTROL_WATCH,    /* loads every model, and picks up new models, versions and settings */
    CONTROL_POLL,     /* as Triton: also reloads files that change, and unloads what is removed */
    CONTROL_NONE,     /* loads every model once */
    CONTROL_EXPLICIT, /* loads `load_models`, and then what it is asked to */
};

struct settings { /* Never changes once read. Text that was not given is NULL. */
    struct text_list repositories;
    const char *state, *config;
    const char *host;
    int64_t port, admin_port, metrics_port; /* 0 for no admin or metrics port of its own */
    const char *device;
    int64_t threads, http_threads; /* 0 follows the cores */
    enum precision precision;
    bool eager;

    enum control_mode control_mode;
    struct text_list load_models; /* "*" is all */
    double poll_seconds;          /* 0 follows the size of the repository */
    bool strict_readiness, exit_on_error;

    const char *admin_token, *api_key, *tls_certificate, *tls_key;

    int64_t max_body_bytes, max_upload_bytes, max_request_memory, max_connections, max_queue;
    double idle_seconds, drain_seconds;

    enum log_level log_level;
    enum log_format log_format;
    bool access_log;

    struct text_list ignored_flags; /* those that only tune tritonserver */
    struct pool pool;
};

/* Reads the arguments that follow `hearth serve`. Free the settings whether or not it succeeds. */
MUST_USE bool settings_read(int count, char *const arguments[], struct settings *out, struct error *err);
void settings_free(struct settings *settings);
/* Prints each flag with its meaning and default. */
void settings_print_help(void);
