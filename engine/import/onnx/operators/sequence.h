/* engine/import/onnx/operators/sequence.h: sequences of tensors, which exist only while a model is lowered. */
#pragma once
#include "engine/import/onnx/step.h"

/* Immutable, and in the graph's pool. Its tensors are the rows of `stack`, if there is one, and then `items`. */
struct sequence {
    struct node *stack;
    bool continues; /* in a loop's body: it begins with what earlier turns added, which cannot be read */
    int count;
    struct node *items[];
};

/* With room for `count` items. NULL once the graph has failed. */
struct sequence *sequence_create(const struct step *step, int64_t count);
