/* /openapi.json, made from the route tables. */
#include "server/api/describe.h"
#include "server/api/monitoring.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

// clang-format off
static const char frame[] = JSON_LITERAL({
    "openapi": "3.1.0",
    "components": {
        "securitySchemes": {
            "adminToken": {"type": "http", "scheme": "bearer"},
            "apiKey": {"type": "http", "scheme": "bearer"}},
        "responses": {"error": {
            "description": "What went wrong",
            "content": {"application/json": {"schema": {
                "type": "object", "required": ["error"], "properties": {"error": {"oneOf": [
                    {"type": "string"}, {"type": "object", "description": "Only on the route of OpenAI"}]}}}}}}}}});

static const char upload[] = JSON_LITERAL({
    "required": true,
    "content": {
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        "multipart/form-data": {"schema": {"type": "object", "properties": {
            "file": {"type": "array", "items": {"type": "string", "format": "binary"}}}}}}});
// clang-format on

/* Spells a pattern as a path. Each bit of `choice` keeps one of its optional parts; false if it has too many bits. */
static bool spell_path(const char *pattern, unsigned choice, struct phrase *path) {
    char *out = path->text;
    for (const char *at = pattern; *at; at++) {
        if (*at == '[') {
            if (!(choice & 1)) at = strchr(at, ']');
            choice >>= 1;
        } else if (strncmp(at, "...}", 4) == 0) {
            at += 2;
        } else if (*at != ']') {
            *out++ = *at;
        }
    }
    *out = '\0';
    return !choice;
}

static json_t *describe_parameters(const struct route *route, const char *path) {
    json_t *parameters = json_array();
    for (const char *name = path; (name = strchr(name, '{'));) {
        size_t length = strcspn(++name, "}");
        const char *pattern = strncmp(name, "version}", length + 1) == 0 ? "^[0-9]+$" : NULL;
        json_push(&parameters, json_pack("{s:s%,s:s,s:b,s:{s:s,s:s*}}", "name", name, length, "in", "path", "required",
                                         true, "schema", "type", "string", "pattern", pattern));
    }
    for (int i = 0; i < MOST_QUERY_NAMES && route->query[i]; i++)
        json_push(&parameters,
                  json_pack("{s:s,s:s,s:{s:s}}", "name", route->query[i], "in", "query", "schema", "type", "string"));
    return parameters;
}

static json_t *describe_operation(const struct route *route, const char *path, bool has_api_key) {
    json_t *operation = json_pack("{s:s*,s:o,s:{s:{s:s},s:{s:s}}}", "summary", route->summary, "parameters",
                                  describe_parameters(route, path), "responses", "200", "description", "Success",
                                  "default", "$ref", "#/components/responses/error");
    if (route->sink) {
        json_put(&operation, "requestBody", json_loads(upload, 0, NULL));
    } else if (route->body_schema) {
        json_t *schema = json_loads(route->body_schema, 0, NULL);
        bool required = json_object_get(schema, "required") || json_object_get(schema, "oneOf");
        json_put(&operation, "requestBody",
                 json_pack("{s:b,s:{s:{s:o}}}", "required", required, "content", "application/json", "schema", schema));
    }
    if (route->flags & ROUTE_ADMIN || (has_api_key && !(route->flags & ROUTE_PROBE)))
        json_put(&operation, "security", json_pack("[{s:[]}]", route->flags & ROUTE_ADMIN ? "adminToken" : "apiKey"));
    return operation;
}

static void add_route(json_t **paths, const struct route *route, bool has_api_key) {
    char method[8] = "";
    for (size_t i = 0; route->method[i] && i + 1 < sizeof method; i++) method[i] = (char)tolower(route->method[i]);
    struct phrase path;
    for (unsigned choice = 0; spell_path(route->pattern, choice, &path); choice++) {
        json_t *known = json_object_get(*paths, path.text), *methods = known ? json_incref(known) : json_object();
        json_put(&methods, method, describe_operation(route, path.text, has_api_key));
        json_put(paths, path.text, methods);
    }
}

bool handle_openapi(struct http_request *request, struct error *err) {
    json_t *document = json_loads(frame, 0, NULL), *paths = json_object();
    for (const struct route_table *const *table = route_tables; *table; table++)
        for (size_t i = 0; i < (*table)->count; i++)
            add_route(&paths, &(*table)->routes[i], http_server(request)->settings->api_key);
    json_put(&document, "info", json_pack("{s:s,s:s}", "title", "Hearth", "version", HEARTH_VERSION));
    json_put(&document, "paths", paths);
    return http_reply_json(request, document, err);
}
