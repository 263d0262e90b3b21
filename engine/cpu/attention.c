/* Fused attention. A thread takes a block of one head's queries, and meets the keys a block at a time, keeping each
 * row's running softmax. Scores exist only for a few rows at once, so scratch space is bounded at any length. */
#include "engine/cpu/panels.h"
#include <math.h>
#include <string.h>

enum {
    MOST_QUERIES = 96 * TILE_ROWS,
    /* Fewer would not repay packing the keys and values again. */
    FEWEST_QUERIES = 4 * TILE_ROWS,
    MOST_KEYS = 512,
    MOST_SCORE_ROWS = 8 * TILE_ROWS,
    SCORE_FLOATS = 4096,
    /* A whole number of panels in every instruction set. */
    KEY_UNIT = 64,
};

struct attention {
    struct share share;
    int64_t queries, keys, depth, width; /* `width` is that of a value */
    int64_t query_blocks, key_block, score_rows, score_stride;
    bool gathers_mask;
    int64_t values_at, scores_at, mask_at; /* in a thread's scratch space, which starts with the keys */
};

static bool compile(struct task *task, struct error *err) {
    (void)err;
    task->input_layout[ATTENTION_Q] = LAYOUT_ROWS;
    task->input_layout[ATTENTION_K] = task->input_layout[ATTENTION_V] = task->input_layout[ATTENTION_MASK] = LAYOUT_ANY;
    task->output_layout = LAYOUT_HEADS_INSIDE;
    return true;
}

static bool plan(struct step *step, struct error *err) {
    const struct isa *isa = isa_of(step->task);
    const int64_t *out = step->out.shape.dim, *k = step->in[ATTENTION_K].shape.dim, heads = out[0] * out[1];
    double cycles =
        (double)(heads * (out[2] + 8)) * (double)(k[2] + 8) * (double)(k[3] + out[3] + 24) / (2 * isa->lanes);
    struct attention *a = share_plan(step, sizeof *a, cycles, err);
    if (!a) return false;
    a->queries = out[2], a->keys = k[2], a->depth = k[3], a->width = out[3];
    a->query_blocks = MAX(CEIL_DIV(a->queries, MOST_QUERIES),
                          MIN(CEIL_DIV(share_items(&a->share, 8), heads), a->queries / FEWEST_QUERIES));
    a->key_block = ROUND_UP(CEIL_DIV(MAX(a->keys, 1), CEIL_DIV(MAX(a->keys, 1), MOST_KEYS)), KEY_UNIT);
    a->score_stride = a->key_block + 16; /* not a power of two, so that rows fall in different sets of the cache */
    a->score_rows = MIN(MAX(SCORE_FLOATS / a->key_block / TILE_ROWS, 2) * TILE_ROWS, MOST_SCORE_ROWS);
    a->gathers_mask = step->input_count > ATTENTION_MASK && step->in[ATTENTION_MASK].shape.rank > 0 &&
                      step->in[ATTENTION_MASK].stride[3] != 1;
    a->values_at = panels_floats(isa, a->depth, a->key_block);
    a->scores_at = a->values_at + panels_floats(isa, a->key_block, a->width);
    a->mask_at = a->scores_at + a->score_rows * a->score_stride;
    share_scratch(step, 0, sizeof(float) * (size_t)(a->mask_at + (a->gathers_mask ? a->score_rows * a->key_block : 0)));
    return true;
}

/* Some queries of one head, and some of its keys. */
struct encounter {
    const struct step *step;
    const struct launch *launch;
    float *scratch;
    int64_t batch, head, query, queries, key, keys;
};

static int64_t row_offset(const struct encounter *e, const struct strided *tensor, int64_t row) {
    return e->batch * tensor->stride[0] + e->head * tensor->stride[1] + row * tensor->stride[2];
}

static const float *input_row(const struct encounter *e, int input, int64_t row) {
    return (const float *)e->launch->in[input] + row_offset(e, &e->step->in[input], row);
}

static void pack_keys(const struct encounter *e) {
    const struct attention *a = e->step->state;
    const int64_t *k = e->step->in[ATTENTION_K].stride, *v = e->step->in[ATTENTION_V].stride;
    panels_pack(isa_of(e->step->task), e->scratch,
                &(struct matrix){input_row(e, ATTENTION_K, e->key), a->depth, e->keys, k[3], k[2]});
    panels_pack(isa_of(e->step->task), e->scratch + a->values_at,
                &(struct matrix){input_row(e, ATTENTION_V, e->key), e->keys, a->width, v[2], v[3]});
}

static void find_mask(const struct encounter *e, struct scores *scores) {
    const struct attention *a = e->step->state;
    const int64_t *stride = e->step->in[ATTENTION_MASK].stride;
    scores->mask = input_row(e, ATTENTION_MASK, e->query) + e->key * stride[3];
    scores->mask_stride = stride[2];
    scores->mask_fills = e->step->as->attention.mask_fills;
    if (!a->gathers_mask) return;
    isa_of(e->step->task)
        ->copy_matrix(e->scratch + a->mask_at, e->keys, scores->mask, stride[2], stride[3], e->queries, e->keys);
    scores->mask = e->scratch + a->mask_at, scores->mask_stride = e->keys;
}

