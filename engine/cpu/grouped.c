/* Convolutions with narrow groups, on oneDNN. Few filters share each window there, so gathering windows, as conv.c
 * does, costs as much as the arithmetic; oneDNN's generated code reads them in place.
 * Each item is a stripe of one image, along its first axis, and a convolution of its own on one thread.
 *
 * oneDNN chooses the filters' form before any request, and need not have tuned code for that form at every size. So the
 * packed weight holds conv.c's form too, first, and a step that oneDNN does not suit is conv.c's. */
#include "engine/cpu/geometry.h"
#include "engine/cpu/onednn.h"
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WIDEST_GROUP = 48,
    /* The filters' form is chosen for images this large, where their size is free. */
    TYPICAL_SIDE = 32,
    MOST_STRIPES = 16,
};

struct filters {
    struct onednn_conv *typical;
    struct packing panels;
    size_t start; /* of oneDNN's form, in bytes */
    char name[32];
};

struct stripe {
    struct onednn_conv *conv;
    int64_t in_start, out_start, out_count; /* in elements */
};

struct grouped {
    struct share share;
    struct step plain; /* conv.c's, if there are no stripes */
    int64_t count;
    struct stripe stripes[MOST_STRIPES];
};

static struct onednn_problem typical_problem(const struct node *node) {
    struct onednn_problem problem = {node->inputs[LAYER_X]->shape,
                                     node->inputs[LAYER_WEIGHT]->shape,
                                     node->shape,
                                     node->as.conv.window,
                                     node->as.conv.groups,
                                     node->input_count > LAYER_BIAS && node->inputs[LAYER_BIAS]};
    const struct window *window = &problem.window;
    problem.image.dim[0] = problem.out.dim[0] = 1;
    problem.image.dim[1] = problem.filters.dim[1] * problem.groups;
    for (int i = 0; i < node->shape.rank - 2; i++) {
        if (dim_is_number(problem.image.dim[2 + i])) continue;
        problem.out.dim[2 + i] = TYPICAL_SIDE;
        problem.image.dim[2 + i] = (TYPICAL_SIDE - 1) * window->stride[i] +
                                   (window->size[i] - 1) * window->dilation[i] + 1 - window->before[i] -
                                   window->after[i];
    }
    return problem;
}

static bool accepts(const struct device *device, const struct node *node) {
    const struct node *weight = node->inputs[LAYER_WEIGHT];
    const struct conv_attributes *conv = &node->as.conv;
    if (!cpu_accepts_floats(device, node) || weight->stage == STAGE_RUN || conv->groups == 1 ||
        weight->shape.dim[0] > WIDEST_GROUP * conv->groups || shape_span(&weight->shape, 2, weight->shape.rank) == 1 ||
        shape_elements(&weight->shape) == 0)
        return false;
    /* With padding that is fixed and less than a window, no output comes from padding alone. */
    for (int i = 0; i < node->shape.rank - 2; i++) {
        int64_t before = conv->window.before[i], after = conv->window.after[i];
        if (MIN(before, after) < 0 || MAX(before, after) > TYPICAL_SIDE ||
            before + after > (conv->window.size[i] - 1) * conv->window.dilation[i])
            return false;
    }
    struct onednn_problem problem = typical_problem(node);
    struct onednn_conv *typical;
    struct error refusal;
    bool tuned = onednn_create(&problem, NULL, &typical, &refusal) && onednn_is_tuned(typical);
    onednn_destroy(typical);
    return tuned;
}

static bool pack(const struct task *task, int input, const struct strided *weight, void *packed, struct error *err) {
    const struct filters *filters = task->state;
    struct tensor plain;
    if (!tensor_allocate(&plain, DTYPE_F32, &weight->shape, err)) return false;
    struct strided to = strided_of(&plain);
    strided_copy(&to, weight);
    bool ok = filters->panels.pack(task, input, weight, packed, err) &&
              onednn_pack(filters->typical, plain.data, (char *)packed + filters->start, err);
    tensor_free(&plain);
    return ok;
}

static bool compile(struct task *task, struct error *err) {
    struct onednn_problem problem = typical_problem(task->node);
    struct filters *filters = task->state = calloc(1, sizeof *filters);
    if (!filters) return error_no_memory(err);
    if (!cpu_conv.compile(task, err) || !onednn_create(&problem, NULL, &filters->typical, err)) {
        free(filters);
        return false;
    }
    geometry_request_layout(task); /* oneDNN is given whole images */

    /* The form of the filters follows from the problem. */
    struct digest form = digest_of(&problem.window, sizeof problem.window);
    for (int axis = 0; axis < problem.image.rank; axis++) {
        digest_add_number(&form, problem.image.dim[axis]);
        digest_add_number(&form, problem.filters.dim[axis]);
    }
    digest_add_number(&form, problem.biased);
    snprintf(filters->name, sizeof filters->name, "onednn %016" PRIx64, form.low);
    struct packing *packing = &task->packing[LAYER_WEIGHT];
    filters->panels = *packing;
    filters->start = ROUND_UP(packing->bytes, 64);
    packing->name = filters->name, packing->pack = pack;
    packing->bytes = filters->start + onednn_filter_bytes(filters->typical);
    return true;
}

