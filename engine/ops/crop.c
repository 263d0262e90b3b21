#include "engine/ops/op.h"
#include <math.h>

static void infer(struct graph *graph, struct node *node) {
    const int64_t *image = node->inputs[CROP_IMAGES]->shape.dim, boxes = node->inputs[CROP_BOXES]->shape.dim[0];
    const struct crop_attributes *crop = &node->as.crop;
    require_shape(graph, node->inputs[CROP_IMAGES], &SHAPE(image[0], image[1], image[2], image[3]), "the images");
    require_shape(graph, node->inputs[CROP_BOXES], &SHAPE(boxes, 4), "the boxes");
    require_shape(graph, node->inputs[CROP_OWNERS], &SHAPE(boxes), "the boxes' images");
    require_type(graph, node->inputs[CROP_IMAGES], DTYPE_F32);
    require_type(graph, node->inputs[CROP_BOXES], DTYPE_F32);
    require_type(graph, node->inputs[CROP_OWNERS], DTYPE_I64);
    for (int axis = 1; axis < 3; axis++) graph_require(graph, 1, RELATION_AT_MOST, image[axis], "an image's side");
    node->dtype = DTYPE_F32;
    node->shape = SHAPE(boxes, crop->size[0], crop->size[1], image[3]);
}

static bool sbp(const struct sbp_query *query, struct sbp *out) {
    *out = query->inputs[CROP_BOXES];
    return out->kind == SBP_SPLIT && out->axis == 0 && query->inputs[CROP_IMAGES].kind == SBP_BROADCAST &&
           sbp_equal(out, &query->inputs[CROP_OWNERS]);
}

/* One axis of one box. */
struct side {
    float start, bin;
    int64_t samples, extent;
};

/* The two pixels around a sample. Both weights are 0 if it lies off the image. */
struct pair {
    int64_t at[2];
    float weight[2];
};

static struct pair pair_at(const struct side *side, int64_t bin, int64_t sample) {
    float at = side->start + (float)bin * side->bin + ((float)sample + 0.5F) * side->bin / (float)side->samples;
    if (at < -1 || at > (float)side->extent) return (struct pair){0};
    at = MIN(MAX(at, 0), (float)(side->extent - 1));
    int64_t low = MIN((int64_t)at, side->extent - 1);
    return (struct pair){{low, MIN(low + 1, side->extent - 1)}, {1 - (at - (float)low), at - (float)low}};
}

static void take_pixel(float *restrict out, const float *restrict pixel, float weight, int64_t channels, bool largest) {
    if (largest) {
        for (int64_t c = 0; c < channels; c++) out[c] = MAX(out[c], weight * pixel[c]);
        return;
    }
#pragma omp simd
    for (int64_t c = 0; c < channels; c++) out[c] += weight * pixel[c];
}

static void fill_bin(const float *image, const struct side sides[2], const int64_t bin[2], int64_t channels,
                     bool largest, float *out) {
    int64_t samples = sides[0].samples * sides[1].samples;
    float share = largest ? 1 : 1 / (float)samples;
    for (int64_t c = 0; c < channels; c++) out[c] = largest && samples ? -INFINITY : 0;
    for (int64_t i = 0; i < samples; i++) {
        struct pair row = pair_at(&sides[0], bin[0], i / sides[1].samples),
                    column = pair_at(&sides[1], bin[1], i % sides[1].samples);
        for (int corner = 0; corner < 4; corner++) {
            float weight = row.weight[corner / 2] * column.weight[corner % 2];
            const float *pixel = image + (row.at[corner / 2] * sides[1].extent + column.at[corner % 2]) * channels;
            if (weight != 0 || largest) take_pixel(out, pixel, weight * share, channels, largest);
        }
    }
}

static bool measure_sides(const struct crop_attributes *crop, const float box[4], const struct shape *images,
                          struct side sides[2], struct error *err) {
    float total = 1;
    for (int axis = 0; axis < 2; axis++) {
        float start = box[1 - axis], length = box[3 - axis] - start;
        float bin = (length < (float)crop->least_side ? (float)crop->least_side : length) / (float)crop->size[axis];
        float samples = crop->samples ? (float)crop->samples : MAX(ceilf(bin), 0);
        total *= MAX(samples, 1);
        if (!isfinite(start + bin) || total > CROP_MOST_SAMPLES)
            return error_set(err, ERR_INVALID, "a box is not finite, or needs over %d samples in a bin",
                             CROP_MOST_SAMPLES);
        sides[axis] = (struct side){start, bin, (int64_t)samples, images->dim[1 + axis]};
    }
    return true;
}

static bool reference(const struct operands *operands, struct error *err) {
    const struct crop_attributes *crop = &operands->as->crop;
    const struct tensor *images = &operands->in[CROP_IMAGES];
    int64_t channels = images->shape.dim[3];
    float *out = operands->out->data;
    for (int64_t box = 0; box < operands->out->shape.dim[0]; box++) {
        int64_t owner = ((const int64_t *)operands->in[CROP_OWNERS].data)[box];
        struct side sides[2];
        if (!index_resolve(&owner, images->shape.dim[0], err) ||
            !measure_sides(crop, (const float *)operands->in[CROP_BOXES].data + 4 * box, &images->shape, sides, err))
            return false;
        const float *image = (const float *)images->data + owner * shape_span(&images->shape, 1, 4);
        for (int64_t i = 0; i < crop->size[0] * crop->size[1]; i++, out += channels)
            fill_bin(image, sides, (int64_t[]){i / crop->size[1], i % crop->size[1]}, channels, crop->largest, out);
    }
    return true;
}

const struct op op_crop = {.name = "crop",
                           .required_inputs = 3,
                           .most_inputs = 3,
                           .attribute_bytes = sizeof(struct crop_attributes),
                           .infer = infer,
                           .sbp = sbp,
                           .reference = reference};
