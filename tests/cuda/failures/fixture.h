/* tests/cuda/failures/fixture.h: a device over the double, which must end with nothing alive. */
#pragma once
#include "tests/cuda/double/double.h"
#include "tests/cuda/models.h"
#include "tests/unit/support/suite.h"

struct device *open_gpu(void);
void close_gpu(struct device *device);
/* Runs one call on the trial's lane. The caller frees *out if it succeeds. */
struct error run_once(struct trial *trial, struct weights *weights, const struct tensor inputs[], struct tensor *out);
