/* engine/parallel/placement.h: which devices a job is to live on, and how. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/error.h"

struct device;

enum { MAX_RANKS = 8 };

struct placement_rule {
    const char *pattern; /* as in the shell, where * also matches a slash */
    const char *value;
};

struct placement {
    const char *const *devices; /* "cuda:N", "cpu", or "cpu:N" for a group of cores. A GPU named twice counts as two */
    int device_count;
    bool consistent; /* one job sharded over the devices, instead of a replica on each */
    /* "S(axis)" or "B", for variables and inputs by name, and for a layer's weight by the name of the layer. */
    const struct placement_rule *sbp;
    int sbp_count;
    /* A device, for ops by their own name or by that of a variable which they read. */
    const struct placement_rule *parts;
    int part_count;
    int64_t timeout_ms; /* that one device waits for the others; 0 for a minute */
};

/* Whether it just names one whole device, which is then *name, or leaves the choice open, with NULL. */
bool placement_is_plain(const struct placement *placement, const char **name);
/* Opens the devices as one, on which jobs compile and run as on any other. Copies the placement. `threads` is shared
 * among groups of cores. */
MUST_USE bool device_open_placement(const struct placement *placement, int threads, struct device **out,
                                    struct error *err);
/* Equal for placements that can share such a device. */
struct digest placement_digest(const struct placement *placement);
