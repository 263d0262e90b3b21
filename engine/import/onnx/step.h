/* engine/import/onnx/step.h: one ONNX node as its lowering sees it, and the table of lowerings.
 * The readers here fail the graph on a bad value and return a harmless one, so a lowering runs straight through. */
#pragma once
#include "engine/import/compose.h"
#include "engine/import/onnx/tensors.h"

enum { ANY_NUMBER = 1 << 16 };

/* FP16 and BF16 are computed in FP32, so the type that the model means is kept beside the node. */
struct value {
    struct node *node;
    enum dtype declared;
    const struct sequence *sequence; /* in place of the node */
};
static inline bool value_exists(const struct value *value) { return value->node || value->sequence; }

struct step {
    struct graph *graph;
    struct dims *dims;
    struct scope *scope;
    const Onnx__Node *node;
    int64_t opset;
    int variant;      /* from the operator's row */
    struct node **in; /* NULL where absent, up to the operator's most_inputs */
    const struct value *inputs;
    struct value *outputs;
    int input_count, output_count;
    enum dtype declared; /* of FP32 outputs: that of the first real input, unless the lowering changes it */
};

struct onnx_operator {
    const char *name;
    int first_opset, required_inputs, most_inputs;
    /* Returns the first output, and gives any others to set_output. */
    struct node *(*lower)(struct step *step);
    int variant;
    const char *attributes; /* with spaces between. Any other is refused, since it might change the meaning */
    const char *limits;     /* for the manual */
    bool takes_sequences;   /* as its first input or, with ANY_NUMBER, as any */
};

/* X(name, domain): the rows `onnx_<name>_operators`, which end with an empty one, are in operators/<name>.c. */
#define ONNX_FAMILIES(X)                    \
    X(arithmetic, "")                       \
    X(activation, "")                       \
    X(constant, "")                         \
    X(layout, "")                           \
    X(indexing, "")                         \
    X(reduction, "")                        \
    X(normalization, "")                    \
    X(product, "")                          \
    X(convolution, "")                      \
    X(pooling, "")                          \
    X(control, "")                          \
    X(sequence, "")                         \
    X(selection, "")                        \
    X(slicing, "")                          \
    X(resize, "")                           \
    X(sampling, "")                         \
    X(quantization, "")                     \
    X(attention, "")                        \
    X(recurrent, "")                        \
    X(loss, "")                             \
    X(signal, "")                           \
    X(ml_features, "ai.onnx.ml")            \
    X(ml_models, "ai.onnx.ml")              \
    X(microsoft_fused, "com.microsoft")     \
    X(microsoft_attention, "com.microsoft") \
    X(microsoft_quantized, "com.microsoft")
#define X(name, domain) extern const struct onnx_operator onnx_##name##_operators[];
ONNX_FAMILIES(X)
#undef X

/* Whether the model names output `index`. */
bool wants_output(const struct step *step, int index);
void set_output(struct step *step, int index, struct node *node);
/* Converts to a type of the model's, with its rounding, and makes that the type of the outputs. */
struct node *cast_as_declared(struct step *step, struct node *x, enum dtype declared);

enum attribute_type {
    ATTRIBUTE_ANY,
    ATTRIBUTE_REAL,
    ATTRIBUTE_INTEGER,
    ATTRIBUTE_TEXT,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_REALS,
    ATTRIBUTE_INTEGERS,
    ATTRIBUTE_TEXTS,
};
/* NULL if absent. */
const Onnx__Attribute *find_attribute(const struct step *step, const char *name, enum attribute_type type);
/* Within +-DIM_LIMIT, so that it is also a dim. */
int64_t integer_attribute(const struct step *step, const char *name, int64_t fallback);
/* From 1 to INT32_MAX. With a fallback of 0 it is required. */
int64_t count_attribute(const struct step *step, const char *name, int64_t fallback);
double real_attribute(const struct step *step, const char *name, double fallback);
/* The position of a text attribute among `choices`, which have spaces between. The first is the default. */
int choice_attribute(const struct step *step, const char *name, const char *choices);
int axis_attribute(const struct step *step, const char *name, int64_t fallback, int rank);
enum dtype dtype_attribute(const struct step *step, const char *name, enum dtype fallback);
/* Of an attribute of reals, integers or texts. */
size_t list_length(const Onnx__Attribute *attribute, enum attribute_type type);
/* Any number of reals or integers, as a constant. NULL if absent. */
struct node *vector_attribute(const struct step *step, const char *name, enum attribute_type type);

/* A short list of dims. Those that come from a request's elements are measured, which ends a region. */
struct list {
    bool present;
    int count;
    uint64_t measured; /* a bit for each entry */
    int64_t at[SMALL_TENSOR];
};
struct list list_attribute(const struct step *step, const char *name);
/* The elements of `x`, which may be NULL. One that is measured below `least` fails its request. `role` is for messages.
 */
struct list list_of(const struct step *step, struct node *x, int64_t least, const char *role);
/* An input of any integers; one of sizes; and one of a single size. */
struct list list_input(const struct step *step, int index, const char *role);
struct list sizes_input(const struct step *step, int index, const char *role);
int64_t size_input(const struct step *step, int index, const char *role, int64_t fallback);
struct shape shape_from_list(const struct step *step, const struct list *list);
struct node *reshape_to_vector(const struct step *step, struct node *x, struct node *sizes);
/* Input `index` if it is there, and otherwise the attribute that older opsets have in its place. */
struct list list_operand(const struct step *step, int index, const char *name);
/* Whether an input is absent, or is the same few integers in every request. */
bool is_fixed(const struct step *step, int index);
/* A fixed list_operand, as distinct axes within 0 to rank - 1. */
struct list axes_operand(const struct step *step, int index, const char *name, int rank);
unsigned axes_mask(const struct list *axes);
/* For axes that are not fixed: a vector of `rank` that has `values` at the axes in input `index`, and `rest` elsewhere.
 */
struct node *spread_over_axes(const struct step *step, int index, int rank, struct node *values, int64_t rest);
/* The dimensions in the vector `sizes`, but for those on the axes in that input. */
struct node *sizes_off_axes(const struct step *step, int index, struct node *sizes);
/* Lowers an op along the axis in an input. If that is not fixed, there is a branch for each axis below `end`. */
struct node *along_input_axis(struct step *step, int index, int end,
                              struct node *(*lower)(struct step *step, int axis));
/* An input of one element, with rank 0. NULL if it is absent. */
struct node *scalar_input(const struct step *step, int index);
bool require_rank(const struct step *step, int index, int least, int most);

/* These need the walk, and are in lower.c. */

/* Charges the walk's budget for work that adds few nodes. False once the graph has failed. */
bool spend_work(const struct step *step, size_t work);
/* The attribute of that name, following references to the attributes of the calling function. */
const Onnx__Attribute *scope_attribute(const struct scope *scope, const Onnx__Node *node, const char *name);
/* The program that wrote the model, as the file names it. */
const char *model_producer(const struct step *step);
/* The first output of one of ONNX's own ops, with this step's attributes and other inputs. */
struct node *lower_as(const struct step *step, const char *op, struct node *const inputs[], int count);
/* A value of the graph that the step is in, or of one around that. */
struct value outer_value(const struct step *step, const char *name);
struct value lower_tensor(const struct step *step, const Onnx__Tensor *tensor);
/* Lowers a graph-valued attribute in place. It sees the values around it. */
bool lower_subgraph(const struct step *step, const Onnx__Graph *body, const struct value inputs[], int input_count,
                    struct value outputs[], int output_count);
