/* server/server.h: the parts of a running server, as handlers reach them. All outlive every request. */
#pragma once
#include "config/settings.h"
#include "server/http/http.h"
#include <stdatomic.h>

struct server {
    const struct settings *settings;
    struct repository *repository;
    struct scheduler *scheduler;
    atomic_bool stopping;
};

/* One table a file of server/api. */
extern const struct route_table admin_routes, v2_routes, v1_routes, text_routes, status_routes, monitoring_routes;
/* All of them, and then NULL. */
extern const struct route_table *const route_tables[];

/* Serves until SIGTERM or SIGINT, and then finishes what it had accepted. */
MUST_USE bool server_run(const struct settings *settings, struct error *err);
