/* engine/ops/ops.h: the primitives, with their operands and attributes.
 * Attributes have no padding, since they are hashed as bytes, and those that are dims come first. */
#pragma once
#include "engine/base/tensor.h"
#include "engine/ops/formulas.h"
#include "engine/parallel/placement.h"

/* X(IDENTIFIER, name): the op is `op_<name>`, defined in the file of that name, or for the four leaves in op.c. */
#define OPS(X)                        \
    X(INPUT, input)                   \
    X(VARIABLE, variable)             \
    X(CONSTANT, constant)             \
    X(CARRY, carry)                   \
    X(DIMS, dims)                     \
    X(RANGE, range)                   \
    X(MAP, map)                       \
    X(RESHAPE, reshape)               \
    X(VIEW, view)                     \
    X(RECAST, recast)                 \
    X(COLLECTIVE, collective)         \
    X(CONCAT, concat)                 \
    X(GATHER, gather)                 \
    X(GATHER_ND, gather_nd)           \
    X(BLEND, blend)                   \
    X(REDUCE, reduce)                 \
    X(SCAN, scan)                     \
    X(SOFTMAX, softmax)               \
    X(NORM, norm)                     \
    X(MATMUL, matmul)                 \
    X(LINEAR, linear)                 \
    X(CONV, conv)                     \
    X(INTEGER_LINEAR, integer_linear) \
    X(INTEGER_CONV, integer_conv)     \
    X(POOL, pool)                     \
    X(ATTENTION, attention)           \
    X(SCATTER, scatter)               \
    X(SORT, sort)                     \
    X(RECURRENCE, recurrence)         \
    X(REINTERPRET, reinterpret)       \
    X(SUPPRESS, suppress)             \
    X(CROP, crop)                     \
    X(SEGMENTS, segments)             \
    X(FOREST, forest)

enum op_kind {
#define X(id, name) OP_##id,
    OPS(X)
#undef X
        OP_COUNT
};

/* INPUT, VARIABLE: no operands. */
struct leaf_attributes {
    int64_t position; /* among the graph's inputs; for a variable, among its job's variables */
    int64_t stored;   /* a variable's number in its model file's list */
};

/* CARRY: no operands. A branch's result or a loop's state, which regions' transfers assign. */
struct carry_attributes {
    int64_t identity, varying; /* bit i: each assignment binds the symbol on axis i */
};

/* DIMS: a small tensor of dims. */
struct dims_attributes {
    int64_t element[64];
};

/* RANGE: the INT64 tensor whose element [i, j, ...] is start + step[0] * i + step[1] * j + ... */
struct range_attributes {
    int64_t start, step[MAX_RANK];
};

/* MAP(inputs...): a straight-line program, run for each element of the broadcast inputs. Its last result is the output.
 * Each instruction's operands are earlier results, all of one type but for SELECT's condition. */
enum { MAP_MAX_INPUTS = 8, MAP_MAX_INSTRUCTIONS = 31 };
struct instruction {
    uint8_t formula, dtype; /* of the result. A LOAD converts to it, and the output is converted from the last */
    uint8_t operand[3], unused[3];
    union {
        double real;
        int64_t integer;
    } literal;
};
struct map_attributes {
    int64_t count;
    struct instruction code[MAP_MAX_INSTRUCTIONS];
};

/* RESHAPE(x) has no attributes but its shape.
 * VIEW(x): transposes, slices and broadcasts at once. Output axis i walks axis[i] of x, step[i] elements at a time, or
 * repeats if axis[i] is -1 or that axis of x has one element. The walk begins at x[start[0], start[1], ...]. */
struct view_attributes {
    int64_t start[MAX_RANK], step[MAX_RANK];
    int64_t axis[MAX_RANK];
};

/* COLLECTIVE(message): in a sharded job, each rank offers a vector, and takes `take[r]` elements from `take_at[r]` in
 * that of rank r. It joins them in order of rank, or for the last two kinds adds them up. */
enum collective {
    COLLECTIVE_SEND,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_ALL_TO_ALL,
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_REDUCE_SCATTER
};
const char *collective_name(enum collective collective);
struct collective_attributes {
    int64_t take_at[MAX_RANKS], take[MAX_RANKS];
    int64_t give_at[MAX_RANKS], give[MAX_RANKS]; /* what each takes from this one */
    int64_t kind, number;
};

/* RECAST(x) is x. In a sharded job it is split on `axis`, or broadcast if that is -1.
 * CONCAT(parts...) along `axis`.
 * GATHER(data, indices): `axis` of data gives way to the axes of indices. Indices are INT32 or INT64, and negative ones
 * count from the end.
 * GATHER_ND(data, indices): the last axis of indices holds coordinates in data, after `axis` shared leading axes. */
struct axis_attributes {
    int64_t axis;
};

/* BLEND(data, indices [..., taps], weights?), in FP32: a GATHER along `axis`, times weights of the indices' shape,
 * summed or averaged over the taps. If `batched`, the indices begin with the axes of data before that one, as
 * GATHER_ND's do. The compiler makes it of resizing, sampling and embedding bags, for devices that have a kernel. */
