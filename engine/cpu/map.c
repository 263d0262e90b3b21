/* MAP, interpreted a block of elements at a time: each instruction is one vector loop over values that stay in the
 * first-level cache. Reals are held as they are, and integers and BOOL as int64_t. An instruction is skipped where
 * its operands are those of the block before, so literals and broadcast rows cost nothing. */
#include "engine/cpu/feed.h"
#include "engine/cpu/kernels.h"
#include "engine/cpu/map_idioms.h"
#include <string.h>

enum { BLOCK = 1024 };

union values {
    float real[BLOCK];
    int64_t integer[BLOCK]; /* or doubles */
};

struct map {
    struct share share;
    struct strided tensors[1 + MAP_MAX_INPUTS]; /* the output and the inputs, with the fewest axes but at least two */
    /* A block is part of one row, or several whole rows. */
    int64_t rows, columns;
    struct shape blocks;
    struct map_idioms idioms;
    /* Masks, with a bit for each instruction: */
    uint32_t loads[MAP_MAX_INSTRUCTIONS]; /* those that each one's result comes from */
    uint32_t varying;                     /* those whose result may differ between blocks */
};

/* What a thread knows of each instruction, from its last block. */
struct progress {
    const void *results[MAP_MAX_INSTRUCTIONS];
    const char *sources[MAP_MAX_INSTRUCTIONS]; /* of a load */
    int64_t count;                             /* that many elements of each result hold good */
    _Alignas(64) union values values[];        /* and one more, for rows that lie apart in the output */
};

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    for (int64_t i = 0; i < node->as.map.count; i++) {
        enum dtype dtype = node->as.map.code[i].dtype;
        if (dtype == DTYPE_U64 || dtype_is_half(dtype)) return false;
    }
    return true;
}

static bool compile(struct task *task, struct error *err) {
    (void)err;
    for (int i = 0; i < task->node->input_count; i++) task->input_layout[i] = LAYOUT_ANY;
    task->output_layout = LAYOUT_ANY;
    task->fills_slices = task->node->dtype == DTYPE_F32;
    return true;
}

static void add_leading_axis(struct strided *tensor) {
    *tensor = (struct strided){tensor->dtype, SHAPE(1, tensor->shape.dim[0]), {0, tensor->stride[0]}};
}

static bool is_uniform(const struct strided *tensor) {
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->stride[axis] && tensor->shape.dim[axis] > 1) return false;
    return true;
}

static void trace_loads(const struct map_attributes *program, struct map *map) {
    for (int i = 0; i < program->count; i++) {
        const struct instruction *at = &program->code[i];
        if (at->formula == FORMULA_LOAD && !is_uniform(&map->tensors[1 + at->operand[0]])) map->loads[i] = 1U << i;
        for (int operand = 0; operand < formula_operands(at->formula); operand++)
            map->loads[i] |= map->loads[at->operand[operand]];
        if (map->loads[i]) map->varying |= 1U << i;
    }
}

static produce_function produce;

static bool plan(struct step *step, struct error *err) {
    const struct map_attributes *program = &step->as->map;
    struct map *map = share_plan(step, sizeof *map,
                                 0.25 * (double)(program->count + 1) * (double)shape_elements(&step->out.shape), err);
    if (!map) return false;
    map->tensors[0] = step->out;
    for (int i = 0; i < step->input_count; i++) map->tensors[1 + i] = step->in[i];
    strided_coalesce(map->tensors, 1 + step->input_count);
    for (int i = 0; i <= step->input_count; i++)
        if (map->tensors[i].shape.rank == 1) add_leading_axis(&map->tensors[i]);
    map->blocks = map->tensors[0].shape;
    int64_t *down = &map->blocks.dim[map->blocks.rank - 2], *across = down + 1;
    map->columns = MIN(*across, BLOCK), map->rows = MIN(BLOCK / map->columns, *down);
    *down = CEIL_DIV(*down, map->rows), *across = CEIL_DIV(*across, map->columns);
    trace_loads(program, map);
    map->idioms = map_find_idioms(step, map->varying);
    const size_t bytes = sizeof(struct progress) + sizeof(union values) * (size_t)(program->count + 1);
    share_scratch(step, 0, bytes);
    feed_offer(step, produce, 1, bytes);
    return true;
}

