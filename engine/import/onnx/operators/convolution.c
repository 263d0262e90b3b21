#include "engine/import/onnx/operators/window.h"

static struct node *conv(struct step *step) {
    struct node *x = step->in[0], *weight = step->in[1];
    if (!require_rank(step, 1, x->shape.rank, x->shape.rank)) return NULL;
    struct window window = window_over(step, x, weight->shape.dim + 2);
    return build_conv(step->graph, x, weight, step->in[2], &window, count_attribute(step, "group", 1));
}

static struct node *conv_transpose(struct step *step) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct node *x = step->in[0], *weight = step->in[1];
    int space = space_of(step, x);
    if (!require_rank(step, 1, x->shape.rank, x->shape.rank)) return NULL;
    struct window window = window_attributes(step, space, weight->shape.dim + 2);
    struct list extra = spatial_attribute(step, "output_padding", space, 0),
                wanted = list_attribute(step, "output_shape");
    enum automatic automatic = automatic_padding(step);
    int64_t groups = count_attribute(step, "group", 1);
    if (!REQUIRE(graph, !wanted.count || wanted.count >= space, "attribute 'output_shape' is too short")) return NULL;

    for (int i = 0; i < space; i++) {
        int64_t stretched = dim_multiply(dims, x->shape.dim[2 + i], window.stride[i]);
        int64_t full = dim_add(dims, stretched, window_reach(dims, &window, i) + extra.at[i] - window.stride[i]);
        if (wanted.count || automatic != AUTO_NONE) {
            int64_t size = wanted.count              ? wanted.at[wanted.count - space + i]
                           : automatic == AUTO_VALID ? full
                                                     : stretched;
            int64_t total = dim_subtract(dims, full, size);
            share_padding(dims, &window, i, dim_max(dims, total, 0), automatic == AUTO_SAME_UPPER);
            if (wanted.count) window.after[i] = dim_subtract(dims, total, window.before[i]);
        }
    }
    struct node *y = transposed_conv(graph, x, weight, &window, extra.at, groups);
    return step->in[2] ? add(graph, y, along_axis(graph, step->in[2], 1, space + 2)) : y;
}

/* Adds each block's elements into a padded image, which is then cropped. */
static struct node *columns_to_image(struct step *step) {
    struct graph *graph = step->graph;
    struct dims *dims = step->dims;
    struct list image = sizes_input(step, 1, "image_shape"), block = list_of(step, step->in[2], 1, "block_shape");
    int space = image.count;
    if (!require_rank(step, 0, 3, 3) || !REQUIRE(graph, space == block.count && space >= 1 && space <= MAX_SPACE,
                                                 "the image and the block need 1 to %d axes each", MAX_SPACE))
        return NULL;
    struct window window = window_attributes(step, space, (int64_t[]){1, 1, 1});
    struct shape sizes = shape_from_list(step, &image), padded = SHAPE(step->in[0]->shape.dim[0], 0);
    struct node *place = build_scalar(graph, DTYPE_I64, 0);
    int64_t area = 1;
    for (int i = 0; i < space && !graph_failed(graph); i++) {
        window.size[i] = block.at[i];
        graph_require(graph, 1, RELATION_AT_MOST, block.at[i], "a block's side");
        int64_t extent = dim_add(dims, sizes.dim[i], window.before[i] + window.after[i]);
        int64_t blocks = dim_add(
            dims, dim_divide(dims, dim_subtract(dims, extent, window_reach(dims, &window, i)), window.stride[i]), 1);
        graph_require(graph, 1, RELATION_AT_MOST, blocks, "the number of blocks");
        struct node *at =
            add(graph, along_axis(graph, build_range(graph, 0, window.dilation[i], window.size[i]), i, 2 * space),
                along_axis(graph, build_range(graph, 0, window.stride[i], blocks), space + i, 2 * space));
        place = add(graph, multiply(graph, place, dim_scalar(graph, DTYPE_I64, extent)), at);
        area = dim_multiply(dims, area, window.size[i]);
        shape_append(graph, &padded, extent);
    }
    padded.dim[1] = dim_divide(dims, step->in[0]->shape.dim[1], area);
    struct node *columns = merge_axes(graph, split_axis(graph, step->in[0], 1, padded.dim[1], area), 2, 4);
    struct node *y = filled(graph, dtype_of(columns),
                            &SHAPE(dim_span(dims, &padded, 2, padded.rank), padded.dim[0], padded.dim[1]), 0);
    y = scatter_nd(graph, y, along_axis(graph, place, 0, 2), move_axis(graph, columns, 2, 0), 0, FORMULA_ADD);
    y = build_reshape(graph, move_axis(graph, y, 0, 2), &padded);
    for (int i = 0; i < space; i++) y = build_slice(graph, y, 2 + i, window.before[i], 1, sizes.dim[i]);
    return y;
}

const struct onnx_operator onnx_convolution_operators[] = {
    {"Col2Im", 18, 3, 3, columns_to_image, 0, "dilations pads strides"},
    {"Conv", 1, 2, 3, conv, 0, CONV_ATTRIBUTES, SPACE_LIMIT},
    {"ConvTranspose", 1, 2, 3, conv_transpose, 0, CONV_ATTRIBUTES " output_padding output_shape", SPACE_LIMIT},
    {0},
};
