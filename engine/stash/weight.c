/* Makes one weight from its variables, unless the stash has it. */
#include "engine/base/pace.h"
#include "engine/graph/eager.h"
#include "engine/stash/preparation.h"
#include "engine/stash/table.h"

static bool lend_variable(void *context, const struct node *leaf, const void **elements, struct error *err) {
    struct preparation *work = context;
    if (!arrival_need_elements(work, (int)leaf->as.leaf.position, err)) return false;
    *elements = work->arrivals[leaf->as.leaf.position].elements;
    return true;
}

size_t node_bytes(const struct node *node) { return (size_t)shape_elements(&node->shape) * dtype_size(node->dtype); }

size_t weight_bytes(const struct weight *weight) {
    const struct packing *packing = weight_packing(weight);
    return packing ? packing->bytes : node_bytes(weight->node);
}

struct device *weight_device(const struct weight *weight) {
    return device_is_host(weight->device) ? NULL : weight->device;
}

bool weight_key(const struct preparation *work, const struct weight *weight, struct digest *key) {
    struct digest digest = weight->recipe;
    for (int i = 0; i < weight->variable_count; i++) {
        if (!work->arrivals[weight->variables[i]].known) return false;
        digest_add(&digest, &work->holding->variables[weight->variables[i]].content.digest, sizeof digest);
    }
    *key = buffer_key(weight->device->backend->name, digest, weight_device(weight));
    return true;
}

static bool store_weight(struct preparation *work, const struct weight *weight, const struct strided *value,
                         struct buffer **out, struct error *err) {
    const struct packing *packing = weight_packing(weight);
    pace();
    if (!buffer_create(weight_device(weight), weight_bytes(weight), out, err)) return false;
    if (!packing && strided_is_packed(value, NULL)) return buffer_write(*out, value->data, err);
    struct scratch *staging = weight_device(weight) ? scratch_take(&work->scratches, (*out)->bytes, err) : NULL;
    if (weight_device(weight) && !staging) return false;
    struct strided packed = strided_packed(value->dtype, &value->shape, NULL, staging ? staging->data : (*out)->data);
    if (!packing)
        strided_copy(&packed, value);
    else if (!packing->pack(weight->task, weight->input, value, packed.data, err))
        return false;
    if (!staging) return true;
    staging->busy = false;
    return buffer_write(*out, packed.data, err);
}

static bool view_of(struct preparation *work, const struct node *node, struct strided *out, struct error *err) {
    const struct node *leaf = node;
    while (leaf->op != OP_VARIABLE) leaf = leaf->inputs[0];
    return arrival_need_elements(work, (int)leaf->as.leaf.position, err) &&
           weight_view(node, work->arrivals[leaf->as.leaf.position].elements, out);
}

/* The whole is laid out like its first part, so that joining transposed matrices transposes nothing. */
static bool join_views(struct preparation *work, const struct node *node, void *elements, struct strided *whole,
                       struct error *err) {
    static const int columns_first[] = {1, 0};
    int64_t axis = node->as.along.axis, start = 0;
    for (int i = 0; i < node->input_count; i++) {
        struct strided part;
        if (!view_of(work, node->inputs[i], &part, err)) return false;
        bool transposed = part.shape.rank == 2 && part.stride[0] < part.stride[1];
        if (i == 0) *whole = strided_packed(node->dtype, &node->shape, transposed ? columns_first : NULL, elements);
        struct strided to = *whole;
        to.shape = part.shape;
        to.data = (char *)elements + start * whole->stride[axis] * dtype_size(node->dtype);
        strided_copy(&to, &part);
        start += part.shape.dim[axis];
        pace();
    }
    return true;
}

static bool compute_weight(struct preparation *work, int index, struct buffer **out, struct error *err) {
    const struct weight *weight = &work->program->weights[index];
    struct strided value;
    if (work->program->makings[index] == MAKING_VIEWED)
        return view_of(work, weight->node, &value, err) && store_weight(work, weight, &value, out, err);
    if (work->program->makings[index] == MAKING_JOINED) {
        struct scratch *scratch = scratch_take(&work->scratches, node_bytes(weight->node), err);
        bool ok = scratch && join_views(work, weight->node, scratch->data, &value, err) &&
                  store_weight(work, weight, &value, out, err);
        if (scratch) scratch->busy = false;
        return ok;
    }
    struct tensor result;
    if (!eager_evaluate(job_graph(work->program->job), &weight->node, 1, NULL, lend_variable, work, &result, err))
        return false;
    value = strided_of(&result);
    bool ok = store_weight(work, weight, &value, out, err);
    tensor_free(&result);
    return ok;
}

bool weight_make(struct preparation *work, int index, struct buffer **out, struct error *err) {
    const struct weight *weight = &work->program->weights[index];
    if (work->program->makings[index] == MAKING_SHARED) {
        if (!arrival_fetch(work, weight->variables[0], true, err)) return false;
        *out = buffer_retain(work->arrivals[weight->variables[0]].plain);
        return true;
    }
    if (work->program->makings[index] == MAKING_PAGES) {
        struct buffer **table = arrival_home(work, weight->variables[0]);
        if (!arrival_need_table(work, weight->variables[0], err)) return false;
        if (weight_device(weight)) return table_upload(*table, weight->device, out, err);
        *out = buffer_retain(*table);
        return true;
    }
    struct digest key = {0};
    if (weight_can_be_poured(work, index))
        return weight_pour(work, index, out, err) && weight_key(work, weight, &key) && buffer_publish(out, key, err);
    for (int i = 0; i < weight->variable_count; i++)
        if (!work->arrivals[weight->variables[i]].known && !arrival_need_elements(work, weight->variables[i], err))
            return false;
    weight_key(work, weight, &key);
    return (*out = buffer_find(key)) || (compute_weight(work, index, out, err) && buffer_publish(out, key, err));
}
