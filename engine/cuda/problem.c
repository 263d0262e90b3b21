#include "engine/cuda/problem.h"
#include "engine/cuda/blas.h"
#include "engine/cuda/direct.h"
#include "engine/cuda/dnn.h"
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/tile.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

struct problem {
    struct device *device;
    struct statement statement;
    struct helpers helpers;
    struct digest key;
    /* Each outlives the next, since lanes and their graphs may still be using it. */
    struct method guess, likely, best;
    const struct method *_Atomic method;
    struct methods *candidates; /* the tuner's, kept while it waits for a quiet moment */
    /* Guarded by the table's mutex: */
    int references;
    bool queued, postponed, tuned;
    TAILQ_ENTRY(problem) link;
};

struct problems {
    pthread_mutex_t mutex;
    struct digest_table table;
    TAILQ_HEAD(, problem) untuned; /* new ones first */
};

bool problems_open(struct device *device, struct error *err) {
    struct problems *problems = gpu_of(device)->problems = calloc(1, sizeof *problems);
    if (!problems) return error_no_memory(err);
    pthread_mutex_init(&problems->mutex, NULL);
    TAILQ_INIT(&problems->untuned);
    return true;
}

void problems_close(struct device *device) {
    struct problems *problems = gpu_of(device)->problems;
    if (!problems) return;
    digest_table_free(&problems->table);
    pthread_mutex_destroy(&problems->mutex);
    free(problems);
}

static size_t span_bytes(const struct strided *tensor, enum dtype dtype) {
    if (tensor->shape.rank < 0 || shape_elements(&tensor->shape) == 0) return 0;
    int64_t last = 0;
    for (int i = 0; i < tensor->shape.rank; i++) last += (tensor->shape.dim[i] - 1) * tensor->stride[i];
    return (size_t)(last + 1) * dtype_size(dtype);
}

struct statement statement_of(enum problem_kind kind, const struct step *step, const struct strided in[], int count) {
    enum dtype dtype = step->out.dtype;
    struct statement statement = {.kind = kind, .dtype = dtype, .out_bytes = span_bytes(&step->out, dtype)};
    statement.exact = dtype == DTYPE_F32 && step->task->precision == PRECISION_FP32;
    const struct node *node = step->task->node, *bias = optional_input(node, LAYER_BIAS);
    statement.settled = (node->op == OP_LINEAR || node->op == OP_CONV) &&
                        node->inputs[LAYER_WEIGHT]->stage != STAGE_RUN && (!bias || bias->stage != STAGE_RUN);
    uintptr_t offsets = 16 | (uintptr_t)step->out.data;
    for (int i = 0; i < count; i++) {
        statement.in_bytes[i] = span_bytes(&in[i], dtype);
        if (statement.in_bytes[i]) offsets |= (uintptr_t)in[i].data;
    }
    statement.alignment = (int32_t)(offsets & -offsets);
    return statement;
}

struct phrase statement_text(const struct statement *statement) {
    const struct product *product = &statement->product;
    const struct convolution *convolution = &statement->convolution;
    const int64_t(*dim)[4] = statement->attending.dim;
    struct phrase phrase;
    if (statement->kind == PROBLEM_ATTENTION)
        snprintf(phrase.text, sizeof phrase.text, "attention of %ld heads of %ld, %ld by %ld", dim[0][0] * dim[0][1],
                 dim[0][3], dim[0][2], dim[1][2]);
    else if (product->batch)
        snprintf(phrase.text, sizeof phrase.text, "product of %ld x %ld by %ld by %ld", product->batch, product->rows,
                 product->depth, product->columns);
    else
        snprintf(phrase.text, sizeof phrase.text, "convolution of %ld x %ldx%ld, %ld to %ld, window %ld stride %ld",
                 convolution->batch, convolution->in[0], convolution->in[1], convolution->channels,
                 convolution->filters, convolution->window.size[1], convolution->window.stride[1]);
    return phrase;
}

static void method_release(struct method *method) {
    if (method->release) method->release(method->state);
}

static void drop_candidates(struct problem *problem, const struct method *kept) {
    for (int i = 0; problem->candidates && i < problem->candidates->count; i++)
        if (&problem->candidates->at[i] != kept) method_release(&problem->candidates->at[i]);
    free(problem->candidates);
    problem->candidates = NULL;
}

static void problem_free(struct problem *problem) {
    struct error err;
    (void)!gpu_enter(problem->device, &err); /* cuDNN unloads what it has compiled */
    drop_candidates(problem, NULL);
    method_release(&problem->guess);
    method_release(&problem->likely);
    method_release(&problem->best);
    free(problem);
}

static bool attend(const struct method *method, const struct statement *statement, const struct launch *launch,
                   struct error *err) {
    (void)statement;
    return launcher_run(&(struct step){.input_count = ATTENTION_MASK, .state = method->state}, launch, err);
}

/* In the order in which they are likely to be fast. */
static bool gather_methods(struct problem *problem, bool thorough) {
    struct methods *methods = problem->candidates = calloc(1, sizeof *methods);
    if (!methods) return false;
    const struct statement *statement = &problem->statement;
    methods->thorough = thorough, methods->scratch_bytes = problem_scratch_bytes(problem);
    if (statement->product.batch) blas_offer(problem->device, statement, methods);
    if (statement->kind == PROBLEM_ATTENTION)
        methods->at[methods->count++] = (struct method){attend, .state = &problem->helpers.attend, .name = "ours"};
    if (statement->kind != PROBLEM_PRODUCT) dnn_offer(problem->device, statement, methods);
    if (statement->kind == PROBLEM_CONVOLUTION && !methods->count) direct_offer(&problem->helpers, methods);
    if (thorough) tile_offer(problem->device, statement, methods);
    return true;
}

