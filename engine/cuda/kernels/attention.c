/* ATTENTION with any mask: on tensor cores where the device and the head size allow, and plainly otherwise. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"
#include <stdlib.h>

EMBED_KERNEL_FILE(flash_text, "flash.cu");
EMBED_KERNEL_FILE(plain_text, "attention.cu");

/* A larger head's sums do not fit in registers. */
enum { LARGEST_FLASH_HEAD = 128 };

/* How a block is shaped: for latency when there are few queries, and for fewer reads of each key when there are many.
 */
enum form { FORM_SLICED, FORM_USUAL, FORM_TALL, FORM_COUNT };

struct flash {
    int keys, strips, sliced, fewest_blocks, queries;
    size_t shared_bytes; /* 0 if the node has no such form */
};

/* A task's state. The plain kernel is the usual form. */
struct attention {
    struct gpu_function functions[FORM_COUNT];
};

static struct flash flash_of(const struct task *task, enum form form) {
    const struct gpu *gpu = gpu_of(task->device);
    const struct node *node = task->node;
    int64_t depth = node->inputs[ATTENTION_Q]->shape.dim[3], head = MAX(depth, node->shape.dim[3]);
    bool suits =
        gpu->architecture >= 80 && depth >= 1 && head <= LARGEST_FLASH_HEAD && (float)node->as.attention.scale > 0;
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) suits &= node->inputs[i]->dtype == node->dtype;
    int size = (int)dtype_size(node->dtype);
    bool small = size == 2 && head <= 64;
    if (!suits || (form == FORM_TALL && !small)) return (struct flash){0};
    struct flash flash = {.keys = (form == FORM_SLICED ? 256 : 128) / size,
                          .strips = form == FORM_TALL ? 2 : 1,
                          .sliced = form == FORM_SLICED,
                          .fewest_blocks = small && form == FORM_USUAL ? 4 : 2};
    flash.queries = FLASH_QUERIES(flash.strips, flash.sliced);
    size_t pitch = FLASH_PITCH((size_t)(head * size));
    size_t bytes = (size_t)flash.queries * pitch + 2 * (size_t)flash.keys * (2 * pitch + sizeof(float));
    flash.shared_bytes = bytes <= gpu->shared_bytes ? bytes : 0;
    return flash;
}

static bool compile_form(const struct task *task, enum form form, struct gpu_function *out, struct error *err) {
    const struct node *node = task->node;
    struct flash flash = flash_of(task, form);
    if (!flash.shared_bytes && form != FORM_USUAL) return true;
    struct source source;
    source_begin(&source);
    source_number(&source, "MASKED", optional_input(node, ATTENTION_MASK) != NULL);
    if (!flash.shared_bytes) {
        source_type(&source, "QUERY", node->inputs[ATTENTION_Q]->dtype);
        source_type(&source, "KEY", node->inputs[ATTENTION_K]->dtype);
        source_type(&source, "VALUE", node->inputs[ATTENTION_V]->dtype);
        source_type(&source, "OUT", node->dtype);
        return source_compile(&source, plain_text, task->device, (const char *[]){"plain_attention"}, out, 1, err);
    }
    source_type(&source, "T", node->dtype);
    source_number(&source, "DEPTH", node->inputs[ATTENTION_Q]->shape.dim[3]);
    source_number(&source, "WIDTH", node->shape.dim[3]);
    source_number(&source, "EXACT", node->dtype == DTYPE_F32 && task->precision == PRECISION_FP32);
    source_number(&source, "KEYS", flash.keys);
    source_number(&source, "STRIPS", flash.strips);
    source_number(&source, "SLICED", flash.sliced);
    source_number(&source, "FEWEST_BLOCKS", flash.fewest_blocks);
    return source_compile(&source, flash_text, task->device, (const char *[]){"flash_attention"}, out, 1, err);
}

static enum form choose_form(const struct task *task, const struct shape *out) {
    int64_t heads = shape_span(out, 0, 2), queries = out->dim[2], wave = gpu_of(task->device)->multiprocessors;
    if (heads * CEIL_DIV(queries, 16) <= 2 * wave && flash_of(task, FORM_SLICED).shared_bytes) return FORM_SLICED;
    struct flash tall = flash_of(task, FORM_TALL);
    bool fills = tall.shared_bytes && queries > tall.queries / 2 && heads * CEIL_DIV(queries, tall.queries) >= 2 * wave;
    return fills ? FORM_TALL : FORM_USUAL;
}

