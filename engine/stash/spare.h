/* engine/stash/spare.h: host memory for weights. What a snapshot frees is kept a short while for the next one, whose
 * weights have the same sizes: fresh pages must be cleared first, and in a virtual machine the host may have to find
 * them too.  Any thread may call these. */
#pragma once
#include "engine/base/macros.h"

/* As host_allocate and host_free. */
void *spare_allocate(size_t bytes);
void spare_free(void *data, size_t bytes);
/* Returns to the system what has been spare for `age_ns` or longer. False if there was none. */
bool spare_release(int64_t age_ns);
/* Returns all of it, unless four times as much is free besides. */
void spare_release_if_scarce(void);
