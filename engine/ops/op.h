/* engine/ops/op.h: what defines a primitive: its shape rule, its SBP rule and its reference kernel. */
#pragma once
#include "engine/graph/graph.h"

/* How a value is shared among parts, such as the requests of a batch or several devices. */
enum sbp_kind {
    SBP_BROADCAST, /* each part has all of it */
    SBP_SPLIT,     /* each has its rows */
    SBP_PARTIAL,   /* it is the sum of what each has */
};
struct sbp {
    enum sbp_kind kind;
    int axis;      /* of a split. Its extent is outer * rows * inner, */
    int64_t inner; /* with this dim innermost */
};

/* What an SBP rule sees. Its shapes have the rows of every input under one symbol. */
struct sbp_query {
    struct dims *dims;
    int64_t rows; /* that symbol */
    const union attributes *as;
    int input_count;
    const struct shape *shapes; /* of each input; rank 0 if absent */
    const struct sbp *inputs;   /* broadcast or split */
    const struct shape *shape;  /* of the output */
    bool placed;                /* the parts are devices, each of which knows where its share starts */
};

/* What a reference kernel sees: packed host tensors, and attributes whose dims are numbers. */
struct operands {
    const union attributes *as;
    int count;
    const struct tensor *in; /* an absent one has no data */
    const struct tensor *out;
};

struct op {
    const char *name;
    int required_inputs, most_inputs; /* most_inputs is -1 for any number */
    size_t attribute_bytes;
    int attribute_dims; /* how many leading words are dims */
    /* Sets the node's dtype and shape, or fails the graph. NULL for an op whose builder states them. */
    void (*infer)(struct graph *graph, struct node *node);
    /* Optional. A simpler node with the same value, or NULL. */
    struct node *(*simplify)(struct graph *graph, const struct node *node);
    /* Whether each part of the output follows from the same part of the inputs, and how it is then shared. It is asked
     * when an input is split or the output's shape mentions the rows. NULL means never. */
    bool (*sbp)(const struct sbp_query *query, struct sbp *out);
    /* Optional. Arithmetic operations for each element of the output, given the last required input's shape. Else 1. */
    double (*cost)(const union attributes *as, const struct shape *last);
    bool in_doubles; /* the reference sees every real operand as FP64 */
    /* Plain, and precise before it is fast. The output is not empty, unless a SCATTER has updates to refuse. */
    bool (*reference)(const struct operands *operands, struct error *err);
};

extern const struct op *const ops[OP_COUNT];
#define X(id, name) extern const struct op op_##name;
OPS(X)
#undef X

/* Runs an op's reference kernel, on operands of any types that the compiler gives it. */
MUST_USE bool op_reference(enum op_kind op, const struct operands *operands, struct error *err);

/* For ops without a shape rule: adds one with the given type and shape. */
struct node *graph_add_shaped(struct graph *graph, enum op_kind op, struct node *input, const union attributes *as,
                              enum dtype dtype, const struct shape *shape);
/* The rule of an op whose first input alone may be split, on none of the axes in the bit mask `coupled`, and whose
 * output keeps that axis in place. */
bool sbp_along_free_axis(const struct sbp_query *query, unsigned coupled, struct sbp *out);
/* The same, where the last input, if present, is split as the first is. */
bool sbp_with_residual(const struct sbp_query *query, int residual, unsigned coupled, struct sbp *out);
/* Brings an index that may be negative within 0 to extent - 1. */
MUST_USE bool index_resolve(int64_t *index, int64_t extent, struct error *err);
bool index_refuse(int64_t index, int64_t extent, struct error *err);
/* These three fail the graph where its operands do not suit an op. An absent operand suits any. */
bool require_type(struct graph *graph, const struct node *operand, enum dtype dtype);
bool require_real(struct graph *graph, const struct node *operand);
bool require_shape(struct graph *graph, const struct node *operand, const struct shape *shape, const char *subject);
/* NumPy's broadcast of two symbolic shapes, with its guards. */
struct shape shape_broadcast(struct graph *graph, const struct shape *a, const struct shape *b);
bool sbp_equal(const struct sbp *a, const struct sbp *b);

struct view_attributes view_identity(int rank);
/* These two take actual shapes and attributes. Whether a VIEW stays within its input; and its strided form. */
MUST_USE bool view_check(const struct shape *x, const struct view_attributes *view, const struct shape *shape,
                         struct error *err);
struct strided view_apply(const struct strided *x, const struct view_attributes *view, const struct shape *shape);

/* The formula of a MAP that applies just one, to its inputs in order. FORMULA_COUNT for any other node. */
enum formula node_formula(const struct node *node);
/* These two work in double precision. */
double formula_apply(enum formula formula, double a, double b);
double activation_apply(const struct activation *activation, double x);
