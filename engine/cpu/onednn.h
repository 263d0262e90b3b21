/* engine/cpu/onednn.h: oneDNN's FP32 convolution, the same for its versions 2 and 3.
 * Any thread may call these, and several may run one convolution at once. None starts another thread. */
#pragma once
#include "engine/ops/ops.h"

struct onednn_problem {
    struct shape image, filters, out; /* the image and the output are channels-last */
    struct window window;
    int64_t groups, biased;
};

struct onednn_conv;
/* With `like`, it reads filters that were packed for that one. Without, it chooses their form and cannot be run. */
MUST_USE bool onednn_create(const struct onednn_problem *problem, const struct onednn_conv *like,
                            struct onednn_conv **out, struct error *err);
/* Accepts NULL. */
void onednn_destroy(struct onednn_conv *conv);
/* Whether oneDNN generates code for it, and does not fall back on something general. */
bool onednn_is_tuned(const struct onednn_conv *conv);
size_t onednn_filter_bytes(const struct onednn_conv *conv);
size_t onednn_scratch_bytes(const struct onednn_conv *conv);
/* `filters` are row-major. */
MUST_USE bool onednn_pack(const struct onednn_conv *conv, const float *filters, void *packed, struct error *err);
/* The inputs are indexed as a CONV's are. */
MUST_USE bool onednn_run(const struct onednn_conv *conv, const void *const in[], void *out, void *scratch,
                         struct error *err);
