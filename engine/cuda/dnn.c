#include "engine/cuda/dnn.h"
#include "engine/cuda/dnn_graph.h"
#include "engine/cuda/gate.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef cudnnBackendDescriptor_t descriptor;

/* Each attention engine is compiled for its shape, which takes half a second. */
enum { MOST_CONFIGS = 64, MOST_CONVOLUTION_ENGINES = 12, MOST_ATTENTION_ENGINES = 2, FEWEST_KEYS = 64 };

struct dnn {
    struct descriptors owner;
    descriptor properties;
};

struct engine {
    struct descriptors owner;
    descriptor plan;
    pthread_mutex_t launching; /* cuDNN does not promise that two threads can execute one plan */
};

static bool dnn_check(struct device *device, cudnnStatus_t status, const char *doing, struct error *err) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    return gpu_check(device, cudaGetLastError(), doing, err) &&
           error_set(err, full ? ERR_NO_MEMORY : ERR_DEVICE, "%s: cuDNN cannot %s: %s", device->name, doing,
                     cudnnGetErrorString(status));
}

bool dnn_open(struct device *device, const char *described, struct error *err) {
    struct dnn *dnn = gpu_of(device)->dnn = calloc(1, sizeof *dnn);
    if (!dnn) return error_no_memory(err);
    dnn->properties = DESCRIBE(
        &dnn->owner, DEVICEPROP, SETTING(DEVICEPROP_DEVICE_ID, INT32, !described, &device->ordinal),
        SETTING(DEVICEPROP_JSON_REPRESENTATION, CHAR, described ? (int64_t)strlen(described) + 1 : 0, described));
    return dnn_check(device, dnn->owner.status, "describe the device", err);
}

void dnn_close(struct device *device) {
    struct dnn *dnn = gpu_of(device)->dnn;
    if (dnn) descriptors_free(&dnn->owner);
    free(dnn);
}

bool dnn_open_lane(struct lane *lane, struct error *err) {
    struct gpu_lane *state = gpu_lane_of(lane);
    return dnn_check(lane->device, ALONE(cudnnCreate(&state->cudnn)), "start", err) &&
           dnn_check(lane->device, cudnnSetStream(state->cudnn, state->stream), "take a stream", err);
}

void dnn_close_lane(struct lane *lane) {
    if (gpu_lane_of(lane)->cudnn) ALONE(cudnnDestroy(gpu_lane_of(lane)->cudnn));
}

static bool run(const struct method *method, const struct statement *statement, const struct launch *launch,
                struct error *err) {
    struct engine *engine = method->state;
    float scale = (float)statement->attending.scale;
    int64_t ids[STATEMENT_INPUTS + 2] = {TENSOR_OUT}, count = 1;
    const void *addresses[COUNT(ids)] = {launch->out};
    for (int i = 0; i < STATEMENT_INPUTS; i++)
        if (statement->in_bytes[i]) ids[count] = i, addresses[count++] = launch->in[i];
    if (statement->kind == PROBLEM_ATTENTION) ids[count] = TENSOR_SCALE, addresses[count++] = &scale;
    if (!statement->in_bytes[LAYER_BIAS] && statement->kind == PROBLEM_CONVOLUTION)
        ids[count] = LAYER_BIAS, addresses[count++] = gpu_of(launch->lane->device)->zeros;

    struct descriptors owner = {0};
    descriptor pack = DESCRIBE(&owner, VARIANT_PACK, SETTING(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
                               SETTING(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
                               SETTING(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &launch->scratch));
    pthread_mutex_lock(&engine->launching);
    if (!owner.status) owner.status = cudnnBackendExecute(gpu_lane_of(launch->lane)->cudnn, engine->plan, pack);
    pthread_mutex_unlock(&engine->launching);
    descriptors_free(&owner);
    return dnn_check(launch->lane->device, owner.status, "run a layer", err);
}

static void release(void *state) {
    struct engine *engine = state;
    descriptors_free(&engine->owner);
    pthread_mutex_destroy(&engine->launching);
    free(engine);
}

/* An engine's numerical or behaviour notes, as bits. */
static unsigned notes_of(descriptor engine, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
    int notes[32];
    int64_t count = 0;
    if (cudnnBackendGetAttribute(engine, name, type, COUNT(notes), &count, notes)) return ~0u;
    unsigned bits = 0;
    for (int i = 0; i < count; i++) bits |= 1u << notes[i] % 32;
    return bits;
}

/* The engine's number, or -1 if it would round more than the statement allows, or has to compile a convolution. */
static int64_t vet(descriptor config, const struct statement *statement) {
    unsigned unsound = 1u << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS | 1u << CUDNN_NUMERICAL_NOTE_FFT |
                       1u << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION | 1u << CUDNN_NUMERICAL_NOTE_WINOGRAD |
                       1u << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC |
                       (statement->exact ? 1u << CUDNN_NUMERICAL_NOTE_TENSOR_CORE : 0);
    unsigned slow = statement->kind == PROBLEM_ATTENTION ? 0 : 1u << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    descriptor engine = NULL;
    int64_t count, number = -1;
    if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine)) return -1;
    if (cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                 &engine) ||
        notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE) & unsound ||
        notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE) & slow ||
        cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count, &number))
        number = -1;
    cudnnBackendDestroyDescriptor(engine);
    return number;
}

