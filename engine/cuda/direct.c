#include "engine/cuda/direct.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(direct_parameters_text, "../direct.cuh");
EMBED_KERNEL_FILE(direct_text, "../direct.cu");

enum { THREADS = 256 };

static void begin(struct source *source, enum dtype dtype) {
    source_begin(source);
    source_add(source, "%s", direct_parameters_text);
    source_type(source, "T", dtype);
}

bool fold_compile(struct device *device, enum dtype dtype, const struct folding *folding, struct gpu_function *out,
                  struct error *err) {
    struct source source;
    begin(&source, dtype);
    source_number(&source, "GROUP", FOLD_GROUP);
    source_number(&source, "CHANNELS", folding->channels);
    source_number(&source, "BLOCK_HEIGHT", folding->block[0]);
    source_number(&source, "BLOCK_WIDTH", folding->block[1]);
    return source_compile(&source, direct_text, device, (const char *[]){"fold"}, out, 1, err);
}

bool fold_launch(struct lane *lane, struct gpu_function function, const struct fold_parameters *parameters,
                 struct error *err) {
    struct gpu_grid grid = spread_grid(lane->device, parameters->count, THREADS);
    grid.overlaps = true;
    return gpu_launch(lane, function, &grid, parameters, err);
}

bool direct_compile(struct device *device, enum dtype dtype, struct gpu_function *out, struct error *err) {
    struct source source;
    begin(&source, dtype);
    return source_compile(&source, direct_text, device, (const char *[]){"direct_convolution"}, out, 1, err);
}

static bool run(const struct method *method, const struct statement *statement, const struct launch *launch,
                struct error *err) {
    const struct convolution *c = &statement->convolution;
    const struct window *window = &c->window;
    struct direct_parameters parameters = {.at.out = launch->out,
                                           .count = (long long)(statement->out_bytes / dtype_size(statement->dtype)),
                                           .channels = (int)c->channels,
                                           .filters = (int)c->filters,
                                           .groups = (int)c->groups};
    for (int i = 0; i < STATEMENT_INPUTS; i++) parameters.at.in[i] = statement->in_bytes[i] ? launch->in[i] : NULL;
    for (int i = 0; i < MAX_SPACE; i++)
        parameters.axis[i] =
            i < c->axes ? (struct direct_axis){(int)c->in[i],          (int)c->out[i],           (int)window->size[i],
                                               (int)window->stride[i], (int)window->dilation[i], (int)window->before[i]}
                        : (struct direct_axis){1, 1, 1};
    struct gpu_grid grid = {{(unsigned)CEIL_DIV(parameters.count, THREADS)}, {THREADS}, .overlaps = true};
    return gpu_launch(launch->lane, (struct gpu_function){method->state}, &grid, &parameters, err);
}

void direct_offer(const struct helpers *helpers, struct methods *methods) {
    methods->at[methods->count++] =
        (struct method){run, .state = helpers->convolve.kernel, .name = "plain convolution"};
}