/* The output holds each row's weighted sum of values until the last keys are in, and then their mean. */
static void attend(const struct encounter *e, float peak[], float total[]) {
    const struct step *step = e->step;
    const struct isa *isa = isa_of(step->task);
    const struct attention *a = step->state;
    float decay[MOST_SCORE_ROWS], *out = (float *)e->launch->out + row_offset(e, &step->out, e->query);
    const int64_t out_stride = step->out.stride[2];
    struct scores scores = {e->scratch + a->scores_at,        e->queries,   e->keys,        a->score_stride,
                            (float)step->as->attention.scale, .peak = peak, .total = total, .decay = decay};
    if (e->launch->in[ATTENTION_MASK]) find_mask(e, &scores);
    isa->multiply(&(struct gemm){e->queries, e->keys, a->depth, input_row(e, ATTENTION_Q, e->query), e->scratch,
                                 .out = scores.data, .a_stride = step->in[ATTENTION_Q].stride[2],
                                 .out_stride = scores.stride});
    isa->weigh_scores(&scores);
    for (int64_t r = 0; e->key > 0 && r < e->queries; r++)
        if (decay[r] != 1) isa->scale(out + r * out_stride, out + r * out_stride, decay[r], a->width);
    isa->multiply(&(struct gemm){e->queries, a->width, e->keys, scores.data, e->scratch + a->values_at, .out = out,
                                 .a_stride = scores.stride, .out_stride = out_stride, .accumulates = e->key > 0});
    for (int64_t r = 0; e->key + e->keys == a->keys && r < e->queries; r++) {
        bool zero = total[r] == 0 && step->as->attention.zero_empty_rows;
        isa->scale(out + r * out_stride, out + r * out_stride, zero ? 0 : 1 / total[r], a->width);
    }
}

/* A head's rows are short and far apart, which the processor's own prefetcher does not follow. */
static void prefetch_rows(const struct encounter *e, int input, int64_t part, int64_t parts) {
    const struct strided *tensor = &e->step->in[input];
    const int64_t rows = MIN(tensor->shape.dim[2], MOST_KEYS), end = share_start(rows, parts, part + 1);
    int64_t row = share_start(rows, parts, part);
    for (const float *data = input_row(e, input, row); tensor->stride[3] == 1 && row < end;
         row++, data += tensor->stride[2])
        for (int64_t at = 0; at < tensor->shape.dim[3]; at += 16) __builtin_prefetch(data + at, 0, 2);
}

static void attend_block(const void *context, int64_t item, struct worker *worker) {
    const struct execution *execution = context;
    const struct attention *a = execution->step->state;
    const int64_t head = item / a->query_blocks, heads = execution->step->out.shape.dim[1];
    const int64_t first = share_start(a->queries, a->query_blocks, item % a->query_blocks);
    const int64_t count = share_start(a->queries, a->query_blocks, item % a->query_blocks + 1) - first;
    const int64_t parts = CEIL_DIV(count, a->score_rows);
    struct encounter e = {execution->step, execution->launch, worker->scratch, head / heads, head % heads};
    struct encounter next = {e.step, e.launch, NULL, (head + 1) / heads, (head + 1) % heads};
    const bool next_follows = first + count == a->queries && next.batch < e.step->out.shape.dim[0];
    float peak[MOST_QUERIES], total[MOST_QUERIES];
    for (int64_t r = 0; r < count; r++) peak[r] = -INFINITY, total[r] = 0;
    for (; e.key < a->keys; e.key += a->key_block) {
        e.keys = MIN(a->key_block, a->keys - e.key);
        if (worker->holds[0] != head || worker->holds[1] != e.key) pack_keys(&e);
        worker->holds[0] = head, worker->holds[1] = e.key;
        for (int64_t part = 0; part < parts; part++) {
            int64_t row = share_start(count, parts, part);
            e.query = first + row, e.queries = share_start(count, parts, part + 1) - row;
            attend(&e, peak + row, total + row);
            for (int input = ATTENTION_Q; next_follows && e.key == 0 && input <= ATTENTION_V; input++)
                prefetch_rows(&next, input, part, parts);
        }
    }
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    const struct attention *a = step->state;
    if (a->keys == 0)
        memset(launch->out, 0, sizeof(float) * (size_t)shape_elements(&step->out.shape));
    else
        team_run(step, launch, attend_block, &(struct execution){step, launch},
                 shape_span(&step->out.shape, 0, 2) * a->query_blocks);
    return true;
}

const struct kernel cpu_attention = {.name = "attention",
                                     .op = OP_ATTENTION,
                                     .accepts = cpu_accepts_floats,
                                     .compile = compile,
                                     .plan = plan,
                                     .release_step = share_release,
                                     .run = run};