static enum dtype held_as(enum dtype dtype) { return dtype_is_real(dtype) ? dtype : DTYPE_I64; }

/* Converts elements to `dtype`, as it is held. */
static void convert(const struct isa *isa, enum dtype dtype, void *to, enum dtype source, const void *from,
                    int64_t stride, int64_t count) {
    if (stride == 0 && count > 1) {
        const size_t size = dtype_size(held_as(dtype)), bytes = size * (size_t)count;
        convert(isa, dtype, to, source, from, 0, 1);
        for (size_t done = size; done < bytes; done *= 2) memcpy((char *)to + done, to, MIN(done, bytes - done));
        return;
    }
    if (dtype == DTYPE_BOOL && dtype_is_real(source)) {
        uint8_t flags[BLOCK];
        dtype_convert(DTYPE_BOOL, flags, 1, source, from, stride, count);
        isa->convert(DTYPE_I64, to, DTYPE_BOOL, flags, count);
        return;
    }
    if (stride == 1)
        isa->convert(held_as(dtype), to, source, from, count);
    else
        dtype_convert(held_as(dtype), to, 1, source, from, stride, count);
    if (dtype != source) isa->wrap_integers(dtype, to, count);
}

/* A block's place and size. */
struct extent {
    int64_t corner[MAX_RANK], rows, columns;
};

/* Returns the elements where they are, if they can be used as they lie. */
static const void *load(const struct isa *isa, const struct strided *input, const char *from, enum dtype dtype,
                        const struct extent *block, union values *to) {
    const int64_t down = input->stride[input->shape.rank - 2], across = input->stride[input->shape.rank - 1];
    if (input->dtype == dtype && held_as(dtype) == dtype && across == 1 && (block->rows == 1 || down == block->columns))
        return from;
    if (input->dtype == DTYPE_F32 && dtype == DTYPE_F32) {
        isa->copy_matrix(to->real, block->columns, (const float *)from, down, across, block->rows, block->columns);
        return to;
    }
    const int64_t rows = down == across * block->columns ? 1 : block->rows,
                  columns = block->rows * block->columns / rows;
    for (int64_t row = 0; row < rows; row++)
        convert(isa, dtype, (char *)to + row * columns * (int64_t)dtype_size(held_as(dtype)), input->dtype,
                from + row * down * (int64_t)dtype_size(input->dtype), across, columns);
    return to;
}

static const void *load_bytes(const struct isa *isa, const struct strided *input, const char *from,
                              const struct byte_scale *as, const struct extent *block, union values *to) {
    const int64_t down = input->stride[input->shape.rank - 2], across = input->stride[input->shape.rank - 1];
    const int64_t count = block->rows * block->columns, rows = down == block->columns ? 1 : block->rows;
    if (across == 1) {
        for (int64_t row = 0; row < rows; row++)
            isa->bytes_to_floats(as, to->real + row * (count / rows), from + row * down, count / rows);
        return to;
    }
    load(isa, input, from, DTYPE_F32, block, to);
    for (int64_t i = 0; i < count; i++) to->real[i] = (to->real[i] - as->zero) * as->scale;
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
        convert(isa, dtype, to, dtype_is_real(dtype) ? DTYPE_F64 : DTYPE_I64, &instruction->literal, 0, count);
    } else if (formula == FORMULA_CAST) {
        convert(isa, dtype, to, held_as(source), a, 1, count);
    } else if (formula == FORMULA_SELECT) {
        isa->select(dtype, to, a, b, results[instruction->operand[2]], count);
    } else if (source == DTYPE_F32) {
        isa->real_formula(formula, to, a, b, count);
    } else if (source == DTYPE_F64) {
        isa->double_formula(formula, to, a, b, count);
    } else {
        isa->integer_formula(formula, to, a, b, count);
        if (!is_comparison(formula)) isa->wrap_integers(dtype, to, count);
    }
}

