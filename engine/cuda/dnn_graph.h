/* engine/cuda/dnn_graph.h: a statement as cuDNN's descriptors. One thread at a time uses a set of them. */
#pragma once
#include "engine/cuda/problem.h"
#include <cudnn.h>

/* A tensor's id is its position among the statement's inputs, or one of these. */
enum { TENSOR_OUT = STATEMENT_INPUTS, TENSOR_SCALE, TENSOR_VIRTUAL };

/* Owns descriptors. It starts zeroed, and once a call fails the later ones do nothing. */
struct descriptors {
    cudnnBackendDescriptor_t at[24];
    int count;
    cudnnStatus_t status;
};

struct setting {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* 0 leaves it unset */
    const void *values;
};
#define SETTING(name, type, count, values) \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define LINK(name, descriptor) SETTING(name, BACKEND_DESCRIPTOR, 1, &(cudnnBackendDescriptor_t){descriptor})

/* Creates, sets and finalises one. */
cudnnBackendDescriptor_t descriptors_add(struct descriptors *descriptors, cudnnBackendDescriptorType_t type,
                                         const struct setting settings[], size_t count);
#define DESCRIBE(descriptors, type, ...)                                                              \
    ({                                                                                                \
        const struct setting settings_[] = {__VA_ARGS__};                                             \
        descriptors_add(descriptors, CUDNN_BACKEND_##type##_DESCRIPTOR, settings_, COUNT(settings_)); \
    })
void descriptors_free(struct descriptors *descriptors);

/* The operation graph. It ends with a ReLU if `rectifies`, and otherwise leaves the activation out. */
cudnnBackendDescriptor_t dnn_graph(struct descriptors *descriptors, const struct statement *statement, bool rectifies);
