#include "server/http/internal.h"
#include <gnutls/gnutls.h>
#include <inttypes.h>
#include <string.h>

/* Takes the client's id if it is fit for a log line and a header, and else makes one. */
static bool assign_id(struct http_request *request, struct error *err) {
    static const char fit[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:";
    const char *given = http_header(request, "X-Request-Id");
    size_t length = given ? strlen(given) : 0;
    if (length && length <= 128 && strspn(given, fit) == length)
        request->id = pool_format(&request->pool, "%s", given);
    else
        request->id = pool_format(&request->pool, "%016" PRIx64, (uint64_t)request->service->next_request_id++);
    return request->id ? http_add_header(request, "X-Request-Id", request->id, err) : error_no_memory(err);
}

static bool is_secret(const char *given, const char *secret) {
    return given && strlen(given) == strlen(secret) && gnutls_memcmp(given, secret, strlen(secret)) == 0;
}

static bool authorize(struct http_request *request, struct error *err) {
    const struct http_options *options = &request->service->options;
    unsigned flags = request->match.route->flags;
    const char *key = options->settings->api_key;
    bool is_open = !key || flags & ROUTE_PROBE || request->connection->role == PORT_METRICS;
    if (is_open && !(flags & ROUTE_ADMIN)) return true;

    const char *authorization = http_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    if (flags & ROUTE_ADMIN) return options->authorize_admin(options->server, authorization, err);
    const char *bearer = authorization && strncasecmp(authorization, "Bearer ", 7) == 0 ? authorization + 7 : NULL;
    struct error unused;
    return is_secret(bearer, key) || is_secret(http_header(request, "X-API-Key"), key) ||
           options->authorize_admin(options->server, authorization, &unused) ||
           error_set(err, ERR_UNAUTHORIZED, "the API key is missing or wrong: send 'Authorization: Bearer KEY'");
}

static bool check_port(const struct http_request *request, struct error *err) {
    unsigned flags = request->match.route->flags;
    enum port_role role = request->connection->role;
    if (role == PORT_METRICS && !(flags & (ROUTE_PROBE | ROUTE_METRICS)))
        return error_set(err, ERR_NOT_FOUND, "this port serves only /metrics and the health checks");
    if (role == PORT_MAIN && flags & ROUTE_ADMIN && request->service->options.settings->admin_port)
        return error_set(err, ERR_NOT_FOUND, "admin routes are served only on the admin port");
    return true;
}

static bool read_codings(struct http_request *request, struct error *err) {
    const struct route *route = request->match.route;
    const char *offer = route->flags & ROUTE_COMPRESS ? http_header(request, MHD_HTTP_HEADER_ACCEPT_ENCODING) : NULL;
    request->reply_coding = coding_choose(offer);
    request->coding_is_habit = offer && strchr(offer, ',') && !strchr(offer, ';');
    const char *coding = http_header(request, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (!coding || (coding_parse(coding, &request->body_coding) && !(route->sink && request->body_coding))) return true;
    const char *accepted = route->sink ? "identity" : "gzip, deflate";
    request->status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE;
    return http_add_header(request, MHD_HTTP_HEADER_ACCEPT_ENCODING, accepted, err) &&
           error_set(err, ERR_UNSUPPORTED, "Content-Encoding '%.40s' is not supported here; use %s", coding, accepted);
}

bool request_admit(struct http_request *request, struct error *err) {
    struct http_service *service = request->service;
    struct error misframing;
    bool is_framed = head_read_framing(request, &misframing); /* Whatever refuses a request must know its length. */
    if (service->options.settings->access_log) {
        /* The library's own copies may be gone by the time that the request is logged. */
        request->method = pool_format(&request->pool, "%s", request->method);
        request->path = pool_format(&request->pool, "%s", request->path);
        if (!request->method || !request->path) return error_no_memory(err);
        if (!assign_id(request, err)) return false;
    }
    if (!is_framed) *err = misframing;
    if (!is_framed ||
        !route_find(service->options.tables, request->method, request->path, &request->pool, &request->match, err))
        return false;
    if (service->draining && !(request->match.route->flags & ROUTE_PROBE))
        return error_set(err, ERR_UNAVAILABLE, "the server is shutting down");
    return check_port(request, err) && authorize(request, err) && head_read_query(request, err) &&
           read_codings(request, err) && body_open(request, err);
}