enum { BLEND_DATA, BLEND_INDICES, BLEND_WEIGHTS };
struct blend_attributes {
    int64_t axis, batched, averages;
};

/* REDUCE(x): the axes in the bit mask shrink to 1. The mean of no elements is 0. The last four give INT64, over one
 * axis. */
enum reduction {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_FIRST_MAX,
    REDUCE_FIRST_MIN,
    REDUCE_LAST_MAX,
    REDUCE_LAST_MIN,
};
struct reduce_attributes {
    int64_t reduction, axes;
};

/* SEGMENTS(x [rows, width], starts [n], ends [n]), in FP32: the sum, the mean or the maximum of each run of rows, as
 * [n, width]. Its attributes are REDUCE's, with no axes. */
enum { SEGMENTS_X, SEGMENTS_STARTS, SEGMENTS_ENDS };

/* SCAN(x): running sums along `axis`. */
struct scan_attributes {
    int64_t axis, exclusive, reverse;
};

/* SOFTMAX(x), over the last axis. */
struct softmax_attributes {
    int64_t logarithm;
};

/* NORM(x, scale?, shift?, residual?): normalises x + residual over the last axis. LayerNorm if centered, else RMSNorm.
 * scale and shift are vectors, and the residual has the shape of x. */
enum { NORM_X, NORM_SCALE, NORM_SHIFT, NORM_RESIDUAL };
struct norm_attributes {
    int64_t centered;
    double epsilon;
};

/* MATMUL(a [..., m, k], b [..., k, n]): both have one rank, and the same leading dimensions.
 *
 * LINEAR(x [..., k], weight [k, n], bias [n]?, residual [..., n]?) and
 * CONV(x [batch, channels, space...], weight [filters, channels / groups, window...], bias [filters]?, residual?)
 * give activation(product + bias + residual), where the residual has the shape of the output. The weight and bias of a
 * LINEAR never depend on the request; those of a CONV rarely do. */
enum { LAYER_X, LAYER_WEIGHT, LAYER_BIAS, LAYER_RESIDUAL };
enum activation_kind { ACTIVATION_NONE, ACTIVATION_CLIP, ACTIVATION_FORMULA };
struct activation {
    int32_t kind;
    int32_t formula; /* RELU, LEAKY_RELU, GELU, GELU_TANH, SILU, MISH, HARD_SWISH, SIGMOID or HYPERBOLIC_TANGENT */
    float low, high; /* of a clip. The first is also a formula's second operand */
};
struct linear_attributes {
    struct activation activation;
};

enum { MAX_SPACE = 3 };
struct window {                                  /* One entry for each spatial axis; the rest are 0. */
    int64_t before[MAX_SPACE], after[MAX_SPACE]; /* padding, as dims */
    int64_t size[MAX_SPACE], stride[MAX_SPACE], dilation[MAX_SPACE];
};
struct conv_attributes {
    struct window window;
    int64_t groups;
    struct activation activation;
};

/* INTEGER_LINEAR and INTEGER_CONV(x, weight, bias?, residual?, scale [filters]?, weight_zero [filters]?, x_zero [1]?,
 * y_zero [1]?), both in integer_layer.c, give activation(scale * product + bias + residual) in FP32. The product is the
 * exact one of UINT8 x - x_zero and INT8 weight - weight_zero, and the other operands are FP32. Their attributes are
 * those of LINEAR and CONV, with one group or as `is_usual_depthwise`. The weight is not empty, and never depends on
 * the request. With y_zero, and an activation that only clips, they round the result, add that, and saturate to UINT8.
 */
enum { LAYER_SCALE = LAYER_RESIDUAL + 1, LAYER_WEIGHT_ZERO, LAYER_X_ZERO, LAYER_Y_ZERO };
/* Of a depthwise convolution: whether each row of its window is 3, 5 or 7 neighbours, and steps by 1 or 2. */
static inline bool is_usual_depthwise(const struct window *window, int rank) {
    const int64_t size = window->size[rank - 3];
    return rank <= 4 && window->dilation[rank - 3] == 1 && window->stride[rank - 3] <= 2 &&
           (size == 3 || size == 5 || size == 7);
}
/* Of each sum, which therefore fits INT32. */
enum { INTEGER_MOST_TERMS = INT32_MAX / (255 * 255) };

/* POOL(x [batch, channels, space...]). With round_up a last window may overhang the padding, and so may a first window
 * that is longer than the padded input by less than a stride. The overhang never counts. */
enum pooling { POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING };
struct pool_attributes {
    struct window window;
    int64_t pooling, round_up;
};

/* ATTENTION(q [b, h, m, d], k [b, h, n, d], v [b, h, n, e], mask [b, h, m, n]?) = softmax(scale * q k' + mask) v.
 * The mask is FP32, any values, usually a broadcast view. A row that is all -inf gives NaN, or 0 with zero_empty_rows.
 * With mask_fills, an entry of ATTENTION_FILL or less takes the place of its score, even of a NaN. */