static bool problem_guess(struct problem *problem, struct error *err) {
    if (!gpu_enter(problem->device, err)) return false;
    if (!gather_methods(problem, false)) return error_no_memory(err);
    if (problem->candidates->count) {
        problem->guess = problem->candidates->at[0];
        problem->method = &problem->guess;
    }
    drop_candidates(problem, problem->candidates->at);
    if (problem->method) return true;
    return error_set(err, ERR_UNSUPPORTED, "cuBLASLt has no kernel for a %s", statement_text(&problem->statement).text);
}

/* The problem in the table, which becomes `fresh` if there is none. */
static struct problem *share(struct problems *problems, struct digest key, struct problem *fresh) {
    pthread_mutex_lock(&problems->mutex);
    struct problem *problem = digest_table_find(&problems->table, key);
    if (!problem && fresh && digest_table_put(&problems->table, key, fresh)) problem = fresh;
    if (problem) problem->references++;
    pthread_mutex_unlock(&problems->mutex);
    return problem;
}

bool problem_acquire(struct device *device, const struct statement *statement, const struct helpers *helpers,
                     struct problem **out, struct error *err) {
    struct problems *problems = gpu_of(device)->problems;
    struct digest key = digest_of(statement, sizeof *statement);
    if ((*out = share(problems, key, NULL))) return true;
    struct problem *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return error_no_memory(err);
    fresh->device = device, fresh->statement = *statement, fresh->helpers = *helpers, fresh->key = key;
    fresh->tuned = gpu_of(device)->disabled[SHORTCUT_TUNING];
    bool ok = problem_guess(fresh, err) && ((*out = share(problems, key, fresh)) || error_no_memory(err));
    if (*out != fresh) problem_free(fresh);
    return ok;
}

void problem_release(struct problem *problem) {
    if (!problem) return;
    struct problems *problems = gpu_of(problem->device)->problems;
    pthread_mutex_lock(&problems->mutex);
    bool last = --problem->references == 0;
    if (last) digest_table_remove(&problems->table, problem->key);
    if (last && problem->queued) TAILQ_REMOVE(&problems->untuned, problem, link);
    pthread_mutex_unlock(&problems->mutex);
    if (last) problem_free(problem);
}

size_t problem_scratch_bytes(const struct problem *problem) {
    return MAX(problem->guess.scratch_bytes, TUNING_SCRATCH_BYTES);
}

const struct method *problem_method(struct problem *problem, struct lane *lane) {
    struct gpu_lane *state = gpu_lane_of(lane);
    if (state->recording) {
        struct problems *problems = gpu_of(problem->device)->problems;
        pthread_mutex_lock(&problems->mutex);
        if (!problem->tuned && !problem->queued) {
            TAILQ_INSERT_HEAD(&problems->untuned, problem, link);
            problem->queued = true;
        }
        state->provisional |= !problem->tuned;
        pthread_mutex_unlock(&problems->mutex);
    }
    return problem->method;
}

bool problem_run(const struct problem *problem, const struct method *method, const struct launch *launch,
                 struct error *err) {
    const struct statement *statement = &problem->statement;
    if (!method->run(method, statement, launch, err)) return false;
    return method->activates || statement->activation.kind == ACTIVATION_NONE ||
           activation_launch(launch->lane, problem->helpers.activate, statement->dtype, launch->out,
                             (int64_t)(statement->out_bytes / dtype_size(statement->dtype)), err);
}

const struct statement *problem_statement(const struct problem *problem) { return &problem->statement; }

bool problems_await_tuning(struct device *device) {
    struct problems *problems = gpu_of(device)->problems;
    pthread_mutex_lock(&problems->mutex);
    bool waiting = !TAILQ_EMPTY(&problems->untuned);
    pthread_mutex_unlock(&problems->mutex);
    return waiting;
}

struct problem *problems_next(struct device *device, bool only_new, struct methods **methods) {
    struct problems *problems = gpu_of(device)->problems;
    pthread_mutex_lock(&problems->mutex);
    struct problem *problem = TAILQ_FIRST(&problems->untuned);
    if (problem && only_new && problem->postponed) problem = NULL;
    if (problem) problem->references++;
    pthread_mutex_unlock(&problems->mutex);
    *methods = problem && (problem->candidates || gather_methods(problem, true)) ? problem->candidates : NULL;
    return problem;
}

void problem_postpone(struct problem *problem, struct method *likely) {
    if (likely && !problem->likely.run) {
        problem->likely = *likely;
        problem->method = &problem->likely;
        likely->release = NULL; /* it stays a candidate, on borrowed state */
    }
    struct problems *problems = gpu_of(problem->device)->problems;
    pthread_mutex_lock(&problems->mutex);
    TAILQ_REMOVE(&problems->untuned, problem, link);
    TAILQ_INSERT_TAIL(&problems->untuned, problem, link);
    problem->postponed = true;
    pthread_mutex_unlock(&problems->mutex);
}

void problem_settle(struct problem *problem, const struct method *best) {
    if (best) {
        problem->best = *best;
        problem->method = &problem->best;
    }
    drop_candidates(problem, best);
    struct problems *problems = gpu_of(problem->device)->problems;
    pthread_mutex_lock(&problems->mutex);
    TAILQ_REMOVE(&problems->untuned, problem, link);
    problem->queued = false, problem->tuned = true;
    pthread_mutex_unlock(&problems->mutex);
}