static bool make_method(struct device *device, descriptor config, struct method *out) {
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) return false;
    pthread_mutex_init(&engine->launching, NULL);
    engine->plan = DESCRIBE(&engine->owner, EXECUTION_PLAN, LINK(EXECUTION_PLAN_ENGINE_CONFIG, config),
                            LINK(EXECUTION_PLAN_DEVICEPROP, gpu_of(device)->dnn->properties));
    int64_t count, bytes = 0;
    if (engine->owner.status || cudnnBackendGetAttribute(engine->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                         CUDNN_TYPE_INT64, 1, &count, &bytes))
        return release(engine), false;
    *out = (struct method){run, release, engine, (size_t)bytes};
    return true;
}

static void offer(struct device *device, const struct statement *statement, bool rectifies, cudnnBackendHeurMode_t mode,
                  struct methods *methods) {
    struct descriptors owner = {0};
    descriptor graph = dnn_graph(&owner, statement, rectifies), configs[MOST_CONFIGS];
    descriptor heuristic = DESCRIBE(&owner, ENGINEHEUR, LINK(ENGINEHEUR_OPERATION_GRAPH, graph),
                                    SETTING(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode),
                                    LINK(ENGINEHEUR_DEVICEPROP, gpu_of(device)->dnn->properties));
    int64_t made = 0, found = 0;
    while (!owner.status && made < MOST_CONFIGS &&
           !cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[made]))
        made++;
    if (made && cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, made,
                                         &found, configs))
        found = 0;
    int end =
        methods->count + (statement->kind == PROBLEM_ATTENTION ? MOST_ATTENTION_ENGINES : MOST_CONVOLUTION_ENGINES);
    for (int i = 0; i < MIN(found, made) && methods->count < end && !methods_full(methods); i++) {
        struct method *method = &methods->at[methods->count];
        int64_t number = vet(configs[i], statement);
        if (number < 0 || !make_method(device, configs[i], method)) continue;
        /* A step's scratch space is settled by its first method. */
        if (methods->thorough && method->scratch_bytes > methods->scratch_bytes) {
            release(method->state);
            continue;
        }
        method->activates = rectifies;
        snprintf(method->name, sizeof method->name, "cuDNN's choice %d (engine %ld)", i + 1, number);
        methods->count++;
    }
    while (made) cudnnBackendDestroyDescriptor(configs[--made]);
    descriptors_free(&owner);
}

/* Short sequences are not worth the compiling. */
static bool suits_attention(const struct attending *attending) {
    bool suits = attending->dim[ATTENTION_K][2] >= FEWEST_KEYS && attending->scale > 0;
    for (int at = 0; at < 4; at++)
        for (int i = 0; i < 3; i++) suits &= attending->stride[at][i] > 0 && attending->stride[at][i] % 8 == 0;
    return suits;
}

void dnn_offer(struct device *device, const struct statement *statement, struct methods *methods) {
    const struct activation *activation = &statement->activation;
    const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    int before = methods->count;
    if (statement->kind == PROBLEM_ATTENTION && !suits_attention(&statement->attending)) return;
    if (statement->convolution.filters > GPU_ZERO_BYTES / (int64_t)sizeof(float)) return;
    for (size_t i = 0; i < COUNT(modes); i++)
        for (int rectifies = activation->kind == ACTIVATION_FORMULA && activation->formula == FORMULA_RELU;
             rectifies >= 0 && methods->count == before && !methods_full(methods); rectifies--)
            offer(device, statement, rectifies, modes[i], methods);
}
