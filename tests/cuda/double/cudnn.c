/* cuDNN's graph API: descriptors are bags of attributes, and a plan is a convolution with a chain of pointwise steps.
 * It has no engine for any other graph. */
#include "engine/base/tensor.h"
#include "tests/cuda/double/queue.h"
#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

/* The second engine needs a workspace, and spoils it. */
enum { ENGINES = 2, WORKSPACE_BYTES = 4096, MOST_ATTRIBUTES = 8, MOST_VALUES = 8, MOST_STEPS = 3 };

struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    int count;
    struct attribute {
        cudnnBackendAttributeName_t name;
        int64_t count;
        union {
            int64_t numbers[MOST_VALUES];
            int32_t word;
            float real;
            void *pointers[MOST_VALUES];
        };
    } attributes[MOST_ATTRIBUTES];
    /* Of a heuristic, an engine, its configuration and a plan, which outlive the descriptors behind them: */
    struct layer {
        bool known;
        int64_t engine, before[3], stride[3], dilation[3];
        struct operand {
            struct strided at; /* rank 0 if absent */
            int64_t id, alignment;
        } x, w, y, addends[MOST_STEPS]; /* a step without an addend is a ReLU */
        int steps;
        void *workspace;
    } layer;
};

struct cudnnContext {
    cudaStream_t stream;
};

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return status ? "the double refuses" : "success"; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *out) {
    LOCKED;
    wait_for_devices(false);
    return *out = object_create(sizeof **out), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    LOCKED;
    wait_for_devices(true);
    return object_destroy(handle), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *out) {
    LOCKED;
    struct descriptor *descriptor = *out = object_create(sizeof *descriptor);
    return descriptor->type = type, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    LOCKED;
    if (((struct descriptor *)descriptor)->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) current_device();
    return object_destroy(descriptor), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    struct descriptor *descriptor = object;
    REQUIRE(!descriptor->finalized && descriptor->count < MOST_ATTRIBUTES && count <= MOST_VALUES);
    bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    struct attribute *attribute = &descriptor->attributes[descriptor->count++];
    attribute->name = name, attribute->count = count;
    memcpy(attribute->numbers, values, (size_t)count * (wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4));
    return CUDNN_STATUS_SUCCESS;
}

/* All zeros if it was never set. */
static const struct attribute *find(const struct descriptor *descriptor, cudnnBackendAttributeName_t name) {
    static const struct attribute unset;
    REQUIRE(descriptor && descriptor->finalized);
    for (int i = 0; i < descriptor->count; i++)
        if (descriptor->attributes[i].name == name) return &descriptor->attributes[i];
    return &unset;
}
#define GET(descriptor, name) find(descriptor, CUDNN_ATTR_##name)
#define LINKED(from, name) ((const struct descriptor *)GET(from, name)->pointers[0])

static struct operand operand_of(const struct descriptor *tensor) {
    int32_t type = GET(tensor, TENSOR_DATA_TYPE)->word;
    struct operand operand = {{type == CUDNN_DATA_FLOAT  ? DTYPE_F32
                               : type == CUDNN_DATA_HALF ? DTYPE_F16
                                                         : DTYPE_BF16},
                              GET(tensor, TENSOR_UNIQUE_ID)->numbers[0],
                              GET(tensor, TENSOR_BYTE_ALIGNMENT)->numbers[0]};
    operand.at.shape.rank = (int)GET(tensor, TENSOR_DIMENSIONS)->count;
    memcpy(operand.at.shape.dim, GET(tensor, TENSOR_DIMENSIONS)->numbers, sizeof operand.at.shape.dim);
    memcpy(operand.at.stride, GET(tensor, TENSOR_STRIDES)->numbers, sizeof operand.at.stride);
    REQUIRE(!GET(tensor, TENSOR_IS_VIRTUAL)->word && shape_elements(&operand.at.shape) > 0);
    return operand;
}

