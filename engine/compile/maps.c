/* Joins chains of elementwise ops into single programs, with constant scalars as literals. */
#include "engine/compile/rewrite.h"
#include <string.h>

struct program {
    struct map_attributes map;
    struct node *inputs[MAP_MAX_INPUTS];
    int input_count;
    bool overflowed;
};

/* Returns the number of the result, which may be that of an equal, earlier instruction. */
static uint8_t emit(struct program *program, struct instruction instruction) {
    uint8_t at = 0;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding, and literals are compared by their bits
    while (at < program->map.count && memcmp(&program->map.code[at], &instruction, sizeof instruction) != 0) at++;
    program->overflowed |= at == MAP_MAX_INSTRUCTIONS;
    if (program->overflowed) return 0;
    if (at == program->map.count) program->map.code[program->map.count++] = instruction;
    return at;
}

static bool is_literal(const struct node *node) { return node->op == OP_CONSTANT && shape_elements(&node->shape) == 1; }

static uint8_t emit_load(struct program *program, struct node *input, enum dtype dtype) {
    struct instruction instruction = {FORMULA_LITERAL, dtype};
    if (is_literal(input)) {
        dtype_convert(dtype_is_real(dtype) ? DTYPE_F64 : DTYPE_I64, &instruction.literal, 1, input->dtype, input->known,
                      1, 1);
        return emit(program, instruction);
    }
    uint8_t slot = 0;
    while (slot < program->input_count && program->inputs[slot] != input) slot++;
    program->overflowed |= slot == MAP_MAX_INPUTS;
    if (program->overflowed) return 0;
    if (slot == program->input_count) program->inputs[program->input_count++] = input;
    return emit(program, (struct instruction){FORMULA_LOAD, dtype, {slot}});
}

/* Appends the program of `node`, with that of `inlined` in place of its loads. */
static uint8_t emit_map(struct program *program, const struct node *node, const struct node *inlined) {
    uint8_t results[MAP_MAX_INSTRUCTIONS] = {0}, last = 0;
    for (int at = 0; at < node->as.map.count; at++) {
        struct instruction instruction = node->as.map.code[at];
        for (int i = 0; i < formula_operands(instruction.formula); i++)
            instruction.operand[i] = results[instruction.operand[i]];
        struct node *input = instruction.formula == FORMULA_LOAD ? node->inputs[instruction.operand[0]] : NULL;
        if (!input)
            last = emit(program, instruction);
        else
            last = input == inlined ? emit_map(program, input, NULL) : emit_load(program, input, instruction.dtype);
        results[at] = last;
    }
    return last;
}

static bool is_worth_inlining(const struct node *node, const struct node *input) {
    int uses = 0;
    for (int i = 0; i < node->input_count; i++) uses += node->inputs[i] == input;
    /* One that is broadcast would be computed again for each repeat. */
    return input->op == OP_MAP && input->stage == node->stage && input->region == node->region && input->uses == uses &&
           shape_equal(&input->shape, &node->shape);
}

static bool absorb_input(struct graph *graph, struct node *node, const struct node *inlined) {
    struct program program = {0};
    int result = emit_map(&program, node, inlined);
    if (program.overflowed || result != program.map.count - 1 || program.input_count == 0) return false;
    struct node **inputs = pool_copy(&graph->pool, program.inputs, sizeof program.inputs);
    if (!graph_got_memory(graph, inputs)) return false;
    node->inputs = inputs;
    node->input_count = program.input_count;
    node->as.map = program.map;
    return true;
}

bool fuse_maps(struct graph *graph) {
    bool changed = false;
    FOR_EACH_NODE (node, graph)
        for (int i = 0; node->op == OP_MAP && i < node->input_count; i++) {
            const struct node *input = node->inputs[i];
            bool inlines = is_worth_inlining(node, input);
            if (!(inlines || is_literal(input)) || !absorb_input(graph, node, inlines ? input : NULL)) continue;
            changed = true;
            i = -1; /* the inputs have moved */
        }
    return changed;
}
