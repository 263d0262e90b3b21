/* server/api/routes.h: every route, and the parts of a running server as their handlers reach them. */
#pragma once
#include "config/settings.h"
#include "server/http/http.h"
#include <stdatomic.h>

/* All of it outlives every request. */
struct server {
    const struct settings *settings;
    struct repository *repository;
    struct scheduler *scheduler;
    atomic_bool stopping;
};

/* One table a file. */
extern const struct route_table admin_routes, v2_routes, v1_routes, text_routes, status_routes, monitoring_routes;
/* All of them, and then NULL. */
extern const struct route_table *const route_tables[];
