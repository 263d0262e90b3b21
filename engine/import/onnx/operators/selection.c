/* Ops whose outputs are as long as the data makes them. */
#include "engine/import/fraction.h"
#include "engine/import/onnx/step.h"

static struct node *integers(struct graph *graph, struct node *flags) { return build_cast(graph, flags, DTYPE_I64); }

/* Where a vector is not zero. */
static struct node *true_places(const struct step *step, struct node *vector) {
    struct graph *graph = step->graph;
    struct node *flags = build_cast(graph, vector, DTYPE_BOOL);
    int64_t count = whole_dim(step->graph, build_reduce(graph, REDUCE_SUM, integers(graph, flags), 1, false));
    return sorted_order(graph, flags, count, true);
}

/* [rank, places], from places in the elements of `shape`. */
static struct node *coordinates(struct graph *graph, struct node *places, const struct shape *shape) {
    struct node *rows[MAX_RANK] = {0};
    places = insert_axis(graph, places, 0);
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        struct node *extent = dim_scalar(graph, DTYPE_I64, shape->dim[axis]);
        rows[axis] = modulo(graph, places, extent);
        places = divide(graph, places, extent);
    }
    rows[0] = places;
    return build_concat(graph, rows, MAX(shape->rank, 1), 0);
}

static struct node *nonzero(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *source = x;
    while (source->op == OP_VIEW || source->op == OP_RESHAPE) source = source->inputs[0];
    double value;
    /* Before there was Range, exporters counted with the nonzero places of a vector of ones. */
    if (node_scalar(source, &value) && value != 0) {
        graph_pin(source);
        return coordinates(graph, build_range(graph, 0, 1, dim_span(step->dims, &x->shape, 0, x->shape.rank)),
                           &x->shape);
    }
    return coordinates(graph, true_places(step, along_axis(graph, x, 0, 1)), &x->shape);
}

/* The input and its axis, or with no axis all of its elements in a row. */
static struct node *along_given_axis(const struct step *step, int *axis) {
    bool flat = !find_attribute(step, "axis", ATTRIBUTE_INTEGER);
    *axis = flat ? 0 : axis_attribute(step, "axis", 0, step->in[0]->shape.rank);
    return flat ? along_axis(step->graph, step->in[0], 0, 1) : step->in[0];
}

static struct node *compress(struct step *step) {
    int axis;
    struct node *x = along_given_axis(step, &axis);
    if (!require_rank(step, 1, 1, 1)) return NULL;
    struct node *condition = build_slice(step->graph, step->in[1], 0, 0, 1,
                                         dim_min(step->dims, extent_of(x, axis), extent_of(step->in[1], 0)));
    return build_gather(step->graph, x, true_places(step, condition), axis);
}

/* out[order[i]] = values[i]. */
static struct node *unsorted(struct graph *graph, struct node *values, struct node *order) {
    return scatter_nd(graph, values, insert_axis(graph, order, 1), values, 0, FORMULA_LOAD);
}

static struct node *unique(struct step *step) {
    struct graph *graph = step->graph;
    int axis;
    struct node *x = along_given_axis(step, &axis),
                *rows = merge_axes(graph, move_axis(graph, x, axis, 0), 1, rank_of(x));
    int64_t count = extent_of(rows, 0), width = extent_of(rows, 1);
    if (!dim_is_number(width)) return UNSUPPORTED(graph, "Unique is supported only where its other axes are fixed");
    struct node *order = build_range(graph, 0, 1, count);
    for (int64_t column = width - 1; column >= 0 && spend_work(step, 1); column--) /* the sort is stable */
        order = build_gather(
            graph, order,
            sorted_order(graph, build_gather(graph, pick(graph, rows, 1, column), order, 0), count, false), 0);
    rows = build_gather(graph, rows, order, 0);
    struct node *differs =
        logical_not(graph, equal(graph, rows, pad_axis(graph, rows, 0, 1, -1, scalar_like(graph, rows, 0))));
    struct node *first = equal(graph, build_range(graph, 0, 1, count), build_scalar(graph, DTYPE_I64, 0));
    struct node *begins = maximum(graph, build_reduce(graph, REDUCE_MAX, integers(graph, differs), 1U << 1, false),
                                  integers(graph, first));
    struct node *starts = true_places(step, begins), *places = build_gather(graph, order, starts, 0);
    struct node *groups = unsorted(graph, shifted(graph, build_scan(graph, begins, 0, false, false), -1), order);
    struct node *sizes =
        subtract(graph, pad_axis(graph, starts, 0, -1, 1, dim_scalar(graph, DTYPE_I64, count)), starts);
    if (!integer_attribute(step, "sorted", 1)) {
        struct node *arrival = sorted_order(graph, places, extent_of(places, 0), false);
        groups =
            build_gather(graph, unsorted(graph, build_range(graph, 0, 1, extent_of(places, 0)), arrival), groups, 0);
        places = build_gather(graph, places, arrival, 0), sizes = build_gather(graph, sizes, arrival, 0);
    }
    set_output(step, 1, places);
    set_output(step, 2, groups);
    set_output(step, 3, sizes);
    return build_gather(graph, x, places, axis);
}

static struct node *non_max_suppression(struct step *step) {
    struct graph *graph = step->graph;
    struct node *boxes = step->in[0], *scores = step->in[1];
    if (!require_rank(step, 0, 3, 3) || !graph_require(graph, boxes->shape.dim[2], RELATION_EQUAL, 4, "a box"))
        return NULL;
    if (integer_attribute(step, "center_point_box", 0)) {
        struct node *centers = build_slice(graph, boxes, 2, 0, 1, 2),
                    *halves = scaled(graph, build_slice(graph, boxes, 2, 2, 1, 2), 0.5);
        boxes = join(graph, subtract(graph, centers, halves), add(graph, centers, halves), 2);
    }
    int64_t most = dim_min(step->dims, dim_max(step->dims, size_input(step, 2, "max_output_boxes_per_class", 0), 0),
                           extent_of(scores, 2));
    struct node *inputs[] = {boxes, scores, step->in[3] ? scalar_input(step, 3) : build_scalar(graph, DTYPE_F32, 0),
                             scalar_input(step, 4)};
    struct node *kept = graph_add(graph, OP_SUPPRESS, inputs, COUNT(inputs), &(union attributes){.suppress = {most}});
    struct shape shape = shape_of(kept);
    kept = along_axis(graph, kept, 0, 1);
    struct node *places = true_places(step, shifted(graph, kept, 1));
    struct node *owners = build_slice(graph, coordinates(graph, places, &shape), 0, 0, 1, 2);
    return transpose_matrix(graph, join(graph, owners, insert_axis(graph, build_gather(graph, kept, places, 0), 0), 0));
}

const struct onnx_operator onnx_selection_operators[] = {
    {"Compress", 9, 2, 2, compress, 0, "axis"},
    {"NonMaxSuppression", 10, 2, 5, non_max_suppression, 0, "center_point_box"},
    {"NonZero", 9, 1, 1, nonzero},
    {"Unique", 11, 1, 1, unique, 0, "axis sorted", "With an `axis`, the other dimensions must be fixed"},
    {0},
};
