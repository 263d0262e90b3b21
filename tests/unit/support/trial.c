#include "tests/unit/support/trial.h"
#include "engine/graph/eager.h"
#include "engine/ops/op.h"
#include "engine/runtime/job.h"
#include "tests/unit/support/suite.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct compiled_trial {
    struct binding binding;
    struct lane *lane;
    struct weights weights;
    struct allocation {
        struct device *device;
        void *data;
        size_t bytes;
    } * allocations;
    int allocation_count;
};

static uint64_t next_random(struct trial *trial) {
    trial->random += 0x9e3779b97f4a7c15U;
    uint64_t mixed = (trial->random ^ trial->random >> 31) * 0xd6e8feb86659fd93U;
    return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93U >> 11;
}

int64_t trial_below(struct trial *trial, int64_t bound) {
    return (int64_t)((next_random(trial) >> 13) % (uint64_t)bound);
}
double trial_real(struct trial *trial) { return (double)next_random(trial) * 0x1p-52 - 1; }

static void *keep(struct trial *trial, size_t count, size_t size) {
    void *memory = pool_allocate(&trial->pool, count, size);
    ck_assert_ptr_nonnull(memory);
    return memory;
}

struct node *trial_input(struct trial *trial, enum dtype dtype, struct shape shape) {
    struct graph *graph = trial->graph;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] < 0)
            shape.dim[axis] = dim_symbol(graph->dims, pool_format(&trial->pool, "%d", (int)-shape.dim[axis]));
    return graph_input(graph, pool_format(&trial->pool, "input%d", graph->input_count), dtype, &shape);
}

struct node *trial_weight(struct trial *trial, struct shape shape, double center, double spread) {
    int64_t count = shape_elements(&shape);
    float *elements = keep(trial, (size_t)count, sizeof(float));
    for (int64_t i = 0; i < count; i++) elements[i] = (float)(center + spread * trial_real(trial));
    ck_assert(POOL_APPEND(&trial->pool, trial->variables, trial->variable_count, elements));
    struct node *node = graph_variable(trial->graph, trial->variable_count - 1, DTYPE_F32, &shape,
                                       count <= SMALL_TENSOR ? elements : NULL);
    if (node) node->name = pool_format(&trial->graph->pool, "weight%d", trial->variable_count - 1);
    return node;
}

void trial_output(struct trial *trial, struct node *node) {
    graph_output(trial->graph, pool_format(&trial->pool, "output%d", trial->graph->output_count), node);
}

static struct graph *build_graph(struct trial *trial, trial_builder *build, const void *context, uint64_t seed) {
    struct error err = {0};
    trial->random = seed;
    trial->variable_count = 0;
    ck_assert_ok(graph_create(&trial->graph, &err));
    build(trial, context);
    graph_sweep(trial->graph);
    ck_assert_ok(graph_check(trial->graph, &err));
    return trial->graph;
}

static bool read_variable(void *context, int position, const void **elements, struct error *err) {
    (void)err;
    const struct trial *trial = context;
    *elements = trial->variables[trial->compiled->binding.stored[position]];
    return true;
}

static bool lend_leaf(void *context, const struct node *leaf, const void **elements, struct error *err) {
    return read_variable(context, (int)leaf->as.leaf.position, elements, err);
}

static void *to_device(struct trial *trial, struct device *device, const void *data, size_t bytes) {
    struct error err = {0};
    struct allocation allocation = {device, .bytes = MAX(bytes, 1)};
    ck_assert_ok(device->backend->allocate(device, allocation.bytes, &allocation.data, &err));
    ck_assert(POOL_APPEND(&trial->pool, trial->compiled->allocations, trial->compiled->allocation_count, allocation));
    if (device->backend->host_memory)
        memcpy(allocation.data, data, bytes);
    else if (bytes)
        ck_assert_ok(device->backend->upload(device, allocation.data, data, bytes, &err));
    return allocation.data;
}

static void *page_table(struct trial *trial, struct device *device, const struct tensor *table,
                        const struct packing *packing) {
    size_t total = tensor_bytes(table), page = total / (size_t)table->shape.dim[0] << packing->page_shift;
    void **pages = keep(trial, packing->bytes, 1);
    for (size_t at = 0; at < total; at += page)
        pages[at / page] = to_device(trial, device, (char *)table->data + at, MIN(page, total - at));
    return to_device(trial, device, pages, packing->bytes);
}

/* The stash's work done plainly, so that a kernel's test does not depend on it. */
static void *prepare_weight(struct trial *trial, const struct weight *weight) {
    struct error err = {0};
    struct tensor value;
    ck_assert_ok(eager_evaluate(job_graph(trial->job), &weight->node, 1, NULL, lend_leaf, trial, &value, &err));
    const struct packing *packing = weight->task ? &weight->task->packing[weight->input] : NULL;
    void *data;
    if (!packing) {
        data = to_device(trial, weight->device, value.data, tensor_bytes(&value));
    } else if (packing->paged) {
        data = page_table(trial, weight->device, &value, packing);
    } else {
        void *packed = aligned_alloc(DEVICE_ALIGNMENT, ROUND_UP(packing->bytes + 1, DEVICE_ALIGNMENT));
        struct strided source = strided_of(&value);
        ck_assert_ok(packing->pack(weight->task, weight->input, &source, packed, &err));
        source.data = keep(trial, tensor_bytes(&value), 1);
        if (packing->unpack) packing->unpack(packing->variant, packed, &source);
        ck_assert_msg(!packing->unpack || memcmp(source.data, value.data, tensor_bytes(&value)) == 0,
                      "%s does not unpack", packing->name);
        data = to_device(trial, weight->device, packed, packing->bytes);
        free(packed);
    }
    tensor_free(&value);
    return data;
}

