#include "engine/runtime/verify.h"
#include "engine/graph/eager.h"
#include "engine/ops/op.h"
#include "engine/runtime/compiled.h"

/* Brings a strided tensor on the device to the host, packed. */
static bool read_back(const struct run *run, const struct strided *tensor, struct location place, struct tensor *out,
                      struct error *err) {
    if (!tensor_allocate(out, tensor->dtype, &tensor->shape, err)) return false;
    if (shape_elements(&tensor->shape) == 0) return true;
    struct strided from = *tensor, to = strided_of(out);
    struct tensor span = {0};
    from.data = run_address(run, place);
    const struct backend *backend = run->lane->device->backend;
    bool ok = true;
    if (!backend->host_memory) {
        int64_t low = 0, high = 0, size = (int64_t)dtype_size(tensor->dtype);
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            *(tensor->stride[axis] < 0 ? &low : &high) += tensor->stride[axis] * (tensor->shape.dim[axis] - 1);
        ok = tensor_allocate(&span, tensor->dtype, &SHAPE(high - low + 1), err) &&
             backend->copy_out(run->lane, span.data, (char *)from.data + low * size, tensor_bytes(&span), err) &&
             run_finish(run, err);
        if (ok) from.data = (char *)span.data - low * size;
    }
    if (ok) strided_copy(&to, &from);
    tensor_free(&span);
    return ok;
}

struct reader {
    variable_reader *read;
    void *context;
};

static bool lend_variable(void *context, const struct node *leaf, const void **elements, struct error *err) {
    const struct reader *reader = context;
    return reader->read(reader->context, (int)leaf->as.leaf.position, elements, err);
}

/* A packed weight is computed afresh from the variables, so that its packing is checked too. */
static bool read_operand(const struct run *run, const struct planned_step *planned, int input, struct reader *reader,
                         struct tensor *out, struct error *err) {
    const struct job *job = run->plan->job;
    struct location place = planned->in[input];
    if (place.weight == PLACE_NOWHERE) return true;
    if (place.weight == PLACE_ARENA || place.weight >= job->weight_count || !job->weights[place.weight].task)
        return read_back(run, &planned->step.in[input], place, out, err);
    return eager_evaluate(job->graph, &job->weights[place.weight].node, 1, NULL, lend_variable, reader, out, err);
}

/* TF32 has as many significant bits as FP16. */
static const double FP16_TOLERANCE = 3e-3, BF16_TOLERANCE = 2e-2;

static double tolerance_of(const struct step *step) {
    if (!step->task->node) return 0;
    enum op_kind op = step->task->node->op;
    /* A result that is all but halfway between two integers may round either way. */
    if (step->out.dtype == DTYPE_U8 && (op == OP_INTEGER_LINEAR || op == OP_INTEGER_CONV)) return 1e-2;
    if (!dtype_is_real(step->out.dtype)) return 0;
    if (dtype_is_half(step->out.dtype)) return step->out.dtype == DTYPE_F16 ? FP16_TOLERANCE : BF16_TOLERANCE;
    bool on_matrix_units = op == OP_LINEAR || op == OP_CONV || op == OP_MATMUL || op == OP_ATTENTION;
    if (!on_matrix_units || step->task->precision == PRECISION_FP32) return 5e-5;
    return step->task->precision == PRECISION_BF16 ? BF16_TOLERANCE : FP16_TOLERANCE;
}

bool verify_step(const struct run *run, const struct planned_step *planned, variable_reader *read, void *context,
                 struct step_report *report, struct error *err) {
    const struct step *step = &planned->step;
    struct tensor in[MAX_OPERANDS] = {0}, actual = {0}, expected = {0};
    bool ok = read_back(run, &step->out, planned->out, &actual, err) &&
              tensor_allocate(&expected, actual.dtype, &actual.shape, err);
    for (int i = 0; ok && i < step->input_count; i++)
        ok = read_operand(run, planned, i, &(struct reader){read, context}, &in[i], err);
    if (ok && step->task->node)
        ok = op_reference(planned->node->op, &(struct operands){step->as, step->input_count, in, &expected}, err);
    else if (ok)
        dtype_convert(expected.dtype, expected.data, 1, in[0].dtype, in[0].data, 1, shape_elements(&expected.shape));
    if (ok) report->distance = tensor_distance(&actual, &expected);
    report->tolerance = tolerance_of(step);
    for (int i = 0; i < step->input_count; i++) tensor_free(&in[i]);
    tensor_free(&actual);
    tensor_free(&expected);
    return ok;
}
