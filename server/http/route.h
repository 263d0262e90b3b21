/* server/http/route.h: finds the route for a path. */
#pragma once
#include "server/http/http.h"

enum { MAX_ROUTE_PARAMETERS = 6 };

struct route_match {
    const struct route *route;
    int count;
    struct route_parameter {
        const char *name; /* points into the pattern */
        size_t name_length;
        const char *value; /* decoded, in the pool */
        size_t value_length;
    } parameters[MAX_ROUTE_PARAMETERS];
    char allowed[48]; /* after ERR_WRONG_METHOD: the methods that the path has */
};

/* `path` is as it was sent, so that an escaped slash stays within its segment. HEAD finds GET's routes. */
MUST_USE bool route_find(const struct route_table *const tables[], const char *method, const char *path,
                         struct pool *pool, struct route_match *out, struct error *err);
/* Refuses %00. */
MUST_USE bool percent_decode(struct pool *pool, const char *text, size_t length, const char **out, struct error *err);
