#include "engine/import/compose.h"
#include "engine/ops/op.h"
#include <string.h>

int word_position(const char *words, const char *word) {
    for (int position = 0; words && *words; position++) {
        size_t length = strcspn(words, " ");
        if (!strncmp(words, word, length) && !word[length]) return position;
        words += length + (words[length] == ' ');
    }
    return -1;
}

int64_t extent_of(const struct node *x, int axis) {
    if (axis < 0) axis += rank_of(x);
    return axis >= 0 && axis < rank_of(x) ? x->shape.dim[axis] : 1;
}

void shape_append(struct graph *graph, struct shape *shape, int64_t dim) {
    if (shape->rank < MAX_RANK)
        shape->dim[shape->rank++] = dim;
    else
        UNSUPPORTED(graph, "it needs a tensor of more than %d dimensions", MAX_RANK);
}

void shape_extend(struct graph *graph, struct shape *shape, const struct shape *from, int first, int end) {
    for (int i = MAX(first, 0); i < MIN(end, from->rank); i++) shape_append(graph, shape, from->dim[i]);
}

struct node *scalar_like(struct graph *graph, const struct node *x, double value) {
    return build_scalar(graph, dtype_of(x), value);
}

struct node *dim_scalar(struct graph *graph, enum dtype dtype, int64_t dim) {
    return build_cast(graph, build_dims(graph, DTYPE_I64, &(struct shape){0}, &dim), dtype);
}

struct node *filled(struct graph *graph, enum dtype dtype, const struct shape *shape, double value) {
    return build_expand(graph, build_scalar(graph, dtype, value), shape);
}

struct node *scaled(struct graph *graph, struct node *x, double factor) {
    return factor == 1 ? x : multiply(graph, x, scalar_like(graph, x, factor));
}

struct node *shifted(struct graph *graph, struct node *x, double term) {
    return term == 0 ? x : add(graph, x, scalar_like(graph, x, term));
}

struct node *add_optional(struct graph *graph, struct node *x, struct node *term) {
    return term ? add(graph, x, term) : x;
}

struct node *logical_not(struct graph *graph, struct node *x) {
    return build_binary(graph, FORMULA_XOR, x, build_scalar(graph, DTYPE_BOOL, 1));
}

struct node *is_nan(struct graph *graph, struct node *x) {
    return logical_not(graph, equal(graph, x, x));
}

struct node *clamp(struct graph *graph, struct node *x, struct node *low, struct node *high) {
    return minimum(graph, maximum(graph, x, low), high);
}

/* Reshapes x so that `middle` stands where axes first to end - 1 were. */
static struct node *replace_axes(struct graph *graph, struct node *x, int first, int end, struct shape middle) {
    if (!REQUIRE(graph, first >= 0 && first <= end && end <= rank_of(x), "an operand has too few dimensions"))
        return NULL;
    struct shape shape = {0};
    shape_extend(graph, &shape, &x->shape, 0, first);
    shape_extend(graph, &shape, &middle, 0, middle.rank);
    shape_extend(graph, &shape, &x->shape, end, x->shape.rank);
    return build_reshape(graph, x, &shape);
}

struct node *insert_axis(struct graph *graph, struct node *x, int axis) {
    return replace_axes(graph, x, axis, axis, SHAPE(1));
}

struct node *remove_axis(struct graph *graph, struct node *x, int axis) {
    return replace_axes(graph, x, axis, axis + 1, (struct shape){0});
}

struct node *merge_axes(struct graph *graph, struct node *x, int first, int end) {
    struct shape shape = shape_of(x);
    int64_t span = dim_span(graph->dims, &shape, MAX(first, 0), MIN(end, shape.rank));
    return replace_axes(graph, x, first, end, SHAPE(span));
}

struct node *split_axis(struct graph *graph, struct node *x, int axis, int64_t outer, int64_t inner) {
    return replace_axes(graph, x, axis, axis + 1, SHAPE(outer, inner));
}

struct node *move_axis(struct graph *graph, struct node *x, int from, int to) {
    if (!REQUIRE(graph, MIN(from, to) >= 0 && MAX(from, to) < rank_of(x), "an operand has too few dimensions"))
        return NULL;
    int order[MAX_RANK];
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return from == to ? x : build_transpose(graph, x, order);
}

