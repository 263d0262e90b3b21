/* Decides how calls become runs: several in one, one alone, or one in pieces. */
#include "engine/runtime/compiled.h"
#include <string.h>

struct tensor tensor_rows(const struct tensor *tensor, int64_t rows, int64_t first, int64_t count) {
    struct tensor part = *tensor;
    part.data = (char *)part.data + tensor_bytes(tensor) / (size_t)rows * (size_t)first;
    part.shape.dim[0] = part.shape.dim[0] / rows * count;
    return part;
}

/* Adds what a piece gave to the whole output, which the first piece allocates. */
static bool pack(enum sbp_kind kind, struct tensor *whole, int64_t rows, const struct tensor *part, int64_t first,
                 int64_t count, struct error *err) {
    if (first > 0 && kind == SBP_PARTIAL)
        dtype_accumulate(whole->dtype, whole->data, part->data, shape_elements(&part->shape));
    if (first > 0 && kind != SBP_SPLIT) return true;
    struct shape shape = part->shape;
    if (kind == SBP_SPLIT) shape.dim[0] = (shape.rank ? shape.dim[0] / count : 1) * rows;
    if (kind == SBP_SPLIT) shape.rank = MAX(shape.rank, 1);
    if (first == 0 && !tensor_allocate(whole, part->dtype, &shape, err)) return false;
    if (!shape_equal(&shape, &whole->shape))
        return error_set(err, ERR_INVALID,
                         "rows give results of different shapes, which do not stack: send one row at a time");
    memcpy(kind == SBP_SPLIT ? tensor_rows(whole, rows, first, count).data : whole->data, part->data,
           tensor_bytes(part));
    return true;
}

/* The arena then holds one piece, however many rows the call has. */
static bool run_in_pieces(struct lane *lane, struct weights *weights, const struct call *call, int64_t piece_rows,
                          struct error *err) {
    const struct job *job = weights->job;
    int input_count = job->graph->input_count, output_count = job->graph->output_count;
    int64_t rows = call->inputs[0].shape.dim[0];
    struct tensor inputs[input_count], outputs[output_count + 1];
    struct call piece = {inputs, outputs, .deadline_ns = call_deadline(call)};
    for (int i = 0; i < output_count; i++) call->outputs[i].data = NULL;
    bool ok = true;
    for (int64_t first = 0; ok && first < rows; first += piece_rows) {
        int64_t count = MIN(piece_rows, rows - first);
        for (int i = 0; i < input_count; i++) inputs[i] = tensor_rows(&call->inputs[i], rows, first, count);
        lane_run(lane, weights, (struct call *[]){&piece}, 1);
        if (piece.error.code != ERR_NONE) *err = piece.error;
        ok = piece.error.code == ERR_NONE;
        for (int i = 0; piece.error.code == ERR_NONE && i < output_count; i++) {
            ok = ok && pack(job->row_by_row ? SBP_SPLIT : job->proof.outputs[i], &call->outputs[i], rows, &outputs[i],
                            first, count, err);
            tensor_free(&outputs[i]);
        }
    }
    for (int i = 0; !ok && i < output_count; i++) tensor_free(&call->outputs[i]);
    return ok;
}

void lane_run(struct lane *lane, struct weights *weights, struct call *const calls[], int count) {
    const struct job *job = weights->job;
    int64_t rows = 0;
    for (int at = 0; at < count; at++) {
        calls[at]->error.code = ERR_NONE;
        rows += job_rows(job, calls[at]->inputs);
    }
    if (count == 0) return;
    struct error err;
    int64_t piece_rows = job->row_by_row ? 1 : job->proof.outputs ? calls[0]->max_rows : 0;
    if (count == 1 && piece_rows > 0 && job_common_rows(job, calls[0]->inputs) > piece_rows) {
        if (!run_in_pieces(lane, weights, calls[0], piece_rows, &err)) calls[0]->error = err;
        return;
    }
    if (rows > 0 && run_spread(lane, weights, calls, count, rows)) return;
    int64_t padded = lane->device->backend->pads_rows ? plan_padded_rows(rows) : rows;
    if (rows > 0 && (count > 1 || padded != rows) && run_together(lane, weights, calls, count, rows, padded, &err))
        return;
    if (count > 1) { /* Halving finds the calls at fault in few runs. */
        lane_run(lane, weights, calls, count / 2);
        lane_run(lane, weights, calls + count / 2, count - count / 2);
    } else if (!run_alone(lane, weights, calls[0], run_all_steps, NULL, &err)) {
        calls[0]->error = err;
    }
}
