/* cuBLASLt has epilogues only for column-major results, so it computes the transpose: its A is our w, and B our x. */
#include "engine/cuda/blas.h"
#include "engine/cuda/gate.h"
#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ALGORITHMS = 16 };

struct blas {
    cublasLtHandle_t handle;
};

struct gemm {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t w, x, out;
    cublasLtMatmulAlgo_t algorithm;
};

static bool blas_check(struct device *device, cublasStatus_t status, const char *doing, struct error *err) {
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    return gpu_check(device, cudaGetLastError(), doing, err) &&
           error_set(err, status == CUBLAS_STATUS_ALLOC_FAILED ? ERR_NO_MEMORY : ERR_DEVICE,
                     "%s: cuBLASLt cannot %s: %s", device->name, doing, cublasLtGetStatusString(status));
}

bool blas_open(struct device *device, struct error *err) {
    struct blas *blas = gpu_of(device)->blas = calloc(1, sizeof *blas);
    return blas ? blas_check(device, ALONE(cublasLtCreate(&blas->handle)), "start", err) : error_no_memory(err);
}

void blas_close(struct device *device) {
    struct blas *blas = gpu_of(device)->blas;
    if (blas && blas->handle) ALONE(cublasLtDestroy(blas->handle));
    free(blas);
}

