#include "engine/stash/place.h"
#include "engine/ops/op.h"

const struct packing *weight_packing(const struct weight *weight) {
    const struct packing *packing = weight->task ? &weight->task->packing[weight->input] : NULL;
    return packing && (packing->pack || packing->paged) ? packing : NULL;
}

static bool is_variable(const struct node *node) { return node->op == OP_VARIABLE && !node->pinned; }

bool weight_view(const struct node *node, void *elements, struct strided *out) {
    if (is_variable(node)) {
        *out = strided_packed(node->dtype, &node->shape, NULL, elements);
        return true;
    }
    struct strided input;
    if ((node->op != OP_VIEW && node->op != OP_RESHAPE) || !weight_view(node->inputs[0], elements, &input))
        return false;
    if (node->op == OP_RESHAPE) return strided_reshape(&input, &node->shape, out);
    *out = view_apply(&input, &node->as.view, &node->shape);
    return true;
}

/* Given where a VIEW's elements lie, where its input's do. False unless it is a transpose that keeps them all. */
static bool undo_view(const struct node *node, const struct strided *output, struct strided *input) {
    *input = (struct strided){.dtype = node->dtype, .shape = node->inputs[0]->shape};
    unsigned walked = 0;
    for (int i = 0; i < node->shape.rank; i++) {
        int64_t axis = node->as.view.axis[i];
        if (node->shape.dim[i] == 1) continue;
        if (axis < 0 || walked >> axis & 1 || node->as.view.step[i] != 1 ||
            input->shape.dim[axis] != node->shape.dim[i])
            return false;
        walked |= 1U << axis;
        input->stride[axis] = output->stride[i];
    }
    return shape_elements(&input->shape) == shape_elements(&node->shape);
}

/* Gives a place to each variable that lies whole under `node`, whose own place is `at`. */
static void locate(const struct node *node, struct place at, struct place places[]) {
    struct strided whole = at.within;
    if (is_variable(node)) {
        if (places[node->as.leaf.position].kind == PLACE_PLAIN) places[node->as.leaf.position] = at;
    } else if (node->op == OP_RESHAPE) {
        if (strided_reshape(&whole, &node->inputs[0]->shape, &at.within)) locate(node->inputs[0], at, places);
    } else if (node->op == OP_VIEW) {
        if (undo_view(node, &whole, &at.within)) locate(node->inputs[0], at, places);
    } else if (node->op == OP_CONCAT) {
        for (int i = 0; i < node->input_count; i++) {
            at.within.shape = node->inputs[i]->shape;
            locate(node->inputs[i], at, places);
            at.start += at.within.shape.dim[node->as.along.axis] * whole.stride[node->as.along.axis];
        }
    }
}

/* Whether the node is a variable's elements, all of them and in order. */
static bool is_whole_variable(const struct node *node) {
    return is_variable(node) || (node->op == OP_RESHAPE && is_whole_variable(node->inputs[0]));
}

static bool is_view(const struct node *node) {
    char origin; /* only strides are asked for */
    struct strided view;
    return weight_view(node, &origin, &view);
}

static bool is_join(const struct node *node) {
    bool join = node->op == OP_CONCAT;
    for (int i = 0; join && i < node->input_count; i++) join = is_view(node->inputs[i]);
    return join;
}

void job_places(const struct job *job, enum making makings[], struct place places[]) {

    int count;
    const struct weight *weights = job_weights(job, &count);
    for (int i = 0; i < count; i++) {
        const struct node *node = weights[i].node;
        const struct packing *packing = weight_packing(&weights[i]);
        bool host = device_is_host(weights[i].device);
        makings[i] = packing && packing->paged                     ? MAKING_PAGES
                     : host && !packing && is_whole_variable(node) ? MAKING_SHARED
                     : is_view(node)                               ? MAKING_VIEWED
                     : is_join(node)                               ? MAKING_JOINED
                                                                   : MAKING_EVALUATED;
        if (makings[i] == MAKING_PAGES) places[weights[i].variables[0]].kind = PLACE_PAGES;
    }
    for (int i = 0; i < count; i++) {
        const struct node *node = weights[i].node;
        const struct packing *packing = weight_packing(&weights[i]);
        if (!device_is_host(weights[i].device) || makings[i] == MAKING_SHARED || makings[i] == MAKING_PAGES ||
            (packing && !packing->unpack))
            continue;
        struct place at = {.kind = PLACE_WEIGHT,
                           .weight = i,
                           .shape = node->shape,
                           .unpack = packing ? packing->unpack : NULL,
                           .variant = packing ? packing->variant : 0,
                           .within = strided_packed(node->dtype, &node->shape, NULL, NULL)};
        locate(node, at, places);
    }
    /* A row-major copy that has to exist anyway is the quickest to read. */
    for (int i = 0; i < count; i++)
        if (makings[i] == MAKING_SHARED && places[weights[i].variables[0]].kind == PLACE_WEIGHT)
            places[weights[i].variables[0]].kind = PLACE_PLAIN;
}
