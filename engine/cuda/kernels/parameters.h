/* engine/cuda/kernels/parameters.h: the one argument of each kernel. The host's compiler and NVRTC both read this, so
 * it includes nothing. Counts and offsets are in elements, and below 2^31. */
#ifndef HEARTH_KERNEL_PARAMETERS /* NVRTC sees this as part of a main file, where #pragma once is out of place */
#define HEARTH_KERNEL_PARAMETERS

enum { KERNEL_INPUTS = 8, KERNEL_AXES = 8, KERNEL_SPACE = 3 };

/* What changes between runs of a step. Every kernel's parameters begin with it. */
struct addresses {
    const void *in[KERNEL_INPUTS];
    void *out;
    long long *fault; /* a struct fault */
};

/* Division by a multiplication: n / value = (high word of n * magic, plus n) >> shift. */
struct divisor {
    unsigned value, magic, shift;
};

/* Turns a position into an offset in each of several tensors. Axis 0 is innermost. */
struct walk {
    unsigned count;
    int rank;
    int vectored; /* a position is a whole aligned vector along axis 0, or one element where that stride is 0 */
    struct walk_axis {
        struct divisor extent;
        int stride[KERNEL_INPUTS + 1];
    } axis[KERNEL_AXES];
};

/* The output, then the inputs. Without vectors, a thread takes MAP_REPEAT elements. */
enum { MAP_THREADS = 256, MAP_REPEAT = 4 };
struct map_parameters {
    struct addresses at;
    struct walk walk;
};

/* Matrices whose rows are contiguous in the output, and whose columns are in the input. */
enum { TRANSPOSE_TILE = 32, TRANSPOSE_ROWS = 8 };
struct transpose_parameters {
    struct addresses at;
    struct divisor row_tiles, column_tiles;
    int rows, columns, out_row_stride, in_column_stride;
    struct walk matrices; /* output, input */
};

/* blockDim.x threads share a row. */
enum { ROW_THREADS = 512, ROW_KEPT = 4 };
struct row_parameters {
    struct addresses at;
    int width, vectored;
    float inverse_width, epsilon;
    struct walk rows; /* output, x, residual */
};

enum { ATTENTION_WARPS = 4, FLASH_QUERIES = 16 * ATTENTION_WARPS, PLAIN_COLUMNS = 128 };
enum mask_form {
    MASK_STRIDED,
    MASK_PAIRED, /* neighbouring keys can be read as one aligned vector */
    MASK_SHARED, /* the same for every query */
    MASK_LEVEL,  /* the same for every key */
};
struct head_strides {
    int batch, head, row;
};
struct attention_parameters {
    struct addresses at;
    struct divisor query_blocks, heads;
    int queries, keys, depth, width;
    struct head_strides q, k, v, mask, out;
    int mask_key_stride, mask_form;
    int vectored, zero_empty_rows;
    float scale;
};
#define FLASH_KEYS(element_bytes) (128 / (element_bytes))
/* A row in shared memory: whole steps of 32 bytes, and 16 more to spread eight rows over all the banks. */
#define FLASH_PITCH(head_bytes) (((head_bytes) + 31) / 32 * 32 + 16)

/* Channels last. Axes that a tensor lacks come first, with extent 1. */
enum { WINDOW_THREADS = 128, DEPTHWISE_PIXELS = 4 };
struct window_parameters {
    struct addresses at;
    unsigned count;
    int vectored, channels;
    struct divisor channel_vectors, tiles[KERNEL_SPACE];
    int in[KERNEL_SPACE], out[KERNEL_SPACE], before[KERNEL_SPACE], after[KERNEL_SPACE];
};

struct gather_parameters {
    struct addresses at;
    long long step;
    int coordinate_stride, page_shift;
    long long extent[KERNEL_AXES], stride[KERNEL_AXES]; /* of the axes that the coordinates index */
    struct walk walk;                                   /* output, data, indices */
};

enum { REDUCE_THREADS = 512, REDUCE_LANES = 4, REDUCE_PARTIAL_BYTES = 16 };
struct reduce_parameters {
    struct addresses at;
    int along_x;    /* threadIdx.x runs over what is reduced, and threadIdx.y over the outputs; or the reverse */
    unsigned terms; /* of each output */
    struct walk kept /* output, input */, reduced /* input */;
};

enum { SCAN_WARPS = 4 };
struct scan_parameters {
    struct addresses at;
    int length, exclusive, reverse, out_stride, in_stride;
    struct walk lines; /* output, input */
};

enum { SORT_THREADS = 512 };
struct sort_parameters {
    struct addresses at;
    unsigned width, count, capacity; /* of a row, of its result, and of shared memory: a power of two */
    struct walk rows;                /* output, input */
};
#endif
