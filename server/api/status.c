/* The status page, whose files are in server/page, and the figures that it shows. */
#include "server/api/images.h"
#include "server/api/text.h"
#include <string.h>

#define EMBED(name, file)                                                                               \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"server/page/" file "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(page_markup, "index.html");
EMBED(page_style, "page.css");
EMBED(page_script, "page.js");
EMBED(page_parts, "parts.js");
EMBED(page_plots, "plots.js");
EMBED(page_trial, "trial.js");
EMBED(page_snapshots, "snapshots.js");

static bool reply_with_asset(struct http_request *request, const char *type, const char *text, struct error *err) {
    static const char policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                                 "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    return http_add_header(request, "Content-Security-Policy", policy, err) &&
           http_add_header(request, "Cache-Control", "no-cache", err) &&
           http_reply_pieces(request, type, &(struct iovec){(void *)text, strlen(text)}, 1, err);
}

/* Browsers ask for HTML by name. KServe's V1 client does not, and expects JSON. */
static bool handle_root(struct http_request *request, struct error *err) {
    const char *accepted = http_header(request, "Accept");
    if (!http_add_header(request, "Vary", "Accept", err)) return false;
    if (accepted && strcasestr(accepted, "text/html"))
        return reply_with_asset(request, "text/html; charset=utf-8", page_markup, err);
    return http_reply_json(request, json_pack("{s:s}", "status", "alive"), err);
}

static bool handle_asset(struct http_request *request, struct error *err) {
    static const struct {
        const char *name, *text;
    } assets[] = {{"page.css", page_style}, {"page.js", page_script}, {"parts.js", page_parts},
                  {"plots.js", page_plots}, {"trial.js", page_trial}, {"snapshots.js", page_snapshots}};
    const char *name = http_parameter(request, "file");
    for (size_t i = 0; i < COUNT(assets); i++)
        if (strcmp(name, assets[i].name) == 0)
            return reply_with_asset(request, strstr(name, ".css") ? "text/css" : "text/javascript", assets[i].text,
                                    err);
    return error_set(err, ERR_NOT_FOUND, "the status page has no file '%.100s'", name);
}

static json_t *describe_routes(struct repository *repository, const struct lease *lease) {
    static const char *const names[] = {[TEXT_EMBED] = "embed", [TEXT_RERANK] = "rerank", [TEXT_PREDICT] = "predict"};
    json_t *routes = json_array();
    struct lease lender;
    struct error unused;
    const struct text_settings *text = &lease_media(repository, lease, &lender)->text;
    for (enum text_task task = 0; !text->problem && task < COUNT(names); task++)
        if (text_fits(lease, text, task, &unused)) json_push(&routes, json_string(names[task]));
    lease_release(&lender);
    bool classifies;
    if (takes_image(repository, lease, &classifies)) json_push(&routes, json_string(classifies ? "classify" : "image"));
    return routes;
}

static json_t *describe_counts(struct queue *queue) {
    struct counts counts;
    statistics_read(queue_statistics(queue), &counts);
    json_t *latencies = json_array();
    for (int i = 0; i <= LATENCY_BUCKETS; i++) json_push(&latencies, json_integer(counts.latencies[i]));
    return json_pack("{s:I,s:I,s:f,s:I,s:I,s:o}", "successes", (json_int_t)counts.successes, "failures",
                     (json_int_t)counts_failures(&counts), "seconds", (double)counts.success_ns / 1e9, "runs",
                     (json_int_t)counts.runs, "rows", (json_int_t)counts.run_rows, "latencies", latencies);
}

static json_t *describe_snapshots(const struct version_status *status) {
    json_t *snapshots = json_array();
    for (int i = 0; i < status->snapshot_count; i++) {
        const struct snapshot_status *each = &status->snapshots[i];
        struct memory_use all, own;
        snapshot_memory(each->snapshot, &all, &own);
        json_push(&snapshots,
                  json_pack("{s:o,s:b,s:f,s:I,s:I,s:I,s:I}", "name", json_text(each->name), "live", each->live,
                            "traffic", each->traffic, "requests", (json_int_t)each->requests, "failures",
                            (json_int_t)each->failures, "bytes", (json_int_t)(all.host + all.device), "own_bytes",
                            (json_int_t)(own.host + own.device)));
    }
    return snapshots;
}

struct page_figures {
    struct repository *repository;
    const char *chosen; /* the model to describe in full, or NULL */
    json_t *versions;
};

static void list_version(void *context, const struct version_status *status) {
    struct page_figures *listing = context;
    json_t *entry =
        json_pack("{s:o,s:o,s:s,s:o,s:b}", "name", json_text(status->model), "version",
                  json_sprintf("%lld", (long long)MAX(status->version, 0)), "state", model_state_name(status->state),
                  "reason", json_text(status->reason), "default", status->is_default);
    if (status->attachment) json_put(&entry, "counts", describe_counts(status->attachment));
    struct lease_request wanted = {status->model, status->version, .spares_canary = true};
    struct lease lease;
    struct error unused;
    if (status->attachment && listing->chosen && strcmp(listing->chosen, status->model) == 0 &&
        repository_acquire(listing->repository, &wanted, &lease, &unused)) {
        json_put(&entry, "device", json_text(device_name(lease.device)));
        json_put(&entry, "routes", describe_routes(listing->repository, &lease));
        json_put(&entry, "snapshots", describe_snapshots(status));
        lease_release(&lease);
    }
    json_push(&listing->versions, entry);
}

static bool handle_figures(struct http_request *request, struct error *err) {
    struct page_figures listing = {http_server(request)->repository, http_query(request, "model"), json_array()};
    repository_visit(listing.repository, NULL, list_version, &listing);
    json_t *bounds = json_array();
    for (int i = 0; i < LATENCY_BUCKETS; i++) json_push(&bounds, json_real(latency_bucket_seconds[i]));
    struct memory_use weights = stash_memory();
    return http_reply_json(request,
                           json_pack("{s:s,s:b,s:f,s:I,s:o,s:o}", "version", HEARTH_VERSION, "ready",
                                     repository_ready(listing.repository), "clock", (double)clock_ns() / 1e9,
                                     "weight_bytes", (json_int_t)(weights.host + weights.device), "latency_bounds",
                                     bounds, "models", listing.versions),
                           err);
}

static const struct route routes[] = {
    {"GET", "/", handle_root, ROUTE_PROBE, "Whether the server answers; for a browser, the status page"},
    {"GET", "/status/{file}", handle_asset, ROUTE_PROBE, "A file of the status page"},
    {"GET", "/status.json", handle_figures, ROUTE_HEAVY, "What the status page shows", .query = {"model"}},
};

const struct route_table status_routes = {routes, COUNT(routes)};
