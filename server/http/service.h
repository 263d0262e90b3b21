/* server/http/service.h: listens on the configured ports, and serves routes on a few threads. One thread controls it.
 */
#pragma once
#include "config/settings.h"
#include "server/http/http.h"

struct http_service;

struct http_options { /* All borrowed until the service is destroyed. */
    const struct settings *settings;
    const struct route_table *const *tables; /* ends with NULL; the first route that matches wins */
    struct server *server;
    /* Takes the value of an Authorization header, or NULL. */
    bool (*authorize_admin)(struct server *server, const char *authorization, struct error *err);
};

/* Binds the ports, so that a clash shows before anything is loaded. Connections wait until the start. */
MUST_USE bool http_service_create(const struct http_options *options, struct http_service **out, struct error *err);
MUST_USE bool http_service_start(struct http_service *service, struct error *err);
/* Answers new requests with 503, and waits for those under way. False if some outlast `seconds`. */
bool http_service_drain(struct http_service *service, double seconds);
/* Only before the start, or after a drain that succeeded. Accepts NULL. */
void http_service_destroy(struct http_service *service);
