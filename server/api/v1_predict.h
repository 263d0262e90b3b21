/* server/api/v1_predict.h: the bodies of TF Serving's :predict, in row and in columnar form. */
#pragma once
#include "server/api/invocation.h"

#define DEFAULT_SIGNATURE "serving_default"

extern const struct protocol v1_predict;