static struct byte_scale scale_of(const struct map_chain *chain, enum dtype dtype, const struct progress *progress) {
    return (struct byte_scale){dtype == DTYPE_I8, chain->zero < 0 ? 0 : *(const float *)progress->results[chain->zero],
                               chain->scale < 0 ? 1 : *(const float *)progress->results[chain->scale]};
}

/* Runs a load, or a chain that dequantises one. Returns the load's bit if it has moved since the last block. */
static uint32_t run_load(const struct execution *execution, const struct extent *block, int at, bool afresh,
                         struct progress *progress) {
    const struct map *map = execution->step->state;
    const struct map_chain chain =
        map->idioms.dequantizes >> at & 1 ? map->idioms.chains[at] : (struct map_chain){(int8_t)at, -1, -1};
    const struct instruction *instruction = &execution->step->as->map.code[chain.x];
    const struct isa *isa = isa_of(execution->step->task);
    const struct strided *input = map->tensors + 1 + instruction->operand[0];
    const char *source = (const char *)execution->launch->in[instruction->operand[0]] +
                         strided_offset(input, block->corner) * (int64_t)dtype_size(input->dtype);
    if (!afresh && source == progress->sources[at]) return 0;
    progress->sources[at] = source;
    const struct byte_scale as = scale_of(&chain, input->dtype, progress);
    progress->results[at] = map->idioms.floating >> chain.x & 1
                                ? load_bytes(isa, input, source, &as, block, &progress->values[at])
                                : load(isa, input, source, instruction->dtype, block, &progress->values[at]);
    return 1U << chain.x;
}

static void add_bytes(const struct execution *execution, const struct extent *block, const struct progress *progress,
                      void *destination) {
    const struct map *map = execution->step->state;
    const struct map_attributes *program = &execution->step->as->map;
    const struct map_chain *chains = map->idioms.chains, *result = &chains[program->count - 1];
    struct byte_scale as[3] = {[2] = scale_of(result, program->code[program->count - 1].dtype, progress)};
    const char *terms[2];
    for (int i = 0; i < 2; i++) {
        const struct map_chain *term = &chains[program->code[result->x].operand[i]];
        const struct instruction *load = &program->code[term->x];
        as[i] = scale_of(term, load->dtype, progress);
        terms[i] = (const char *)execution->launch->in[load->operand[0]] + strided_offset(map->tensors, block->corner);
    }
    isa_of(execution->step->task)->add_bytes(as, destination, terms[0], terms[1], block->rows * block->columns);
}

