/* Elementwise programs, written out as CUDA from the formulas that the CPU uses. */
#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/kernels/launcher.h"
#include "engine/cuda/kernels/source.h"
#include <inttypes.h>

EMBED_KERNEL_FILE(map_text, "map.cu");

/* Result i is the variable vi, in the type that its own is worked in. */
static void write_instruction(struct source *source, const struct instruction code[], int at) {
    const struct instruction *now = &code[at];
    const uint8_t *operand = now->operand;
    bool converts = now->formula == FORMULA_LOAD || now->formula == FORMULA_CAST;
    source_add(source, "    const auto v%d = widen(convert<%s>(", at,
               type_text(dtype_is_half(now->dtype) && !converts ? DTYPE_F32 : now->dtype));
    switch (now->formula) {
    case FORMULA_LOAD: source_add(source, "x%d", operand[0]); break;
    case FORMULA_CAST: source_add(source, "v%d", operand[0]); break;
    case FORMULA_SELECT: source_add(source, "v%d ? v%d : v%d", operand[0], operand[1], operand[2]); break;
    case FORMULA_LITERAL:
        source_add(source, "%s((I64)%" PRIu64 "ULL)", dtype_is_real(now->dtype) ? "__longlong_as_double" : "",
                   (uint64_t)now->literal.integer);
        break;
    default:
        source_add(source, "[](auto a, auto b) { return %s; }(v%d, v%d)", formula_text(now->formula), operand[0],
                   operand[formula_operands(now->formula) - 1]);
    }
    source_add(source, "));\n");
}

static void write_signature(struct source *source, enum dtype out, const enum dtype in[], int count, int lanes) {
    source_type(source, "OUT", out);
    source_number(source, "LANES", lanes);
    source_number(source, "INPUT_COUNT", count);
    source_add(source, "#define INPUTS(X)");
    for (int i = 0; i < count; i++) source_add(source, " X(%d, %s)", i, type_text(in[i]));
    source_add(source, "\nDEVICE auto evaluate(");
    for (int i = 0; i < count; i++) source_add(source, "%s x%d, ", type_text(in[i]), i);
    source_add(source, "int) {\n");
}

static bool compile(struct task *task, struct error *err) {
    const struct node *node = task->node;
    enum dtype in[MAX_OPERANDS];
    for (int i = 0; i < node->input_count; i++) in[i] = node->inputs[i]->dtype, task->input_layout[i] = LAYOUT_ANY;
    task->output_layout = LAYOUT_ANY;
    struct source source;
    source_begin(&source);
    write_signature(&source, node->dtype, in, node->input_count, node_lanes(node));
    for (int at = 0; at < node->as.map.count; at++) write_instruction(&source, node->as.map.code, at);
    source_add(&source, "    return v%d;\n}\n", (int)node->as.map.count - 1);
    return source_compile_task(&source, map_text, "map", task, err);
}

static bool plan(struct step *step, struct error *err) {
    struct launcher launcher;
    if (!launcher_begin(step, 0, &launcher, err)) return false;
    struct strided tensors[1 + MAX_OPERANDS] = {step->out};
    for (int i = 0; i < step->input_count; i++) tensors[1 + i] = step->in[i];
    launcher.as.map.walk = walk_of(tensors, 1 + step->input_count, node_lanes(step->task->node));
    launcher.grid = walk_grid(step->task->device, &launcher.as.map.walk, MAP_REPEAT);
    return launcher_keep(step, &launcher, err);
}

const struct kernel cuda_map = {.name = "map", .op = OP_MAP, .compile = compile, .plan = plan, LAUNCHED};

static int lanes_of(enum dtype dtype) { return dtype_is_half(dtype) ? 8 : 4; }

bool activation_compile(struct device *device, enum dtype dtype, const struct activation *activation,
                        struct gpu_function *out, struct error *err) {
    struct source source;
    source_begin(&source);
    source_activation(&source, activation);
    write_signature(&source, dtype, &dtype, 1, lanes_of(dtype));
    source_add(&source, "    return activate(widen(x0));\n}\n");
    return source_compile(&source, map_text, device, (const char *[]){"map"}, out, 1, err);
}

bool activation_launch(struct lane *lane, struct gpu_function function, enum dtype dtype, void *data, int64_t count,
                       struct error *err) {
    struct strided both = strided_packed(dtype, &SHAPE(count), NULL, data);
    if (!check_reach(&both, err)) return false;
    struct map_parameters parameters = {{{data}, data}, walk_of((struct strided[]){both, both}, 2, lanes_of(dtype))};
    struct gpu_grid grid = walk_grid(lane->device, &parameters.walk, MAP_REPEAT);
    grid.overlaps = true;
    return gpu_launch(lane, function, &grid, &parameters, err);
}
