/* MAP, interpreted a block of elements at a time: each instruction is one vector loop over values that stay in the
 * first-level cache. FP32 values are held as floats, and integers and BOOL as int64_t. */
#include "engine/cpu/kernels.h"

enum { BLOCK = 256, SHORTEST_DIRECT_ROW = 64 };

union values {
    float real[BLOCK];
    int64_t integer[BLOCK];
};

struct map {
    struct share share;
    struct strided tensors[1 + MAP_MAX_INPUTS]; /* the output and the inputs, with the fewest axes */
    uint32_t uniform;                           /* bit i: instruction i has one value for every element */
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    for (int64_t i = 0; i < node->as.map.count; i++) {
        enum dtype dtype = node->as.map.code[i].dtype;
        if (dtype == DTYPE_U64 || (dtype_is_real(dtype) && dtype != DTYPE_F32)) return false;
    }
    return true;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    for (int i = 0; i < task->node->input_count; i++) task->input_layout[i] = LAYOUT_ANY;
    task->output_layout = LAYOUT_ANY;
    return true;
}

static bool is_uniform(const struct map *map, const struct instruction *instruction) {
    bool uniform = true;
    if (instruction->formula == FORMULA_LOAD) {
        const struct strided *input = &map->tensors[1 + instruction->operand[0]];
        for (int axis = 0; axis < input->shape.rank; axis++) uniform &= input->stride[axis] == 0;
    }
    for (int i = 0; i < formula_operands(instruction->formula); i++)
        uniform &= map->uniform >> instruction->operand[i] & 1;
    return uniform;
}

static bool plan(struct step *step, struct error *err) {
    const struct map_attributes *program = &step->as->map;
    struct map *map = share_plan(step, sizeof *map,
                                 0.25 * (double)(program->count + 1) * (double)shape_elements(&step->out.shape), err);
    if (!map) return false;
    map->tensors[0] = step->out;
    for (int i = 0; i < step->input_count; i++) map->tensors[1 + i] = step->in[i];
    strided_coalesce(map->tensors, 1 + step->input_count);
    for (int i = 0; i < program->count; i++) map->uniform |= (uint32_t)is_uniform(map, &program->code[i]) << i;
    share_scratch(step, 0, sizeof(union values) * (size_t)program->count);
    return true;
}

static enum dtype held_as(enum dtype dtype) { return dtype == DTYPE_F32 ? DTYPE_F32 : DTYPE_I64; }

#define WRAP(expression)                                          \
    for (int64_t i = 0; i < count; i++) values[i] = (expression); \
    break

static void wrap(enum dtype dtype, int64_t values[], int64_t count) {
    switch (dtype) {
    case DTYPE_BOOL: WRAP(values[i] != 0);
    case DTYPE_I8: WRAP((int64_t)(int8_t)values[i]);
    case DTYPE_I16: WRAP((int16_t)values[i]);
    case DTYPE_I32: WRAP((int32_t)values[i]);
    case DTYPE_U8: WRAP((uint8_t)values[i]);
    case DTYPE_U16: WRAP((uint16_t)values[i]);
    case DTYPE_U32: WRAP((uint32_t)values[i]);
    default: break;
    }
}

/* Converts elements to `dtype`, as it is held. */
static void convert(enum dtype dtype, void *to, enum dtype source, const void *from, int64_t stride, int64_t count) {
    if (dtype == DTYPE_BOOL && dtype_is_real(source)) {
        uint8_t flags[BLOCK];
        dtype_convert(DTYPE_BOOL, flags, 1, source, from, stride, count);
        dtype_convert(DTYPE_I64, to, 1, DTYPE_BOOL, flags, 1, count);
        return;
    }
    dtype_convert(held_as(dtype), to, 1, source, from, stride, count);
    if (dtype != source) wrap(dtype, to, count);
}

