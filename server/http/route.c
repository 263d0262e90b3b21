#include "server/http/route.h"
#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

static bool matches(const char *pattern, const char *path, struct route_match *match) {
    for (; *pattern; pattern++) {
        if (*pattern == '[') {
            int count = match->count;
            if (matches(pattern + 1, path, match)) return true;
            match->count = count;
            pattern = strchr(pattern, ']');
        } else if (*pattern == '{') {
            const char *name = pattern + 1;
            pattern = strchr(pattern, '}');
            bool takes_rest = pattern[-1] == '.';
            const char *following = pattern + 1 + strspn(pattern + 1, "]");
            size_t length = takes_rest ? strlen(path) : strcspn(path, strchr(following, ':') ? "/:" : "/");
            if (!length || match->count == MAX_ROUTE_PARAMETERS) return false;
            match->parameters[match->count++] =
                (struct route_parameter){name, (size_t)(pattern - name) - (takes_rest ? 3 : 0), path, length};
            path += length;
        } else if (*pattern != ']' && *pattern != *path++) {
            return false;
        }
    }
    return !*path;
}

bool percent_decode(struct pool *pool, const char *text, size_t length, const char **out, struct error *err) {
    char *copy = pool_allocate(pool, length + 1, 1);
    if (!copy) return error_no_memory(err);
    *out = memcpy(copy, text, length);
    size_t decoded = MHD_http_unescape(copy);
    return decoded == strlen(copy) || error_set(err, ERR_INVALID, "the URL holds a NUL character");
}

static bool decode_parameters(struct route_match *match, struct pool *pool, struct error *err) {
    for (struct route_parameter *each = match->parameters; each < match->parameters + match->count; each++)
        if (!percent_decode(pool, each->value, each->value_length, &each->value, err)) return false;
    return true;
}

/* A client that takes us for a proxy sends the whole URL, which the library passes on as it is. */
static const char *without_origin(const char *target) {
    const char *host = *target == '/' ? NULL : strstr(target, "://");
    if (!host) return target;
    const char *path = strchr(host + 3, '/');
    return path ? path : "/";
}

bool route_find(const struct route_table *const tables[], const char *method, const char *path, struct pool *pool,
                struct route_match *out, struct error *err) {
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    path = without_origin(path);
    out->allowed[0] = '\0';
    for (; *tables; tables++)
        for (const struct route *route = (*tables)->routes; route < (*tables)->routes + (*tables)->count; route++) {
            out->count = 0;
            if (!matches(route->pattern, path, out)) continue;
            if (strcmp(route->method, wanted) == 0) {
                out->route = route;
                return decode_parameters(out, pool, err);
            }
            size_t used = strlen(out->allowed);
            if (!strstr(out->allowed, route->method))
                snprintf(out->allowed + used, sizeof out->allowed - used, "%s%s", used ? ", " : "", route->method);
        }
    out->count = 0;
    if (out->allowed[0])
        return error_set(err, ERR_WRONG_METHOD, "%.200s takes %s, not %.20s", path, out->allowed, method);
    return error_set(err, ERR_NOT_FOUND, "no route for %.20s %.200s; /openapi.json lists the routes", method, path);
}
