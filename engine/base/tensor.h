/* engine/base/tensor.h: shapes, and typed arrays in host memory, packed or strided. */
#pragma once
#include "engine/base/dtype.h"
#include "engine/base/error.h"

enum { MAX_RANK = 8 };
/* Keeps every count of bytes far from overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 40)

struct shape {
    int rank;
    int64_t dim[MAX_RANK];
};
#define SHAPE(...) ((struct shape){(int)COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Row-major and packed. Whoever calls tensor_allocate owns `data` until tensor_free. */
struct tensor {
    enum dtype dtype;
    struct shape shape;
    void *data;
};

/* Strides count elements. They may be negative, and are 0 along a broadcast axis. Never owns `data`. */
struct strided {
    enum dtype dtype;
    struct shape shape;
    int64_t stride[MAX_RANK];
    void *data;
};

/* The product of dimensions first to end - 1. */
int64_t shape_span(const struct shape *shape, int first, int end);
static inline int64_t shape_elements(const struct shape *shape) { return shape_span(shape, 0, shape->rank); }
/* Refuses negative dimensions and more than MAX_ELEMENTS. Call it on any shape that comes from outside. */
MUST_USE bool shape_check(const struct shape *shape, struct error *err);
bool shape_equal(const struct shape *a, const struct shape *b);
/* Steps a row-major index; false once it has wrapped to all zeros. */
bool shape_next(const struct shape *shape, int64_t index[]);

/* Text by value, for use within one call: error_set(..., "%s", shape_text(&shape).text). */
struct phrase {
    char text[256];
};
/* What does not fit is cut off. */
void phrase_append(struct phrase *phrase, const char *format, ...) PRINTF_LIKE(2);
struct phrase shape_text(const struct shape *shape); /* "[2, 3]" */

static inline size_t tensor_bytes(const struct tensor *tensor) {
    return (size_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype);
}
/* Checks the shape, and leaves the elements unset. `data` comes from malloc. */
MUST_USE bool tensor_allocate(struct tensor *tensor, enum dtype dtype, const struct shape *shape, struct error *err);
void tensor_free(struct tensor *tensor);
/* ||actual - expected|| / ||expected||; infinite where they differ in shape or in which elements are not finite. */
double tensor_distance(const struct tensor *actual, const struct tensor *expected);

/* A tensor is hashed, and a table kept, in pages of 2^shift rows: small enough to stay in the cache from a read to its
 * hash, and large enough to be worth an upload. Stored digests depend on them, so they may never change. */
enum { LARGEST_PAGE = 256 << 10 };
int tensor_page_shift(enum dtype dtype, const struct shape *shape);

struct strided strided_of(const struct tensor *tensor);
/* Packed with the axes in `order`, outermost first; NULL means row-major. */
struct strided strided_packed(enum dtype dtype, const struct shape *shape, const int order[], void *data);
bool strided_is_packed(const struct strided *tensor, const int order[]);
/* Axis i of the result is axis order[i] of `tensor`. */
struct strided strided_permute(const struct strided *tensor, const int order[]);
/* NumPy's broadcast to `shape`, which must be compatible. */
struct strided strided_broadcast(const struct strided *tensor, const struct shape *shape);
/* The same elements in row-major order under another shape; false where no strides can express that. */
bool strided_reshape(const struct strided *tensor, const struct shape *shape, struct strided *out);
/* Rewrites tensors of one shape into the fewest axes, ordered as the first lies in memory. Leaves rank 1 or more. */
void strided_coalesce(struct strided tensors[], int count);
int64_t strided_offset(const struct strided *tensor, const int64_t index[]);
/* Copies between equal shapes, converting the type. Transposes go tile by tile. */
void strided_copy(const struct strided *to, const struct strided *from);
