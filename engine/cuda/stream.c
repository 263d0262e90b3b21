#include "engine/cuda/stream.h"
#include "engine/cuda/dnn.h"
#include "engine/cuda/gate.h"
#include <stdlib.h>

bool stream_open(struct lane *lane, struct error *err) {
    struct device *device = lane->device;
    struct gpu_lane *state = lane->state = calloc(1, sizeof *state);
    if (!state) return error_no_memory(err);
    if (gpu_enter(device, err) &&
        gpu_check(device, cudaStreamCreateWithFlags(&state->stream, cudaStreamNonBlocking), "create a stream", err) &&
        dnn_open_lane(lane, err))
        return true;
    stream_close(lane);
    return false;
}

void stream_close(struct lane *lane) {
    struct gpu_lane *state = gpu_lane_of(lane);
    if (!state) return;
    dnn_close_lane(lane);
    if (state->stream) cudaStreamDestroy(state->stream);
    free(state);
    lane->state = NULL;
}

static cudaError_t synchronize(const struct lane *lane) {
    cudaError_t status = cudaSetDevice(lane->device->ordinal);
    return status ? status : cudaStreamSynchronize(gpu_lane_of(lane)->stream);
}

/* A card that has left the bus gives "unknown error" for ever, which CUDA does not list as sticky. */
bool stream_wait(struct lane *lane, struct error *err) {
    return gpu_check(lane->device, synchronize(lane), "finish a run", err) ||
           (synchronize(lane) != cudaSuccess && gpu_lose(lane->device, err));
}

static bool capture(struct lane *lane, stream_work *work, void *context, cudaGraph_t *out, struct error *err) {
    struct device *device = lane->device;
    cudaStream_t stream = gpu_lane_of(lane)->stream;
    /* In any other mode, capturing would bar other threads from allocating. */
    if (!gpu_enter(device, err) ||
        !gpu_check(device, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture", err))
        return false;
    bool ok = work(context, err);
    struct error later;
    return gpu_check(device, cudaStreamEndCapture(stream, out), "end a capture", ok ? err : &later) && ok;
}

bool stream_record(struct lane *lane, stream_work *work, void *context, cudaGraphExec_t *out, struct error *err) {
    struct device *device = lane->device;
    cudaGraph_t graph = NULL;
    *out = NULL;
    gate_share();
    bool ok = capture(lane, work, context, &graph, err);
    gate_leave();
    ok = ok && gpu_check(device, cudaGraphInstantiate(out, graph, 0), "instantiate a graph", err) &&
         gpu_check(device, cudaGraphUpload(*out, gpu_lane_of(lane)->stream), "upload a graph", err) &&
         stream_wait(lane, err);
    if (graph) cudaGraphDestroy(graph);
    if (ok) return true;
    stream_discard(device, *out);
    *out = NULL;
    return false;
}

void stream_discard(struct device *device, cudaGraphExec_t graph) {
    struct error err;
    if (graph && gpu_enter(device, &err)) cudaGraphExecDestroy(graph);
}

bool stream_time(struct lane *lane, cudaGraphExec_t graph, double *seconds, struct error *err) {
    cudaStream_t stream = gpu_lane_of(lane)->stream;
    cudaEvent_t begun = NULL, ended = NULL;
    float milliseconds = 0;
    cudaError_t status = cudaEventCreateWithFlags(&begun, cudaEventDefault);
    if (!status) status = cudaEventCreateWithFlags(&ended, cudaEventDefault);
    if (!status) status = cudaEventRecord(begun, stream);
    if (!status) status = cudaGraphLaunch(graph, stream);
    if (!status) status = cudaEventRecord(ended, stream);
    if (!status) status = cudaEventSynchronize(ended);
    if (!status) status = cudaEventElapsedTime(&milliseconds, begun, ended);
    if (begun) cudaEventDestroy(begun);
    if (ended) cudaEventDestroy(ended);
    *seconds = milliseconds / 1e3;
    return gpu_check(lane->device, status, "time a graph", err);
}
