/* Windows, and Fourier transforms as products with their basis. */
#include "engine/import/onnx/step.h"
#include <math.h>

enum { HANN, HAMMING, BLACKMAN };
enum { LONGEST_TRANSFORM = 4096 };

/* 2 pi * turns / parts, in FP64. */
static struct node *angles(struct graph *graph, struct node *turns, int64_t parts) {
    return divide(graph, scaled(graph, build_cast(graph, turns, DTYPE_F64), 2 * M_PI),
                  dim_scalar(graph, DTYPE_F64, parts));
}

static struct node *cosine_window(struct step *step) {
    static const double terms[][3] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    struct graph *graph = step->graph;
    int64_t size = size_input(step, 0, "size", 0);
    graph_require(graph, 0, RELATION_AT_MOST, size, "the size");
    int64_t period = dim_subtract(step->dims, size, !integer_attribute(step, "periodic", 1));
    struct node *sum = NULL;
    for (int i = 0; i < 3; i++) {
        struct node *wave = build_unary(graph, FORMULA_COSINE, angles(graph, build_range(graph, 0, i, size), period));
        sum = add_optional(graph, scaled(graph, wave, terms[step->variant][i]), sum);
    }
    return cast_as_declared(step, sum, dtype_attribute(step, "output_datatype", DTYPE_F32));
}

/* [samples, parts, bins, 2], in FP64: what the real part of each sample, and its imaginary part if there are two, adds
 * to the real and imaginary parts of each bin. */
static struct node *fourier_basis(struct graph *graph, int64_t samples, int64_t parts, int64_t bins, int64_t length,
                                  bool inverse) {
    graph_require(graph, 1, RELATION_AT_MOST, length, "the length of the transform");
    graph_require(graph, length, RELATION_AT_MOST, LONGEST_TRANSFORM, "the length of the transform");
    if (!REQUIRE(graph, parts == 1 || parts == 2, "the last dimension of the signal must be 1 or 2")) return NULL;
    struct node *turns =
        multiply(graph, positions(graph, DTYPE_I64, samples, 0, 4), positions(graph, DTYPE_I64, bins, 2, 4));
    struct node *angle = angles(graph, modulo(graph, turns, dim_scalar(graph, DTYPE_I64, length)), length);
    struct node *cosine = build_unary(graph, FORMULA_COSINE, angle);
    struct node *sine = scaled(graph, build_unary(graph, FORMULA_SINE, angle), inverse ? 1 : -1);
    struct node *from_real = join(graph, cosine, sine, 3);
    return parts == 1 ? from_real : join(graph, from_real, join(graph, scaled(graph, sine, -1), cosine, 3), 1);
}

static int64_t one_side(struct dims *dims, int64_t length) { return dim_add(dims, dim_divide(dims, length, 2), 1); }

static struct node *fourier_along(struct step *step, int axis) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;

    struct node *x = step->in[0];
    int rank = x->shape.rank;
    bool inverse = integer_attribute(step, "inverse", 0), onesided = integer_attribute(step, "onesided", 0);
    bool to_real = inverse && onesided;
    int64_t given = x->shape.dim[axis];
    int64_t length = size_input(
        step, 1, "dft_length", to_real ? dim_max(dims, dim_multiply(dims, dim_subtract(dims, given, 1), 2), 1) : given);
    int64_t samples = dim_min(dims, given, to_real ? one_side(dims, length) : length);
    int64_t bins = onesided && !inverse ? one_side(dims, length) : length;
    if (!REQUIRE(graph, axis < rank - 1, "the last axis holds the real and imaginary parts")) return NULL;
    struct node *basis = fourier_basis(graph, samples, extent_of(x, -1), bins, length, inverse);
    if (inverse) basis = divide(graph, basis, dim_scalar(graph, DTYPE_F64, length));
    if (to_real) { /* Each sample stands for its mirror image too, but for those that are their own. */
        struct node *twice = along_axis(graph, build_range(graph, 0, 2, samples), 0, 4);
        struct node *mirrored =
            build_cast(graph, modulo(graph, twice, dim_scalar(graph, DTYPE_I64, length)), DTYPE_BOOL);
        basis = build_slice(graph, build_select(graph, mirrored, scaled(graph, basis, 2), basis), 3, 0, 1, 1);
    }
    basis = merge_axes(graph, merge_axes(graph, basis, 2, 4), 0, 2);
    x = merge_axes(graph, move_axis(graph, build_slice(graph, x, axis, 0, 1, samples), axis, rank - 2), rank - 2, rank);
    struct node *y = build_matmul(graph, build_cast(graph, x, DTYPE_F64), basis);
    y = split_axis(graph, build_cast(graph, y, step->in[0]->dtype), rank - 2, bins, to_real ? 1 : 2);
    return move_axis(graph, y, rank - 2, axis);
}

static struct node *fourier(struct step *step) {
    int rank = step->in[0]->shape.rank;
    if (!require_rank(step, 0, 2, MAX_RANK)) return NULL;
    if (step->in[2]) return along_input_axis(step, 2, rank - 1, fourier_along);
    return fourier_along(step, axis_attribute(step, "axis", step->opset < 20 ? 1 : -2, rank));
}

static struct node *short_time_fourier(struct step *step) {
    struct graph *graph = step->graph;
    struct node *x = step->in[0], *taper = step->in[2];
    if (x->shape.rank == 2) x = insert_axis(graph, x, 2); /* as PyTorch exports a real signal */
    if (!REQUIRE(graph, rank_of(x) == 3, "the signal must have 3 dimensions")) return NULL;
    int64_t length = size_input(step, 3, "frame_length", extent_of(taper ? taper : x, taper ? 0 : 1));
    int64_t hop = size_input(step, 1, "frame_step", 1);
    int64_t bins = integer_attribute(step, "onesided", 1) ? one_side(step->dims, length) : length;
    graph_require(graph, 1, RELATION_AT_MOST, hop, "the step between frames");
    graph_require(graph, length, RELATION_AT_MOST, extent_of(x, 1), "the frame, against the signal");
    int64_t frames =
        dim_add(step->dims, dim_divide(step->dims, dim_subtract(step->dims, extent_of(x, 1), length), hop), 1);
    struct node *at =
        add(graph, along_axis(graph, build_range(graph, 0, hop, frames), 0, 2), build_range(graph, 0, 1, length));
    struct node *basis = merge_axes(graph, fourier_basis(graph, length, extent_of(x, 2), bins, length, false), 2, 4);
    if (taper) basis = multiply(graph, basis, along_axis(graph, build_cast(graph, taper, DTYPE_F64), 0, 3));
    basis = merge_axes(graph, build_cast(graph, basis, dtype_of(x)), 0, 2);
    return split_axis(graph, build_matmul(graph, merge_axes(graph, build_gather(graph, x, at, 1), 2, 4), basis), 2,
                      bins, 2);
}

const struct onnx_operator onnx_signal_operators[] = {
    {"BlackmanWindow", 17, 1, 1, cosine_window, BLACKMAN, "output_datatype periodic"},
    {"DFT", 17, 1, 3, fourier, 0, "axis inverse onesided", "A length of up to 4,096"},
    {"HammingWindow", 17, 1, 1, cosine_window, HAMMING, "output_datatype periodic"},
    {"HannWindow", 17, 1, 1, cosine_window, HANN, "output_datatype periodic"},
    {"STFT", 17, 2, 4, short_time_fourier, 0, "onesided", "Frames of up to 4,096"},
    {0},
};