static void map_block(const struct execution *execution, const struct extent *block, struct progress *progress,
                      void *destination) {
    const struct step *step = execution->step;
    const struct map *map = step->state;
    const struct strided *out = map->tensors;
    const struct instruction *code = step->as->map.code;
    const struct isa *isa = isa_of(step->task);
    const struct map_idioms *idioms = &map->idioms;
    const uint32_t floating = idioms->floating;
    const int last = (int)step->as->map.count - 1;
    const int64_t count = block->rows * block->columns;
    const bool afresh = count > progress->count;

    uint32_t moved = 0, pending = (afresh ? (2U << last) - 1 : map->varying) & ~idioms->absorbed;
    pending |= 1U << last;
    for (; pending; pending &= pending - 1) {
        const int i = __builtin_ctz(pending);
        if (code[i].formula == FORMULA_LOAD || idioms->dequantizes >> i & 1) {
            moved |= run_load(execution, block, i, afresh, progress);
            continue;
        }
        if (!afresh && !(moved & map->loads[i]) && i != last) continue;
        void *to = i == last && out->dtype == held_as(code[i].dtype) ? destination : &progress->values[i];
        if (i == last && idioms->is_sum) {
            add_bytes(execution, block, progress, to = destination);
        } else if (idioms->shifts >> i & 1) {
            const struct map_chain *chain = &idioms->chains[i];
            isa->scale_and_shift(idioms->rectifies >> i & 1, to, progress->results[chain->x],
                                 progress->results[chain->scale], progress->results[chain->zero], count);
        } else if (idioms->quantizes >> i & 1) {
            const struct byte_scale as = scale_of(&idioms->chains[i], code[i].dtype, progress);
            if (i == last && dtype_size(out->dtype) == 1) to = destination;
            isa->quantize(&as, to == destination, to, progress->results[idioms->chains[i].x], count);
        } else if (floating >> i & 1)
            isa->wrap_floats(code[i].dtype == DTYPE_I8, to, progress->results[code[i].operand[0]], count);
        else if (code[i].formula == FORMULA_CAST && floating >> code[i].operand[0] & 1)
            to = (void *)progress->results[code[i].operand[0]];
        else
            compute(isa, code, i, progress->results, count, to);
        progress->results[i] = to;
    }
    progress->count = count;
    if (progress->results[last] == destination) return;
    if (floating >> last & 1)
        isa->floats_to_bytes(destination, progress->results[last], count);
    else
        isa->convert(out->dtype, destination, held_as(code[last].dtype), progress->results[last], count);
}

static void map_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct map *map = step->state;
    const int down = map->blocks.rank - 2, across = down + 1;
    struct progress *progress = worker->scratch;
    char *out = ((const struct execution *)context)->launch->out;
    if (worker->holds[0] < 0) worker->holds[0] = progress->count = 0;
    int64_t index[MAX_RANK] = {0};
    for (int64_t axis = across, rest = first; axis >= 0; rest /= map->blocks.dim[axis--])
        index[axis] = rest % map->blocks.dim[axis];
    for (; first < end; first++, shape_next(&map->blocks, index)) {
        struct extent block;
        memcpy(block.corner, index, sizeof index);
        block.corner[down] *= map->rows, block.corner[across] *= map->columns;
        block.rows = MIN(map->rows, map->tensors[0].shape.dim[down] - block.corner[down]);
        block.columns = MIN(map->columns, map->tensors[0].shape.dim[across] - block.corner[across]);
        char *to = out + strided_offset(map->tensors, block.corner) * (int64_t)dtype_size(map->tensors->dtype);
        const int64_t pitch = map->tensors->stride[down];
        float *apart = block.rows > 1 && pitch != block.columns ? progress->values[step->as->map.count].real : NULL;
        map_block(context, &block, progress, apart ? (void *)apart : to);
        if (apart)
            isa_of(step->task)->copy_matrix((float *)to, pitch, apart, block.columns, 1, block.rows, block.columns);
    }
}

static void produce(const struct step *step, const struct launch *launch, int64_t first, int64_t end, float *to,
                    void *scratch) {
    const struct shape *shape = &((const struct map *)step->state)->tensors->shape;
    const int down = shape->rank - 2, across = down + 1;
    struct progress *progress = scratch;
    progress->count = 0;
    for (int64_t at = first; at < end; at += progress->count) {
        struct extent block;
        for (int64_t axis = across, rest = at; axis >= 0; rest /= shape->dim[axis--])
            block.corner[axis] = rest % shape->dim[axis];
        const int64_t most = MIN(end - at, BLOCK);
        block.columns = MIN(shape->dim[across] - block.corner[across], most);
        block.rows =
            block.columns < shape->dim[across] ? 1 : MIN(most / block.columns, shape->dim[down] - block.corner[down]);
        map_block(&(struct execution){step, launch}, &block, progress, to + (at - first));
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, map_span, &(struct execution){step, launch},
               shape_elements(&((const struct map *)step->state)->blocks));
    return true;
}

const struct kernel cpu_map = {.name = "map",
                               .op = OP_MAP,
                               .accepts = accepts,
                               .compile = compile,
                               .plan = plan,
                               .release_step = share_release,
                               .run = run};
