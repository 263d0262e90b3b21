/* What NVIDIA's own libraries can say with no GPU: cuDNN plans for a described H100, and NVRTC compiles for one. */
#include "engine/cuda/cubin.h"
#include "engine/cuda/dnn.h"
#include "engine/cuda/tile.h"
#include "tests/unit/support/suite.h"
#include <stdlib.h>

static const char h100[] =
    "{\"deviceVer\":900,\"multiProcessorCount\":132,\"warpSize\":32,\"maxSharedMemoryPerBlock\":49152,"
    "\"maxSharedMemoryPerBlockOptin\":232448,\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,"
    "\"regsPerBlock\":65536,\"maxCtasPerSM\":32,\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,"
    "\"totalGlobalMem\":85017493504,\"smClockRateKHz\":1980000,\"memClockRateKHz\":2619000,\"l2CacheSize\":52428800,"
    "\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],\"supportCoopLaunch\":1,"
    "\"pciDeviceId\":0,\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000,\"deviceName\":\"NVIDIA H100\"}";

static const struct {
    enum dtype dtype;
    bool exact;
} precisions[] = {{DTYPE_F16}, {DTYPE_BF16}, {DTYPE_F32}, {DTYPE_F32, true}};
static const struct activation relu = {ACTIVATION_FORMULA, FORMULA_RELU};

struct layer {
    int64_t side, channels, filters, size, stride, padding;
    bool residual, rectified;
};

static void plan_layer(struct device *device, int precision, int64_t batch, struct layer layer) {
    int64_t out = (layer.side + 2 * layer.padding - layer.size) / layer.stride + 1, pad = layer.padding;
    struct statement statement = {.kind = PROBLEM_CONVOLUTION,
                                  .dtype = precisions[precision].dtype,
                                  .exact = precisions[precision].exact,
                                  .alignment = 16,
                                  .activation = layer.rectified ? relu : (struct activation){0},
                                  .in_bytes = {1, 1, 1, layer.residual}};
    statement.convolution =
        (struct convolution){2,
                             batch,
                             layer.channels,
                             layer.filters,
                             1,
                             {layer.side, layer.side},
                             {out, out},
                             {{pad, pad}, {pad, pad}, {layer.size, layer.size}, {layer.stride, layer.stride}, {1, 1}}};
    struct methods methods = {0};
    dnn_offer(device, &statement, &methods);
    ck_assert_msg(methods.count == 1, "no engine for %ld to %ld channels at side %ld", layer.channels, layer.filters,
                  layer.side);
    ck_assert_int_eq(methods.at[0].activates, layer.rectified);
    methods.at[0].release(methods.at[0].state);
}

START_TEST(cudnn_has_a_fused_engine_for_each_convolution_of_resnet_50) {
    struct error err = {0};
    struct device device = {.name = "cuda:0", .state = &(struct gpu){0}};
    ck_assert_ok(dnn_open(&device, h100, &err));
    for (int64_t batch = 1; batch <= 64; batch *= 64) {
        plan_layer(&device, _i, batch, (struct layer){115, 16, 64, 4, 1, 0, .rectified = true}); /* the folded stem */
        for (int64_t width = 64, side = 56, in = 64; width <= 512; in = 4 * width, width *= 2) {
            int64_t stride = width == 64 ? 1 : 2, after = side / stride;
            const struct layer layers[] = {
                {side, in, width, 1, 1, 0, .rectified = true},
                {side, width, width, 3, stride, 1, .rectified = true},
                {side, in, 4 * width, 1, stride, 0},
                {side, in, 4 * width, 1, stride, 0, true, true},
                {after, width, 4 * width, 1, 1, 0, true, true},
                {after, 4 * width, width, 1, 1, 0, .rectified = true},
                {after, width, width, 3, 1, 1, .rectified = true},
            };
            for (size_t i = 0; i < COUNT(layers); i++) plan_layer(&device, _i, batch, layers[i]);
            side = after;
        }
    }
    dnn_close(&device);
}
END_TEST

/* Stands in for the plug-in's, which also loads what it compiles. Any remark from the assembler is a failure: it
 * reports spills, and matrix instructions that it has had to serialise. */
bool gpu_compile(struct device *device, const char *source, const char *name, struct gpu_function *out,
                 struct error *err) {
    (void)device, (void)out;
    const char *scruples[] = {"-diag-suppress=177", "-Xptxas=--warn-on-spills", "-Xptxas=--warn-on-local-memory-usage",
                              NULL};
    struct cubin cubin;
    bool ok = cubin_compile(source, name, 90, scruples, &cubin, err);
    free(cubin.data);
    return ok;
}

START_TEST(each_tile_compiles_without_spilling) {
    struct error err = {0};
    struct statement statement = {.dtype = precisions[_i].dtype, .activation = {ACTIVATION_FORMULA, FORMULA_GELU}};
    for (size_t i = 0; i < COUNT(tile_sizes); i++)
        ck_assert_ok(tile_compile(NULL, &statement, tile_sizes[i], NULL, &err));
}
END_TEST

TEST_CASE(planning) {
    tcase_add_loop_test(tests, cudnn_has_a_fused_engine_for_each_convolution_of_resnet_50, 0, COUNT(precisions));
    tcase_add_loop_test(tests, each_tile_compiles_without_spilling, 0, COUNT(precisions) - 1);
}
