/* engine/import/onnx/operators/bags.h: PyTorch's EmbeddingBag, which both its exporters write as a loop over the bags.
 * Run as one, it plans every turn anew and is never batched. */
#pragma once
#include "engine/import/onnx/step.h"

/* If a Loop does nothing but reduce consecutive slices, sets its outputs with no loop. Otherwise false. */
bool lower_bags(struct step *step, const Onnx__Graph *body);