#define ATTENTION_FILL (-0x1p60F)
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK };
struct attention_attributes {
    double scale;
    int64_t zero_empty_rows, mask_fills;
};

/* SCATTER(data, indices, updates): data, with the updates put where GATHER_ND would have read them, in order. The
 * formula combines the old element with the new: ADD, MULTIPLY, MINIMUM or MAXIMUM, or LOAD to replace it. */
enum { SCATTER_DATA, SCATTER_INDICES, SCATTER_UPDATES };
struct scatter_attributes {
    int64_t axis, formula;
};

/* SORT(x): the INT64 positions of the first `count` elements in order, along the last axis. Equal elements keep their
 * order, and NaN is the largest. */
struct sort_attributes {
    int64_t count, descending;
};

/* RECURRENCE(drive [steps, batch, gates * hidden], weight [hidden, gates * hidden], initial [batch, state], extra?,
 * lengths [batch]?) gives the state after each step, [steps, batch, state]. The drive is the input's share of each
 * gate, with the biases. Past a sequence's length its state stands still. GRU gates are update, reset and candidate,
 * and `extra` is the candidate's recurrent bias. LSTM gates are input, output, forget and candidate, `extra` is the
 * first three's peepholes, and the state is the output and then the memory. */
enum { RECURRENCE_DRIVE, RECURRENCE_WEIGHT, RECURRENCE_INITIAL, RECURRENCE_EXTRA, RECURRENCE_LENGTHS };
enum cell { CELL_PLAIN, CELL_GRU, CELL_GRU_LATE_RESET, CELL_LSTM };
static inline int cell_gates(enum cell cell) { return cell == CELL_PLAIN ? 1 : cell == CELL_LSTM ? 4 : 3; }
struct recurrence_attributes {
    int64_t cell, reverse;
    int64_t formula[3]; /* for the gates, the candidate and the memory */
    double clip;        /* of each gate before its formula */
};

/* REINTERPRET(x): the same bits as another type of the same size. */
struct reinterpret_attributes {
    int64_t dtype;
};

/* SUPPRESS(boxes [batch, n, 4], scores [batch, classes, n], overlap, floor?), all FP32: non-maximum suppression. Gives
 * the INT64 numbers of up to `count` boxes for each class, best first, and then -1. A box is two opposite corners. It
 * is kept if its score is above the floor, and its intersection over union with each better one is at most the overlap.
 */
enum { SUPPRESS_BOXES, SUPPRESS_SCORES, SUPPRESS_OVERLAP, SUPPRESS_FLOOR };
struct suppress_attributes {
    int64_t count;
};

/* CROP(images [batch, height, width, channels], boxes [n, 4], owners [n]), in FP32: pools each box, which is left, top,
 * right and bottom in its owner's pixels, into [n, size[0], size[1], channels] by bilinear samples. */
enum { CROP_IMAGES, CROP_BOXES, CROP_OWNERS };
enum { CROP_MOST_SAMPLES = 1 << 16 }; /* in one bin */
struct crop_attributes {
    int64_t size[2];
    int64_t samples; /* along each side of a bin; 0 means one for each pixel */
    int64_t largest; /* takes the largest weighted pixel, not the mean of the samples */
    double least_side;
};

/* FOREST(x [rows, features], roots, forks, votes) gives FP64 [rows, targets]: the sums of the votes at the leaves that
 * a row of FP32 or FP64 reaches from each INT32 root. The last three are constants, which their builder has checked:
 * the forks have no cycle, and name only features, forks, votes and targets that exist. */
enum { FOREST_X, FOREST_ROOTS, FOREST_FORKS, FOREST_VOTES };
enum { FORK_MISSING = 1, FORK_BELOW = 2, FORK_ABOVE = 4, FORK_EQUAL = 8 }; /* a feature, beside a threshold */
struct fork {
    union {
        double threshold;
        struct { /* of a leaf, which passes nothing and leads to itself */
            int32_t first_vote, end_vote;
        };
    };
    int32_t feature, passes;
    int32_t next[2]; /* for a row that fails, and for one that passes */
};
struct vote {
    int32_t target;
    float weight;
};
struct forest_attributes {
    int64_t targets, features;
    int64_t longest_walk; /* the most forks that a row visits, in all the trees */
};

union attributes {
    int64_t words[64]; /* first, so that {0} clears them all */
    struct leaf_attributes leaf;
    struct carry_attributes carry;
    struct dims_attributes dims;
    struct range_attributes range;
    struct map_attributes map;
    struct view_attributes view;
    struct axis_attributes along;
    struct collective_attributes collective;
    struct blend_attributes blend;
    struct reduce_attributes reduce;
    struct scan_attributes scan;
    struct softmax_attributes softmax;
    struct norm_attributes norm;
    struct linear_attributes linear;
    struct conv_attributes conv;
    struct pool_attributes pool;
    struct attention_attributes attention;
    struct scatter_attributes scatter;
    struct sort_attributes sort;
    struct recurrence_attributes recurrence;
    struct reinterpret_attributes reinterpret;
    struct suppress_attributes suppress;
    struct crop_attributes crop;
    struct forest_attributes forest;
};
