#include "engine/cuda/collectives.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/cuda/gate.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/nccl.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

struct communicator {
    int count;
    struct lane *lanes[MAX_RANKS];
    nccl_rank ranks[MAX_RANKS]; /* NULL once aborted */
    int64_t timeout_ns;
    uint64_t gpus;                /* a bit for each */
    int busy_ranks;               /* with collectives in flight; guarded by the turns' mutex */
    _Atomic int64_t launches;     /* by all ranks together */
    _Atomic(const char *) broken; /* why a rank has given up, after which the others need not wait */
};

/* Two communicators deadlock if GPUs that they share meet their collectives in different orders, so they take turns. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    uint64_t busy_gpus;
} turns = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void take_turn(struct communicator *all, struct lane *lane) {
    if (gpu_lane_of(lane)->exchanging) return;
    pthread_mutex_lock(&turns.mutex);
    while (all->busy_ranks == 0 && turns.busy_gpus & all->gpus) pthread_cond_wait(&turns.freed, &turns.mutex);
    turns.busy_gpus |= all->gpus;
    all->busy_ranks++;
    pthread_mutex_unlock(&turns.mutex);
    gpu_lane_of(lane)->exchanging = all;
}

static void end_turn(struct communicator *all, struct lane *lane) {
    gpu_lane_of(lane)->exchanging = NULL;
    pthread_mutex_lock(&turns.mutex);
    if (--all->busy_ranks == 0) turns.busy_gpus &= ~all->gpus;
    pthread_mutex_unlock(&turns.mutex);
    pthread_cond_broadcast(&turns.freed);
}

/* Aborting frees the stream of a kernel that waits for its peers. The ranks are then out of step for good. */
static bool give_up(struct communicator *all, const struct lane *lane, const char *why, struct error *err) {
    all->broken = why;
    lane->device->lost = true;
    if (all->ranks[lane->rank]) nccl.CommAbort(all->ranks[lane->rank]);
    all->ranks[lane->rank] = NULL;
    error_set(err, ERR_DEVICE, "%s: an exchange between GPUs failed: %s", lane->device->name, why);
    log_error("%s", err->message);
    return false;
}

static int link_failure(nccl_rank rank) {
    int failure = 0, status = nccl.CommGetAsyncError(rank, &failure);
    return status ? status : failure;
}

static const char too_long[] = "it waited too long for the others";

bool collectives_await(struct lane *lane, struct error *err) {
    enum { SPIN_NS = 2000000, NAP_US = 50 };
    struct communicator *all = gpu_lane_of(lane)->exchanging;
    if (!all) return true;
    const char *why = NULL;
    cudaError_t status = cudaErrorNotReady;
    for (int64_t start = clock_ns();
         !why && (status = cudaStreamQuery(gpu_lane_of(lane)->stream)) == cudaErrorNotReady;) {
        int64_t waited = clock_ns() - start;
        int failure = 0;
        if (all->broken)
            why = all->broken;
        else if (waited > all->timeout_ns)
            why = too_long;
        else if (waited < SPIN_NS)
            sched_yield();
        else if ((failure = link_failure(all->ranks[lane->rank])))
            why = nccl.GetErrorString(failure);
        else
            usleep(NAP_US);
    }
    if (!why && status) why = cudaGetErrorString(status);
    bool ok = !why || give_up(all, lane, why, err);
    end_turn(all, lane);
    return ok;
}

/* -1 for a type that NCCL cannot add. */
static int sum_type(enum dtype dtype) {
    switch (dtype) {
    case DTYPE_F32: return NCCL_F32;
    case DTYPE_F64: return NCCL_F64;
    case DTYPE_F16: return NCCL_F16;
    case DTYPE_BF16: return NCCL_BF16;
    case DTYPE_I8: return NCCL_I8;
    case DTYPE_I32: return NCCL_I32;
    case DTYPE_I64: return NCCL_I64;
    case DTYPE_U8: return NCCL_U8;
    case DTYPE_U32: return NCCL_U32;
    case DTYPE_U64: return NCCL_U64;
    default: return -1;
    }
}

