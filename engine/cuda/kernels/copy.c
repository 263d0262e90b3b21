/* Copies between any strides, which the planner makes of views, layouts and changes of precision. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"
#include <stdlib.h>

EMBED_KERNEL_FILE(copy_text, "copy.cu");

/* X(from, to, lanes). Only what models store in bulk has a tiled form. */
#define TRANSPOSES(X) X(U16, U16, 8) X(U32, U32, 4) X(F32, F16, 8) X(F16, F32, 8) X(F32, BF16, 8) X(BF16, F32, 8)
#define COPIES(X)   \
    TRANSPOSES(X)   \
    X(U8, U8, 8)    \
    X(U64, U64, 2)  \
    X(F16, BF16, 8) \
    X(BF16, F16, 8) X(F32, F64, 1) X(F64, F32, 1) X(F16, F64, 1) X(F64, F16, 1) X(BF16, F64, 1) X(F64, BF16, 1)

static const struct form {
    enum dtype from, to;
    int lanes;
} forms[] = {
#define X(from, to, lanes) {DTYPE_##from, DTYPE_##to, lanes},
    COPIES(X)
#undef X
};

#define COPY_NAME(from, to, lanes) "copy_" #from "_" #to,
#define TRANSPOSE_NAME(from, to, lanes) "transpose_" #from "_" #to,
static const char *const names[] = {COPIES(COPY_NAME) TRANSPOSES(TRANSPOSE_NAME)};

struct own_kernels {
    struct gpu_function functions[COUNT(names)];
};

bool own_kernels_open(struct device *device, struct error *err) {
    struct own_kernels *own = gpu_of(device)->own = calloc(1, sizeof *own);
    if (!own) return error_no_memory(err);
    struct source source;
    source_begin(&source);
#define X(from, to, lanes) " X(" #from ", " #to ", " #lanes ")"
    source_add(&source, "#define COPIES(X)" COPIES(X) "\n#define TRANSPOSES(X)" TRANSPOSES(X) "\n");
#undef X
    return source_compile(&source, copy_text, device, names, own->functions, COUNT(names), err);
}

void own_kernels_close(struct device *device) {
    free(gpu_of(device)->own);
    gpu_of(device)->own = NULL;
}

/* COUNT(forms) if there is none. */
static size_t find_form(enum dtype from, enum dtype to) {
    static const enum dtype words[] = {[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    if (from == to) from = to = words[dtype_size(to)];
    size_t i = 0;
    while (i < COUNT(forms) && (forms[i].from != from || forms[i].to != to)) i++;
    return i;
}

/* False unless the two run along different axes, both long enough to fill much of a tile. */
static bool plan_tiles(struct strided pair[2], struct launcher *launcher) {
    enum { SHORTEST = TRANSPOSE_TILE / 4 };
    strided_coalesce(pair, 2);
    struct strided *out = &pair[0], *in = &pair[1];
    int inner = out->shape.rank - 1, across = inner - 1;
    while (across >= 0 && in->stride[across] != 1) across--;
    if (across < 0 || out->stride[inner] != 1 || llabs(in->stride[inner]) <= 1) return false;
    int rows = (int)out->shape.dim[across], columns = (int)out->shape.dim[inner];
    if (rows < SHORTEST || columns < SHORTEST) return false;
    struct transpose_parameters *p = &launcher->as.transpose;
    p->rows = rows, p->row_tiles = divisor_of(CEIL_DIV(rows, TRANSPOSE_TILE));
    p->columns = columns, p->column_tiles = divisor_of(CEIL_DIV(columns, TRANSPOSE_TILE));
    p->out_row_stride = (int)out->stride[across], p->in_column_stride = (int)in->stride[inner];
    out->shape.dim[across] = out->shape.dim[inner] = 1;
    p->matrices = walk_of(pair, 2, 1);
    launcher->grid = (struct gpu_grid){.blocks = {p->matrices.count * p->row_tiles.value * p->column_tiles.value},
                                       .threads = {TRANSPOSE_TILE, TRANSPOSE_ROWS},
                                       .shared_bytes = TRANSPOSE_TILE * (TRANSPOSE_TILE * dtype_size(out->dtype) + 4)};
    return true;
}

static bool plan(struct step *step, struct error *err) {
    struct strided pair[] = {step->out, step->in[0]};
    size_t form = find_form(pair[1].dtype, pair[0].dtype), tiled = COUNT(forms) + form;
    if (form == COUNT(forms))
        return error_set(err, ERR_INTERNAL, "a copy cannot turn %s into %s", dtype_name(pair[1].dtype),
                         dtype_name(pair[0].dtype));
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    const struct gpu_function *functions = gpu_of(step->task->device)->own->functions;
    if (tiled < COUNT(names) && plan_tiles(pair, &launcher)) {
        launcher.function = functions[tiled];
    } else {
        launcher.function = functions[form];
        launcher.as.map.walk = walk_of(pair, 2, forms[form].lanes);
        launcher.grid = walk_grid(step->task->device, &launcher.as.map.walk, MAP_REPEAT);
    }
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_copy = {.name = "copy", .op = OP_VIEW, .plan = plan, LAUNCHED};
