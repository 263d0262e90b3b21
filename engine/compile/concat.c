/* Restates a concatenation in fewer, larger parts, each of which the planner may have written in place. */
#include "engine/compile/rewrite.h"
#include <string.h>

/* In a dense block each layer joins all that the one before joined, and its own result. */
static struct node *find_prefix(const struct graph *graph, const struct node *node) {
    enum { FARTHEST = 256 };
    for (int at = node->index - 1; at >= MAX(node->index - FARTHEST, 0); at--) {
        struct node *other = graph->nodes[at];
        if (other->op == OP_CONCAT && other->input_count < node->input_count && other->region == node->region &&
            other->as.along.axis == node->as.along.axis &&
            memcmp(other->inputs, node->inputs, sizeof(struct node *) * (size_t)other->input_count) == 0)
            return other;
    }
    return NULL;
}

static bool is_stretch_of(const struct node *part, const struct node *whole, int axis) {
    if (part->op != OP_VIEW || part->inputs[0] != whole || part->shape.rank != whole->shape.rank) return false;
    struct view_attributes plain = view_identity(whole->shape.rank);
    struct shape shape = whole->shape;
    plain.start[axis] = part->as.view.start[axis], shape.dim[axis] = part->shape.dim[axis];
    return memcmp(&plain, &part->as.view, sizeof plain) == 0 && shape_equal(&shape, &part->shape);
}

/* The one slice that two make, if a split parted them. */
static struct node *rejoin(struct graph *graph, const struct node *left, const struct node *right, int axis) {
    struct node *whole = left->op == OP_VIEW ? left->inputs[0] : NULL;
    if (!whole || !is_stretch_of(left, whole, axis) || !is_stretch_of(right, whole, axis) ||
        !dim_is_number(whole->shape.dim[axis]) || whole->shape.dim[axis] == 1)
        return NULL;
    const int64_t start = left->as.view.start[axis];
    if (dim_add(graph->dims, start, left->shape.dim[axis]) != right->as.view.start[axis]) return NULL;
    return build_slice(graph, whole, axis, start, 1,
                       dim_add(graph->dims, left->shape.dim[axis], right->shape.dim[axis]));
}

struct node *join_parts(struct graph *graph, struct node *node) {
    if (node->op != OP_CONCAT) return NULL;
    struct node **parts = POOL_NEW(&graph->pool, struct node *, node->input_count), *prefix = find_prefix(graph, node);
    if (!graph_got_memory(graph, parts)) return NULL;
    const int axis = (int)node->as.along.axis;
    int count = 1;
    parts[0] = prefix ? node_current(prefix) : node->inputs[0];
    for (int i = prefix ? prefix->input_count : 1; i < node->input_count; i++) {
        struct node *both = rejoin(graph, parts[count - 1], node->inputs[i], axis);
        if (both)
            parts[count - 1] = both;
        else
            parts[count++] = node->inputs[i];
    }
    return count < node->input_count ? build_concat(graph, parts, count, axis) : NULL;
}
