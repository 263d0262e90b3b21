#include "engine/ops/op.h"
#include <math.h>
#include <stdlib.h>

static void infer(struct graph *graph, struct node *node) {
    const int64_t *scores = node->inputs[SUPPRESS_SCORES]->shape.dim;
    for (int i = 0; i < node->input_count; i++) require_type(graph, node->inputs[i], DTYPE_F32);
    require_shape(graph, node->inputs[SUPPRESS_SCORES], &SHAPE(scores[0], scores[1], scores[2]), "the scores");
    require_shape(graph, node->inputs[SUPPRESS_BOXES], &SHAPE(scores[0], scores[2], 4), "the boxes");
    require_shape(graph, node->inputs[SUPPRESS_OVERLAP], &(struct shape){0}, "the overlap's threshold");
    require_shape(graph, node->inputs[SUPPRESS_FLOOR], &(struct shape){0}, "the score's threshold");
    node->dtype = DTYPE_I64;
    node->shape = SHAPE(scores[0], scores[1], node->as.suppress.count);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    const struct sbp *in = query->inputs;
    *out = in[SUPPRESS_BOXES];
    return out->kind == SBP_SPLIT && out->axis == 0 && sbp_equal(out, &in[SUPPRESS_SCORES]);
}

struct candidate {
    float score, low[2], high[2], area;
    int64_t index;
};

static int best_first(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static struct candidate candidate_of(const float box[4], float score, int64_t index) {
    struct candidate made = {
        score, {MIN(box[0], box[2]), MIN(box[1], box[3])}, {MAX(box[0], box[2]), MAX(box[1], box[3])}, .index = index};
    made.area = (made.high[0] - made.low[0]) * (made.high[1] - made.low[1]);
    return made;
}

static bool overlaps(const struct candidate *a, const struct candidate *b, float threshold) {
    float height = MIN(a->high[0], b->high[0]) - MAX(a->low[0], b->low[0]);
    float width = MIN(a->high[1], b->high[1]) - MAX(a->low[1], b->low[1]);
    return height > 0 && width > 0 && height * width / (a->area + b->area - height * width) > threshold;
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct tensor *in = operands->in;
    const int64_t *size = in[SUPPRESS_SCORES].shape.dim;
    const float *lowest = in[SUPPRESS_FLOOR].data, threshold = *(const float *)in[SUPPRESS_OVERLAP].data;
    int64_t most = operands->as->suppress.count, *out = operands->out->data;
    struct candidate *line = malloc(((size_t)size[2] + 1) * sizeof *line);
    if (!line) return error_no_memory(err);
    for (int64_t group = 0; group < size[0] * size[1]; group++, out += most) {
        const float *scores = (const float *)in[SUPPRESS_SCORES].data + group * size[2];
        const float *boxes = (const float *)in[SUPPRESS_BOXES].data + group / size[1] * size[2] * 4;
        int64_t count = 0, kept = 0;
        for (int64_t i = 0; i < size[2]; i++)
            if (lowest ? scores[i] > *lowest : !isnan(scores[i]))
                line[count++] = candidate_of(boxes + 4 * i, scores[i], i);
        qsort(line, (size_t)count, sizeof *line, best_first);
        for (int64_t i = 0; i < count && kept < most; i++) { /* those kept gather at the front of the line */
            int64_t rival = 0;
            while (rival < kept && !overlaps(&line[i], &line[rival], threshold)) rival++;
            if (rival == kept) line[kept++] = line[i];
        }
        for (int64_t i = 0; i < most; i++) out[i] = i < kept ? line[i].index : -1;
    }
    free(line);
    return true;
}

const struct op op_suppress = {.name = "suppress",
                               .required_inputs = 3,
                               .most_inputs = 4,
                               .attribute_bytes = sizeof(struct suppress_attributes),
                               .attribute_dims = 1,
                               .infer = infer,
                               .sbp = sbp,
                               .reference = reference};
