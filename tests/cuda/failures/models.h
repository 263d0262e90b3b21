/* tests/cuda/failures/models.h: small whole models, and a device over the double that must end with nothing alive. */
#pragma once
#include "tests/cuda/double/double.h"
#include "tests/unit/support/suite.h"
#include "tests/unit/support/trial.h"

enum { VOCABULARY = 50 };

/* Token ids and a mask, both [batch, length], to one pooled vector a row. */
trial_builder encoder;
/* [batch, 3, height, width] to class probabilities. */
trial_builder classifier;

struct device *open_gpu(void);
void close_gpu(struct device *device);
/* Runs one call on the trial's lane. The caller frees *out if it succeeds. */
struct error run_once(struct trial *trial, struct weights *weights, const struct tensor inputs[], struct tensor *out);
