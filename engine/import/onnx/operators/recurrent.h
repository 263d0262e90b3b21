/* engine/import/onnx/operators/recurrent.h: RNN, GRU and LSTM, for the ops that wrap them. */
#pragma once
#include "engine/import/onnx/step.h"

#define RECURRENT_ATTRIBUTES "activation_alpha activation_beta activations clip direction hidden_size layout"

/* The step's variant is its `enum cell`. */
struct node *lower_recurrent(struct step *step);
