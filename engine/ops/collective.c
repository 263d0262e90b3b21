/* Only ranks together can run it, so it has no reference kernel. */
#include "engine/ops/op.h"

const char *collective_name(enum collective collective) {
    static const char *const names[] = {"send", "all-gather", "all-to-all", "all-reduce", "reduce-scatter"};
    return names[collective];
}

const struct op op_collective = {.name = "collective",
                                 .required_inputs = 1,
                                 .most_inputs = 1,
                                 .attribute_bytes = sizeof(struct collective_attributes),
                                 .attribute_dims = 4 * MAX_RANKS};
