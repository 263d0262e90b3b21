/* The device, its streams, events and graphs. */
#include "tests/cuda/double/queue.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

struct work {
    const char *name;
    bool (*ready)(const void *job);
    void (*run)(const void *job);
    STAILQ_ENTRY(work) link;
    _Alignas(64) char job[];
};
STAILQ_HEAD(works, work);

/* Serves as the executable graph too. */
struct CUgraph_st {
    struct works works;
    int references;
    bool spoiled;
};

struct CUstream_st {
    struct works works;
    cudaGraph_t capture;
    int ordinal;
    bool ahead_of_peers;
    LIST_ENTRY(CUstream_st) link;
};

struct CUevent_st {
    cudaStream_t stream;
    int64_t time; /* 0 until it is reached */
};

struct double_state state = {.architecture = 90, .devices = 4, .memory_bytes = (size_t)4 << 30};
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static LIST_HEAD(, CUstream_st) streams;
static int64_t works_done; /* the clock: each takes a microsecond */
static _Thread_local int selected = -1;
static _Thread_local cudaError_t last_error;
static _Thread_local cudaStream_t capturing;

struct double_state *double_lock(void) {
    return pthread_mutex_lock(&mutex), &state;
}
void double_unlock(void) { pthread_mutex_unlock(&mutex); }

void double_abort(const char *function, const char *condition) {
    fprintf(stderr, "the CUDA double's %s requires %s\n", function, condition);
    abort();
}

void *object_create(size_t bytes) {
    void *object = calloc(1, bytes);
    REQUIRE(object);
    state.objects++;
    return object;
}

void object_destroy(void *object) {
    REQUIRE(object);
    state.objects--;
    free(object);
}

__attribute__((destructor)) static void report_leaks(void) {
    if (state.objects == 0 || state.failed) return;
    fprintf(stderr, "%d CUDA objects and %zu bytes on the device were never freed\n", state.objects,
            state.bytes_in_use);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

bool fault_is_set(const char *name) {
    const char *folder = getenv("DOUBLE_FAULTS");
    char path[4096];
    return folder && snprintf(path, sizeof path, "%s/%s", folder, name) > 0 && access(path, F_OK) == 0;
}

int current_device(void) {
    REQUIRE(selected >= 0);
    return selected;
}

cudaError_t answer(cudaError_t status) {
    current_device();
    if (state.failed) status = state.unexplained ? cudaErrorUnknown : cudaErrorIllegalAddress;
    if (status) last_error = status;
    return status;
}

cudaError_t enqueue(cudaStream_t stream, const char *name, void (*run)(const void *), const void *job, size_t bytes) {
    REQUIRE(!stream || !stream->ahead_of_peers);
    return enqueue_when(stream, current_device(), name, NULL, run, job, bytes);
}

cudaError_t enqueue_when(cudaStream_t stream, int ordinal, const char *name, bool (*ready)(const void *),
                         void (*run)(const void *), const void *job, size_t bytes) {
    REQUIRE(stream); /* the default stream would break other threads' captures */
    REQUIRE(stream->ordinal == ordinal && !(ready && stream->capture));
    if (state.failed) return answer(cudaSuccess);
    struct work *work = aligned_alloc(64, ROUND_UP(sizeof *work + bytes, 64));
    REQUIRE(work);
    *work = (struct work){name, ready, run};
    memcpy(work->job, job, bytes);
    STAILQ_INSERT_TAIL(stream->capture ? &stream->capture->works : &stream->works, work, link);
    return cudaSuccess;
}

/* Work without a name is the double's own upkeep, which goes on after a failure. */
static void perform(const struct work *work) {
    bool broken = work->name && state.broken && strncmp(work->name, state.broken, strlen(state.broken)) == 0;
    if (!work->name || !(broken || state.failed)) work->run(work->job);
    works_done++;
}

void drain_stream(cudaStream_t stream) {
    state.failed |= fault_is_set("sticky");
    int callers = selected;
    selected = stream->ordinal;
    for (struct work *work; (work = STAILQ_FIRST(&stream->works)); free(work)) {
        if (work->ready && !state.failed && !work->ready(work->job)) break;
        STAILQ_REMOVE_HEAD(&stream->works, link);
        perform(work);
    }
    selected = callers;
}

void drain_device(void) {
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link) drain_stream(stream);
}

bool may_block(void) {
    if (capturing) capturing->capture->spoiled = true;
    return !capturing;
}

void wait_for_devices(bool synchronizes) {
    cudaStream_t stream;
    REQUIRE(may_block());
    LIST_FOREACH (stream, &streams, link) REQUIRE(!stream->ahead_of_peers && !(synchronizes && stream->capture));
}

void set_ahead_of_peers(cudaStream_t stream, bool ahead) { stream->ahead_of_peers = ahead; }

cudaError_t cudaGetLastError(void) {
    LOCKED;
    cudaError_t status = answer(last_error);
    last_error = cudaSuccess;
    return status;
}

