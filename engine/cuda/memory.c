#include "engine/cuda/memory.h"
#include "engine/cuda/gate.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* A request's inputs share the copy engine with an upload, and wait behind two chunks at most. */
enum { CHUNK_BYTES = 1 << 20 };

struct memory {
    cudaStream_t stream; /* orders allocations: cudaFree would wait for the whole device */
    pthread_mutex_t uploading;
    cudaStream_t upload_streams[2];
    char *chunks;
};

bool memory_pin(struct device *device, size_t bytes, void **out, struct error *err) {
    return gpu_check(device, ALONE(cudaHostAlloc(out, bytes, cudaHostAllocMapped)), "pin host memory", err);
}

void memory_unpin(struct device *device, void *data) {
    struct error err;
    if (data && gpu_enter(device, &err)) ALONE(cudaFreeHost(data));
}

static bool open_stream(struct device *device, cudaStream_t *stream, struct error *err) {
    return gpu_check(device, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream", err);
}

bool memory_open(struct device *device, struct error *err) {
    struct gpu *gpu = gpu_of(device);
    struct memory *memory = gpu->memory = calloc(1, sizeof *memory);
    if (!memory) return error_no_memory(err);
    pthread_mutex_init(&memory->uploading, NULL);
    return open_stream(device, &memory->stream, err) && open_stream(device, &memory->upload_streams[0], err) &&
           open_stream(device, &memory->upload_streams[1], err) &&
           memory_pin(device, 2 * CHUNK_BYTES, (void **)&memory->chunks, err) &&
           memory_allocate(device, GPU_ZERO_BYTES, &gpu->zeros, err) &&
           gpu_check(device, cudaMemsetAsync(gpu->zeros, 0, GPU_ZERO_BYTES, memory->stream), "fill memory", err) &&
           gpu_check(device, cudaStreamSynchronize(memory->stream), "fill memory", err);
}

void memory_close(struct device *device) {
    struct memory *memory = gpu_of(device)->memory;
    if (!memory) return;
    memory_free(device, gpu_of(device)->zeros, GPU_ZERO_BYTES);
    if (memory->stream) cudaStreamDestroy(memory->stream);
    for (int i = 0; i < 2; i++)
        if (memory->upload_streams[i]) cudaStreamDestroy(memory->upload_streams[i]);
    memory_unpin(device, memory->chunks);
    pthread_mutex_destroy(&memory->uploading);
    free(memory);
}

size_t memory_available(struct device *device) {
    struct error err;
    size_t available, total;
    bool ok = gpu_enter(device, &err) && gpu_check(device, cudaMemGetInfo(&available, &total), "measure memory", &err);
    return ok ? available : 0;
}

bool memory_allocate(struct device *device, size_t bytes, void **out, struct error *err) {
    cudaStream_t stream = gpu_of(device)->memory->stream;
    *out = NULL;
    if (!gpu_enter(device, err)) return false;
    bytes = MAX(bytes, 1);
    cudaError_t status = gpu_of(device)->has_pool ? cudaMallocAsync(out, bytes, stream) : ALONE(cudaMalloc(out, bytes));
    /* This also hands back whatever a failed attempt took. */
    cudaError_t settled = cudaStreamSynchronize(stream);
    if (gpu_check(device, status ? status : settled, "allocate memory", err)) return true;
    if (status == cudaSuccess) memory_free(device, *out, bytes);
    *out = NULL;
    if (err->code == ERR_NO_MEMORY)
        error_set(err, ERR_NO_MEMORY, "%s is out of memory: %zu MB are needed and %zu MB are free", device->name,
                  CEIL_DIV(bytes, 1 << 20), memory_available(device) >> 20);
    return false;
}

void memory_free(struct device *device, void *data, size_t bytes) {
    (void)bytes;
    cudaStream_t stream = gpu_of(device)->memory->stream;
    struct error err;
    if (!data || !gpu_enter(device, &err)) return;
    cudaError_t status = gpu_of(device)->has_pool ? cudaFreeAsync(data, stream) : ALONE(cudaFree(data));
    if (gpu_check(device, status, "free memory", &err)) cudaStreamSynchronize(stream);
}

bool memory_upload(struct device *device, void *to, const void *from, size_t bytes, struct error *err) {
    struct memory *memory = gpu_of(device)->memory;
    if (!gpu_enter(device, err)) return false;
    cudaError_t status = cudaSuccess;
    pthread_mutex_lock(&memory->uploading);
    /* One chunk is filled while the other travels. */
    for (size_t at = 0; at < bytes && status == cudaSuccess; at += CHUNK_BYTES) {
        size_t turn = at / CHUNK_BYTES % 2, count = MIN(bytes - at, CHUNK_BYTES);
        char *chunk = memory->chunks + turn * CHUNK_BYTES;
        if ((status = cudaStreamSynchronize(memory->upload_streams[turn]))) break;
        memcpy(chunk, (const char *)from + at, count);
        status = cudaMemcpyAsync((char *)to + at, chunk, count, cudaMemcpyHostToDevice, memory->upload_streams[turn]);
    }
    for (int i = 0; i < 2; i++) {
        cudaError_t settled = cudaStreamSynchronize(memory->upload_streams[i]);
        if (status == cudaSuccess) status = settled;
    }
    pthread_mutex_unlock(&memory->uploading);
    return gpu_check(device, status, "upload weights", err);
}
