/* From token sequences to the parts of an invocation, and from their outputs to a row for each input. */
#include "server/api/scores.h"
#include "server/api/text.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

struct text_group {
    const struct sequence *sequences;
    int64_t rows, length;
    int64_t *lengths; /* of each row without its padding; unlike a sequence's frame, these outlast a tenant's lender */
};

struct text_layout {
    int64_t fixed_length; /* or 0 */
    int64_t length_step, padding;
    struct grouping grouping;
};

static struct text_layout choose_layout(const struct invocation *invocation, const struct text_settings *settings) {
    /* A CPU pays for each token, and for reading the weights once a run. On a GPU, runs cost far more than tokens, and
     * rounded lengths let requests share runs and captured graphs. */
    static const struct text_layout host = {.length_step = 1, .grouping = {.max_tokens = 1024, .run_tokens = 16}};
    static const struct text_layout gpu = {.length_step = 16, .grouping = {.max_tokens = 32768, .run_tokens = 1024}};
    struct text_layout layout = device_is_host(invocation->lease.device) ? host : gpu;
    const struct signature *signature = invocation->signature;
    bool has_mask = false;
    for (const struct port_info *port = signature->inputs; port < signature->inputs + signature->input_count; port++) {
        layout.fixed_length = MAX(layout.fixed_length, shown_port(invocation->config, SIDE_INPUT, port).shape.dim[1]);
        has_mask |= role_of(port) == ROLE_MASK;
    }
    /* Where rows or padding could sway each other, as under dynamic quantisation, each input runs alone. */
    bool batches = !job_batching_obstacle(snapshot_job(invocation->lease.snapshot));
    int64_t declared_rows = invocation->config ? invocation->config->max_batch_size : 0;
    layout.grouping.max_rows = !batches ? 1 : declared_rows ? declared_rows : invocation->lease.settings->max_rows;
    layout.grouping.pads = has_mask && batches;
    if (!layout.grouping.pads) layout.length_step = 1;
    layout.padding = settings->padding;
    return layout;
}

/* Fills one [rows, length] array for each role. */
static void spell_group(const struct text_group *group, int64_t padding, int64_t *arrays) {
    int64_t size = group->rows * group->length;
    for (int64_t row = 0; row < group->rows; row++) {
        int64_t *first = arrays + row * group->length, length = sequence_length(&group->sequences[row]);
        group->lengths[row] = length;
        for (int64_t at = 0; at < group->length; at++) {
            first[ROLE_IDS * size + at] = padding;
            first[ROLE_TYPES * size + at] = 0;
            first[ROLE_MASK * size + at] = at < length;
            first[ROLE_POSITIONS * size + at] = at;
        }
        sequence_spell(&group->sequences[row], first + ROLE_IDS * size, first + ROLE_TYPES * size);
    }
}

static bool bind_group(struct invocation *invocation, struct text_group group, int64_t padding, struct error *err) {
    int64_t size = group.rows * group.length, *arrays = calloc((size_t)size * ROLE_UNKNOWN, sizeof *arrays);
    group.lengths = POOL_NEW(http_pool(invocation->request), int64_t, group.rows);
    invocation->last_part->details = pool_copy(http_pool(invocation->request), &group, sizeof group);
    bool ok = (arrays && group.lengths && invocation->last_part->details) || error_no_memory(err);
    if (ok) spell_group(&group, padding, arrays);
    for (int i = 0; ok && i < invocation->signature->input_count; i++) {
        const struct port_info *port = &invocation->signature->inputs[i];
        struct tensor tensor = {port->dtype, SHAPE(group.rows, group.length)};
        ok = invocation_allocate(invocation, port->name, &tensor, err);
        if (ok) dtype_convert(port->dtype, tensor.data, 1, DTYPE_I64, arrays + role_of(port) * size, 1, size);
    }
    free(arrays);
    return ok;
}

static bool bind_texts(struct invocation *invocation, const struct text_settings *settings, struct error *err) {
    struct text_request *text = invocation->details;
    if (!text_fits(&invocation->lease, settings, text->task, err)) return false;
    text->output = text->task == TEXT_EMBED ? find_states(invocation->signature) : find_scores(invocation->signature);
    text->pooling = settings->pooling;
    struct text_layout layout = choose_layout(invocation, settings);
    int64_t most = layout.fixed_length ? MIN(layout.fixed_length, settings->max_tokens) : settings->max_tokens;
    if (!text_tokenize(invocation->request, text, settings, most, err)) return false;
    int *ends = POOL_NEW(http_pool(invocation->request), int, text->count);
    if (!ends || !sequences_group(text->sequences, text->count, layout.grouping, ends)) return error_no_memory(err);
    for (int first = 0; first < text->count; first = ends[first]) {
        int64_t longest = sequence_length(&text->sequences[ends[first] - 1]);
        struct text_group group = {&text->sequences[first], ends[first] - first,
                                   layout.fixed_length ? layout.fixed_length
                                                       : MIN(ROUND_UP(longest, layout.length_step), most)};
        if ((first && !invocation_add_part(invocation, err)) || !bind_group(invocation, group, layout.padding, err))
            return false;
    }
    return true;
}

