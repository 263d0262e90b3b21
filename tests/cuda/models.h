/* tests/cuda/models.h: small whole models. */
#pragma once
#include "tests/unit/support/trial.h"

enum { VOCABULARY = 50 };

/* Token ids and a mask, both [batch, length], to one pooled vector a row. Its table is "weight0", and its products are
 * "heads", "output", "widen" and "narrow". */
trial_builder encoder;
/* [batch, 3, height, width] to class probabilities. */
trial_builder classifier;
