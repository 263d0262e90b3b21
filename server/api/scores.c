#include "server/api/scores.h"
#include "server/codec/tensor_json.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int find_real(const struct signature *signature, const char *name) {
    for (int i = 0; i < signature->output_count; i++)
        if (dtype_is_real(signature->outputs[i].dtype) && (!name || strcmp(signature->outputs[i].name, name) == 0))
            return i;
    return -1;
}

int find_states(const struct signature *signature) {
    static const char *const names[] = {"sentence_embedding", "text_embeds", "last_hidden_state",
                                        "token_embeddings",   "embeddings",  "embedding"};
    if (find_real(signature, "logits") >= 0) return -1;
    for (size_t i = 0; i < COUNT(names); i++)
        if (find_real(signature, names[i]) >= 0) return find_real(signature, names[i]);
    int first = find_real(signature, NULL);
    const struct port_info *port = first < 0 ? NULL : &signature->outputs[first];
    return port && port->shape.rank == 3 && !strstr(port->name, "logits") ? first : -1;
}

int find_scores(const struct signature *signature) {
    int position = find_real(signature, "logits");
    if (position < 0 && find_states(signature) < 0) position = find_real(signature, NULL);
    const struct shape *shape = position < 0 ? NULL : &signature->outputs[position].shape;
    for (int axis = 2; shape && axis < shape->rank;
         axis++) /* Some convolutional heads end in [batch, classes, 1, 1]. */
        if (shape->dim[axis] != 1) return -1;
    return position;
}

static bool are_probabilities(const float scores[], int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum - 1) < 2e-3;
}

static void apply_softmax(float scores[], int64_t count) {
    float highest = -INFINITY;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) highest = fmaxf(highest, scores[i]);
    for (int64_t i = 0; i < count; i++) sum += scores[i] = expf(scores[i] - highest);
    for (int64_t i = 0; i < count; i++) scores[i] = (float)(scores[i] / sum);
}

bool scores_compute(const struct tensor *output, const char *name, int64_t rows, enum scoring scoring,
                    struct tensor *out, struct error *err) {
    int64_t count = shape_elements(&output->shape) / rows;
    if (!count || count > INT32_MAX || (rows > 1 && (!output->shape.rank || output->shape.dim[0] != rows)))
        return error_set(err, ERR_UNSUPPORTED, "output '%s' has shape %s, which is not a row of scores for each input",
                         name, shape_text(&output->shape).text);
    if (!tensor_allocate(out, DTYPE_F32, &SHAPE(rows, count), err)) return false;
    dtype_convert(DTYPE_F32, out->data, 1, output->dtype, output->data, 1, rows * count);
    for (float *row = out->data; rows--; row += count) {
        enum scoring chosen = scoring                                                   ? scoring
                              : count == 1                                              ? SCORING_SIGMOID
                              : !strstr(name, "logit") && are_probabilities(row, count) ? SCORING_RAW
                                                                                        : SCORING_SOFTMAX;
        if (chosen == SCORING_SOFTMAX) apply_softmax(row, count);
        for (int64_t i = 0; chosen == SCORING_SIGMOID && i < count; i++) row[i] = 1 / (1 + expf(-row[i]));
    }
    return true;
}

static int best_first(const void *first, const void *second) {
    const struct ranked *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : (a->index > b->index) - (a->index < b->index);
}

/* Gathers those that beat the worst of the best so far, and sorts only when its room is full. */
struct ranked *scores_rank(enum dtype dtype, const void *scores, int64_t count, int64_t top) {
    int64_t room = 2 * top + 8, gathered = 0;
    struct ranked *best = calloc((size_t)room, sizeof *best);
    if (!best) return NULL;
    bool has_threshold = false;
    for (int64_t i = 0; i < count; i++) {
        double score = fmax(dtype_real_at(dtype, scores, i), -INFINITY);
        if (has_threshold && score <= best[top - 1].score) continue;
        best[gathered++] = (struct ranked){score, i};
        if (gathered < room) continue;
        qsort(best, (size_t)gathered, sizeof *best, best_first);
        gathered = top;
        has_threshold = true;
    }
    qsort(best, (size_t)gathered, sizeof *best, best_first);
    return best;
}

void score_write(struct buffer *out, float score) { tensor_json_write(out, &(struct tensor){DTYPE_F32, {0}, &score}); }

void scores_write(struct buffer *out, const float scores[], int64_t count, int64_t top,
                  const struct text_list *labels) {
    struct ranked *ranking = scores_rank(DTYPE_F32, scores, count, MIN(top, count));
    out->failed |= !ranking;
    buffer_add_text(out, "[");
    for (int64_t i = 0; ranking && i < MIN(top, count); i++) {
        int index = (int)ranking[i].index;
        buffer_add_text(out, i ? ",{\"label\":" : "{\"label\":");
        if (index < labels->count && *labels->items[index])
            buffer_add_quoted(out, labels->items[index]);
        else
            buffer_format(out, "\"LABEL_%d\"", index);
        buffer_add_text(out, ",\"score\":");
        score_write(out, scores[index]);
        buffer_format(out, ",\"index\":%d}", index);
    }
    buffer_add_text(out, "]");
    free(ranking);
}