bool text_read(struct invocation *invocation, struct error *err) {
    struct lease lender;
    const struct media *media = lease_media(http_server(invocation->request)->repository, &invocation->lease, &lender);
    bool ok = bind_texts(invocation, &media->text, err);
    lease_release(&lender);
    return ok;
}

/* Takes the first `width` of each token's `step` elements, as `token` has room for. */
static void pool_tokens(enum pooling pooling, enum dtype dtype, const char *states, int64_t length, int64_t step,
                        float *restrict token, float *restrict out, int64_t width) {
    int64_t first = pooling == POOLING_LAST ? length - 1 : 0, end = pooling == POOLING_FIRST ? 1 : length;
    for (int64_t at = first; at < end; at++) {
        dtype_convert(DTYPE_F32, at == first ? out : token, 1, dtype, states + (size_t)(at * step) * dtype_size(dtype),
                      1, width);
        if (at == first) continue;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) out[i] = pooling == POOLING_MAX ? MAX(out[i], token[i]) : out[i] + token[i];
    }
    float divisor = pooling == POOLING_MEAN ? (float)length : pooling == POOLING_ROOT ? sqrtf((float)length) : 1;
    for (int64_t i = 0; i < width; i++) out[i] /= divisor;
}

static void normalize(float vector[], int64_t width) {
    double squares = 0;
    for (int64_t i = 0; i < width; i++) squares += (double)vector[i] * vector[i];
    float norm = (float)fmax(sqrt(squares), 1e-12);
    for (int64_t i = 0; i < width; i++) vector[i] /= norm;
}

static bool embed_group(const struct text_request *text, const struct text_group *group, const struct tensor *states,
                        struct tensor *out, struct error *err) {
    const struct shape *shape = &states->shape;
    bool is_pooled = shape->rank == 2;
    if ((!is_pooled && (shape->rank != 3 || shape->dim[1] != group->length)) || shape->dim[0] != group->rows)
        return error_set(err, ERR_UNSUPPORTED, "its output %s is not a vector for each input or for each token",
                         shape_text(shape).text);
    int64_t step = shape->dim[shape->rank - 1], width = text->dimensions ? text->dimensions : step;
    if (width > step)
        return error_set(err, ERR_INVALID, "'dimensions' is %" PRId64 ", but its vectors have %" PRId64, width, step);
    if (!tensor_allocate(out, DTYPE_F32, &SHAPE(group->rows, width), err)) return false;
    float *token = calloc((size_t)width + 1, sizeof *token);
    if (!token) return error_no_memory(err);
    for (int64_t row = 0; row < group->rows; row++) {
        float *vector = (float *)out->data + row * width;
        pool_tokens(text->pooling, states->dtype, (char *)states->data + tensor_bytes(states) / group->rows * row,
                    is_pooled ? 1 : group->lengths[row], step, token, vector, width);
        if (text->normalizes) normalize(vector, width);
    }
    free(token);
    return true;
}

bool text_summarize(const struct invocation *invocation, struct part *part, struct error *err) {
    const struct text_request *text = invocation->details;
    const struct text_group *group = part->details;
    const struct tensor *output = &part->outputs[text->output];
    if (text->task == TEXT_EMBED) return embed_group(text, group, output, &part->summary, err);
    return scores_compute(output, invocation->signature->outputs[text->output].name, group->rows,
                          text->is_raw ? SCORING_RAW : invocation->lease.media->scoring, &part->summary, err);
}

const float **text_results(struct invocation *invocation, int64_t *width) {
    const struct text_request *text = invocation->details;
    const float **results = POOL_NEW(http_pool(invocation->request), const float *, text->count);
    *width = INT64_MAX;
    for (const struct part *part = &invocation->first_part; results && part; part = part->next) {
        const struct text_group *group = part->details;
        int64_t step = part->summary.shape.dim[1];
        *width = MIN(*width, step);
        for (int64_t row = 0; row < group->rows; row++)
            results[group->sequences[row].index] = (const float *)part->summary.data + row * step;
    }
    return results;
}