static void release_task(struct task *task) {
    struct filters *filters = task->state;
    onednn_destroy(filters->typical);
    free(filters);
}

static void drop_stripes(struct grouped *grouped) {
    while (grouped->count > 0) onednn_destroy(grouped->stripes[--grouped->count].conv);
}

static void release_step(struct step *step) {
    struct grouped *grouped = step->state;
    if (grouped->count == 0) cpu_conv.release_step(&grouped->plain);
    drop_stripes(grouped);
    share_release(step);
}

static bool plan_plain(struct step *step, struct error *err) {
    struct grouped *grouped = step->state;
    drop_stripes(grouped);
    grouped->plain = *step;
    if (!cpu_conv.plan(&grouped->plain, err)) {
        share_release(step);
        return false;
    }
    step->scratch_bytes = grouped->plain.scratch_bytes;
    return true;
}

static bool plan_stripe(const struct step *step, int64_t first, int64_t end, struct stripe *stripe) {
    const struct strided *image = &step->in[LAYER_X];
    struct onednn_problem problem = typical_problem(step->task->node);
    struct window *window = &problem.window;
    int64_t top = first * window->stride[0] - window->before[0];
    int64_t bottom = top + (end - first - 1) * window->stride[0] + (window->size[0] - 1) * window->dilation[0] + 1;
    window->before[0] = MAX(-top, 0), window->after[0] = MAX(bottom - image->shape.dim[2], 0);
    problem.image = image->shape, problem.out = step->out.shape;
    problem.image.dim[0] = problem.out.dim[0] = 1;
    problem.image.dim[2] = bottom - top - window->before[0] - window->after[0], problem.out.dim[2] = end - first;
    *stripe = (struct stripe){NULL, MAX(top, 0) * image->stride[2], first * step->out.stride[2],
                              shape_elements(&problem.out)};
    const struct filters *filters = step->task->state;
    struct error refusal;
    return onednn_create(&problem, filters->typical, &stripe->conv, &refusal) && onednn_is_tuned(stripe->conv);
}

static bool plan(struct step *step, struct error *err) {
    const struct shape *out = &step->out.shape, *filters = &step->in[LAYER_WEIGHT].shape;
    double terms = (double)shape_elements(out) * (double)shape_span(filters, 1, filters->rank);
    struct grouped *grouped = share_plan(step, sizeof *grouped, terms / isa_of(step->task)->lanes, err);
    if (!grouped) return false;
    grouped->count = MIN(CEIL_DIV(share_items(&grouped->share, 2), out->dim[0]), MIN(out->dim[2], MOST_STRIPES));
    size_t scratch_bytes = 0;
    for (int i = 0; i < grouped->count; i++) {
        int64_t first = share_start(out->dim[2], grouped->count, i),
                end = share_start(out->dim[2], grouped->count, i + 1);
        if (!plan_stripe(step, first, end, &grouped->stripes[i])) return plan_plain(step, err);
        size_t bytes = onednn_scratch_bytes(grouped->stripes[i].conv);
        scratch_bytes = MAX(scratch_bytes, bytes);
    }
    share_scratch(step, 0, scratch_bytes);
    return true;
}

struct attempt {
    const struct step *step;
    const struct launch *launch;
    atomic_bool *failed;
    struct error *err; /* the first to fail writes it */
};

static void convolve_stripe(const void *context, int64_t item, struct worker *worker) {
    const struct attempt *attempt = context;
    const struct step *step = attempt->step;
    const struct launch *launch = attempt->launch;
    const struct grouped *grouped = step->state;
    const struct stripe *stripe = &grouped->stripes[item % grouped->count];
    const int64_t image = item / grouped->count, start = image * step->out.stride[0] + stripe->out_start;
    const void *in[] = {(const float *)launch->in[LAYER_X] + image * step->in[LAYER_X].stride[0] + stripe->in_start,
                        (const char *)launch->in[LAYER_WEIGHT] + ((const struct filters *)step->task->state)->start,
                        launch->in[LAYER_BIAS]};
    const float *residual = optional_at(launch->in[LAYER_RESIDUAL], start);
    float *out = (float *)launch->out + start;
    struct error err;
    if (!onednn_run(stripe->conv, in, out, worker->scratch, &err) && !atomic_exchange(attempt->failed, true))
        *attempt->err = err;
    /* Our own, since oneDNN's fused activations need not keep NaN. */
    if (residual) isa_of(step->task)->real_formula(FORMULA_ADD, out, out, residual, stripe->out_count);
    isa_of(step->task)->activate(&step->as->conv.activation, out, 1, stripe->out_count, stripe->out_count);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    const struct grouped *grouped = step->state;
    if (grouped->count == 0) return cpu_conv.run(&grouped->plain, launch, err);
    atomic_bool failed = false;
    team_run(step, launch, convolve_stripe, &(struct attempt){step, launch, &failed, err},
             step->out.shape.dim[0] * grouped->count);
    return !failed;
}

const struct kernel cpu_grouped = {.name = "grouped",
                                   .op = OP_CONV,
                                   .accepts = accepts,
                                   .compile = compile,
                                   .release_task = release_task,
                                   .plan = plan,
                                   .release_step = release_step,
                                   .run = run};
