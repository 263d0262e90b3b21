#include "engine/cuda/dnn_graph.h"

typedef cudnnBackendDescriptor_t descriptor;

descriptor descriptors_add(struct descriptors *descriptors, cudnnBackendDescriptorType_t type,
                           const struct setting settings[], size_t count) {
    descriptor made = NULL;
    cudnnStatus_t *status = &descriptors->status;
    if (*status || (*status = cudnnBackendCreateDescriptor(type, &made))) return NULL;
    descriptors->at[descriptors->count++] = made;
    for (const struct setting *setting = settings; setting < settings + count && !*status; setting++)
        if (setting->count)
            *status = cudnnBackendSetAttribute(made, setting->name, setting->type, setting->count, setting->values);
    if (!*status) *status = cudnnBackendFinalize(made);
    return made;
}

void descriptors_free(struct descriptors *descriptors) {
    while (descriptors->count) cudnnBackendDestroyDescriptor(descriptors->at[--descriptors->count]);
}

static descriptor tensor(struct descriptors *descriptors, const struct statement *statement, int64_t id, int64_t rank,
                         const int64_t dim[], const int64_t stride[]) {
    bool is_virtual = id >= TENSOR_VIRTUAL, by_value = id == TENSOR_SCALE;
    cudnnDataType_t type = id > TENSOR_OUT || statement->dtype == DTYPE_F32 ? CUDNN_DATA_FLOAT
                           : statement->dtype == DTYPE_F16                  ? CUDNN_DATA_HALF
                                                                            : CUDNN_DATA_BFLOAT16;
    int64_t alignment = statement->alignment;
    return DESCRIBE(descriptors, TENSOR, SETTING(TENSOR_DATA_TYPE, DATA_TYPE, 1, &type),
                    SETTING(TENSOR_DIMENSIONS, INT64, rank, dim), SETTING(TENSOR_STRIDES, INT64, rank, stride),
                    SETTING(TENSOR_UNIQUE_ID, INT64, 1, &id), SETTING(TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment),
                    SETTING(TENSOR_IS_VIRTUAL, BOOLEAN, is_virtual, &is_virtual),
                    SETTING(TENSOR_IS_BY_VALUE, BOOLEAN, by_value, &by_value));
}

static descriptor channels_last(struct descriptors *descriptors, const struct statement *statement, int64_t id,
                                int64_t count, int64_t channels, const int64_t space[]) {
    int64_t axes = statement->convolution.axes, span = channels;
    int64_t dim[2 + MAX_SPACE] = {count, channels}, stride[2 + MAX_SPACE] = {0, 1};
    for (int64_t i = axes - 1; i >= 0; i--) dim[2 + i] = space[i], stride[2 + i] = span, span *= space[i];
    stride[0] = span;
    return tensor(descriptors, statement, id, 2 + axes, dim, stride);
}

static descriptor pointwise(struct descriptors *descriptors, cudnnPointwiseMode_t mode, descriptor x, descriptor other,
                            descriptor y) {
    descriptor function = DESCRIBE(descriptors, POINTWISE, SETTING(POINTWISE_MODE, POINTWISE_MODE, 1, &mode),
                                   SETTING(POINTWISE_MATH_PREC, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT}));
    return DESCRIBE(descriptors, OPERATION_POINTWISE, LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                    LINK(OPERATION_POINTWISE_XDESC, x), LINK(OPERATION_POINTWISE_YDESC, y),
                    SETTING(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, other != NULL, &other));
}

/* Only in this order, residual before bias, with FP32 between the steps and a bias even if it is zeros, does cuDNN
 * have precompiled engines. */
static int convolution_operations(struct descriptors *descriptors, const struct statement *statement, bool rectifies,
                                  descriptor operations[]) {
    const struct convolution *c = &statement->convolution;
    const struct window *window = &c->window;
    bool residual = statement->in_bytes[LAYER_RESIDUAL];
    int total = 2 + residual + rectifies, count = 1;
    descriptor results[4];
    for (int i = 0; i < total; i++)
        results[i] = channels_last(descriptors, statement, i == total - 1 ? TENSOR_OUT : TENSOR_VIRTUAL + i, c->batch,
                                   c->filters, c->out);
    descriptor x = channels_last(descriptors, statement, LAYER_X, c->batch, c->channels, c->in);
    descriptor w =
        channels_last(descriptors, statement, LAYER_WEIGHT, c->filters, c->channels / c->groups, window->size);
    descriptor convolution = DESCRIBE(
        descriptors, CONVOLUTION, SETTING(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT}),
        SETTING(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION}),
        SETTING(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &c->axes),
        SETTING(CONVOLUTION_PRE_PADDINGS, INT64, c->axes, window->before),
        SETTING(CONVOLUTION_POST_PADDINGS, INT64, c->axes, window->after),
        SETTING(CONVOLUTION_DILATIONS, INT64, c->axes, window->dilation),
        SETTING(CONVOLUTION_FILTER_STRIDES, INT64, c->axes, window->stride));
    operations[0] =
        DESCRIBE(descriptors, OPERATION_CONVOLUTION_FORWARD, LINK(OPERATION_CONVOLUTION_FORWARD_X, x),
                 LINK(OPERATION_CONVOLUTION_FORWARD_W, w), LINK(OPERATION_CONVOLUTION_FORWARD_Y, results[0]),
                 LINK(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution),
                 SETTING(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, &(float){1}),
                 SETTING(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, &(float){0}));
    descriptor addends[] = {
        residual ? channels_last(descriptors, statement, LAYER_RESIDUAL, c->batch, c->filters, c->out) : NULL,
        channels_last(descriptors, statement, LAYER_BIAS, 1, c->filters, (int64_t[]){1, 1, 1}),
    };
    for (size_t i = 0; i < COUNT(addends); i++) {
        if (!addends[i]) continue;
        operations[count] = pointwise(descriptors, CUDNN_POINTWISE_ADD, results[count - 1], addends[i], results[count]);
        count++;
    }
    if (rectifies)
        operations[count] = pointwise(descriptors, CUDNN_POINTWISE_RELU_FWD, results[count - 1], NULL, results[count]);
    return total;
}

static int attention_operations(struct descriptors *descriptors, const struct statement *statement,
                                descriptor operations[]) {
    const struct attending *attending = &statement->attending;
    const int64_t ones[] = {1, 1, 1, 1};
    descriptor tensors[4], scale = tensor(descriptors, statement, TENSOR_SCALE, 4, ones, ones);
    for (int i = 0; i < 4; i++)
        tensors[i] = tensor(descriptors, statement, i < 3 ? i : TENSOR_OUT, 4, attending->dim[i], attending->stride[i]);
    operations[0] = DESCRIBE(descriptors, OPERATION_SDPA_FWD, LINK(OPERATION_SDPA_FWD_QDESC, tensors[0]),
                             LINK(OPERATION_SDPA_FWD_KDESC, tensors[1]), LINK(OPERATION_SDPA_FWD_VDESC, tensors[2]),
                             LINK(OPERATION_SDPA_FWD_ODESC, tensors[3]), LINK(OPERATION_SDPA_FWD_SCALEDESC, scale));
    return 1;
}

descriptor dnn_graph(struct descriptors *descriptors, const struct statement *statement, bool rectifies) {
    descriptor operations[4] = {0};
    int count = statement->kind == PROBLEM_ATTENTION
                    ? attention_operations(descriptors, statement, operations)
                    : convolution_operations(descriptors, statement, rectifies, operations);
    return DESCRIBE(descriptors, OPERATIONGRAPH, SETTING(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, count, operations));
}
