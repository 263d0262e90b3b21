#include "engine/runtime/crew.h"
#include "engine/base/host.h"
#include "engine/runtime/group.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct crew {
    struct device *group;
    int ranks, started;
    struct lane *lanes[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    const struct collectives *collectives; /* NULL: copies in host memory */
    void *communicator;

    pthread_mutex_t lock;
    pthread_cond_t posted;
    uint64_t turn;
    rank_work *work; /* NULL dismisses the threads */
    void *context;
    struct error error; /* the first of this turn */
    _Atomic bool failed;
    _Atomic int64_t arrivals, finished;
    int64_t barriers[MAX_RANKS]; /* how many each rank has reached in this turn */
    const void *messages[MAX_RANKS];
};

/* Ranks are seldom far apart, so this spins before it sleeps. False if `stop` is set first. */
static bool await(struct crew *crew, const _Atomic int64_t *counter, int64_t target, const _Atomic bool *stop) {
    enum { SPIN_NS = 2000000, NAP_US = 50 };
    for (int64_t start = clock_ns(); *counter < target;) {
        if (stop && *stop) return false;
        int64_t waited = clock_ns() - start;
        if (waited > crew->group->group->timeout_ns) crew->group->lost = true;
        if (stop && crew->group->lost) return false;
        if (waited < SPIN_NS)
            sched_yield();
        else
            usleep(NAP_US);
    }
    return true;
}

static bool barrier(struct crew *crew, int rank, struct error *err) {
    crew->arrivals++;
    return await(crew, &crew->arrivals, ++crew->barriers[rank] * crew->ranks, &crew->failed) ||
           error_set(err, ERR_DEVICE, "device '%s' waited too long for the others", crew->lanes[rank]->device->name);
}

bool crew_exchanges_on_host(const struct crew *crew) { return !crew->collectives; }

bool crew_exchange(struct lane *lane, const struct collective_attributes *collective, enum dtype dtype,
                   const void *message, void *out, struct error *err) {
    struct crew *crew = lane->crew;
    crew->messages[lane->rank] = message;
    /* A device would wait for ever for a rank that has failed, so its library is only called once all are here. */
    if (!barrier(crew, lane->rank, err)) return false;
    if (crew->collectives)
        return crew->collectives->exchange(crew->communicator, lane, collective, dtype, message, out, err);
    size_t size = dtype_size(dtype), filled = 0;
    for (int sender = 0; sender < crew->ranks; sender++) {
        if (collective->take[sender] == 0) continue;
        const char *piece = (const char *)crew->messages[sender] + (size_t)collective->take_at[sender] * size;
        if (filled && collective->kind >= COLLECTIVE_ALL_REDUCE) {
            dtype_accumulate(dtype, out, piece, collective->take[sender]);
            continue;
        }
        memcpy((char *)out + filled, piece, (size_t)collective->take[sender] * size);
        filled += (size_t)collective->take[sender] * size;
    }
    return barrier(crew, lane->rank, err); /* no rank may reuse its message while another reads it */
}

static void take_turn(struct crew *crew, struct lane *lane) {
    struct error err;
    if (!crew->work(lane, crew->context, &err)) {
        pthread_mutex_lock(&crew->lock);
        if (!crew->failed) crew->error = err;
        crew->failed = true;
        pthread_mutex_unlock(&crew->lock);
    }
    crew->finished++;
}

static void *serve_rank(void *context) {
    struct lane *lane = context;
    struct crew *crew = lane->crew;
    pthread_setname_np(pthread_self(), "hearth-rank");
    for (uint64_t turn = 1;; turn++) {
        pthread_mutex_lock(&crew->lock);
        while (crew->turn < turn) pthread_cond_wait(&crew->posted, &crew->lock);
        pthread_mutex_unlock(&crew->lock);
        if (!crew->work) return NULL;
        take_turn(crew, lane);
    }
}

static void post(struct crew *crew, rank_work *work, void *context) {
    pthread_mutex_lock(&crew->lock);
    crew->work = work;
    crew->context = context;
    crew->failed = false;
    crew->arrivals = crew->finished = 0;
    memset(crew->barriers, 0, sizeof crew->barriers);
    crew->turn++;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->posted);
}

bool crew_run(struct crew *crew, rank_work *work, void *context, struct error *err) {
    if (device_lost(crew->group))
        return error_set(err, ERR_DEVICE, "one of the devices %s has failed", crew->group->name);
    post(crew, work, context);
    take_turn(crew, crew->lanes[0]);
    await(crew, &crew->finished, crew->ranks, NULL);
    if (crew->failed) *err = crew->error;
    return !crew->failed;
}

void crew_close(struct crew *crew) {
    post(crew, NULL, NULL);
    for (int rank = 1; rank < crew->started; rank++) pthread_join(crew->threads[rank], NULL);
    if (crew->collectives) crew->collectives->close(crew->communicator);
    for (int rank = 1; rank < crew->ranks; rank++) lane_close(crew->lanes[rank]);
    pthread_cond_destroy(&crew->posted);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

/* A back end's own collectives join distinct devices of its kind. A side lane runs too seldom to repay setting them up,
 * and two sets at work on one GPU can deadlock. */
static bool open_collectives(struct crew *crew, struct error *err) {
    const struct device *group = crew->group;
    const struct collectives *collectives = group->backend->collectives;
    bool suits = collectives && crew->lanes[0]->role == LANE_SERVING && group->group->sharding.mesh == crew->ranks;
    for (int rank = 0; rank < crew->ranks; rank++)
        suits &= group->members[rank]->backend == group->backend && device_first_rank(group, rank) == rank;
    if (!suits) return true;
    if (!collectives->open(crew->lanes, crew->ranks, group->group->timeout_ns, &crew->communicator, err)) return false;
    if (crew->communicator) crew->collectives = collectives;
    return true;
}

bool crew_open(struct device *group, struct lane *leader, struct error *err) {
    struct crew *crew = leader->crew = malloc(sizeof *crew);
    if (!crew) return error_no_memory(err);
    *crew = (struct crew){
        group, group->member_count, 1, {leader}, .lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};
    for (int rank = 1; rank < crew->ranks; rank++, crew->started++) {
        if (!lane_open(group->members[rank], leader->role, &crew->lanes[rank], err)) return false;
        crew->lanes[rank]->rank = rank;
        crew->lanes[rank]->crew = crew;
        int failure = pthread_create(&crew->threads[rank], NULL, serve_rank, crew->lanes[rank]);
        if (failure)
            return error_from_errno(err, failure, "cannot start a thread for device '%s'", group->members[rank]->name);
    }
    return open_collectives(crew, err);
}
