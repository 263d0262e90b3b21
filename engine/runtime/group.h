/* engine/runtime/group.h: a device that stands for several. For the runtime alone. */
#pragma once
#include "engine/parallel/shard.h"
#include "engine/runtime/backend.h"

struct group {
    struct pool pool;
    bool sharded; /* else each member has a replica */
    struct sharding sharding;
    int64_t timeout_ns;
    _Atomic unsigned lanes_opened;
};

void group_close(struct device *device);
/* The member that the next serving lane of a mirrored group belongs to. */
int group_next_rank(struct device *device);
