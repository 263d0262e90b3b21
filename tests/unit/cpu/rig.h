/* tests/unit/cpu/rig.h: runs a trial on every instruction set, with one to three threads. */
#pragma once
#include "engine/cpu/kernels.h"
#include "tests/unit/support/suite.h"
#include "tests/unit/support/trial.h"

/* Those of this processor, and then AVX-512's configuration in portable code. NULL after the last. */
const struct isa *rig_isa(int index);
struct device *rig_open(const struct isa *isa, int threads);

struct experiment {
    trial_builder *build;
    const void *context;
    const char *kernel; /* must be in the plan; NULL where the output is empty */
    int64_t sizes[4];   /* of the symbols */
    int64_t bound;      /* of integer inputs */
    /* Optional: changes the seeded inputs. */
    void (*adjust)(struct tensor inputs[], const void *context);
    double tolerance; /* 0 for 2e-6 */
    bool in_bf16;     /* also at that precision, on values that it holds exactly, so that the tolerance is the same */
};

void rig_run(const struct experiment *experiment);
/* Writes NaN and both infinities over a few elements of an FP32 tensor. */
void rig_poison(struct tensor *tensor);
/* Does that to the first input, as an experiment's `adjust`. */
void rig_poison_first(struct tensor inputs[], const void *context);
