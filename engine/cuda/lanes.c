#include "engine/cuda/lanes.h"
#include "engine/base/host.h"
#include "engine/cuda/collectives.h"
#include "engine/cuda/copier.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/replay.h"
#include "engine/cuda/stream.h"
#include "engine/runtime/plan.h"
#include <pthread.h>
#include <stdlib.h>

/* What a serving lane starts with, so that a load can record small plans for it. */
enum { FIRST_ARENA_BYTES = 128 << 20, FIRST_STAGING_BYTES = 8 << 20 };
enum { CORES_A_COPIER = 4, MOST_COPIERS = 6 };

/* Freeing pinned memory or a cuDNN handle waits for the whole device, and every load opens and closes a side lane. So
 * a closed lane leaves its state for the next, and only serving lanes pin their staging. */
static pthread_mutex_t spares_mutex = PTHREAD_MUTEX_INITIALIZER;

static bool take_state(struct lane *lane, struct error *err) {
    struct gpu *gpu = gpu_of(lane->device);
    pthread_mutex_lock(&spares_mutex);
    if ((lane->state = gpu->spare_lanes)) gpu->spare_lanes = gpu->spare_lanes->next_spare;
    pthread_mutex_unlock(&spares_mutex);
    if (lane->state) return true;
    if (!stream_open(lane, err)) return false;
    if (memory_pin(lane->device, sizeof(struct fault), (void **)&gpu_lane_of(lane)->fault, err)) return true;
    stream_close(lane);
    return false;
}

bool lanes_open(struct lane *lane, struct error *err) {
    if (!take_state(lane, err)) return false;
    lane->fault = gpu_lane_of(lane)->fault;
    *lane->fault = (struct fault){0};
    if (lane->role == LANE_SERVING && !gpu_of(lane->device)->disabled[SHORTCUT_COPIERS])
        gpu_lane_of(lane)->copier = copier_open(MIN(host_cores() / CORES_A_COPIER, MOST_COPIERS));
    if (lane->role != LANE_SERVING || lanes_reserve(lane, FIRST_ARENA_BYTES, FIRST_STAGING_BYTES, err)) return true;
    lanes_close(lane);
    return false;
}

static void free_staging(struct lane *lane) {
    if (lane->role != LANE_SERVING)
        free(lane->staging);
    else
        memory_unpin(lane->device, lane->staging);
}

void lanes_close(struct lane *lane) {
    struct gpu *gpu = gpu_of(lane->device);
    struct error err;
    replay_remove_lane(lane);
    (void)!lanes_finish(lane, &err);
    memory_free(lane->device, lane->arena, lane->arena_bytes);
    free_staging(lane);
    copier_close(gpu_lane_of(lane)->copier);
    gpu_lane_of(lane)->copier = NULL;
    pthread_mutex_lock(&spares_mutex);
    gpu_lane_of(lane)->next_spare = gpu->spare_lanes;
    gpu->spare_lanes = lane->state;
    pthread_mutex_unlock(&spares_mutex);
}

void lanes_free_spares(struct device *device) {
    for (struct gpu_lane *state = gpu_of(device)->spare_lanes, *next; state; state = next) {
        next = state->next_spare;
        memory_unpin(device, state->fault);
        stream_close(&(struct lane){.device = device, .state = state});
    }
}

/* A new arena costs the lane its graphs, so it grows in leaps where memory allows. The old one is kept until the new
 * one exists: a request that is too large then costs the others nothing. */
static bool grow_arena(struct lane *lane, size_t needed, struct error *err) {
    size_t bytes = MAX(needed, 2 * lane->arena_bytes);
    if (bytes > memory_available(lane->device) / 4) bytes = needed;
    void *arena;
    if (!memory_allocate(lane->device, bytes, &arena, err)) return false;
    memory_free(lane->device, lane->arena, lane->arena_bytes);
    lane->arena = arena, lane->arena_bytes = bytes;
    return lane->role != LANE_SERVING || replay_update_lane(lane, err);
}

static bool grow_staging(struct lane *lane, size_t needed, struct error *err) {
    size_t bytes = ROUND_UP(MAX(needed, 2 * lane->staging_bytes), DEVICE_ALIGNMENT);
    void *staging;
    if (lane->role == LANE_SERVING ? !memory_pin(lane->device, bytes, &staging, err)
                                   : !(staging = aligned_alloc(DEVICE_ALIGNMENT, bytes)) && !error_no_memory(err))
        return false;
    free_staging(lane);
    lane->staging = staging, lane->staging_bytes = bytes;
    return true;
}

