/* engine/cuda/problem.h: products, convolutions and attention at actual shapes, and the methods that solve them.
 *
 * A problem starts with the method that its library guesses is best, which takes no compiling. Once a plan with it is
 * busy, the tuner times the others. Problems are counted and shared by all equal steps, and any thread may use one. */
#pragma once
#include "engine/cuda/kernels/launcher.h"

/* out[b][i][j] = sum over l of x[b][i][l] * w[b][j][l]. In each of x and w, one of the last two strides is 1. */
struct product {
    int64_t batch, rows, columns, depth;
    int64_t x_stride[3], w_stride[3];
};

/* Over two or three spatial axes, with every tensor packed and channels last. */
struct convolution {
    int64_t axes, batch, channels, filters, groups;
    int64_t in[MAX_SPACE], out[MAX_SPACE];
    struct window window;
};

/* Without a mask. The tensors are q, k, v and the output, whose last stride is 1. */
struct attending {
    int64_t dim[4][4], stride[4][4];
    double scale;
    int64_t zero_empty_rows;
};

enum problem_kind { PROBLEM_PRODUCT, PROBLEM_CONVOLUTION, PROBLEM_ATTENTION };
enum { STATEMENT_INPUTS = 4 };

/* Hashed as bytes, so it starts as {0}. The inputs are a layer's or attention's, and all have the output's type. */
struct statement {
    int32_t kind, dtype;
    int16_t exact;     /* FP32 must stay off the matrix units */
    int16_t settled;   /* a layer's weight and bias come with the snapshot */
    int32_t alignment; /* in bytes, of every operand */
    struct activation activation;
    size_t in_bytes[STATEMENT_INPUTS], out_bytes; /* from first element to last; 0 if absent */
    struct product product;                       /* also of a convolution that is one, and otherwise zeros */
    struct convolution convolution;
    struct attending attending;
};

/* One way to solve a statement. */
struct method {
    bool (*run)(const struct method *method, const struct statement *statement, const struct launch *launch,
                struct error *err);
    void (*release)(void *state);
    void *state;
    size_t scratch_bytes;
    bool activates; /* otherwise the activation is a launch of its own */
    char name[64];
    double estimate; /* if not 0, it is likely to beat the first method, and the more so the lower this is */
    double seconds;  /* the tuner's: 0 until it is timed */
};

enum { MOST_METHODS = 96, TUNING_SCRATCH_BYTES = 32 << 20 };
struct methods {
    bool thorough; /* for the tuner: offer all that are worth timing, even if they need compiling. Otherwise one */
    int count;
    size_t scratch_bytes; /* if thorough, the most that one may need */
    struct method at[MOST_METHODS];
};
static inline bool methods_full(const struct methods *methods) {
    return methods->count >= (methods->thorough ? MOST_METHODS : 1);
}

/* Kernels that a task has compiled for its problems. */
struct helpers {
    struct gpu_function activate, convolve, fold;
    struct launcher attend;
};

struct problem;
MUST_USE bool problems_open(struct device *device, struct error *err);
/* Accepts a device on which it was never opened. */
void problems_close(struct device *device);

/* Fills what every step's statement has: types, sizes and alignment, given where its inputs lie. */
struct statement statement_of(enum problem_kind kind, const struct step *step, const struct strided in[], int count);
struct phrase statement_text(const struct statement *statement);
MUST_USE bool problem_acquire(struct device *device, const struct statement *statement, const struct helpers *helpers,
                              struct problem **out, struct error *err);
/* Accepts NULL. */
void problem_release(struct problem *problem);
/* Enough for any method that it will ever have. */
size_t problem_scratch_bytes(const struct problem *problem);
/* The best so far. A lane that is recording asks for tuning here. */
const struct method *problem_method(struct problem *problem, struct lane *lane);
MUST_USE bool problem_run(const struct problem *problem, const struct method *method, const struct launch *launch,
                          struct error *err);

/* For the tuner. Steps 1 and 2 go together, on one thread at a time. */
const struct statement *problem_statement(const struct problem *problem);
bool problems_await_tuning(struct device *device);
/* 1. A problem that awaits tuning, which the caller releases; or NULL. Fills `methods`, which are the problem's own. */
struct problem *problems_next(struct device *device, bool only_new, struct methods **methods);
/* 2. Puts it off, so that it is no longer new. Meanwhile it uses `likely`, one of those methods, unless that is NULL.
 */
void problem_postpone(struct problem *problem, struct method *likely);
/* Or settles it on one of those methods, or for NULL on the one it has, and frees the rest. */
void problem_settle(struct problem *problem, const struct method *best);