static bool compile(struct task *task, struct error *err) {
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) task->input_layout[i] = LAYOUT_ROWS;
    task->input_layout[ATTENTION_MASK] = LAYOUT_ANY;
    task->output_layout = LAYOUT_HEADS_INSIDE;
    struct attention *attention = task->state = calloc(1, sizeof *attention);
    bool ok = attention || error_no_memory(err);
    /* A node of fixed shape needs only one. */
    bool fixed = shape_is_static(&task->node->shape);
    for (enum form form = 0; ok && form < FORM_COUNT; form++)
        if (!fixed || form == choose_form(task, &task->node->shape))
            ok = compile_form(task, form, &attention->functions[form], err);
    if (!ok) free(attention);
    return ok;
}

static void release_task(struct task *task) { free(task->state); }

static int stride_along(const struct strided *tensor, int axis) {
    return tensor->shape.dim[axis] > 1 ? (int)tensor->stride[axis] : 0;
}

static struct head_strides strides_of(const struct strided *tensor) {
    return (struct head_strides){stride_along(tensor, 0), stride_along(tensor, 1), stride_along(tensor, 2)};
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    /* A broadcast mask has far more elements than it spans. */
    struct step unmasked = *step;
    unmasked.input_count = ATTENTION_MASK;
    if (!launcher_begin(&unmasked, 0, &launcher, err)) return false;
    const struct strided *in = step->in, *out = &step->out;
    struct attention_parameters *p = &launcher.as.attention;
    *p = (struct attention_parameters){.heads = divisor_of(out->shape.dim[1]),
                                       .queries = (int)out->shape.dim[2],
                                       .keys = (int)in[ATTENTION_K].shape.dim[2],
                                       .depth = (int)in[ATTENTION_K].shape.dim[3],
                                       .width = (int)out->shape.dim[3],
                                       .q = strides_of(&in[ATTENTION_Q]),
                                       .k = strides_of(&in[ATTENTION_K]),
                                       .v = strides_of(&in[ATTENTION_V]),
                                       .out = strides_of(out),
                                       .zero_empty_rows = step->as->attention.zero_empty_rows != 0,
                                       .scale = (float)step->as->attention.scale};
    p->zero_empty_rows |= p->keys == 0;
    int lanes = 16 / (int)dtype_size(out->dtype);
    p->vectored = starts_vectors(out, 3, lanes);
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) p->vectored &= starts_vectors(&in[i], 3, lanes);
    if (optional_input(step->task->node, ATTENTION_MASK)) {
        struct strided mask = in[ATTENTION_MASK];
        for (int axis = 0; axis < 4; axis++)
            if (mask.stride[axis] == 0) mask.shape.dim[axis] = 1;
        if (!check_reach(&mask, err)) return false;
        p->mask = strides_of(&mask), p->mask_key_stride = stride_along(&mask, 3);
        p->mask_form = p->mask.row == 0                                         ? MASK_SHARED
                       : p->mask_key_stride == 0                                ? MASK_LEVEL
                       : p->mask_key_stride == 1 && starts_vectors(&mask, 3, 2) ? MASK_PAIRED
                                                                                : MASK_STRIDED;
    }
    enum form form = choose_form(step->task, &out->shape);
    struct flash flash = flash_of(step->task, form);
    launcher.function = ((const struct attention *)step->task->state)->functions[form];
    p->query_blocks = divisor_of(CEIL_DIV(p->queries, flash.shared_bytes ? flash.queries : ATTENTION_WARPS));
    launcher.grid = (struct gpu_grid){.blocks = {(unsigned)shape_span(&out->shape, 0, 2) * p->query_blocks.value,
                                                 flash.shared_bytes ? 1 : (unsigned)CEIL_DIV(p->width, PLAIN_COLUMNS)},
                                      .threads = {32 * ATTENTION_WARPS},
                                      .shared_bytes = flash.shared_bytes};
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_attention = {.name = "attention",
                                      .op = OP_ATTENTION,
                                      .accepts = works_in_floats,
                                      .compile = compile,
                                      .release_task = release_task,
                                      .plan = plan,
                                      LAUNCHED};