static struct layer layer_of(const struct descriptor *graph) {
    const struct attribute *operations = GET(graph, OPERATIONGRAPH_OPS);
    const struct descriptor *first = operations->pointers[0];
    if (first->type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) return (struct layer){0};
    const struct descriptor *settings = LINKED(first, OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    const struct descriptor *result = LINKED(first, OPERATION_CONVOLUTION_FORWARD_Y);
    struct layer layer = {true, .x = operand_of(LINKED(first, OPERATION_CONVOLUTION_FORWARD_X)),
                          .w = operand_of(LINKED(first, OPERATION_CONVOLUTION_FORWARD_W)),
                          .steps = (int)operations->count - 1};
    REQUIRE(layer.steps <= MOST_STEPS && GET(settings, CONVOLUTION_CONV_MODE)->word == CUDNN_CROSS_CORRELATION);
    REQUIRE(GET(first, OPERATION_CONVOLUTION_FORWARD_ALPHA)->real == 1 &&
            GET(first, OPERATION_CONVOLUTION_FORWARD_BETA)->real == 0);
    for (int i = 0; i < layer.steps; i++) {
        const struct descriptor *step = operations->pointers[1 + i];
        int32_t mode = GET(LINKED(step, OPERATION_POINTWISE_PW_DESCRIPTOR), POINTWISE_MODE)->word;
        REQUIRE(LINKED(step, OPERATION_POINTWISE_XDESC) == result && GET(result, TENSOR_IS_VIRTUAL)->word);
        REQUIRE(mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_RELU_FWD);
        if (mode == CUDNN_POINTWISE_ADD) layer.addends[i] = operand_of(LINKED(step, OPERATION_POINTWISE_BDESC));
        result = LINKED(step, OPERATION_POINTWISE_YDESC);
    }
    layer.y = operand_of(result);
    for (int i = 0; i < layer.x.at.shape.rank - 2; i++) {
        layer.before[i] = GET(settings, CONVOLUTION_PRE_PADDINGS)->numbers[i];
        layer.stride[i] = GET(settings, CONVOLUTION_FILTER_STRIDES)->numbers[i];
        layer.dilation[i] = GET(settings, CONVOLUTION_DILATIONS)->numbers[i];
        int64_t padded =
            layer.before[i] + layer.x.at.shape.dim[2 + i] + GET(settings, CONVOLUTION_POST_PADDINGS)->numbers[i];
        int64_t window = (layer.w.at.shape.dim[2 + i] - 1) * layer.dilation[i] + 1;
        REQUIRE(layer.y.at.shape.dim[2 + i] == (padded - window) / layer.stride[i] + 1);
    }
    return layer;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t object) {
    struct descriptor *descriptor = object;
    descriptor->finalized = true;
    if (descriptor->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        descriptor->layer = layer_of(LINKED(descriptor, ENGINEHEUR_OPERATION_GRAPH));
    if (descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        descriptor->layer = LINKED(descriptor, EXECUTION_PLAN_ENGINE_CONFIG)->layer;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most, int64_t *count, void *values) {
    const struct descriptor *descriptor = object;
    struct descriptor **others = values;
    REQUIRE(descriptor->finalized && most > 0);
    *count = 1;
    switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    case CUDNN_ATTR_ENGINECFG_ENGINE:
        REQUIRE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR);
        if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) *count = descriptor->layer.known ? MIN(most, ENGINES) : 0;
        for (int i = 0; i < *count; i++)
            others[i]->layer = descriptor->layer, others[i]->layer.engine += i, others[i]->finalized = true;
        break;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE: *count = 0; break;
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: *(int64_t *)values = descriptor->layer.engine; break;
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
        *(int64_t *)values = descriptor->layer.engine * WORKSPACE_BYTES;
        break;
    default: double_abort(__func__, "an attribute that it knows");
    }
    return CUDNN_STATUS_SUCCESS;
}

static int64_t span_of(const struct strided *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++) span += (tensor->shape.dim[axis] - 1) * tensor->stride[axis];
    REQUIRE(is_on_device(tensor->data, (size_t)span * dtype_size(tensor->dtype)));
    return span;
}