/* Returns the elements where they are, if they can be used as they lie. */
static const void *load(const struct strided *input, const char *data, enum dtype dtype, int64_t first, int64_t count,
                        union values *to) {
    const int last = input->shape.rank - 1;
    const int64_t length = input->shape.dim[last], stride = input->stride[last];
    const int64_t size = (int64_t)dtype_size(input->dtype), held_size = (int64_t)dtype_size(held_as(dtype));
    int64_t index[MAX_RANK] = {0};
    for (int axis = last; axis > 0; first /= input->shape.dim[axis--]) index[axis] = first % input->shape.dim[axis];
    index[0] = first;
    for (int64_t done = 0, part; done < count; done += part) {
        const char *from = data + strided_offset(input, index) * size;
        part = MIN(length - index[last], count - done);
        if (part == count && stride == 1 && input->dtype == dtype && held_as(dtype) == dtype) return from;
        convert(dtype, (char *)to + done * held_size, input->dtype, from, stride, part);
        index[last] = length - 1;
        shape_next(&input->shape, index);
    }
    return to;
}

static bool is_comparison(enum formula formula) {
#define X(id, operands, expression) formula == FORMULA_##id ||
    return COMPARISON_FORMULAS(X) false;
#undef X
}

static void compute(const struct isa *isa, const struct instruction code[], int at, const void *const results[],
                    int64_t count, void *to) {
    const struct instruction *instruction = &code[at];
    const enum formula formula = instruction->formula;
    const enum dtype dtype = instruction->dtype, source = code[instruction->operand[0]].dtype;
    const void *a = results[instruction->operand[0]], *b = results[instruction->operand[1]];
    if (formula == FORMULA_LITERAL) {
        convert(dtype, to, dtype == DTYPE_F32 ? DTYPE_F64 : DTYPE_I64, &instruction->literal, 0, count);
    } else if (formula == FORMULA_CAST) {
        convert(dtype, to, held_as(source), a, 1, count);
    } else if (formula == FORMULA_SELECT) {
        isa->select(dtype, to, a, b, results[instruction->operand[2]], count);
    } else if (source == DTYPE_F32) {
        isa->real_formula(formula, to, a, b, count);
    } else {
        isa->integer_formula(formula, to, a, b, count);
        if (!is_comparison(formula)) wrap(dtype, to, count);
    }
}

static void map_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    const struct map *map = step->state;
    const struct instruction *code = step->as->map.code;
    const struct strided *out = &map->tensors[0];
    const int last = (int)step->as->map.count - 1;
    const int64_t length = out->shape.dim[out->shape.rank - 1], most = MIN(BLOCK, end - first);
    union values *values = worker->scratch;
    const void *results[MAP_MAX_INSTRUCTIONS] = {0};
    for (int64_t count; first < end; first += count) {
        /* Within one row, inputs need no copy. */
        count = MIN(most, end - first);
        if (length >= SHORTEST_DIRECT_ROW) count = MIN(count, length - first % length);
        char *destination = (char *)launch->out + first * (int64_t)dtype_size(out->dtype);
        for (int i = 0; i <= last; i++) {
            bool uniform = map->uniform >> i & 1;
            if (uniform && results[i]) continue;
            if (code[i].formula == FORMULA_LOAD) {
                int input = code[i].operand[0];
                results[i] = load(&map->tensors[1 + input], launch->in[input], code[i].dtype, uniform ? 0 : first,
                                  uniform ? most : count, &values[i]);
                continue;
            }
            void *to = i == last && !uniform && out->dtype == held_as(code[i].dtype) ? (void *)destination : &values[i];
            compute(isa_of(step->task), code, i, results, uniform ? most : count, to);
            results[i] = to;
        }
        if (results[last] != destination)
            dtype_convert(out->dtype, destination, 1, held_as(code[last].dtype), results[last], 1, count);
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, map_span, &(struct execution){step, launch}, shape_elements(&step->out.shape));
    return true;
}

const struct kernel cpu_map = {.name = "map",
                               .op = OP_MAP,
                               .accepts = accepts,
                               .compile = compile,
                               .plan = plan,
                               .release_step = share_release,
                               .run = run};
