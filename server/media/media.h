/* server/media/media.h: what a model's folder says about taking text and images, and about naming scores.
 * It lives in the pool of the model's settings and never changes once read, so any thread may use it. */
#pragma once
#include "config/model_settings.h"
#include "server/media/tokenizer.h"

struct text_settings {
    const char *problem; /* why the model takes only token ids, or NULL */
    struct tokenizer tokenizer;
    int64_t max_tokens, padding;
    bool truncates; /* unless the request says */
    enum pooling pooling;
    const char *pooling_problem; /* why the tokens' states cannot be made into the embedding, or NULL */
    struct text_list prompts;    /* names and texts, by turns */
    const char *default_prompt;  /* a name, or NULL */
    bool pools_prompt;
};

struct extent {
    int height, width;
};

struct image_settings {
    const char *problem;  /* why the model takes only tensors, or NULL */
    int shortest_edge;    /* the first step keeps the proportions, unless this is 0 */
    struct extent resize; /* or it stretches to this; with neither, to the size of the input */
    bool keeps_size;      /* or there is no first step */
    struct extent crop;   /* 0 for none */
    enum filter filter;
    bool is_bgr;
    double divisor[3], mean[3], deviation[3]; /* a level becomes (level / divisor - mean) / deviation */
    int64_t max_pixels;
};

struct media {
    bool is_described; /* whether there is a tokenizer, or anything about images */
    struct text_settings text;
    struct image_settings image;
    struct text_list labels; /* "" for a class that has none */
    enum scoring scoring;

    int64_t version;          /* whose folder has files of its own; -1 for the model's */
    const struct media *next; /* the model's comes last */
};

/* Adds what it reads to the settings' digest. A faulty file of Hugging Face's is only a `problem`, since the model
 * still takes tensors. */
MUST_USE bool media_read(const char *folder, struct model_settings *settings, const struct media **out,
                         struct error *err);
const struct media *media_of_version(const struct media *media, int64_t version);

/* The files whose presence in a version's folder gives it settings of its own, and then NULL. */
extern const char *const media_file_names[];
