/* engine/import/onnx/operators/quantization.h: quantised tensors by their meaning, in FP32. */
#pragma once
#include "engine/import/onnx/step.h"

#define SUMS_IN_FP32 "Computed in FP32"
#define SUMS_IN_INTEGERS "Integer kernel on a CPU"

/* A scale and a zero point, each of one element or laid along `axis` of its tensor. Either may be absent. */
struct quantizer {
    struct node *scale, *zero;
    int axis; /* may count from the end */
};

/* Inputs `index` and `index + 1`. */
struct quantizer quantizer_at(const struct step *step, int index, int axis);
struct node *dequantize(struct graph *graph, struct node *x, struct quantizer quantizer);
/* To the type of the zero point, or else to `dtype`. */
struct node *quantize(struct graph *graph, struct node *x, struct quantizer quantizer, enum dtype dtype);
/* The UINT8 quantizer that spans all of x, and 0. */
struct quantizer quantizer_for(struct graph *graph, struct node *x);
/* The real product of two quantised matrices, whose scales are applied to the sums. */
struct node *quantized_product(struct graph *graph, struct node *a, struct quantizer left, struct node *b,
                               struct quantizer right);