const char *cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorMemoryAllocation ? "out of memory"
           : status == cudaErrorUnknown        ? "unknown error"
           : status == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
                                               : "the double refuses";
}

cudaError_t cudaGetDeviceCount(int *count) { return *count = DOUBLE(devices), cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaSetDevice(int ordinal) {
    REQUIRE(ordinal >= 0 && ordinal < DOUBLE(devices));
    return selected = ordinal, cudaSuccess;
}

/* So few multiprocessors that small tensors take the paths of large ones. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
    LOCKED;
    *properties = (struct cudaDeviceProp){.name = "test double",
                                          .major = state.architecture / 10,
                                          .minor = state.architecture % 10,
                                          .multiProcessorCount = 2,
                                          .sharedMemPerBlockOptin = state.architecture >= 90 ? 232448 : 65536,
                                          .memoryPoolsSupported = !state.without_pool,
                                          .totalGlobalMem = state.memory_bytes};
    return ordinal < state.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

/* There is no driver behind the double, and so no copy engine for the kernels that need one. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *found) {
    (void)symbol, (void)version, (void)flags;
    if (found) *found = cudaDriverEntryPointSymbolNotFound;
    return *function = NULL, cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) {
    LOCKED;
    REQUIRE(flags == cudaStreamNonBlocking);
    if (answer(cudaSuccess)) return last_error;
    *out = object_create(sizeof **out);
    (*out)->ordinal = selected;
    STAILQ_INIT(&(*out)->works);
    LIST_INSERT_HEAD(&streams, *out, link);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    LOCKED;
    REQUIRE(!stream->capture);
    drain_stream(stream);
    LIST_REMOVE(stream, link);
    object_destroy(stream);
    return answer(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED;
    REQUIRE(stream && !stream->capture);
    if (!may_block()) return answer(cudaErrorStreamCaptureUnsupported);
    cudaError_t status = cudaStreamQuery(stream);
    REQUIRE(status != cudaErrorNotReady); /* it would wait for its peers with no limit */
    return status;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    LOCKED;
    drain_stream(stream);
    if (STAILQ_EMPTY(&stream->works)) return answer(cudaSuccess);
    drain_device();
    return cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    LOCKED;
    REQUIRE(mode == cudaStreamCaptureModeThreadLocal && !stream->capture && !capturing);
    if (answer(cudaSuccess)) return last_error;
    stream->capture = object_create(sizeof *stream->capture);
    STAILQ_INIT(&stream->capture->works);
    stream->capture->references = 1;
    capturing = stream;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    LOCKED;
    current_device();
    if (--graph->references > 0) return cudaSuccess;
    for (struct work *work; (work = STAILQ_FIRST(&graph->works)); free(work)) STAILQ_REMOVE_HEAD(&graph->works, link);
    object_destroy(graph);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
    LOCKED;
    REQUIRE(capturing == stream);
    *out = stream->capture, stream->capture = NULL, capturing = NULL;
    state.captures++;
    if (!answer((*out)->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess)) return cudaSuccess;
    cudaGraphDestroy(*out);
    return *out = NULL, last_error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
    LOCKED;
    REQUIRE(flags == 0);
    if (answer(cudaSuccess)) return last_error;
    graph->references++;
    return *out = (cudaGraphExec_t)graph, cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy((cudaGraph_t)graph); }

cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream) {
    LOCKED;
    REQUIRE(graph && stream);
    return answer(cudaSuccess);
}

static void replay(const void *job) {
    cudaGraph_t graph = *(const cudaGraph_t *)job;
    const struct work *work;
    STAILQ_FOREACH(work, &graph->works, link) perform(work);
    cudaGraphDestroy(graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    LOCKED;
    REQUIRE(!stream->capture);
    if (enqueue(stream, NULL, replay, &graph, sizeof graph)) return last_error;
    ((cudaGraph_t)graph)->references++, state.replays++;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    LOCKED;
    (void)flags;
    return answer(cudaSuccess) ? last_error : (*out = object_create(sizeof **out), cudaSuccess);
}

static void reach_event(const void *job) { (*(const cudaEvent_t *)job)->time = works_done + 1; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    LOCKED;
    REQUIRE(!stream->capture);
    *event = (struct CUevent_st){stream};
    return enqueue(stream, NULL, reach_event, &event, sizeof event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCKED;
    return event->stream && !event->time ? cudaStreamSynchronize(event->stream) : answer(cudaSuccess);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t begun, cudaEvent_t ended) {
    LOCKED;
    *milliseconds = (float)(ended->time - begun->time) / 1000;
    return answer(begun->time && ended->time ? cudaSuccess : cudaErrorNotReady);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCKED;
    if (event->stream && !event->time) drain_stream(event->stream);
    object_destroy(event);
    return answer(cudaSuccess);
}
