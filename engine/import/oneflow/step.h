/* engine/import/oneflow/step.h: one OneFlow op as its lowering sees it, and the table of lowerings.
 * The readers here fail the graph on a bad value and return a harmless one, so a lowering runs straight through. */
#pragma once
#include "engine/import/compose.h"
#include "engine/import/oneflow/model.h"

enum { MOST_OPERANDS = 4096 };

struct flow_step {
    struct graph *graph;
    struct dims *dims;
    const struct order *order;
    const struct flow_op *op;
    int variant;             /* from the operator's row */
    struct node **in, **out; /* by slot, NULL where absent; or all of a slot that takes any number */
    int input_count, output_count;
    enum dtype declared; /* of FP32 outputs, which may stand for halves */
    bool moved;          /* the file has the channels last, and the lowering sees them on axis 1 */
};

/* How an op stands to the order of the channels, and to micro-batches. */
enum manner {
    MANNER_PLAIN,
    MANNER_ELEMENTWISE, /* the operands broadcast, so any order will do */
    MANNER_ALONG_AXIS,  /* likewise, but for the axis that flow_axis reads; operands of a lower rank lie along it */
    MANNER_SPATIAL,     /* it has `data_format`, and is lowered with the channels first */
    MANNER_UNPACKS,     /* it runs once for each of several turns, and is given the number of the turn as its variant */
    MANNER_PACKS,       /* it takes several turns of its input as its operands */
};

struct flow_operator {
    const char *name;
    /* Slots, in MLIR's order, with spaces between. `a|b` has an older name too, `a?` is optional, and `a*` takes any
     * number. `_add_to_output` is added to the result for the lowering. */
    const char *inputs, *outputs;
    /* Returns the first output, and puts any others in `out`. */
    struct node *(*lower)(struct flow_step *step);
    int variant;
    enum manner manner;
};
#define X_TO_Y "x|in", "y|out"
#define IN_TO_OUT "in|x", "out|y"

/* The rows `flow_<name>_operators`, which end with an empty one, are in operators/<name>.c. */
#define FLOW_FAMILIES(X) X(elementwise) X(layout) X(layers) X(windows) X(placement)
#define X(name) extern const struct flow_operator flow_##name##_operators[];
FLOW_FAMILIES(X)
#undef X
/* NULL if there is none. */
const struct flow_operator *flow_operator_named(const char *type, bool is_user);

struct slot {
    char name[32], older[32];
    bool optional, many;
};
/* Reads the next of an operator's slots. False after the last. */
bool slot_next(const char **slots, struct slot *out);
/* The blobs that an op has in a slot, under either name, or NULL. */
json_t *slot_blobs(const json_t *map, const struct slot *slot);

/* NULL if absent. */
json_t *flow_attribute(const struct flow_step *step, const char *name);
/* Within +-DIM_LIMIT, so that it is also a dim. */
int64_t flow_integer(const struct flow_step *step, const char *name, int64_t fallback);
/* From 1 to INT32_MAX. With a fallback of 0 it is required. */
int64_t flow_count(const struct flow_step *step, const char *name, int64_t fallback);
double flow_real(const struct flow_step *step, const char *name, double fallback);
bool flow_flag(const struct flow_step *step, const char *name);
/* The position of a text attribute among `choices`, which have spaces between. The first is the default. */
int flow_choice(const struct flow_step *step, const char *name, const char *choices);
/* An axis of a tensor of `rank`, as the lowering sees it. */
int flow_axis(const struct flow_step *step, const char *name, int64_t fallback, int rank);
/* Up to MAX_RANK dims, of which there must be `count` unless that is -1. */
struct shape flow_list(const struct flow_step *step, const char *name, int count);
/* A list of axes as a bit mask. */
unsigned flow_axes(const struct flow_step *step, const char *name, int rank);
enum dtype flow_type(const struct flow_step *step, const char *name, enum dtype fallback);
/* Converts to a type of the model's, with its rounding, and makes that the type of the outputs. */
struct node *flow_cast(struct flow_step *step, struct node *x, enum dtype declared);
/* A scalar from the integer attribute if `is_integer`, and otherwise from the real one. */
struct node *flow_scalar(const struct flow_step *step, enum dtype dtype, bool is_integer, const char *integer,
                         const char *real);
