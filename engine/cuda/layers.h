/* engine/cuda/layers.h: the kernels that state their work as problems, and what they share. */
#pragma once
#include "engine/cuda/problem.h"

extern const struct kernel cuda_linear, cuda_matmul, cuda_conv, unmasked_attention;

/* Whether the node and the inputs that each request supplies have one type, which the libraries know. */
bool layer_accepts(const struct device *device, const struct node *node);
/* Sets the task's state to a `struct helpers`, with the activation's, and asks for the bias in the output's type. */
MUST_USE bool layer_compile(struct task *task, const struct activation *activation, struct error *err);
void layer_release_task(struct task *task);

/* For a step whose state is just its problem. */
MUST_USE bool layer_plan(struct step *step, const struct statement *statement, const struct helpers *helpers,
                         struct error *err);
void layer_release_step(struct step *step);
MUST_USE bool layer_run(const struct step *step, const struct launch *launch, struct error *err);
