#include "engine/cuda/self_check.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/cuda/memory.h"
#include "engine/graph/build.h"
#include "engine/graph/eager.h"
#include "engine/runtime/job.h"
#include "engine/runtime/report.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CONSTANTS = 1024, MOST_WEIGHTS = 8, MOST_HELPERS = 7 };

/* Every case has one input: this image. */
#define IMAGE SHAPE(2, 8, 5, 16)
static const struct window window = {
    .before = {1, 1}, .after = {1, 1}, .size = {3, 3}, .stride = {1, 2}, .dilation = {1, 1}};

static struct node *constant(struct graph *graph, struct shape shape) {
    float elements[MOST_CONSTANTS];
    for (int64_t i = 0; i < shape_elements(&shape); i++) elements[i] = sinf((float)(i * i % 97 + shape.rank));
    return graph_constant(graph, DTYPE_F32, &shape, elements);
}

static struct node *relu(struct graph *graph, struct node *x) { return build_unary(graph, FORMULA_RELU, x); }

static struct node *swapped(struct graph *graph, struct node *x) {
    return build_transpose(graph, x, (int[]){0, 1, 3, 2});
}

static struct node *convolve(struct graph *graph, struct node *x, int64_t channels, int64_t groups) {
    return relu(graph, build_conv(graph, x, constant(graph, SHAPE(8, channels, 3, 3)), constant(graph, SHAPE(8)),
                                  &window, groups));
}

/* 0 or 1, from the request. */
static struct node *indices(struct graph *graph, struct node *x) {
    return build_cast(graph, build_binary(graph, FORMULA_LESS, x, build_scalar(graph, DTYPE_F32, 0)), DTYPE_I64);
}

static struct node *attend(struct graph *graph, struct node *x, bool masked) {
    struct node *mask = masked ? build_expand(graph, constant(graph, SHAPE(5)), &SHAPE(2, 8, 5, 5)) : NULL;
    struct node *inputs[] = {x, build_slice(graph, x, 2, 4, -1, 5), relu(graph, x), mask};
    return graph_add(graph, OP_ATTENTION, inputs, COUNT(inputs), &(union attributes){.attention = {.scale = 0.75}});
}

enum { CASE_COUNT = 14, CASES_IN_HALVES = 8 /* the first ones run in FP16 too */ };

static struct node *build_case(struct graph *graph, int number, struct node *x) {
    switch (number) {
    case 0: return build_concat(graph, (struct node *[]){swapped(graph, x), swapped(graph, relu(graph, x))}, 2, 1);
    case 1:
        return relu(graph, build_binary(graph, FORMULA_ADD, build_matmul(graph, x, constant(graph, SHAPE(16, 24))),
                                        constant(graph, SHAPE(24))));
    case 2: return build_matmul(graph, x, swapped(graph, x));
    case 3: return convolve(graph, convolve(graph, build_slice(graph, x, 1, 0, 1, 3), 3, 1), 8, 1);
    case 4: return convolve(graph, x, 1, 8);
    case 5: return attend(graph, x, true);
    case 6: return attend(graph, x, false);
    case 7:
        return build_softmax(
            graph, build_norm(graph, x, constant(graph, SHAPE(16)), constant(graph, SHAPE(16)), -1, 1e-5, true), -1,
            false);
    case 8: return build_pool(graph, x, POOL_MAX, &window, false);
    case 9: return build_gather(graph, constant(graph, SHAPE(2, 4)), indices(graph, x), 0);
    case 10: return build_gather_nd(graph, x, build_slice(graph, indices(graph, x), 3, 0, 1, 2), 0);
    case 11: return build_reduce(graph, REDUCE_SUM, x, 1 << 1 | 1 << 3, false);
    case 12: return graph_add(graph, OP_SORT, &x, 1, &(union attributes){.sort = {.count = 5, .descending = true}});
    default: return build_scan(graph, x, 2, false, false);
    }
}

struct check {
    struct device *device;
    int number;
    enum precision precision;
    struct job *job; /* NULL after a failure */
    struct error failure;
    void *data[MOST_WEIGHTS];
};

static bool compile_case(struct check *check, struct error *err) {
    struct graph *graph;
    struct binding binding;
    if (!graph_create(&graph, err)) return false;
    struct node *x = graph_input(graph, "x", DTYPE_F32, &IMAGE);
    graph_output(graph, "y", x ? build_case(graph, check->number, x) : NULL);
    graph_sweep(graph);
    if (!graph_check(graph, err)) return graph_destroy(graph), false;
    if (!job_compile(graph, check->device, check->precision, &check->job, &binding, err)) return false;
    binding_free(&binding);
    return true;
}