struct node *transpose_matrix(struct graph *graph, struct node *x) {
    return move_axis(graph, x, rank_of(x) - 1, rank_of(x) - 2);
}

struct node *reverse_axis(struct graph *graph, struct node *x, int axis) {
    int64_t extent = extent_of(x, axis);
    return build_slice(graph, x, axis, dim_subtract(graph->dims, extent, 1), -1, extent);
}

struct node *pick(struct graph *graph, struct node *x, int axis, int64_t index) {
    graph_require(graph, dim_add(graph->dims, index, 1), RELATION_AT_MOST, extent_of(x, axis), "an operand's length");
    return remove_axis(graph, build_slice(graph, x, axis, index, 1, 1), axis);
}

struct node *repeat_axes(struct graph *graph, struct node *x, const int64_t times[], enum repetition repetition) {
    const int rank = rank_of(x);
    /* Axes are merged as late as the rank allows, since each merging costs a copy. */
    for (int end = rank, first = rank; x && end > 0; end = first) {
        for (; x && first > 0 && (first == end || x->shape.rank < MAX_RANK); first--) {
            const int added = first - (repetition == REPEAT_WHOLE);
            if (times[first - 1] == 1 || !(x = insert_axis(graph, x, added))) continue;
            struct shape shape = x->shape;
            shape.dim[added] = times[first - 1];
            x = build_expand(graph, x, &shape);
        }
        for (int axis = first; x && axis < end; axis++)
            if (times[axis] != 1) x = merge_axes(graph, x, axis, axis + 2);
    }
    return x;
}

struct node *repeat_each(struct graph *graph, struct node *x, int axis, int64_t times) {
    int64_t all[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) all[i] = i == axis ? times : 1;
    return repeat_axes(graph, x, all, REPEAT_EACH);
}

struct node *along_axis(struct graph *graph, struct node *x, int axis, int rank) {
    struct shape whole = shape_of(x), shape = SHAPE(dim_span(graph->dims, &whole, 0, whole.rank));
    for (int i = axis + 1; i < rank; i++) shape_append(graph, &shape, 1);
    return build_reshape(graph, x, &shape);
}

struct node *positions(struct graph *graph, enum dtype dtype, int64_t count, int axis, int rank) {
    return build_cast(graph, along_axis(graph, build_range(graph, 0, 1, count), axis, rank), dtype);
}

struct node *broadcast_to(struct graph *graph, struct node *x, const struct shape *shape) {
    if (!REQUIRE(graph, rank_of(x) <= shape->rank, "an operand has more than %d dimensions", shape->rank)) return NULL;
    for (int i = 1; i <= x->shape.rank; i++)
        graph_require(graph, extent_of(x, -i), RELATION_BROADCASTS_TO, shape->dim[shape->rank - i],
                      "an operand's dimension");
    return build_reshape(graph, build_expand(graph, x, shape), shape);
}

struct node *join(struct graph *graph, struct node *a, struct node *b, int axis) {
    return build_concat(graph, (struct node *[]){a, b}, 2, axis);
}

struct node *pad_axis(struct graph *graph, struct node *x, int axis, int64_t before, int64_t after,
                      struct node *value) {
    if (!REQUIRE(graph, axis < rank_of(x), "an operand has too few dimensions")) return NULL;
    struct dims *dims = graph->dims;
    struct shape shape = x->shape;
    int64_t lead = dim_max(dims, before, 0), trail = dim_max(dims, after, 0);
    int64_t total = dim_add(dims, shape.dim[axis], dim_add(dims, before, after));
    struct node *parts[3];
    int count = 0;
    if ((shape.dim[axis] = lead)) parts[count++] = build_expand(graph, value, &shape);
    parts[count++] = x;
    if ((shape.dim[axis] = trail)) parts[count++] = build_expand(graph, value, &shape);
    if (count > 1) x = build_concat(graph, parts, count, axis);
    if (lead == before && trail == after) return x;
    graph_require(graph, 0, RELATION_AT_MOST, total, "the length after cropping");
    return build_slice(graph, x, axis, dim_subtract(dims, lead, before), 1, total);
}

