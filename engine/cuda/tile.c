#include "engine/cuda/tile.h"
#include "engine/base/log.h"
#include "engine/cuda/kernels/source.h"
#include "engine/cuda/tile.cuh"
#include <cuda.h>
#include <stdlib.h>

EMBED_KERNEL_FILE(tile_arguments_text, "../tile.cuh");
EMBED_KERNEL_FILE(tile_text, "../tile.cu");

enum {
    SLICE_BYTES = 128,
    MOST_PARTS = 8,
    MOST_STAGES = 24,
    BARRIER_BYTES = 16 * (MOST_STAGES + 1),
    RESERVED_BYTES = 1024
};
const struct tile_size tile_sizes[] = {{64, 32}, {64, 64}, {64, 128}, {128, 64}, {128, 128}, {128, 256}};

/* How the copy engine sees x: a matrix, or an image [images, height, width, channels] and a window over it. */
struct reading {
    bool windowed;
    int64_t rows, columns, channels, pitch; /* the last is from one row or pixel to the next */
    struct convolution image;
    int64_t line_pitch;
};

struct tiling {
    struct reading reading;
    struct tile_size size;
    struct gpu_function function;
    struct gpu_grid grid;
    __typeof__(cuTensorMapEncodeTiled) *encode_tiled;
    __typeof__(cuTensorMapEncodeIm2col) *encode_windows;
    struct tile_arguments arguments;
};

static void write_multiply(struct source *source, enum dtype dtype, int columns) {
    const char *type = dtype == DTYPE_F32 ? "tf32" : dtype == DTYPE_F16 ? "f16" : "bf16";
    int sums = columns / 2;
    source_add(source, "#define MULTIPLY(d, x, w) asm volatile(\"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {",
               columns, 32 / (int)dtype_size(dtype), type, type);
    for (int i = 0; i < sums; i++) source_add(source, "%s%%%d", i ? "," : "", i);
    source_add(source, "}, %%%d, %%%d, 1, 1, 1%s;\" :", sums, sums + 1, dtype == DTYPE_F32 ? "" : ", 0, 0");
    for (int i = 0; i < sums; i++) source_add(source, "%s\"+f\"(d[%d])", i ? "," : "", i);
    source_add(source, ": \"l\"(x), \"l\"(w))\n");
}

bool tile_compile(struct device *device, const struct statement *statement, struct tile_size size,
                  struct gpu_function *out, struct error *err) {
    struct activation activation = statement->activation;
    struct source source;
    source_begin(&source);
    source_add(&source, "%s", tile_arguments_text);
    source_type(&source, "T", statement->dtype);
    source_number(&source, "ROWS", size.rows);
    source_number(&source, "COLUMNS", size.columns);
    write_multiply(&source, statement->dtype, size.columns);
    /* In 16 bits GELU takes its tanh form, as in cuBLASLt, which is one instruction here. */
    if (dtype_is_half(statement->dtype) && activation.kind == ACTIVATION_FORMULA &&
        (activation.formula == FORMULA_GELU || activation.formula == FORMULA_GELU_TANH)) {
        activation.formula = FORMULA_GELU_TANH;
        source_add(
            &source,
            "#undef TANH\nDEVICE float TANH(float a) { asm(\"tanh.approx.f32 %%0, %%0;\" : \"+f\"(a)); return a; }\n");
    }
    source_activation(&source, &activation);
    return source_compile(&source, tile_text, device, (const char *[]){"tile"}, out, 1, err);
}

static bool read_image(const struct convolution *convolution, int64_t slice, struct reading *reading) {
    struct convolution *image = &reading->image;
    struct window *window = &image->window;
    *image = *convolution;
    reading->windowed = true;
    reading->rows = image->batch * image->out[0] * image->out[1], reading->columns = image->filters;
    reading->channels = reading->pitch = image->channels, reading->line_pitch = image->in[1] * image->channels;
    /* Few channels would leave most of each slice empty. A window's row lies in one piece unless it is padded or
     * dilated, and is then read as one pixel, which overlaps its neighbours. */
    if (image->channels < slice && !window->before[1] && !window->after[1] && window->dilation[1] == 1) {
        reading->channels *= window->size[1];
        image->in[1] -= window->size[1] - 1, window->size[1] = 1;
    }
    bool fits = image->axes == 2 && image->groups == 1;
    for (int i = 0; i < 2; i++)
        fits &= image->in[i] > 0 && window->stride[i] <= 8 && window->before[i] < 128 && window->after[i] < 128 &&
                (window->size[i] - 1) * window->dilation[i] < 128;
    return fits;
}

static bool read_statement(const struct statement *statement, struct reading *reading) {
    const struct product *product = &statement->product;
    int64_t element = (int64_t)dtype_size(statement->dtype), vector = 16 / element;
    *reading = (struct reading){false, product->rows, product->columns, product->depth, product->x_stride[1]};
    return statement->settled && !statement->exact && statement->alignment == 16 &&
           (product->batch || read_image(&statement->convolution, SLICE_BYTES / element, reading)) &&
           reading->columns % vector == 0 && reading->channels % vector == 0 && reading->pitch % vector == 0 &&
           statement->out_bytes < INT32_MAX && statement->in_bytes[LAYER_WEIGHT] < INT32_MAX;
}

