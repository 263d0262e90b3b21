#include "engine/graph/build.h"
#include "engine/ops/op.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void infer(struct graph *graph, struct node *node) {
    node->dtype = DTYPE_I64;
    node->shape = node->inputs[0]->shape;
    int64_t *last = &node->shape.dim[build_axis(graph, -1, node->shape.rank)];
    graph_require(graph, 0, RELATION_AT_MOST, node->as.sort.count, "the number of elements to keep");
    graph_require(graph, node->as.sort.count, RELATION_AT_MOST, *last, "the number of elements to keep");
    *last = node->as.sort.count;
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    return sbp_along_free_axis(query, 1U << (query->shape->rank - 1), out);
}

/* Keys compare as their elements do, whatever the type. */
struct entry {
    uint64_t key;
    int64_t position;
};

static uint64_t key_of(const struct tensor *x, int64_t at) {
    const uint64_t sign = UINT64_C(1) << 63;
    if (!dtype_is_real(x->dtype))
        return (uint64_t)dtype_integer_at(x->dtype, x->data, at) ^ (x->dtype == DTYPE_U64 ? 0 : sign);
    double real = dtype_real_at(x->dtype, x->data, at) + 0.0; /* -0 becomes 0 */
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return isnan(real) ? UINT64_MAX : bits & sign ? ~bits : bits | sign;
}

static bool precedes(struct entry a, struct entry b) {
    return a.key != b.key ? a.key < b.key : a.position < b.position;
}

/* Puts `entry` at or below `hole`, in a heap whose root comes last in order. */
static void sink(struct entry heap[], int64_t count, int64_t hole, struct entry entry) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && precedes(heap[child], heap[child + 1]);
        if (!precedes(entry, heap[child])) break;
        heap[hole] = heap[child];
    }
    heap[hole] = entry;
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *x = &operands->in[0];
    int64_t length = x->shape.dim[x->shape.rank - 1], count = operands->as->sort.count, *out = operands->out->data;
    uint64_t flip = operands->as->sort.descending ? UINT64_MAX : 0;
    struct entry *heap = calloc((size_t)count, sizeof *heap);
    if (!heap) return error_no_memory(err);
    for (int64_t first = 0; first < shape_elements(&x->shape); first += length, out += count) {
        for (int64_t i = count - 1; i >= 0; i--) sink(heap, count, i, (struct entry){key_of(x, first + i) ^ flip, i});
        for (int64_t i = count; i < length; i++) {
            struct entry entry = {key_of(x, first + i) ^ flip, i};
            if (precedes(entry, heap[0])) sink(heap, count, 0, entry);
        }
        for (int64_t i = count - 1; i >= 0; i--) {
            out[i] = heap[0].position;
            sink(heap, i, 0, heap[i]);
        }
    }
    free(heap);
    return true;
}

const struct op op_sort = {.name = "sort",
                           .required_inputs = 1,
                           .most_inputs = 1,
                           .attribute_bytes = sizeof(struct sort_attributes),
                           .attribute_dims = 1,
                           .infer = infer,
                           .sbp = sbp,
                           .reference = reference};
