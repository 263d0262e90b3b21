/* The targets that read a model. Any is imported and compiled. One with small tensors is also prepared and run. */
#include "engine/import/import.h"
#include "engine/runtime/job.h"
#include "tests/fuzz/fuzz.h"
#include <stdlib.h>

enum { USUAL_SIZE = 8, MOST_ELEMENTS = 1 << 16, LOOP_NS = 20000000 };
static const struct seeding seeding = {{(const char *[]){"*"}, 1}};

/* Fails for a graph that refuses the usual size, since the engine would then try larger ones. */
static bool is_small(const struct graph *graph) {
    int64_t symbols[dims_symbol_count(graph->dims) + 1];
    struct error err;
    double total = 0;
    for (size_t i = 0; i < COUNT(symbols); i++) symbols[i] = USUAL_SIZE;
    for (int i = 0; i < graph->input_count; i++) {
        const struct shape *shape = &graph->inputs[i].node->shape;
        if (shape->rank && !dim_is_number(shape->dim[0])) symbols[dim_symbol_index(graph->dims, shape->dim[0])] = 1;
    }
    FOR_EACH_NODE (node, graph) {
        struct shape shape = shape_evaluate(graph->dims, &node->shape, symbols);
        total += shape_check(&shape, &err) ? (double)shape_elements(&shape) : MOST_ELEMENTS;
    }
    return total < MOST_ELEMENTS && graph_check_guards(graph, 0, symbols, &err);
}

static void compile(struct graph *graph) {
    struct job *job;
    struct binding binding;
    struct error err = {0};
    if (accepted(job_compile(graph, fuzz_device(), PRECISION_AUTO, &job, &binding, &err), &err)) binding_free(&binding);
    job_release(job);
}

static bool imports_as_small(const char *path) {
    struct model_file *file;
    struct error err = {0};
    if (!accepted(model_file_open(path, &seeding, &file, &err), &err)) return false;
    bool small = true;
    for (int job = 0; job < model_file_jobs(file).count; job++) {
        struct graph *graph;
        bool built = accepted(model_file_build_cut(file, &(struct cut){job}, NULL, NULL, &graph, &err), &err);
        small &= built && is_small(graph);
        if (built && !small)
            compile(graph);
        else
            graph_destroy(graph);
    }
    model_file_close(file);
    return small;
}

static void run(struct snapshot *snapshot, const struct tensor inputs[], struct lane *lane) {
    struct tensor outputs[job_signature(snapshot_job(snapshot))->output_count + 1];
    struct call call = {inputs, outputs, .deadline_ns = clock_ns() + LOOP_NS};
    if (lane)
        lane_run(lane, snapshot_weights(snapshot), (struct call *[]){&call}, 1);
    else
        snapshot_interpret(snapshot, 0, &call, NULL);
    if (!accepted(call.error.code == ERR_NONE, &call.error)) return;
    for (size_t i = 0; i + 1 < COUNT(outputs); i++) tensor_free(&outputs[i]);
}

static void try_model(const char *path) {
    static struct lane *lane;
    struct snapshot *snapshot;
    struct error err = {0};
    REQUIRE(lane || lane_open(fuzz_device(), LANE_SIDE, &lane, &err));
    struct model_options options = {fuzz_device(), .seeding = seeding};
    if (!imports_as_small(path) || !accepted(snapshot_open(path, &options, &snapshot, &err), &err)) return;
    int job_count;
    const struct signature *signature = &snapshot_jobs(snapshot, &job_count)->signature;
    struct tensor *inputs = calloc((size_t)(signature->input_count + signature->optional_count) + 1, sizeof *inputs);
    REQUIRE(inputs);
    if (job_example_inputs(snapshot_job(snapshot), NULL, inputs, &err) &&
        job_check_inputs(snapshot_job(snapshot), inputs, &err)) {
        run(snapshot, inputs, lane);
        run(snapshot, inputs, NULL);
    }
    for (int i = 0; i < signature->input_count; i++) tensor_free(&inputs[i]);
    free(inputs);
    snapshot_release(snapshot);
}

void fuzz_onnx(struct sample sample) { try_model(sample_write(sample, "model.onnx")); }

void fuzz_mlir(struct sample sample) { try_model(sample_write(sample, "model.mlir")); }

/* A SavedModel as text; or bytes, both as a SavedModel and as a job. */
void fuzz_oneflow(struct sample sample) {
    try_model(sample_write(sample, *sample.data == '\n' ? "saved_model.pb" : "saved_model.prototxt"));
    if (*sample.data == '\n') try_model(sample_write(sample, "model.pb"));
}