void trial_compile(struct trial *trial, trial_builder *build, const void *context, uint64_t seed, struct device *device,
                   enum precision precision) {
    struct error err = {0};
    *trial = (struct trial){0};
    struct compiled_trial *compiled = trial->compiled = keep(trial, 1, sizeof *compiled);
    trial->original = build_graph(trial, build, context, seed);
    ck_assert_ok(job_compile(build_graph(trial, build, context, seed), device, precision, &trial->job,
                             &compiled->binding, &err));
    trial->graph = NULL;
    int count;
    const struct weight *weights = job_weights(trial->job, &count);
    void **data = keep(trial, (size_t)count, sizeof(void *));
    for (int i = 0; i < count; i++) data[i] = prepare_weight(trial, &weights[i]);
    compiled->weights = (struct weights){trial->job, data};
    ck_assert_ok(lane_open(device, LANE_SERVING, &compiled->lane, &err));
}

struct weights *trial_weights(struct trial *trial) {
    return &trial->compiled->weights;
}
struct lane *trial_lane(struct trial *trial) {
    return trial->compiled->lane;
}

struct tensor *trial_inputs(struct trial *trial, const int64_t sizes[], int64_t bound) {
    const struct graph *graph = trial->original;
    struct tensor *inputs = keep(trial, (size_t)graph->input_count, sizeof *inputs);
    for (int i = 0; i < graph->input_count; i++) {
        struct tensor *input = &inputs[i];
        *input = (struct tensor){graph->inputs[i].node->dtype, graph->inputs[i].node->shape};
        for (int64_t *size = input->shape.dim; size < input->shape.dim + input->shape.rank; size++)
            if (!dim_is_number(*size)) *size = sizes[strtol(dim_text(graph->dims, *size).text, NULL, 10) - 1];
        input->data = keep(trial, tensor_bytes(input), 1);
        for (int64_t at = 0; at < shape_elements(&input->shape); at++) {
            double value = dtype_is_real(input->dtype)
                               ? trial_real(trial)
                               : (double)trial_below(trial, input->dtype == DTYPE_BOOL ? 2 : bound);
            dtype_convert(input->dtype, (char *)input->data + (size_t)at * dtype_size(input->dtype), 1, DTYPE_F64,
                          &value, 1, 1);
        }
    }
    return inputs;
}

static struct report make_report(struct trial *trial, enum report_kind kind, const struct tensor inputs[]) {
    struct error err = {0};
    struct report report;
    ck_assert_ok(
        report_make(kind, trial_lane(trial), trial_weights(trial), inputs, read_variable, trial, &report, &err));
    return report;
}

void trial_compare(struct trial *trial, const struct tensor inputs[], double tolerance) {
    struct report report = make_report(trial, REPORT_VERIFY, inputs);
    for (const struct step_report *step = report.steps; step < report.steps + report.step_count; step++)
        ck_assert_msg(step->distance <= step->tolerance, "%s (%s) is %g from the reference, over %g", step->kernel,
                      step->detail.text, step->distance, step->tolerance);
    report_free(&report);

    struct error err = {0};
    int count = trial->original->output_count;
    struct tensor *expected = keep(trial, (size_t)count, sizeof *expected);
    struct call call = {inputs, keep(trial, (size_t)count, sizeof(struct tensor))};
    ck_assert_ok(eager_run(trial->original, trial->variables, inputs, expected, &err));
    lane_run(trial_lane(trial), trial_weights(trial), (struct call *[]){&call}, 1);
    ck_assert_msg(call.error.code == ERR_NONE, "%s", call.error.message);
    for (int i = 0; i < count; i++) {
        double distance = tensor_distance(&call.outputs[i], &expected[i]);
        ck_assert_int_eq(call.outputs[i].dtype, expected[i].dtype);
        ck_assert_msg(distance <= tolerance, "output %d is %g from the interpreter's, over %g, after: %s", i, distance,
                      tolerance, trial_kernels(trial, inputs));
        tensor_free(&call.outputs[i]);
        tensor_free(&expected[i]);
    }
}

const char *trial_kernels(struct trial *trial, const struct tensor inputs[]) {
    struct report report = make_report(trial, REPORT_PLAN, inputs);
    const char *text = "";
    for (int i = 0; i < report.step_count; i++)
        text = pool_format(&trial->pool, "%s%s%s", text,
                           report.steps[i].runs_source ? "+"
                           : i                         ? " "
                                                       : "",
                           report.steps[i].kernel);
    report_free(&report);
    return text;
}

int trial_count(const struct trial *trial, enum op_kind op) {
    int count = 0;
    FOR_EACH_NODE (node, job_graph(trial->job)) count += node->op == op && node->stage == STAGE_RUN;
    return count;
}

void trial_finish(struct trial *trial) {
    struct compiled_trial *compiled = trial->compiled;
    lane_close(compiled->lane);
    weights_retire(&compiled->weights);
    for (const struct allocation *at = compiled->allocations;
         at && at < compiled->allocations + compiled->allocation_count; at++)
        at->device->backend->free(at->device, at->data, at->bytes);
    binding_free(&compiled->binding);
    job_release(trial->job);
    graph_destroy(trial->original);
    pool_free(&trial->pool);
}
