/* engine/import/onnx/operators/activation.h: the activations that other ops name in their attributes. */
#pragma once
#include "engine/import/onnx/step.h"

struct node *leaky_relu(struct graph *graph, struct node *x, struct node *slope);
struct node *hard_sigmoid(struct graph *graph, struct node *x, double alpha, double beta);
struct node *softsign(struct graph *graph, struct node *x);
