/* Device memory, pinned memory and copies. */
#include "tests/cuda/double/queue.h"
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* Arenas are far larger than what a test uses of them, and touching all of one would take most of its time. */
enum { MOST_POISON = 4 << 20 };

struct allocation {
    char *data;
    size_t bytes;
    bool pinned;
    int ordinal;
    LIST_ENTRY(allocation) link;
};
static LIST_HEAD(, allocation) allocations;

static struct allocation *holder_of(const void *data, size_t bytes, bool pinned) {
    struct allocation *at;
    LIST_FOREACH (at, &allocations, link) {
        size_t offset = (uintptr_t)data - (uintptr_t)at->data;
        if (at->pinned == pinned && offset < at->bytes && bytes <= at->bytes - offset) break;
    }
    return at;
}

bool is_on_device(const void *data, size_t bytes) {
    const struct allocation *holder = holder_of(data, bytes, false);
    return bytes == 0 || (holder && holder->ordinal == current_device());
}

static cudaError_t allocate(void **out, size_t bytes, bool pinned) {
    bool fits =
        pinned || (bytes + state.bytes_in_use <= state.memory_bytes && !(bytes > 64 << 10 && fault_is_set("full")));
    REQUIRE(may_block());
    cudaError_t status = answer(fits ? cudaSuccess : cudaErrorMemoryAllocation);
    if (status) return status;
    REQUIRE(bytes > 0 && posix_memalign(out, 256, bytes) == 0);
    memset(*out, 0xff, MIN(bytes, MOST_POISON));
    struct allocation *allocation = object_create(sizeof *allocation);
    *allocation = (struct allocation){*out, bytes, pinned, current_device()};
    LIST_INSERT_HEAD(&allocations, allocation, link);
    state.bytes_in_use += pinned ? 0 : bytes;
    return cudaSuccess;
}

static void release(void *data, bool pinned) {
    struct allocation *allocation = holder_of(data, 1, pinned);
    REQUIRE(allocation && allocation->data == data);
    state.bytes_in_use -= pinned ? 0 : allocation->bytes;
    LIST_REMOVE(allocation, link);
    free(data);
    object_destroy(allocation);
}

cudaError_t cudaMallocAsync(void **out, size_t bytes, cudaStream_t stream) {
    LOCKED;
    REQUIRE(stream);
    return state.without_pool ? answer(cudaErrorNotSupported) : allocate(out, bytes, false);
}

cudaError_t cudaMalloc(void **out, size_t bytes) {
    LOCKED;
    wait_for_devices(false);
    return allocate(out, bytes, false);
}

cudaError_t cudaFree(void *data) {
    LOCKED;
    wait_for_devices(true);
    drain_device();
    release(data, false);
    return answer(cudaSuccess);
}

/* It waits for no other stream, so work that is still queued there will find the memory gone. */
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
    LOCKED;
    REQUIRE(may_block() && !state.without_pool);
    drain_stream(stream);
    release(data, false);
    return answer(cudaSuccess);
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags) {
    LOCKED;
    (void)flags;
    wait_for_devices(false);
    return allocate(out, bytes, true);
}

cudaError_t cudaFreeHost(void *data) {
    LOCKED;
    wait_for_devices(false);
    drain_device();
    release(data, true);
    return answer(cudaSuccess);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    LOCKED;
    *total = state.memory_bytes, *available = state.memory_bytes - MIN(state.memory_bytes, state.bytes_in_use);
    return answer(cudaSuccess);
}

struct transfer {
    void *to;
    const void *from; /* NULL for a fill */
    size_t bytes;
    enum cudaMemcpyKind kind;
    int filler;
};

static void transfer(const void *job) {
    const struct transfer *t = job;
    REQUIRE(t->kind == cudaMemcpyDeviceToHost || is_on_device(t->to, t->bytes));
    REQUIRE(t->kind == cudaMemcpyHostToDevice || is_on_device(t->from, t->bytes));
    if (t->from)
        memcpy(t->to, t->from, t->bytes);
    else
        memset(t->to, t->filler, MIN(t->bytes, MOST_POISON));
}

/* Only pinned memory is copied later: with any other, the call returns once the caller may reuse it. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
    LOCKED;
    if (bytes == 0) return answer(cudaSuccess);
    cudaError_t status =
        enqueue(stream, "memcpy", transfer, &(struct transfer){to, from, bytes, kind}, sizeof(struct transfer));
    bool waits =
        kind != cudaMemcpyDeviceToDevice && !holder_of(kind == cudaMemcpyHostToDevice ? from : to, bytes, true);
    return !status && waits ? cudaStreamSynchronize(stream) : status;
}

cudaError_t cudaMemsetAsync(void *to, int filler, size_t bytes, cudaStream_t stream) {
    LOCKED;
    struct transfer fill = {to, NULL, bytes, cudaMemcpyHostToDevice, filler};
    return enqueue(stream, "memset", transfer, &fill, sizeof fill);
}
