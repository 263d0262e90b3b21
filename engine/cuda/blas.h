/* engine/cuda/blas.h: products through cuBLASLt. Any thread may ask for methods, and run them. */
#pragma once
#include "engine/cuda/problem.h"

MUST_USE bool blas_open(struct device *device, struct error *err);
/* Accepts a device on which it was never opened. */
void blas_close(struct device *device);
/* Adds methods for the statement's product, if it has any. */
void blas_offer(struct device *device, const struct statement *statement, struct methods *methods);
