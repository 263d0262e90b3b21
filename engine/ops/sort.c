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

enum { KEYS_AT_ONCE = 256 };

static void read_keys(const struct tensor *x, int64_t first, int64_t count, uint64_t flip, uint64_t keys[]) {
    const uint64_t sign = UINT64_C(1) << 63;
    const char *from = (const char *)x->data + (size_t)first * dtype_size(x->dtype);
    if (!dtype_is_real(x->dtype)) {
        dtype_convert(x->dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64, keys, 1, x->dtype, from, 1, count);
        for (int64_t i = 0; i < count; i++) keys[i] ^= flip ^ (x->dtype == DTYPE_U64 ? 0 : sign);
        return;
    }
    double reals[KEYS_AT_ONCE];
    dtype_convert(DTYPE_F64, reals, 1, x->dtype, from, 1, count);
    for (int64_t i = 0; i < count; i++) {
        double real = reals[i] + 0.0; /* -0 becomes 0 */
        uint64_t bits;
        memcpy(&bits, &real, sizeof bits);
        keys[i] = flip ^ (isnan(real) ? UINT64_MAX : bits ^ (-(bits >> 63) | sign));
    }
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

static void sort_row(const struct tensor *x, int64_t first, const struct sort_attributes *sort, struct entry heap[],
                     int64_t out[]) {
    int64_t length = x->shape.dim[x->shape.rank - 1], count = sort->count;
    uint64_t keys[KEYS_AT_ONCE];
    for (int64_t i = 0; i < length; i++) {
        if (i % KEYS_AT_ONCE == 0)
            read_keys(x, first + i, MIN(KEYS_AT_ONCE, length - i), sort->descending ? UINT64_MAX : 0, keys);
        struct entry entry = {keys[i % KEYS_AT_ONCE], i};
        if (i < count)
            sink(heap, count, count - 1 - i, entry);
        else if (entry.key < heap[0].key)
            sink(heap, count, 0, entry);
    }
    for (int64_t i = count - 1; i >= 0; i--) {
        out[i] = heap[0].position;
        sink(heap, i, 0, heap[i]);
    }
}

/* Two passes sort a row of flags. This is how a mask becomes positions. */
static void sort_flags(const uint8_t flags[], int64_t length, const struct sort_attributes *sort, int64_t out[]) {
    int64_t found = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int64_t i = 0; i < length && found < sort->count; i++) {
            out[found] = i;
            found += (flags[i] != 0) == (pass != (sort->descending != 0));
        }
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *x = &operands->in[0];
    const struct sort_attributes *sort = &operands->as->sort;
    int64_t length = x->shape.dim[x->shape.rank - 1], *out = operands->out->data;
    struct entry *heap = calloc(x->dtype == DTYPE_BOOL ? 1 : (size_t)sort->count, sizeof *heap);
    if (!heap) return error_no_memory(err);
    for (int64_t first = 0; first < shape_elements(&x->shape); first += length, out += sort->count) {
        if (x->dtype == DTYPE_BOOL)
            sort_flags((const uint8_t *)x->data + first, length, sort, out);
        else
            sort_row(x, first, sort, heap, out);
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
