#include "engine/cuda/probe.h"
#include "engine/base/host.h"
#include "engine/cuda/kernels/source.h"
#include "engine/cuda/memory.h"
#include "engine/cuda/probe.cuh"
#include "engine/cuda/stream.h"
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

EMBED_KERNEL_FILE(probe_parameters_text, "../probe.cuh");
EMBED_KERNEL_FILE(probe_text, "../probe.cu");

enum {
    THREADS = 256,
    MOST_REPEATS = 12,         /* launches in one timing, which hide what it costs to start a graph */
    TRAFFIC_BYTES = 256 << 20, /* large problems repeat less, to move about this much */
    TIMINGS = 5,
    PATIENCE_NS = 20 * 1000 * 1000,
};
enum { MAKE_UP, COMPARE };

struct probe {
    struct lane *lane;
    const struct problem *problem;
    const struct statement *statement;
    const struct method *method; /* being timed */
    struct gpu_function functions[2];
    int repeats;
    /* It begins with a buffer as large as the L2 cache, which is cleared to push the weights out, as a model's other
     * layers do. For the same reason each repeat has weights of its own. */
    char *memory, *expected;
    size_t bytes, weight_bytes;
    struct launch launch;
};

static bool fill(const struct probe *probe, void *data, int byte, size_t bytes, struct error *err) {
    return gpu_check(probe->lane->device, cudaMemsetAsync(data, byte, bytes, gpu_lane_of(probe->lane)->stream),
                     "fill memory", err);
}

static bool launch_over(const struct probe *probe, int function, size_t bytes, struct probe_parameters parameters,
                        struct error *err) {
    parameters.count = (long long)(bytes / dtype_size(probe->statement->dtype));
    struct gpu_grid grid = {{(unsigned)CEIL_DIV(parameters.count, THREADS)}, {THREADS}};
    return gpu_launch(probe->lane, probe->functions[function], &grid, &parameters, err);
}

/* Such that results are of the order of 1, and attention is peaked. */
static float amplitude_of(const struct statement *statement, int input) {
    const struct convolution *c = &statement->convolution;
    if (input != LAYER_WEIGHT) return 1;
    if (statement->kind == PROBLEM_ATTENTION)
        return 6 / sqrtf((float)statement->attending.dim[ATTENTION_Q][3]) / (float)statement->attending.scale;
    int64_t depth = statement->kind == PROBLEM_PRODUCT ? statement->product.depth : c->channels / c->groups;
    for (int i = 0; i < c->axes; i++) depth *= c->window.size[i];
    return 3 / sqrtf((float)MAX(depth, 1));
}

static size_t take(struct probe *probe, size_t bytes) {
    size_t offset = probe->bytes;
    probe->bytes += ROUND_UP(bytes, DEVICE_ALIGNMENT);
    return offset;
}

static bool make_operands(struct probe *probe, struct error *err) {
    const struct statement *statement = probe->statement;
    struct device *device = probe->lane->device;
    size_t traffic = statement->out_bytes, bytes[STATEMENT_INPUTS], in[STATEMENT_INPUTS];
    for (int i = 0; i < STATEMENT_INPUTS; i++) traffic += bytes[i] = statement->in_bytes[i];
    probe->repeats = (int)MAX(2, MIN(MOST_REPEATS, TRAFFIC_BYTES / traffic));
    probe->weight_bytes = ROUND_UP(bytes[LAYER_WEIGHT], DEVICE_ALIGNMENT);
    bytes[LAYER_WEIGHT] = probe->weight_bytes * (size_t)probe->repeats;
    take(probe, gpu_of(device)->cache_bytes);
    for (int i = 0; i < STATEMENT_INPUTS; i++) in[i] = take(probe, bytes[i]);
    size_t out = take(probe, statement->out_bytes), expected = take(probe, statement->out_bytes);
    size_t scratch = take(probe, problem_scratch_bytes(probe->problem));
    /* Loads and arenas have the first claim on a device that is filling up. */
    if (probe->bytes > memory_available(device) / 2) return error_set(err, ERR_NO_MEMORY, "too little memory is free");
    if (!memory_allocate(device, probe->bytes, (void **)&probe->memory, err)) return false;
    probe->launch = (struct launch){probe->lane, .out = probe->memory + out, .scratch = probe->memory + scratch};
    probe->expected = probe->memory + expected;
    for (int i = 0; i < STATEMENT_INPUTS; i++) {
        if (!bytes[i]) continue;
        struct probe_parameters parameters = {probe->memory + in[i], .size = amplitude_of(statement, i),
                                              .seed = (unsigned)i * 0x3c6ef372U};
        probe->launch.in[i] = parameters.data;
        if (!launch_over(probe, MAKE_UP, bytes[i], parameters, err)) return false;
    }
    return stream_wait(probe->lane, err);
}