/* Whether every rank gives every other the same count. If one rank sees this then all do, so they make the same call.
 */
static bool is_even(const struct collective_attributes *collective, int ranks) {
    bool even = collective->give[0] > 0;
    for (int peer = 0; peer < ranks; peer++)
        even &= collective->give[peer] == collective->give[0] && collective->take[peer] == collective->give[0];
    return even;
}

/* Within a group. Returns NCCL's status. */
static int queue(const struct communicator *all, const struct lane *lane,
                 const struct collective_attributes *collective, enum dtype dtype, const char *message, char *out) {
    nccl_rank self = all->ranks[lane->rank];
    cudaStream_t stream = gpu_lane_of(lane)->stream;
    size_t size = dtype_size(dtype), each = (size_t)collective->give[0];
    int type = sum_type(dtype), status = 0;
    if (is_even(collective, all->count)) {
        if (collective->kind == COLLECTIVE_ALL_REDUCE)
            return nccl.AllReduce(message, out, each, type, NCCL_SUM, self, stream);
        if (collective->kind == COLLECTIVE_REDUCE_SCATTER)
            return nccl.ReduceScatter(message, out, each, type, NCCL_SUM, self, stream);
        if (collective->kind == COLLECTIVE_ALL_GATHER)
            return nccl.AllGather(message, out, each * size, NCCL_U8, self, stream);
    }
    for (int peer = 0; peer < all->count && !status; peer++) {
        size_t give = (size_t)collective->give[peer], take = (size_t)collective->take[peer];
        const char *piece = give ? message + (size_t)collective->give_at[peer] * size : NULL;
        if (collective->kind >= COLLECTIVE_ALL_REDUCE) {
            if (give) status = nccl.Reduce(piece, out, give, type, NCCL_SUM, peer, self, stream);
            continue;
        }
        if (give) status = nccl.Send(piece, give * size, NCCL_U8, peer, self, stream);
        if (take && !status) status = nccl.Recv(out, take * size, NCCL_U8, peer, self, stream);
        if (take) out += take * size;
    }
    return status;
}

static int end_group(int status) {
    int ended = nccl.GroupEnd();
    return status ? status : ended;
}

/* A rank that went on could load a kernel, which waits for its own GPU while it bars a peer from launching. Returns
 * why it has stopped waiting, or NULL. */
static const char *await_launches(struct communicator *all) {
    int64_t launches = ++all->launches, whole = ROUND_UP(launches, all->count);
    for (int64_t start = clock_ns(); all->launches < whole; sched_yield()) {
        if (all->broken) return all->broken;
        if (clock_ns() - start > all->timeout_ns) return too_long;
    }
    return NULL;
}

static bool exchange(void *communicator, struct lane *lane, const struct collective_attributes *collective,
                     enum dtype dtype, const void *message, void *out, struct error *err) {
    struct communicator *all = communicator;
    if (collective->kind >= COLLECTIVE_ALL_REDUCE && sum_type(dtype) < 0)
        return error_set(err, ERR_UNSUPPORTED, "NCCL cannot add %s tensors across GPUs", dtype_name(dtype));
    if (all->broken) return give_up(all, lane, all->broken, err);
    if (!gpu_enter(lane->device, err)) return give_up(all, lane, "the device cannot be selected", err);
    take_turn(all, lane);
    gate_share();
    int status = nccl.GroupStart();
    if (!status) status = end_group(queue(all, lane, collective, dtype, message, out));
    const char *why = status ? nccl.GetErrorString(status) : await_launches(all);
    gate_leave();
    return !why || give_up(all, lane, why, err);
}

/* Each rank offers its number plus one to a sum, and to every peer. Besides checking the links, this makes NCCL connect
 * each pair now: it would otherwise do so in a first request, where a failure leaves the other ranks blocked. */