#define SET(set, object, attribute, type, value) (set(object, attribute, &(type){value}, sizeof(type)) == 0)
#define SET_OPERATION(object, name, type, value) \
    SET(cublasLtMatmulDescSetAttribute, object, CUBLASLT_MATMUL_DESC_##name, type, value)
#define SET_LAYOUT(object, name, type, value) \
    SET(cublasLtMatrixLayoutSetAttribute, object, CUBLASLT_MATRIX_LAYOUT_##name, type, value)
#define SET_PREFERENCE(object, name, type, value) \
    SET(cublasLtMatmulPreferenceSetAttribute, object, CUBLASLT_MATMUL_PREF_##name, type, value)

/* Our [batch][lines][length] matrices, as the column-major ones that lie in the same memory. */
static bool describe_matrix(cublasLtMatrixLayout_t layout, const struct statement *statement, int64_t lines,
                            int64_t length, const int64_t stride[3]) {
    cudaDataType type = statement->dtype == DTYPE_F16    ? CUDA_R_16F
                        : statement->dtype == DTYPE_BF16 ? CUDA_R_16BF
                                                         : CUDA_R_32F;
    bool by_line = stride[2] == 1;
    int64_t batch = statement->product.batch;
    return !cublasLtMatrixLayoutInit(layout, type, (uint64_t)(by_line ? length : lines),
                                     (uint64_t)(by_line ? lines : length), stride[by_line ? 1 : 2]) &&
           (batch == 1 || (SET_LAYOUT(layout, BATCH_COUNT, int32_t, (int32_t)batch) &&
                           SET_LAYOUT(layout, STRIDED_BATCH_OFFSET, int64_t, stride[0])));
}

/* The epilogue's GELU is the tanh form, which is within 5e-4 of the exact one: about what 16 bits round away. */
static cublasLtEpilogue_t activation_epilogue(const struct statement *statement) {
    const struct activation *activation = &statement->activation;
    if (activation->kind != ACTIVATION_FORMULA) return 0;
    if (activation->formula == FORMULA_RELU) return CUBLASLT_EPILOGUE_RELU;
    bool gelu = activation->formula == FORMULA_GELU || activation->formula == FORMULA_GELU_TANH;
    return gelu && dtype_is_half(statement->dtype) ? CUBLASLT_EPILOGUE_GELU : 0;
}

static bool describe(struct gemm *gemm, const struct statement *statement, cublasLtEpilogue_t epilogue) {
    const struct product *product = &statement->product;
    bool rounds = statement->dtype == DTYPE_F32 && !statement->exact, biased = statement->in_bytes[LAYER_BIAS];
    if (biased) epilogue |= CUBLASLT_EPILOGUE_BIAS;
    /* Until a run supplies the bias, this address only says how it is aligned. */
    const void *bias = (void *)(uintptr_t)(DEVICE_ALIGNMENT + statement->alignment % 16);
    cublasLtMatmulDesc_t operation = &gemm->operation;
    return !cublasLtMatmulDescInit(operation, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           SET_OPERATION(operation, TRANSA, int32_t, product->w_stride[2] == 1 ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET_OPERATION(operation, TRANSB, int32_t, product->x_stride[2] == 1 ? CUBLAS_OP_N : CUBLAS_OP_T) &&
           (!epilogue || SET_OPERATION(operation, EPILOGUE, uint32_t, epilogue)) &&
           (!biased || SET_OPERATION(operation, BIAS_POINTER, const void *, bias)) &&
           describe_matrix(&gemm->w, statement, product->columns, product->depth, product->w_stride) &&
           describe_matrix(&gemm->x, statement, product->rows, product->depth, product->x_stride) &&
           describe_matrix(&gemm->out, statement, product->rows, product->columns,
                           (int64_t[]){product->rows * product->columns, product->columns, 1});
}

static bool run(const struct method *method, const struct statement *statement, const struct launch *launch,
                struct error *err) {
    struct gemm gemm = *(const struct gemm *)method->state; /* a copy, since lanes share the method */
    struct device *device = launch->lane->device;
    const void *residual = statement->in_bytes[LAYER_RESIDUAL] ? launch->in[LAYER_RESIDUAL] : NULL;
    if (statement->in_bytes[LAYER_BIAS] &&
        !SET_OPERATION(&gemm.operation, BIAS_POINTER, const void *, launch->in[LAYER_BIAS]))
        return error_set(err, ERR_DEVICE, "%s: cuBLASLt refuses a bias", device->name);
    float alpha = 1, beta = residual ? 1 : 0;
    return blas_check(device,
                      cublasLtMatmul(gpu_of(device)->blas->handle, &gemm.operation, &alpha, launch->in[LAYER_WEIGHT],
                                     &gemm.w, launch->in[LAYER_X], &gemm.x, &beta, residual ? residual : launch->out,
                                     &gemm.out, launch->out, &gemm.out, &gemm.algorithm, launch->scratch,
                                     method->scratch_bytes, gpu_lane_of(launch->lane)->stream),
                      "multiply matrices", err);
}

static bool prefer(cublasLtMatmulPreference_t preference, const struct statement *statement) {
    /* Every matrix of a batch must be as aligned as is promised. */
    const struct product *product = &statement->product;
    uint64_t starts = (uint64_t)statement->alignment;
    if (product->batch > 1)
        starts |= (uint64_t)(product->x_stride[0] | product->w_stride[0] | product->rows * product->columns) *
                  dtype_size(statement->dtype);
    uint32_t alignment = (uint32_t)(starts & -starts);
    return !cublasLtMatmulPreferenceInit(preference) &&
           SET_PREFERENCE(preference, MAX_WORKSPACE_BYTES, uint64_t, TUNING_SCRATCH_BYTES) &&
           /* The other schemes round the partial sums of a split product to 16 bits. */
           SET_PREFERENCE(preference, REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
           SET_PREFERENCE(preference, MIN_ALIGNMENT_A_BYTES, uint32_t, alignment) &&
           SET_PREFERENCE(preference, MIN_ALIGNMENT_B_BYTES, uint32_t, alignment) &&
           SET_PREFERENCE(preference, MIN_ALIGNMENT_C_BYTES, uint32_t, alignment) &&
           SET_PREFERENCE(preference, MIN_ALIGNMENT_D_BYTES, uint32_t, alignment);
}

static void offer(struct device *device, const struct statement *statement, cublasLtEpilogue_t epilogue,
                  struct methods *methods) {
    struct gemm gemm;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t found[MOST_ALGORITHMS];
    int count = 0;
    if (!describe(&gemm, statement, epilogue) || !prefer(&preference, statement) ||
        cublasLtMatmulAlgoGetHeuristic(gpu_of(device)->blas->handle, &gemm.operation, &gemm.w, &gemm.x, &gemm.out,
                                       &gemm.out, &preference, methods->thorough ? MOST_ALGORITHMS : 1, found, &count))
        return;
    for (int i = 0; i < count && !methods_full(methods); i++) {
        struct gemm *state = found[i].state == CUBLAS_STATUS_SUCCESS ? malloc(sizeof *state) : NULL;
        if (!state) continue;
        *state = gemm;
        state->algorithm = found[i].algo;
        struct method *method = &methods->at[methods->count++];
        *method = (struct method){run, free, state, found[i].workspaceSize, .activates = epilogue != 0};
        snprintf(method->name, sizeof method->name, "cuBLASLt's choice %d", i + 1);
    }
}

void blas_offer(struct device *device, const struct statement *statement, struct methods *methods) {
    if (statement->product.batch > INT32_MAX) return;
    int before = methods->count;
    cublasLtEpilogue_t epilogue = activation_epilogue(statement);
    offer(device, statement, epilogue, methods);
    if (epilogue && methods->count == before) offer(device, statement, 0, methods);
}
