/* ATTENTION with any mask: on tensor cores where the device and the head size allow, and plainly otherwise. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"

EMBED_KERNEL_FILE(attending_text, "attending.cuh");
EMBED_KERNEL_FILE(flash_text, "flash.cu");
EMBED_KERNEL_FILE(plain_text, "attention.cu");

/* A larger head's sums do not fit in registers. */
enum { LARGEST_FLASH_HEAD = 128 };

/* The shared memory that the tensor-core kernel needs for this node, or 0 if it cannot have the node. */
static size_t flash_bytes(const struct task *task) {
    const struct gpu *gpu = gpu_of(task->device);
    const struct node *node = task->node;
    int64_t depth = node->inputs[ATTENTION_Q]->shape.dim[3], head = MAX(depth, node->shape.dim[3]);
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        if (node->inputs[i]->dtype != node->dtype) return 0;
    if (gpu->architecture < 80 || depth < 1 || head > LARGEST_FLASH_HEAD || !((float)node->as.attention.scale > 0))
        return 0;
    size_t size = dtype_size(node->dtype), pitch = FLASH_PITCH((size_t)head * size);
    size_t bytes = FLASH_QUERIES * pitch + 2 * FLASH_KEYS(size) * (2 * pitch + sizeof(float));
    return bytes <= gpu->shared_bytes ? bytes : 0;
}

static bool compile(struct task *task, struct error *err) {
    const struct node *node = task->node;
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) task->input_layout[i] = LAYOUT_ROWS;
    task->input_layout[ATTENTION_MASK] = LAYOUT_ANY;
    task->output_layout = LAYOUT_HEADS_INSIDE;
    struct source source;
    source_begin(&source);
    source_number(&source, "MASKED", optional_input(node, ATTENTION_MASK) != NULL);
    source_number(&source, "FILLS", node->as.attention.mask_fills != 0);
    source_add(&source, "constexpr float FILL = %aF;\n%s", (double)ATTENTION_FILL, attending_text);
    if (flash_bytes(task)) {
        source_type(&source, "T", node->dtype);
        source_number(&source, "DEPTH", node->inputs[ATTENTION_Q]->shape.dim[3]);
        source_number(&source, "WIDTH", node->shape.dim[3]);
        source_number(&source, "EXACT", node->dtype == DTYPE_F32 && task->precision == PRECISION_FP32);
        return source_compile_task(&source, flash_text, "flash_attention", task, err);
    }
    source_type(&source, "QUERY", node->inputs[ATTENTION_Q]->dtype);
    source_type(&source, "KEY", node->inputs[ATTENTION_K]->dtype);
    source_type(&source, "VALUE", node->inputs[ATTENTION_V]->dtype);
    source_type(&source, "OUT", node->dtype);
    return source_compile_task(&source, plain_text, "plain_attention", task, err);
}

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
    size_t flash = flash_bytes(step->task);
    p->query_blocks = divisor_of(CEIL_DIV(p->queries, flash ? FLASH_QUERIES : ATTENTION_WARPS));
    launcher.grid = (struct gpu_grid){.blocks = {(unsigned)shape_span(&out->shape, 0, 2) * p->query_blocks.value,
                                                 flash ? 1 : (unsigned)CEIL_DIV(p->width, PLAIN_COLUMNS)},
                                      .threads = {32 * ATTENTION_WARPS},
                                      .shared_bytes = flash};
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_attention = {
    .name = "attention", .op = OP_ATTENTION, .accepts = works_in_floats, .compile = compile, .plan = plan, LAUNCHED};
