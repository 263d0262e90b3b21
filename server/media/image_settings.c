/* Reads preprocessor_config.json, and the `image` keys of model.yaml over it. */
#include "server/media/files.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_EDGE = 16384, PIL_BILINEAR = 2, PIL_BICUBIC = 3 };

static const double halves[2][3] = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
static const double imagenet[2][3] = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const double clip[2][3] = {{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

/* What each of transformers' processors does where the file is silent. */
static const struct processor {
    const char *name;
    int resample, size;
    bool is_square; /* a lone number as the size is both edges, not the shorter one */
    bool crops;
    const double (*statistics)[3];
} processors[] = {
    {"ViT", PIL_BILINEAR, 224, true, false, halves},
    {"DeiT", PIL_BICUBIC, 256, true, true, halves},
    {"Beit", PIL_BICUBIC, 224, true, false, halves},
    {"Siglip", PIL_BICUBIC, 224, true, false, halves},
    {"DINOv3ViT", PIL_BILINEAR, 224, true, false, imagenet},
    {"ConvNext", PIL_BICUBIC, 384, false, false, halves},
    {"Bit", PIL_BICUBIC, 224, false, true, clip},
    {"CLIP", PIL_BICUBIC, 224, false, true, clip},
    {"MobileNetV1", PIL_BILINEAR, 256, false, true, halves},
    {"MobileNetV2", PIL_BILINEAR, 256, false, true, halves},
};

static const struct processor *find_processor(const json_t *file, const json_t *config, struct error *err) {
    const char *name = member_text(
        file, "image_processor_type",
        member_text(file, "feature_extractor_type", member_text(config, "model_type", "that it does not name")));
    for (const struct processor *each = processors; each < processors + COUNT(processors); each++) {
        size_t length = strlen(each->name);
        const char *rest = strncasecmp(name, each->name, length) == 0 ? name + length : "?";
        if (!*rest || strstr(rest, "ImageProcessor") == rest || strcmp(rest, "FeatureExtractor") == 0) return each;
    }
    error_set(err, ERR_UNSUPPORTED, "the processor %.60s is not supported: describe it under `image` in model.yaml",
              name);
    return NULL;
}

static bool is_edge(double edge) { return edge >= 1 && edge <= LONGEST_EDGE; }

/* Gives either `shortest` or `both`. */
static bool read_size(const json_t *file, const char *key, int usual, bool is_square, int *shortest,
                      struct extent *both, struct error *err) {
    const json_t *size = json_object_get(file, key);
    int64_t edge = json_is_object(size) ? member_count(size, "shortest_edge", 0) : member_count(file, key, usual);
    double height = json_number_value(json_is_array(size) ? json_array_get(size, 0) : json_object_get(size, "height"));
    double width = json_number_value(json_is_array(size) ? json_array_get(size, 1) : json_object_get(size, "width"));
    if (is_square && !json_is_object(size) && !json_is_array(size)) height = width = (double)edge;
    if (is_edge(height) && is_edge(width))
        *both = (struct extent){(int)height, (int)width};
    else if (shortest && !json_is_array(size) && is_edge((double)edge) && !member_count(size, "longest_edge", 0))
        *shortest = (int)edge;
    else
        return error_set(err, ERR_UNSUPPORTED, "'%s' must be a height and a width%s, from 1 to %d", key,
                         shortest ? ", or a shortest edge alone" : "", LONGEST_EDGE);
    return true;
}

static bool read_channels(const json_t *file, const char *key, const double usual[3], double out[3],
                          struct error *err) {
    const json_t *given = json_object_get(file, key);
    for (size_t i = 0; i < 3; i++) {
        const json_t *value = json_is_array(given) ? json_array_get(given, json_array_size(given) == 1 ? 0 : i) : given;
        if (given && !json_is_null(given) && !json_is_number(value))
            return error_set(err, ERR_INVALID, "'%s' must be one number or three", key);
        out[i] = json_is_number(value) ? json_number_value(value) : usual[i];
    }
    return true;
}

/* ConvNeXT's processor, which ResNets use too, crops small sizes from a larger one and stretches large ones. */
static bool apply_crop_share(const json_t *file, struct image_settings *out, struct error *err) {
    enum { STRETCHED_FROM = 384 };
    const json_t *given = json_object_get(file, "crop_pct");
    int edge = out->shortest_edge;
    double larger = edge / (json_is_number(given) ? json_number_value(given) : 0.875);
    if (!edge || !is_edge(larger)) return error_set(err, ERR_INVALID, "it needs a shortest edge and a valid crop_pct");
    *(edge < STRETCHED_FROM ? &out->crop : &out->resize) = (struct extent){edge, edge};
    out->shortest_edge = edge < STRETCHED_FROM ? (int)larger : 0;
    return true;
}

static bool read_processor(const json_t *file, const json_t *config, struct image_settings *out, struct error *err) {
    const struct processor *usual = find_processor(file, config, err);
    if (!usual) return false;
    int64_t resample = member_count(file, "resample", usual->resample);
    if (resample != PIL_BILINEAR && resample != PIL_BICUBIC)
        return error_set(err, ERR_UNSUPPORTED, "resample %d is neither 2 (bilinear) nor 3 (bicubic)", (int)resample);
    if (member_flag(file, "do_pad", false)) return error_set(err, ERR_UNSUPPORTED, "do_pad is not supported");
    out->filter = resample == PIL_BILINEAR ? FILTER_BILINEAR : FILTER_BICUBIC;
    out->keeps_size = !member_flag(file, "do_resize", true);
    double factor[3] = {1, 1, 1};
    bool ok = (out->keeps_size ||
               (read_size(file, "size", usual->size, usual->is_square, &out->shortest_edge, &out->resize, err) &&
                (strcmp(usual->name, "ConvNext") != 0 || apply_crop_share(file, out, err)))) &&
              (!member_flag(file, "do_center_crop", usual->crops) ||
               read_size(file, "crop_size", 224, true, NULL, &out->crop, err)) &&
              (!member_flag(file, "do_rescale", true) ||
               read_channels(file, "rescale_factor", (double[]){1 / 255., 1 / 255., 1 / 255.}, factor, err)) &&
              (!member_flag(file, "do_normalize", true) ||
               (read_channels(file, "image_mean", usual->statistics[0], out->mean, err) &&
                read_channels(file, "image_std", usual->statistics[1], out->deviation, err)));
    for (int i = 0; i < 3; i++) out->divisor[i] = 1 / factor[i];
    return ok;
}

/* "224" leaves the width 0, and "480x640" gives the height first. */
static bool parse_extent(const char *key, const char *text, struct extent *out, struct error *err) {
    char *end;
    long height = strtol(text, &end, 10);
    bool has_width = *end == 'x';
    long width = has_width ? strtol(end + 1, &end, 10) : 0;
    *out = (struct extent){(int)height, (int)width};
    return (!*end && is_edge((double)height) && (!has_width || is_edge((double)width))) ||
           error_set(err, ERR_INVALID, "image.%s must be like 224 or 480x640, up to %d, not '%.40s'", key, LONGEST_EDGE,
                     text);
}

static bool parse_channels(const char *key, const struct text_list *given, bool divides, double out[3],
                           struct error *err) {
    for (int i = 0; given->count && i < 3; i++) {
        const char *text = given->items[i % given->count];
        char *end;
        out[i] = strtod(text, &end);
        if ((given->count != 1 && given->count != 3) || end == text || *end || !isfinite(out[i]) ||
            (divides && !out[i]))
            return error_set(err, ERR_INVALID, "image.%s must be one number or three%s", key,
                             divides ? ", and not 0" : "");
    }
    return true;
}

static bool apply_options(const struct media_options *options, struct image_settings *out, struct error *err) {
    if (options->resize) {
        if (!parse_extent("resize", options->resize, &out->resize, err)) return false;
        out->shortest_edge = out->resize.width ? 0 : out->resize.height;
        out->keeps_size = false;
    }
    if (options->crop && !parse_extent("crop", options->crop, &out->crop, err)) return false;
    if (!out->crop.width) out->crop.width = out->crop.height;
    if (options->filter) out->filter = options->filter;
    out->is_bgr = options->channels == CHANNELS_BGR;
    out->max_pixels = options->max_pixels;
    return parse_channels("divide_by", &options->divisor, true, out->divisor, err) &&
           parse_channels("mean", &options->mean, false, out->mean, err) &&
           parse_channels("std", &options->deviation, true, out->deviation, err);
}

bool image_settings_read(struct media_files *files, struct media *media, struct error *err) {
    static const struct image_settings plain = {
        .filter = FILTER_BILINEAR, .divisor = {255, 255, 255}, .deviation = {1, 1, 1}};
    const struct media_options *options = &files->settings->media;
    bool has_options =
        options->resize || options->crop || options->divisor.count || options->mean.count || options->deviation.count;
    struct image_settings *out = &media->image;
    struct error problem = {ERR_INVALID, "its folder has no preprocessor_config.json, and model.yaml no `image`"};
    json_t *file;
    *out = plain;
    bool is_read = media_file_read(files, "preprocessor_config.json", &file, &problem);
    bool is_known = file && (read_processor(file, files->config, out, &problem) ||
                             error_wrap(&problem, "preprocessor_config.json"));
    media->is_described |= file || !is_read || has_options;
    /* To stand in for a file that cannot be followed, model.yaml has to say more than a detail. */
    bool is_replaced =
        is_read && !error_may_pass(&problem) && (file ? options->resize && options->mean.count : has_options);
    json_decref(file);
    if (!is_known) *out = plain;
    return (apply_options(options, out, err) || error_wrap(err, "model.yaml")) &&
           (is_known || is_replaced || media_keep_problem(files, &problem, &out->problem, err));
}
