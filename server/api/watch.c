#include "server/api/watch.h"
#include <string.h>

enum { MOST_WATCHED = 1024 };

bool watch_begin(struct invocation *invocation, struct error *err) {
    struct http_request *request = invocation->request;
    return invocation->watch ||
           (repository_authorize(http_server(request)->repository, http_header(request, "Authorization"), err) &&
            ((invocation->watch = POOL_NEW(http_pool(request), struct blob_watch, 1)) || error_no_memory(err)));
}

bool watch_add_blob(struct invocation *invocation, const char *name, int *position, struct error *err) {
    struct pool *pool = http_pool(invocation->request);
    struct text_list *blobs = &invocation->watch->blobs;
    for (int i = 0; i < blobs->count; i++) {
        *position = invocation->signature->output_count - blobs->count + i;
        if (strcmp(blobs->items[i], name) == 0) return true;
    }
    struct signature *signature = pool_copy(pool, invocation->signature, sizeof *signature);
    struct port_info *outputs = (struct port_info *)invocation->signature->outputs;
    if (blobs->count == MOST_WATCHED)
        return error_set(err, ERR_TOO_LARGE, "more than %d blobs are watched", MOST_WATCHED);
    if (!blobs->count) {
        outputs = POOL_NEW(pool, struct port_info, invocation->signature->output_count + MOST_WATCHED);
        for (int i = 0; outputs && i < invocation->signature->output_count; i++)
            outputs[i] = invocation->signature->outputs[i];
    }
    if (!signature || !outputs || !POOL_APPEND(pool, blobs->items, blobs->count, name)) return error_no_memory(err);
    outputs[ *position = signature->output_count++] = (struct port_info){name};
    signature->outputs = outputs;
    invocation->signature = signature;
    return true;
}
