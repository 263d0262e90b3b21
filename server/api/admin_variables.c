/* Listing, reading and assigning variables. */
#include "server/api/admin.h"
#include "server/codec/v2_tensor.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* As JSON a tensor is several times its size, and all of it is in memory at once. */
enum { MAX_READ_ELEMENTS = 1 << 25 };

/* The live snapshot, never the canary, unless the request chooses one. The caller releases it. */
static bool take_snapshot(struct http_request *request, struct snapshot **out, struct error *err) {
    struct lease lease;
    if (!http_check_query(request, err) || !lease_requested(request, &lease, err)) return false;
    bool ok = http_add_header(request, SNAPSHOT_HEADER, lease.snapshot_name, err);
    *out = ok ? snapshot_retain(lease.snapshot) : NULL;
    lease_release(&lease);
    return ok;
}

bool admin_list_variables(struct http_request *request, struct error *err) {
    struct snapshot *snapshot;
    if (!take_snapshot(request, &snapshot, err)) return false;
    int count;
    const struct port_info *variables = snapshot_variables(snapshot, &count);
    struct buffer text = {0};
    buffer_add_text(&text, "{\"variables\":[");
    for (int i = 0; i < count; i++) {
        buffer_add_text(&text, i ? ",{\"name\":" : "{\"name\":");
        buffer_add_quoted(&text, variables[i].name);
        buffer_format(&text, ",\"datatype\":\"%s\",\"shape\":%s}", dtype_name(variables[i].dtype),
                      shape_text(&variables[i].shape).text);
    }
    buffer_add_text(&text, "]}");
    snapshot_release(snapshot);
    return http_reply_buffer(request, "application/json", &text, err);
}

static bool check_size(int64_t elements, const char *name, struct error *err) {
    return elements <= MAX_READ_ELEMENTS ||
           error_set(err, ERR_TOO_LARGE,
                     "variable '%s': %" PRId64 " elements are more than the %d of one read: take a smaller ?slice=, or "
                     "download the snapshot",
                     name, elements, MAX_READ_ELEMENTS);
}

static int64_t elements_of(const struct snapshot *snapshot, const char *name) {
    int count;
    const struct port_info *variables = snapshot_variables(snapshot, &count);
    for (int i = 0; i < count; i++)
        if (strcmp(variables[i].name, name) == 0) return shape_elements(&variables[i].shape);
    return 0;
}

bool admin_read_variable(struct http_request *request, struct error *err) {
    const char *name = http_parameter(request, "name"), *slice = http_query(request, "slice");
    struct snapshot *snapshot;
    struct tensor tensor = {0};
    if (!take_snapshot(request, &snapshot, err)) return false;
    bool ok = (slice || check_size(elements_of(snapshot, name), name, err)) &&
              snapshot_read(snapshot, name, slice, &tensor, err) &&
              check_size(shape_elements(&tensor.shape), name, err);
    snapshot_release(snapshot);
    struct buffer text = {0};
    if (ok) {
        buffer_expect(&text, tensor_json_size(&tensor, false));
        v2_tensor_write(&text, name, &tensor);
    }
    tensor_free(&tensor);
    return ok ? http_reply_buffer(request, "application/json", &text, err)
              : error_wrap(err, "model '%s'", http_parameter(request, "model"));
}

bool admin_assign_variable(struct http_request *request, struct error *err) {
    struct http_body body = http_body(request);
    struct version_target target;
    struct tensor value;
    json_t *reply;
    if (!admin_target(request, &target, err) || !v2_tensor_read(body.data, body.size, &value, err)) return false;
    bool ok = control_assign(target, http_parameter(request, "name"), http_query(request, "slice"), &value,
                             http_query(request, "if_live"), &reply, err);
    tensor_free(&value);
    return ok && admin_report_change(request, reply, err);
}
