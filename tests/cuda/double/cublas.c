/* cuBLASLt, as its manual describes it: column-major D = epilogue(alpha op(A) op(B) + beta C + bias). */
#include "engine/ops/map.h"
#include "tests/cuda/double/queue.h"
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

/* The second algorithm needs a workspace, and spoils it. */
enum { ALGORITHMS = 2, WORKSPACE_BYTES = 4096 };

struct cublasLtContext {
    int ordinal;
};

struct operation {
    int32_t transposes[2];
    uint32_t epilogue;
    const void *bias;
};

struct matrix {
    enum dtype dtype;
    int32_t batch;
    int64_t rows, columns, leading, batch_stride;
};

struct preference {
    uint64_t workspace;
    uint32_t reductions, alignment[4];
};

struct product {
    struct operation operation;
    struct matrix layout[4];
    const void *data[4];
    float alpha, beta;
    void *workspace;
};

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }
const char *cublasLtGetStatusString(cublasStatus_t status) { return status ? "the double refuses" : "success"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out) {
    LOCKED;
    wait_for_devices(false);
    *out = object_create(sizeof **out);
    return (*out)->ordinal = current_device(), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    LOCKED;
    REQUIRE(handle->ordinal == current_device());
    wait_for_devices(true);
    return object_destroy(handle), CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t put(void *to, size_t bytes, const void *from, size_t given) {
    REQUIRE(bytes == given);
    return memcpy(to, from, bytes), CUBLAS_STATUS_SUCCESS;
}
#define PUT(member) put(&(member), sizeof(member), value, bytes)

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t out, size_t size, cublasComputeType_t compute,
                                               cudaDataType_t scale) {
    REQUIRE(size >= sizeof(struct operation) && scale == CUDA_R_32F);
    REQUIRE(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32);
    *(struct operation *)out = (struct operation){.epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t object, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    struct operation *operation = (struct operation *)object;
    switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return PUT(operation->transposes[0]);
    case CUBLASLT_MATMUL_DESC_TRANSB: return PUT(operation->transposes[1]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return PUT(operation->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return PUT(operation->bias);
    default: double_abort(__func__, "an attribute that it knows");
    }
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t out, size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t leading) {
    REQUIRE(size >= sizeof(struct matrix) && (type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF));
    enum dtype dtype = type == CUDA_R_32F ? DTYPE_F32 : type == CUDA_R_16F ? DTYPE_F16 : DTYPE_BF16;
    *(struct matrix *)out = (struct matrix){dtype, 1, (int64_t)rows, (int64_t)columns, leading};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t object, cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t bytes) {
    struct matrix *matrix = (struct matrix *)object;
    REQUIRE(name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT || name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? PUT(matrix->batch) : PUT(matrix->batch_stride);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t out, size_t size) {
    REQUIRE(size >= sizeof(struct preference));
    *(struct preference *)out = (struct preference){.alignment = {256, 256, 256, 256}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t object,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t bytes) {
    struct preference *preference = (struct preference *)object;
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return PUT(preference->workspace);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return PUT(preference->reductions);
    REQUIRE(name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    return PUT(preference->alignment[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
}

static struct product product_of(cublasLtMatmulDesc_t operation, const cublasLtMatrixLayout_t layouts[4]) {
    struct product product = {*(const struct operation *)operation};
    const struct matrix *m = product.layout;
    for (int i = 0; i < 4; i++) {
        product.layout[i] = *(const struct matrix *)layouts[i];
        REQUIRE(m[i].rows > 0 && m[i].columns > 0 && m[i].leading >= m[i].rows);
        REQUIRE(m[i].dtype == m[0].dtype && m[i].batch == m[0].batch);
    }
    bool a = product.operation.transposes[0], b = product.operation.transposes[1];
    REQUIRE((a ? m[0].columns : m[0].rows) == m[3].rows && (b ? m[1].rows : m[1].columns) == m[3].columns);
    REQUIRE((a ? m[0].rows : m[0].columns) == (b ? m[1].columns : m[1].rows));
    return product;
}

/* An algorithm holds its number, and then the alignments that it was promised. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    const struct preference *preference = (const struct preference *)wishes;
    REQUIRE(handle->ordinal == current_device() && most > 0);
    product_of(operation, (cublasLtMatrixLayout_t[]){a, b, c, d});
    *count = MIN(most, preference->workspace >= WORKSPACE_BYTES ? ALGORITHMS : 1);
    for (int i = 0; i < *count; i++) {
        results[i] = (cublasLtMatmulHeuristicResult_t){{{(uint64_t)i}}, i ? WORKSPACE_BYTES : 0};
        for (int m = 0; m < 4; m++) results[i].algo.data[1 + m] = preference->alignment[m];
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* All that a matrix spans, as doubles. */
static double *read_matrix(const struct matrix *m, const void *data) {
    int64_t span = (m->batch - 1) * m->batch_stride + (m->columns - 1) * m->leading + m->rows;
    double *values = malloc((size_t)span * sizeof *values);
    REQUIRE(values && is_on_device(data, (size_t)span * dtype_size(m->dtype)));
    dtype_convert(DTYPE_F64, values, 1, m->dtype, data, 1, span);
    return values;
}

static int64_t offset_of(const struct matrix *m, int64_t batch, int64_t row, int64_t column, bool transposed) {
    return batch * m->batch_stride + (transposed ? row * m->leading + column : column * m->leading + row);
}

static void multiply(const void *job) {
    const struct product *p = job;
    const struct matrix *m = p->layout, *d = &m[3];
    uint32_t activation = p->operation.epilogue & ~(CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_DEFAULT);
    REQUIRE(!activation || activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU);
    const int32_t *transposes = p->operation.transposes;
    double *values[4], *bias = NULL;
    for (int i = 0; i < 4; i++) values[i] = read_matrix(&m[i], p->data[i]);
    if (p->operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
        bias = read_matrix(&(struct matrix){d->dtype, 1, d->rows, 1}, p->operation.bias);
    for (int64_t n = 0; n < d->batch * d->columns * d->rows; n++) {
        int64_t row = n % d->rows, column = n / d->rows % d->columns, batch = n / d->rows / d->columns;
        double sum = 0;
        for (int64_t k = 0; k < (transposes[0] ? m[0].rows : m[0].columns); k++)
            sum += values[0][offset_of(&m[0], batch, row, k, transposes[0])] *
                   values[1][offset_of(&m[1], batch, k, column, transposes[1])];
        sum = p->alpha * sum + (bias ? bias[row] : 0);
        if (p->beta != 0) sum += p->beta * values[2][offset_of(&m[2], batch, row, column, false)];
        if (activation)
            sum = formula_apply(activation == CUBLASLT_EPILOGUE_RELU ? FORMULA_RELU : FORMULA_GELU_TANH, sum, 0);
        char *out = (char *)p->data[3] + offset_of(d, batch, row, column, false) * (int64_t)dtype_size(d->dtype);
        dtype_convert(d->dtype, out, 1, DTYPE_F64, &sum, 1, 1);
    }
    for (int i = 0; i < 4; i++) free(values[i]);
    free(bias);
    REQUIRE(!p->workspace || is_on_device(p->workspace, WORKSPACE_BYTES));
    if (p->workspace) memset(p->workspace, 0xff, WORKSPACE_BYTES);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    LOCKED;
    REQUIRE(handle->ordinal == current_device() && algorithm);
    struct product product = product_of(operation, (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout});
    memcpy(product.data, (const void *[]){a, b, c, d}, sizeof product.data);
    product.alpha = *(const float *)alpha, product.beta = *(const float *)beta;
    for (int i = 0; i < 4; i++) REQUIRE((uintptr_t)product.data[i] % algorithm->data[1 + i] == 0);
    if (algorithm->data[0]) {
        REQUIRE(workspace && workspace_bytes >= WORKSPACE_BYTES && (uintptr_t)workspace % 256 == 0);
        product.workspace = workspace;
    }
    state.launches++;
    return enqueue(stream, "cublas", multiply, &product, sizeof product) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                         : CUBLAS_STATUS_SUCCESS;
}
