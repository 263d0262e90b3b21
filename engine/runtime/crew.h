/* engine/runtime/crew.h: the lanes and threads that run a sharded job's ranks side by side, and their collectives. */
#pragma once
#include "engine/runtime/backend.h"

/* Gives `leader`, a lane of the group's first member, a lane and a thread on each of the others. */
MUST_USE bool crew_open(struct device *group, struct lane *leader, struct error *err);
/* Leaves the leader's own lane open. */
void crew_close(struct crew *crew);

typedef bool rank_work(struct lane *lane, void *context, struct error *err);
/* Runs `work` on every rank, the first on the caller's thread, and waits for them all. When one fails the others stop
 * at their next collective, and its error is the one reported. */
MUST_USE bool crew_run(struct crew *crew, rank_work *work, void *context, struct error *err);

/* Whether crew_exchange takes host memory; otherwise it takes the device's, and only queues its work. */
bool crew_exchanges_on_host(const struct crew *crew);
/* Every rank calls it in the same order. One that waits too long for the others marks the group lost. */
MUST_USE bool crew_exchange(struct lane *lane, const struct collective_attributes *collective, enum dtype dtype,
                            const void *message, void *out, struct error *err);
