#include "server/api/leasing.h"
#include <stdlib.h>
#include <string.h>

bool requested_version(const struct http_request *request, int64_t *out, struct error *err) {
    const char *version = http_parameter(request, "version");
    *out = VERSION_DEFAULT;
    return !version || version_parse(version, out, err);
}

/* A label names a version in model.yaml, or else a resident snapshot. */
static bool resolve_label(struct repository *repository, const char *label, struct lease_request *wanted,
                          struct error *err) {
    struct lease lease;
    if (!repository_acquire(repository, &(struct lease_request){wanted->model, VERSION_DEFAULT, .spares_canary = true},
                            &lease, err))
        return false;
    const struct text_list *labels = &lease.settings->version_labels;
    for (int i = 0; i < labels->count; i += 2)
        if (strcmp(labels->items[i], label) == 0) wanted->version = strtoll(labels->items[i + 1], NULL, 10);
    lease_release(&lease);
    if (wanted->version != VERSION_DEFAULT) return true;
    if (!repository_acquire(repository, &(struct lease_request){wanted->model, VERSION_DEFAULT, label}, &lease, err))
        return error_set(err, ERR_INVALID,
                         "model '%s': label '%s' is neither in version_labels nor a resident snapshot", wanted->model,
                         label);
    lease_release(&lease);
    if (wanted->snapshot && strcmp(wanted->snapshot, label) != 0)
        return error_set(err, ERR_INVALID, "label '%s' and " SNAPSHOT_HEADER " name different snapshots", label);
    wanted->snapshot = label;
    return true;
}

static const char *header_if_set(const struct http_request *request, const char *name) {
    const char *value = http_header(request, name);
    return value && *value ? value : NULL;
}

static bool acquire(struct http_request *request, const char *model, bool is_inference, const char *snapshot,
                    struct lease *out, struct error *err) {
    struct repository *repository = http_server(request)->repository;
    const char *label = http_parameter(request, "label");
    struct lease_request wanted = {model, VERSION_DEFAULT,
                                   snapshot ? snapshot : header_if_set(request, SNAPSHOT_HEADER),
                                   header_if_set(request, "Hearth-Routing-Key"), .spares_canary = !is_inference};
    return requested_version(request, &wanted.version, err) &&
           (!label || resolve_label(repository, label, &wanted, err)) &&
           repository_acquire(repository, &wanted, out, err);
}

bool lease_for_inference(struct http_request *request, const char *model, const char *snapshot, struct lease *out,
                         struct error *err) {
    const char *header = snapshot ? header_if_set(request, SNAPSHOT_HEADER) : NULL;
    if (header && strcmp(header, snapshot) != 0)
        return error_set(err, ERR_INVALID, "the parameters choose snapshot '%s', but the header '%s'", snapshot,
                         header);
    return acquire(request, model, true, snapshot, out, err);
}

const struct signature *lease_signature(const struct lease *lease) {
    int count;
    return &snapshot_jobs(lease->snapshot, &count)->signature;
}

bool lease_requested(struct http_request *request, struct lease *out, struct error *err) {
    return acquire(request, http_parameter(request, "model"), false, NULL, out, err);
}

bool reply_about_model(struct http_request *request,
                       json_t *(*describe)(struct http_request *request, const struct lease *lease),
                       struct error *err) {
    struct lease lease;
    if (!lease_requested(request, &lease, err)) return false;
    bool ok = http_add_header(request, SNAPSHOT_HEADER, lease.snapshot_name, err) &&
              http_reply_json(request, describe(request, &lease), err);
    lease_release(&lease);
    return ok;
}