static int64_t taps_of(const struct reading *reading) {
    return reading->windowed ? reading->image.window.size[0] * reading->image.window.size[1] : 1;
}

/* The lists go from the innermost axis outwards. What lies outside a tensor is read as zeros. */
static bool encode_maps(const struct tiling *tiling, enum dtype dtype, const struct launch *launch,
                        struct tile_arguments *arguments) {
    const struct reading *reading = &tiling->reading;
    const struct convolution *image = &reading->image;
    const struct window *window = &image->window;
    CUtensorMapDataType type = dtype == DTYPE_F32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
    cuuint64_t element = dtype_size(dtype), channels = reading->channels, taps = taps_of(reading);
    cuuint32_t slice = SLICE_BYTES / element, ones[] = {1, 1, 1};
    CUtensorMap *x_map = (CUtensorMap *)arguments->x_map;
    void *x = (void *)launch->in[LAYER_X];
#define FORMAT                                                                                     \
    CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, \
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
    if (tiling->encode_tiled((CUtensorMap *)arguments->weight_map, type, 3, (void *)launch->in[LAYER_WEIGHT],
                             (cuuint64_t[]){channels, taps, reading->columns},
                             (cuuint64_t[]){channels * element, taps * channels * element},
                             (cuuint32_t[]){slice, 1, tiling->size.columns}, ones, FORMAT))
        return false;
    if (!reading->windowed)
        return !tiling->encode_tiled(x_map, type, 2, x, (cuuint64_t[]){channels, reading->rows},
                                     (cuuint64_t[]){reading->pitch * element}, (cuuint32_t[]){slice, tiling->size.rows},
                                     ones, FORMAT);
    /* How far the windows' corners reach past the image, at each end. */
    int lower[2], upper[2];
    for (int i = 0; i < 2; i++) {
        lower[1 - i] = (int)-window->before[i];
        upper[1 - i] = (int)(window->after[i] - (window->size[i] - 1) * window->dilation[i]);
    }
    cuuint64_t line = reading->line_pitch * element;
    return !tiling->encode_windows(
        x_map, type, 4, x, (cuuint64_t[]){channels, image->in[1], image->in[0], image->batch},
        (cuuint64_t[]){reading->pitch * element, line, line * image->in[0]}, lower, upper, slice, tiling->size.rows,
        (cuuint32_t[]){1, window->stride[1], window->stride[0], 1}, FORMAT);
}

static bool run(const struct method *method, const struct statement *statement, const struct launch *launch,
                struct error *err) {
    const struct tiling *tiling = method->state;
    struct tile_arguments arguments = tiling->arguments;
    if (!encode_maps(tiling, statement->dtype, launch, &arguments))
        return error_set(err, ERR_DEVICE, "%s: the driver refuses a tensor map", launch->lane->device->name);
    arguments.bias = statement->in_bytes[LAYER_BIAS] ? launch->in[LAYER_BIAS] : NULL;
    arguments.residual = statement->in_bytes[LAYER_RESIDUAL] ? launch->in[LAYER_RESIDUAL] : NULL;
    arguments.out = launch->out;
    return gpu_launch(launch->lane, tiling->function, &tiling->grid, &arguments, err);
}

static struct tile_arguments arguments_of(const struct reading *reading, enum dtype dtype) {
    const struct window *window = &reading->image.window;
    struct tile_arguments arguments = {.rows = (int)reading->rows, .columns = (int)reading->columns};
    arguments.slices_per_tap = (int)CEIL_DIV(reading->channels * (int64_t)dtype_size(dtype), SLICE_BYTES);
    arguments.slices = arguments.slices_per_tap * (int)taps_of(reading);
    arguments.window_width = (int)window->size[1];
    for (int i = 0; i < 2; i++) {
        arguments.out_extent[i] = (int)reading->image.out[i], arguments.stride[i] = (int)window->stride[i];
        arguments.before[i] = (int)window->before[i], arguments.dilation[i] = (int)window->dilation[i];
    }
    return arguments;
}

/* Gives it as many stages as fit in `budget` bytes of shared memory. False if those are too few. */
static bool lay_out(struct tiling *tiling, int budget) {
    struct tile_arguments *arguments = &tiling->arguments;
    int stage = (tiling->size.rows + tiling->size.columns) * SLICE_BYTES;
    int exchange = tiling->size.rows * (tiling->size.columns + 8) * (int)sizeof(float);
    int slices = CEIL_DIV(arguments->slices, arguments->parts), room = budget - BARRIER_BYTES;
    arguments->stages = MIN(MIN(slices, MOST_STAGES), (room - (arguments->parts > 1 ? exchange : 0)) / stage);
    arguments->exchange_offset = arguments->parts > 1 ? arguments->stages * stage : 0;
    arguments->barrier_offset = MAX(arguments->stages * stage, arguments->exchange_offset + exchange);
    tiling->grid.shared_bytes = (size_t)arguments->barrier_offset + BARRIER_BYTES;
    return arguments->stages >= MIN(slices, 3) && arguments->barrier_offset <= room;
}