static bool place_weight(const struct check *check, const struct weight *weight, void **out, struct error *err) {
    struct tensor value;
    if (!eager_evaluate(job_graph(check->job), &weight->node, 1, NULL, NULL, NULL, &value, err)) return false;
    const struct packing *packing = weight->task ? &weight->task->packing[weight->input] : NULL;
    size_t bytes = packing ? packing->bytes : tensor_bytes(&value);
    void *packed = packing ? malloc(bytes) : NULL;
    struct strided source = strided_of(&value);
    bool ok = (!packing ||
               (packed ? packing->pack(weight->task, weight->input, &source, packed, err) : error_no_memory(err))) &&
              memory_allocate(check->device, bytes, out, err) &&
              memory_upload(check->device, *out, packing ? packed : value.data, bytes, err);
    free(packed);
    tensor_free(&value);
    return ok;
}

static bool bar(struct device *device, const struct step_report *step, struct error *err) {
    const struct backend *backend = device->backend;
    error_set(err, ERR_DEVICE, "%s: kernel '%s' is %.1e from the CPU's result, where %.1e is allowed", device->name,
              step->kernel, step->distance, step->tolerance);
    for (int i = 0; backend->kernels[i]; i++) {
        if (strcmp(backend->kernels[i]->name, step->kernel) != 0) continue;
        if (!(device->barred >> i & 1)) log_warning("%s, so it is not used", err->message);
        device->barred |= UINT64_C(1) << i;
        return true;
    }
    return false;
}

static bool verify_case(struct check *check, struct lane *lane, struct error *err) {
    int count;
    const struct weight *weights = job_weights(check->job, &count);
    for (int i = 0; i < count; i++)
        if (!place_weight(check, &weights[i], &check->data[i], err)) return false;
    struct tensor x;
    struct report report;
    if (!job_example_inputs(check->job, &IMAGE, &x, err)) return false;
    bool made =
        report_make(REPORT_VERIFY, lane, &(struct weights){check->job, check->data}, &x, NULL, NULL, &report, err);
    bool ok = made;
    for (int i = 0; ok && i < report.step_count; i++)
        ok = report.steps[i].distance <= report.steps[i].tolerance || bar(check->device, &report.steps[i], err);
    if (made) report_free(&report);
    tensor_free(&x);
    return ok;
}

struct checks {
    struct check at[CASE_COUNT + CASES_IN_HALVES];
    _Atomic size_t next;
};

static void *compile_cases(void *context) {
    struct checks *checks = context;
    for (size_t i; (i = checks->next++) < COUNT(checks->at);)
        if (!compile_case(&checks->at[i], &checks->at[i].failure)) checks->at[i].job = NULL;
    return NULL;
}

/* With nothing in the cache on disk, NVRTC needs seconds of one core. */
static void compile_together(struct checks *checks) {
    pthread_t helpers[MOST_HELPERS];
    int count = 0;
    while (count < MIN(host_cores() - 1, MOST_HELPERS) && !pthread_create(&helpers[count], NULL, compile_cases, checks))
        count++;
    compile_cases(checks);
    while (count) pthread_join(helpers[--count], NULL);
}

bool self_check(struct device *device, struct error *err) {
    int64_t start = clock_ns();
    struct checks checks = {0};
    struct lane *lane;
    if (!lane_open(device, LANE_SIDE, &lane, err)) return false;
    for (int i = 0; i < (int)COUNT(checks.at); i++)
        checks.at[i] = (struct check){device, i % CASE_COUNT, i < CASE_COUNT ? PRECISION_AUTO : PRECISION_FP16};
    compile_together(&checks);
    bool ok = true;
    for (struct check *check = checks.at; check < checks.at + COUNT(checks.at); check++) {
        if (ok && !check->job) *err = check->failure;
        ok = ok && check->job && verify_case(check, lane, err);
        job_release(check->job);
        for (int i = 0; i < MOST_WEIGHTS; i++) memory_free(device, check->data[i], 0);
    }
    lane_close(lane);
    log_debug("%s: the self-check took %.2f s", device->name, (double)(clock_ns() - start) * 1e-9);
    return ok || error_wrap(err, "the self-check");
}