static double *read_tensor(const struct strided *tensor) {
    double *values = malloc((size_t)span_of(tensor) * sizeof *values);
    REQUIRE(values);
    dtype_convert(DTYPE_F64, values, 1, tensor->dtype, tensor->data, 1, span_of(tensor));
    return values;
}

static double convolve_at(const struct layer *layer, const double *x, const double *w, const int64_t out[]) {
    const struct strided *image = &layer->x.at, *filter = &layer->w.at;
    int64_t channels = filter->shape.dim[1], groups = image->shape.dim[1] / channels;
    int64_t tap[MAX_RANK] = {0}, in[MAX_RANK] = {out[0], out[1] / (filter->shape.dim[0] / groups) * channels};
    struct shape window = filter->shape;
    window.dim[0] = window.dim[1] = 1;
    double sum = 0;
    do {
        bool inside = true;
        for (int i = 2; i < window.rank; i++) {
            in[i] = out[i] * layer->stride[i - 2] + tap[i] * layer->dilation[i - 2] - layer->before[i - 2];
            inside &= in[i] >= 0 && in[i] < image->shape.dim[i];
        }
        int64_t x_at = strided_offset(image, in), w_at = strided_offset(filter, tap) + out[1] * filter->stride[0];
        for (int64_t c = 0; inside && c < channels; c++)
            sum += x[x_at + c * image->stride[1]] * w[w_at + c * filter->stride[1]];
    } while (shape_next(&window, tap));
    return sum;
}

static void convolve(const void *job) {
    const struct layer *layer = job;
    const struct strided *y = &layer->y.at;
    double *x = read_tensor(&layer->x.at), *w = read_tensor(&layer->w.at), *addends[MOST_STEPS] = {0};
    for (int i = 0; i < layer->steps; i++)
        if (layer->addends[i].at.data) addends[i] = read_tensor(&layer->addends[i].at);
    span_of(y);
    int64_t index[MAX_RANK] = {0};
    do {
        double value = convolve_at(layer, x, w, index);
        for (int i = 0; i < layer->steps; i++) {
            struct strided addend = strided_broadcast(&layer->addends[i].at, &y->shape);
            value = addends[i] ? value + addends[i][strided_offset(&addend, index)] : MAX(value, 0);
        }
        dtype_convert(y->dtype, (char *)y->data + strided_offset(y, index) * (int64_t)dtype_size(y->dtype), 1,
                      DTYPE_F64, &value, 1, 1);
    } while (shape_next(&y->shape, index));
    for (int i = 0; i < MOST_STEPS; i++) free(addends[i]);
    free(x);
    free(w);
    REQUIRE(!layer->engine || is_on_device(layer->workspace, WORKSPACE_BYTES));
    if (layer->engine) memset(layer->workspace, 0xff, WORKSPACE_BYTES);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
    LOCKED;
    struct layer layer = ((const struct descriptor *)plan)->layer;
    const struct attribute *ids = GET(pack, VARIANT_PACK_UNIQUE_IDS);
    struct operand *operands[] = {&layer.x,          &layer.w,          &layer.y,
                                  &layer.addends[0], &layer.addends[1], &layer.addends[2]};
    for (size_t i = 0; i < COUNT(operands); i++) {
        struct operand *operand = operands[i];
        if (operand->at.shape.rank == 0) continue;
        for (int k = 0; k < ids->count; k++)
            if (ids->numbers[k] == operand->id) operand->at.data = GET(pack, VARIANT_PACK_DATA_POINTERS)->pointers[k];
        REQUIRE(operand->at.data && (uintptr_t)operand->at.data % (uintptr_t)operand->alignment == 0);
    }
    layer.workspace = GET(pack, VARIANT_PACK_WORKSPACE)->pointers[0];
    state.launches++;
    return enqueue(handle->stream, "cudnn", convolve, &layer, sizeof layer) ? CUDNN_STATUS_EXECUTION_FAILED
                                                                            : CUDNN_STATUS_SUCCESS;
}
