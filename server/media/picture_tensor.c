/* Fits a picture to a model's input. */
#include "server/media/picture.h"
#include <stdlib.h>

static bool is_channel_count(int64_t dimension) { return dimension == 1 || dimension == 3; }
static bool has_channels_last(const struct shape *shape) {
    return !is_channel_count(shape->dim[1]) && is_channel_count(shape->dim[3]);
}

bool picture_input_shape(const struct image_settings *settings, const struct port_info *port, struct shape *out,
                         struct error *err) {
    const struct shape *shape = &port->shape;
    if (shape->rank != 4 || (!dtype_is_real(port->dtype) && port->dtype != DTYPE_U8) ||
        (shape->dim[1] >= 0 && !is_channel_count(shape->dim[1]) && !is_channel_count(shape->dim[3])))
        return error_set(err, ERR_INVALID, "input '%s' (%s %s) is not a batch of images with 1 or 3 channels",
                         port->name, dtype_name(port->dtype), shape_text(shape).text);
    if (settings->problem) return error_set(err, ERR_UNSUPPORTED, "it takes only tensors: %s", settings->problem);
    bool is_last = has_channels_last(shape);
    const int64_t *edges = &shape->dim[is_last ? 1 : 2];
    struct extent given = settings->crop.width ? settings->crop : settings->resize;
    int64_t height = given.width ? given.height : edges[0], width = given.width ? given.width : edges[1];
    if (height < 1 || width < 1)
        return error_set(err, ERR_UNSUPPORTED, "images get no fixed size: set image.crop in model.yaml");
    *out = is_last ? SHAPE(1, height, width, shape->dim[3]) : SHAPE(1, shape->dim[1] == 1 ? 1 : 3, height, width);
    return true;
}

static struct extent resized_size(struct extent size, const struct image_settings *settings, struct extent input) {
    int edge = settings->shortest_edge;
    if (settings->keeps_size) return size;
    if (!edge) return settings->resize.width ? settings->resize : input;
    int longer = (int)((int64_t)edge * MAX(size.height, size.width) / MIN(size.height, size.width));
    return size.width <= size.height ? (struct extent){longer, edge} : (struct extent){edge, longer};
}

/* With ITU-R 601's weights, into the first channel. */
static void make_grey(uint8_t *pixel, size_t count) {
    for (; count--; pixel += PIXEL_BYTES)
        pixel[0] = (uint8_t)((pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16);
}

static void write_channel(const uint8_t *pixels, int64_t count, const struct image_settings *settings, int channel,
                          enum dtype dtype, char *out, int64_t step) {
    enum { CHUNK = 1024 };
    float values[256], chunk[CHUNK];
    for (int level = 0; level < 256; level++) {
        double normal = (level / settings->divisor[channel] - settings->mean[channel]) / settings->deviation[channel];
        values[level] = (float)(dtype == DTYPE_U8 ? level : normal);
    }
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t taken = MIN(count - first, CHUNK);
        for (int64_t i = 0; i < taken; i++) chunk[i] = values[pixels[(first + i) * PIXEL_BYTES]];
        dtype_convert(dtype, out + (size_t)(first * step) * dtype_size(dtype), step, DTYPE_F32, chunk, 1, taken);
    }
}

bool picture_to_tensor(const struct picture *picture, const struct image_settings *settings, const struct tensor *out,
                       struct error *err) {
    bool is_last = has_channels_last(&out->shape);
    const int64_t *edges = &out->shape.dim[is_last ? 1 : 2];
    int64_t channels = out->shape.dim[is_last ? 3 : 1], count = edges[0] * edges[1];
    struct extent input = {(int)edges[0], (int)edges[1]}, size = picture_upright_size(picture);
    if (settings->keeps_size && !settings->crop.width && (size.height != input.height || size.width != input.width))
        return error_set(err, ERR_INVALID, "do_resize is off, so the image must have %d x %d pixels, not %d x %d",
                         input.width, input.height, size.width, size.height);
    uint8_t *pixels = malloc((size_t)count * PIXEL_BYTES);
    if (!pixels) return error_no_memory(err);
    bool ok = picture_resample(picture, settings->filter, resized_size(size, settings, input), input, pixels, err);
    if (ok && channels == 1) make_grey(pixels, (size_t)count);
    for (int channel = 0; ok && channel < channels; channel++)
        write_channel(pixels + (settings->is_bgr ? channels - 1 - channel : channel), count, settings, channel,
                      out->dtype,
                      (char *)out->data + (size_t)(channel * (is_last ? 1 : count)) * dtype_size(out->dtype),
                      is_last ? channels : 1);
    free(pixels);
    return ok;
}
