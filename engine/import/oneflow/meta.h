/* engine/import/oneflow/meta.h: the `meta` file beside a OneFlow variable, in a model or in a snapshot. */
#pragma once
#include "engine/base/tensor.h"

enum { LARGEST_META = 4096 };

MUST_USE bool flow_meta_read(const char *text, enum dtype *dtype, struct shape *shape, struct error *err);
struct phrase flow_meta_text(enum dtype dtype, const struct shape *shape);
