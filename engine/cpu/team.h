/* engine/cpu/team.h: shares a step's work among a lane's threads.
 *
 * The lane's thread posts each step as numbered items. Each thread starts on its own stretch of them, and then takes
 * what others have left. A step ends when its items do: there is no barrier, so a thread that is asleep or has lost
 * its core delays nothing. Lanes that run at once divide the device's threads between their teams.
 * Only a lane's thread calls team_*. */
#pragma once
#include "engine/cpu/share.h"

/* What one thread has, for the items that it takes of one team_run. */
struct worker {
    void *scratch;
    int64_t holds[2]; /* for the work to note what is in the scratch space; they start as -1 */
    int thread;
    int64_t window_first, window_end; /* for feed.h */
};
typedef void work_function(const void *context, int64_t item, struct worker *worker);
/* Does things first to end - 1. */
typedef void span_function(const void *context, int64_t first, int64_t end, struct worker *worker);

/* Its other threads start with the first run that needs them, and sleep soon after each. */
struct team *team_create(int threads);
/* Accepts NULL. */
void team_destroy(struct team *team);
/* As run_steps, with the lane's team at hand if the steps repay waking it. */
MUST_USE bool team_launch(const struct run *run, int first, int end, struct error *err);
/* The back end's `spread`. */
void team_spread(struct lane *lane, void (*work)(void *context, int64_t item, int thread), void *context,
                 int64_t items);
void team_run(const struct step *step, const struct launch *launch, work_function *work, const void *context,
              int64_t items);
/* Cuts `total` things into a suitable number of items. */
void team_split(const struct step *step, const struct launch *launch, span_function *span, const void *context,
                int64_t total);