struct node *index_from_end(struct graph *graph, struct node *indices, int64_t extent) {
    struct node *negative = less(graph, indices, scalar_like(graph, indices, 0));
    return build_select(graph, negative, add(graph, indices, dim_scalar(graph, DTYPE_I64, extent)), indices);
}

/* Element indices as coordinates. The axes along which they vary come first, as shared ones, then the indexed axis, and
 * last those along which they only repeat, so that whole rows move. */
struct coordinates {
    struct node *node;
    int shared, order[MAX_RANK], back[MAX_RANK];
};

static struct coordinates coordinates_of(struct graph *graph, struct node *indices, int axis) {
    struct coordinates at = {0};
    struct shape shape = {0};
    int rank = rank_of(indices), placed = 0;
    if (!indices) return at;
    for (int part = 0; part < 3; part++)
        for (int i = 0; i < rank; i++) {
            bool repeats = indices->op == OP_VIEW && indices->as.view.axis[i] < 0;
            if (part != (i == axis ? 1 : repeats ? 2 : 0)) continue;
            if (part == 1) at.shared = placed;
            if (part < 2) shape_append(graph, &shape, indices->shape.dim[i]);
            at.back[i] = placed;
            at.order[placed++] = i;
        }
    struct shape once = indices->shape;
    for (int i = at.shared + 1; i < rank; i++) once.dim[at.order[i]] = 1;
    if (at.shared + 1 < rank)
        indices = graph_add_shaped(graph, OP_VIEW, indices->inputs[0], &indices->as, indices->dtype, &once);
    shape_append(graph, &shape, 1);
    at.node = build_reshape(graph, build_transpose(graph, indices, at.order), &shape);
    return at;
}

struct node *gather_elements(struct graph *graph, struct node *data, struct node *indices, int axis) {
    int rank = rank_of(data);
    if (!REQUIRE(graph, rank_of(indices) == rank, "the data and the indices differ in rank")) return NULL;
    for (int i = 0; i < rank; i++) {
        if (i == axis || extent_of(indices, i) == extent_of(data, i)) continue;
        graph_require(graph, extent_of(indices, i), RELATION_AT_MOST, extent_of(data, i), "the indices' dimension");
        data = build_slice(graph, data, i, 0, 1, extent_of(indices, i));
    }
    struct coordinates at = coordinates_of(graph, indices, axis);
    return build_transpose(graph, build_gather_nd(graph, build_transpose(graph, data, at.order), at.node, at.shared),
                           at.back);
}

struct node *sorted_order(struct graph *graph, struct node *x, int64_t count, bool descending) {
    return graph_add(graph, OP_SORT, &x, 1, &(union attributes){.sort = {count, descending}});
}

struct node *shape_vector(struct graph *graph, const struct node *x) {
    struct shape shape = shape_of(x);
    return build_dims(graph, DTYPE_I64, &SHAPE(shape.rank), shape.dim);
}

struct node *scatter_nd(struct graph *graph, struct node *data, struct node *indices, struct node *updates,
                        int batch_axes, enum formula formula) {
    return graph_add(graph, OP_SCATTER, (struct node *[]){data, indices, updates}, 3,
                     &(union attributes){.scatter = {batch_axes, formula}});
}

struct node *scatter_elements(struct graph *graph, struct node *data, struct node *indices, struct node *updates,
                              int axis, enum formula formula) {
    int rank = rank_of(data);
    if (!REQUIRE(graph, rank_of(indices) == rank, "the data and the indices differ in rank")) return NULL;
    for (int i = 0; i < rank; i++) {
        int64_t reached = extent_of(indices, i), beyond = dim_subtract(graph->dims, extent_of(data, i), reached);
        if (i == axis || !beyond) continue;
        graph_require(graph, reached, RELATION_AT_MOST, extent_of(data, i), "the indices' dimension");
        struct node *part =
            scatter_elements(graph, build_slice(graph, data, i, 0, 1, reached), indices, updates, axis, formula);
        return join(graph, part, build_slice(graph, data, i, reached, 1, beyond), i);
    }
    struct coordinates at = coordinates_of(graph, indices, axis);
    data = scatter_nd(graph, build_transpose(graph, data, at.order), at.node, build_transpose(graph, updates, at.order),
                      at.shared, formula);
    return build_transpose(graph, data, at.back);
}