static bool rehearse(struct communicator *all, struct error *err) {
    struct {
        int32_t offer, sum, gathered[MAX_RANKS];
    } host[MAX_RANKS] = {0}, *on[MAX_RANKS] = {0};
    struct collective_attributes each = {0};
    bool ok = true;
    for (int rank = 0; ok && rank < all->count; rank++) {
        struct device *device = all->lanes[rank]->device;
        each.give[rank] = each.take[rank] = 1;
        host[rank].offer = rank + 1;
        ok = memory_allocate(device, sizeof *host, (void **)&on[rank], err) &&
             memory_upload(device, on[rank], &host[rank], sizeof *host, err);
    }
    for (int sums = 0; ok && sums < 2; sums++) {
        each.kind = sums ? COLLECTIVE_ALL_REDUCE : COLLECTIVE_SEND;
        for (int rank = 0; rank < all->count; rank++) take_turn(all, all->lanes[rank]);
        gate_share();
        int status = nccl.GroupStart();
        for (int rank = 0; !status && rank < all->count; rank++)
            status = queue(all, all->lanes[rank], &each, DTYPE_I32, (const char *)&on[rank]->offer,
                           sums ? (char *)&on[rank]->sum : (char *)on[rank]->gathered);
        status = end_group(status);
        gate_leave();
        if (status) ok = give_up(all, all->lanes[0], nccl.GetErrorString(status), err);
    }
    struct error later;
    for (int rank = 0; rank < all->count; rank++) ok &= collectives_await(all->lanes[rank], ok ? err : &later);
    for (int rank = 0; ok && rank < all->count; rank++) {
        struct lane *lane = all->lanes[rank];
        const struct backend *backend = lane->device->backend;
        ok = backend->copy_out(lane, &host[rank], on[rank], sizeof *host, err) && backend->finish(lane, err);
        bool right = host[rank].sum == all->count * (all->count + 1) / 2;
        for (int peer = 0; peer < all->count; peer++) right &= host[rank].gathered[peer] == peer + 1;
        if (ok && !right)
            ok = error_set(err, ERR_DEVICE, "%s: NCCL's trial exchange gave a wrong result", lane->device->name);
    }
    for (int rank = 0; rank < all->count; rank++) memory_free(all->lanes[rank]->device, on[rank], sizeof *host);
    return ok;
}

static void close_communicator(void *communicator) {
    struct communicator *all = communicator;
    take_turn(all, all->lanes[0]);
    for (int rank = 0; rank < all->count; rank++)
        if (all->ranks[rank]) ALONE((all->broken ? nccl.CommAbort : nccl.CommDestroy)(all->ranks[rank]));
    end_turn(all, all->lanes[0]);
    free(all);
}

static bool open_communicator(struct lane *const lanes[], int count, int64_t timeout_ns, void **out,
                              struct error *err) {
    struct error absence;
    *out = NULL;
    if (!nccl_load(&absence)) {
        log_warning("GPUs exchange through host memory, for want of NCCL: %s", absence.message);
        return true;
    }
    struct communicator *all = calloc(1, sizeof *all);
    if (!all) return error_no_memory(err);
    all->count = count;
    all->timeout_ns = timeout_ns;
    int ordinals[MAX_RANKS];
    for (int rank = 0; rank < count; rank++) {
        all->lanes[rank] = lanes[rank];
        ordinals[rank] = lanes[rank]->device->ordinal;
        all->gpus |= UINT64_C(1) << ordinals[rank] % 64;
    }
    /* Setting up, like closing, waits for the GPUs, and so for any other communicator's collectives. */
    take_turn(all, lanes[0]);
    int status = ALONE(nccl.CommInitAll(all->ranks, count, ordinals));
    end_turn(all, lanes[0]);
    if (status) {
        free(all);
        return error_set(err, ERR_DEVICE, "NCCL cannot join %d GPUs: %s", count, nccl.GetErrorString(status));
    }
    if (!rehearse(all, err)) return close_communicator(all), false;
    *out = all;
    return true;
}

const struct collectives nccl_collectives = {open_communicator, exchange, close_communicator};