/* Small tiles that all run at once beat the libraries. Their cost, as fitted to timings on an H100, is what a block
 * loads, what it finishes, and a toll for the cluster. */
static double estimate_of(const struct gpu *gpu, const struct tiling *tiling) {
    struct tile_size size = tiling->size;
    int parts = tiling->arguments.parts, slices = CEIL_DIV(tiling->arguments.slices, parts);
    if (size.rows > 64 || (int)tiling->grid.blocks[0] * parts > gpu->multiprocessors) return 0;
    return slices * (size.rows + size.columns) + 0.2 * size.rows * size.columns / parts + (parts > 1) * 500 +
           parts * 50;
}

static void add_method(const struct gpu *gpu, const struct tiling *tiling, struct methods *methods) {
    struct tiling *state = methods_full(methods) ? NULL : aligned_alloc(_Alignof(struct tiling), sizeof *state);
    if (!state) return;
    *state = *tiling;
    struct method *method = &methods->at[methods->count++];
    *method = (struct method){run, free, state, .activates = true, .estimate = estimate_of(gpu, tiling)};
    snprintf(method->name, sizeof method->name, "tile %dx%d in %d parts of %d stages", tiling->size.rows,
             tiling->size.columns, tiling->arguments.parts, tiling->arguments.stages);
}

/* Sums are split only while multiprocessors would otherwise be idle. Shared memory is tried whole, for the deepest
 * ring, and in halves and thirds, so that blocks of this kernel or of the next can share a multiprocessor. */
static bool offer_size(struct device *device, const struct statement *statement, struct tiling *tiling,
                       struct methods *methods, struct error *err) {
    const struct gpu *gpu = gpu_of(device);
    struct tile_arguments *arguments = &tiling->arguments;
    struct tile_size size = tiling->size;
    arguments->column_tiles = CEIL_DIV(arguments->columns, size.columns);
    int tiles = arguments->column_tiles * CEIL_DIV(arguments->rows, size.rows), area = size.rows * size.columns;
    bool oversized =
        (size.rows > 64 && arguments->rows <= 64) || (size.columns > 32 && arguments->columns <= size.columns / 2);
    bool undersized = area < 128 * 64 && tiles > 8 * gpu->multiprocessors && arguments->columns > 2 * size.columns;
    if (oversized || undersized || (area > 128 * 64 && tiles * 8 < gpu->multiprocessors)) return true;
    if (!tile_compile(device, statement, size, &tiling->function, err)) return false;
    for (int parts = 1; parts <= MIN(MOST_PARTS, arguments->slices); parts *= 2) {
        if (parts > 1 && tiles * parts > 2 * gpu->multiprocessors) break;
        arguments->parts = parts;
        tiling->grid = (struct gpu_grid){{(unsigned)tiles, (unsigned)parts},
                                         {(unsigned)size.rows * 2 + 32},
                                         .overlaps = true,
                                         .clustered = parts > 1};
        bool crowded = tiles * parts > gpu->multiprocessors;
        for (int sharers = crowded ? 3 : 2, stages = 0; sharers >= 1; sharers--) {
            if (!lay_out(tiling, ((int)gpu->shared_bytes + RESERVED_BYTES) / sharers - RESERVED_BYTES) ||
                arguments->stages == stages || (sharers == 1 && crowded && stages))
                continue;
            stages = arguments->stages;
            add_method(gpu, tiling, methods);
        }
    }
    return true;
}

static bool find_driver_call(const char *name, void *out) {
    enum cudaDriverEntryPointQueryResult found;
    return cudaGetDriverEntryPointByVersion(name, out, 12000, cudaEnableDefault, &found) == cudaSuccess &&
           found == cudaDriverEntryPointSuccess;
}

void tile_offer(struct device *device, const struct statement *statement, struct methods *methods) {
    const struct gpu *gpu = gpu_of(device);
    struct tiling tiling = {0};
    if (gpu->architecture != 90 || gpu->disabled[SHORTCUT_TILES] || !read_statement(statement, &tiling.reading) ||
        !find_driver_call("cuTensorMapEncodeTiled", &tiling.encode_tiled) ||
        !find_driver_call("cuTensorMapEncodeIm2col", &tiling.encode_windows))
        return;
    tiling.arguments = arguments_of(&tiling.reading, statement->dtype);
    struct error err;
    for (size_t i = 0; i < COUNT(tile_sizes); i++) {
        tiling.size = tile_sizes[i];
        if (!offer_size(device, statement, &tiling, methods, &err)) log_warning("%s", err.message);
    }
}