static bool compile(struct probe *probe, struct error *err) {
    struct source source;
    source_begin(&source);
    source_add(&source, "%s", probe_parameters_text);
    source_type(&source, "T", probe->statement->dtype);
    return source_compile(&source, probe_text, probe->lane->device, (const char *[]){"make_up", "compare"},
                          probe->functions, COUNT(probe->functions), err);
}

bool probe_open(struct lane *lane, struct problem *problem, struct probe **out, struct error *err) {
    struct probe *probe = *out = malloc(sizeof *probe);
    if (!probe) return error_no_memory(err);
    *probe = (struct probe){lane, problem, problem_statement(problem)};
    if (compile(probe, err) && make_operands(probe, err)) {
        struct launch launch = probe->launch;
        launch.out = probe->expected;
        if (problem_run(problem, problem_method(problem, lane), &launch, err) && stream_wait(lane, err)) return true;
    }
    probe_close(probe);
    *out = NULL;
    return false;
}

void probe_close(struct probe *probe) {
    struct error err;
    if (!probe) return;
    (void)!stream_wait(probe->lane, &err);
    memory_free(probe->lane->device, probe->memory, probe->bytes);
    free(probe);
}

bool probe_check(struct probe *probe, const struct method *method, struct error *err) {
    const struct statement *statement = probe->statement;
    int *differs = (int *)probe->lane->fault;
    float tolerance = statement->exact ? 2e-4F : statement->dtype == DTYPE_BF16 ? 4e-2F : 1e-2F;
    struct probe_parameters comparison = {probe->launch.out, probe->expected, differs, .size = tolerance};
    *differs = 0;
    return fill(probe, probe->launch.out, 0xff, statement->out_bytes, err) &&
           problem_run(probe->problem, method, &probe->launch, err) &&
           launch_over(probe, COMPARE, statement->out_bytes, comparison, err) && stream_wait(probe->lane, err) &&
           (!*differs || error_set(err, ERR_INTERNAL, "it disagrees with the method in use"));
}

static bool queue_repeats(void *context, struct error *err) {
    const struct probe *probe = context;
    struct launch launch = probe->launch;
    for (int i = 0; i < probe->repeats; i++) {
        if (!problem_run(probe->problem, probe->method, &launch, err)) return false;
        launch.in[LAYER_WEIGHT] = (const char *)launch.in[LAYER_WEIGHT] + probe->weight_bytes;
    }
    return true;
}

static bool time_quietly(const struct probe *probe, cudaGraphExec_t graph, double to_beat, double *least,
                         struct error *err) {
    const struct gpu *gpu = gpu_of(probe->lane->device);
    int64_t deadline = clock_ns() + PATIENCE_NS;
    *least = INFINITY;
    for (int counted = 0; counted < TIMINGS && (counted < 2 || *least < 1.15 * to_beat);) {
        uint64_t runs = gpu->runs;
        double seconds = 0;
        bool quiet = !gpu->running;
        if (quiet &&
            !(fill(probe, probe->memory, 0, gpu->cache_bytes, err) && stream_time(probe->lane, graph, &seconds, err)))
            return false;
        if (quiet && gpu->runs == runs) {
            *least = MIN(*least, seconds / probe->repeats), counted++;
            deadline = clock_ns() + PATIENCE_NS;
        } else if (clock_ns() > deadline) {
            return error_set(err, ERR_BUSY, "the device is busy");
        } else {
            usleep(500);
        }
    }
    return true;
}

bool probe_time(struct probe *probe, const struct method *method, double to_beat, double *seconds, struct error *err) {
    cudaGraphExec_t graph;
    probe->method = method;
    if (!stream_record(probe->lane, queue_repeats, probe, &graph, err)) return false;
    bool ok = time_quietly(probe, graph, to_beat, seconds, err);
    stream_discard(probe->lane->device, graph);
    return ok;
}
