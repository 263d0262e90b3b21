/* The thread that loads the models at start-up, and then follows the repository and the state folder.
 *
 * It looks at intervals instead of asking for events, which network and container file systems do not deliver. The
 * interval grows with the cost of a look, so that an idle server uses next to no CPU however many models it has. */
#include "server/base/heap.h"
#include "server/repository/fleet.h"
#include "server/repository/records.h"
#include <errno.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define SETTLING_NS (250 * MILLISECOND) /* a change that has not moved for this long is taken to be complete */
#define SHORTEST_REST_NS (500 * MILLISECOND)
#define LONGEST_REST_NS (10 * SECOND)
enum { REST_PER_WORK = 400 };

static int64_t thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static void follow_ledgers(struct model *model) {
    for (int i = 0; i < model->version_count; i++) {
        struct version *version = model->versions[i];
        struct error kept_in_the_version;
        if (pthread_mutex_trylock(&version->changing) != 0) continue;
        if (version->lineup && version_follow(version, &kept_in_the_version)) version_replenish(version);
        pthread_mutex_unlock(&version->changing);
    }
}

static void look_at(struct model *model) {
    if (pthread_mutex_trylock(&model->changing) != 0) return;
    enum control_mode mode = model->repository->options.control;
    struct error err; /* kept in the model */
    bool told, is_due = model_follow_control(model, &told, &err) && model->wanted;
    if (is_due && (model->starting || told))
        model_refresh(model, OCCASION_START, &err);
    else if (is_due && (mode == CONTROL_WATCH || mode == CONTROL_POLL))
        model_refresh(model, OCCASION_POLL, &err);
    follow_ledgers(model);
    pthread_mutex_unlock(&model->changing);
}

static void look_at_models(struct repository *repository) {
    struct model *model = NULL;
    while (!repository->stopping && (model = catalog_next(repository, model))) look_at(model);
    model_release(model);
}

/* Returns false when it is time to stop. */
static bool rest(struct repository *repository, int64_t nanoseconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    nanoseconds += until.tv_nsec;
    until = (struct timespec){until.tv_sec + nanoseconds / SECOND, nanoseconds % SECOND};
    pthread_mutex_lock(&repository->lock);
    while (!repository->stopping &&
           pthread_cond_clockwait(&repository->stop, &repository->lock, CLOCK_MONOTONIC, &until) != ETIMEDOUT)
        continue;
    pthread_mutex_unlock(&repository->lock);
    return !repository->stopping;
}

static int64_t choose_rest(const struct repository *repository, int64_t cost) {
    double seconds = repository->options.poll_seconds;
    int64_t usual = seconds > 0 ? (int64_t)(seconds * (double)SECOND)
                                : MIN(MAX(cost * REST_PER_WORK, SHORTEST_REST_NS), LONGEST_REST_NS);
    return repository->unsettled ? MAX(SETTLING_NS, cost * 20) : usual;
}

void *watcher_run(void *argument) {
    struct repository *repository = argument;
    struct presence presence = {0};
    pace_begin(&repository->activity);
    staging_sweep(repository->state.text);
    look_at_models(repository);
    repository->settled = true;
    fleet_announce(repository, &presence);

    /* The least of the last few costs, since a look that loads a model says nothing about the next. */
    int64_t costs[3] = {0};
    for (size_t round = 0; rest(repository, choose_rest(repository, MIN(costs[0], MIN(costs[1], costs[2])))); round++) {
        int64_t began = thread_cpu_ns();
        struct error err;
        pace_begin(&repository->activity);
        repository->unsettled = false;
        struct objector objector = catalog_objector(repository);
        if (!catalog_scan(repository, &err)) objector.object(objector.context, "the repository", err.message);
        look_at_models(repository);
        fleet_announce(repository, &presence);
        costs[round % COUNT(costs)] = thread_cpu_ns() - began;
        heap_note_use();
    }
    fleet_leave(&presence);
    pace_end();
    return NULL;
}