bool lanes_reserve(struct lane *lane, size_t arena_bytes, size_t staging_bytes, struct error *err) {
    return gpu_enter(lane->device, err) && (arena_bytes <= lane->arena_bytes || grow_arena(lane, arena_bytes, err)) &&
           (staging_bytes <= lane->staging_bytes || grow_staging(lane, staging_bytes, err));
}

void lanes_copy_staged(struct lane *lane, void *to, const void *from, size_t bytes) {
    copier_copy(gpu_lane_of(lane)->copier, to, from, bytes);
}

/* Precedes all that is queued, and tells the tuner that the device is no longer quiet. */
static bool begin(struct lane *lane, struct error *err) {
    struct gpu *gpu = gpu_of(lane->device);
    struct gpu_lane *state = gpu_lane_of(lane);
    if (!state->running) {
        gpu->running++;
        gpu->runs++;
    }
    state->running = true;
    return gpu_enter(lane->device, err);
}

/* Nothing stays queued after a failure, so the arena and staging are safe to reuse. */
static bool abandon(struct lane *lane) {
    struct error later;
    (void)!lanes_finish(lane, &later);
    return false;
}

static bool copy(struct lane *lane, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                 struct error *err) {
    return (begin(lane, err) &&
            gpu_check(lane->device, cudaMemcpyAsync(to, from, bytes, kind, gpu_lane_of(lane)->stream), "copy a tensor",
                      err)) ||
           abandon(lane);
}

bool lanes_copy_in(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err) {
    return copy(lane, to, from, bytes, cudaMemcpyHostToDevice, err);
}

bool lanes_copy_out(struct lane *lane, void *to, const void *from, size_t bytes, struct error *err) {
    return copy(lane, to, from, bytes, cudaMemcpyDeviceToHost, err);
}

bool lanes_launch(const struct run *run, int first, int end, struct error *err) {
    return (begin(run->lane, err) && replay_launch(run, first, end, err)) || abandon(run->lane);
}

bool lanes_finish(struct lane *lane, struct error *err) {
    struct gpu_lane *state = gpu_lane_of(lane);
    struct error later;
    bool ok = collectives_await(lane, err);
    ok &= stream_wait(lane, ok ? err : &later);
    if (state->running) gpu_of(lane->device)->running--;
    state->running = false;
    return ok;
}

static bool restore(struct lane *lane, struct location place, size_t staging, size_t bytes, struct error *err) {
    return !bytes ||
           lanes_copy_in(lane, (char *)lane->arena + place.offset, (char *)lane->staging + staging, bytes, err);
}

/* A run reuses the memory of what the host gave it, but the staging area still has that. */
static bool restore_inputs(const struct run *run, int first, struct error *err) {
    const struct plan *plan = run->plan;
    for (const struct planned_port *port = plan->inputs; port < plan->inputs + plan->input_count; port++)
        if (!restore(run->lane, port->place, port->staging, tensor_bytes(&port->tensor), err)) return false;
    for (const struct planned_step *planned = plan->steps; planned < plan->steps + first; planned++) {
        struct tensor out = {planned->step.out.dtype, planned->step.out.shape};
        if (!restore(run->lane, planned->out, planned->staging, tensor_bytes(&out), err)) return false;
    }
    return lanes_finish(run->lane, err);
}

static int by_value(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

bool lanes_time(const struct run *run, int first, int end, double budget, double *seconds, struct error *err) {
    enum { FEWEST_RUNS = 5, MOST_RUNS = 1001 };
    cudaGraphExec_t graph;
    if (!lanes_finish(run->lane, err) || !replay_record_tuned(run, first, end, &graph, err)) return false;
    double times[MOST_RUNS];
    int64_t deadline = clock_ns() + (int64_t)(budget * 1e9);
    size_t count = 0;
    bool ok = true;
    while (ok && count < MOST_RUNS && (count < FEWEST_RUNS || clock_ns() < deadline))
        ok = restore_inputs(run, first, err) && stream_time(run->lane, graph, &times[count++], err);
    stream_discard(run->lane->device, graph);
    if (!ok) return false;
    qsort(times, count, sizeof *times, by_value);
    *seconds = times[count / 2];
    return true;
}
