/* config/media_options.h: what model.yaml says about text, images and scores. Zero leaves a choice to the folder's
 * other files. */
#pragma once
#include "config/options.h"

#define POOLING_CHOICES "auto|mean|cls|max|mean_sqrt_len_tokens|lasttoken"
enum pooling { POOLING_AUTO, POOLING_MEAN, POOLING_FIRST, POOLING_MAX, POOLING_ROOT, POOLING_LAST };

#define SCORING_CHOICES "auto|softmax|sigmoid|raw"
enum scoring { SCORING_AUTO, SCORING_SOFTMAX, SCORING_SIGMOID, SCORING_RAW };

#define FILTER_CHOICES "auto|bilinear|bicubic"
enum filter { FILTER_AUTO, FILTER_BILINEAR, FILTER_BICUBIC };

struct media_options {
    enum scoring scoring;

    enum pooling pooling;
    int64_t max_tokens;
    bool truncate;

    const char *resize, *crop;
    enum filter filter;
    enum { CHANNELS_RGB, CHANNELS_BGR } channels;
    struct text_list divisor, mean, deviation;
    int64_t max_pixels;
};
