/* server/media/picture.h: from the bytes of a JPEG or PNG to a model's input. Any thread may call these. */
#pragma once
#include "server/media/media.h"

enum { PIXEL_BYTES = 4 }; /* red, green, blue, and one that means nothing */

struct picture { /* Starts zeroed. The owner frees `pixels`. */
    uint8_t *pixels;
    struct extent size; /* as stored */
    int orientation;    /* as EXIF counts them, from 1 to 8; else upright */
};

struct decoding {
    int64_t max_pixels;
    /* Optional: may refuse the memory that decoding is about to take. */
    bool (*reserve)(void *context, size_t bytes, struct error *err);
    void *context;
};

/* The error for another format names it. Free the pixels whether or not it succeeds. */
MUST_USE bool picture_decode(struct span file, const struct decoding *decoding, struct picture *out, struct error *err);

/* The shape in which `port` takes one picture, with a first dimension of 1. */
MUST_USE bool picture_input_shape(const struct image_settings *settings, const struct port_info *port,
                                  struct shape *out, struct error *err);
/* Turns it upright, resizes, crops and normalises it. `out` has that shape. */
MUST_USE bool picture_to_tensor(const struct picture *picture, const struct image_settings *settings,
                                const struct tensor *out, struct error *err);
/* Resizes to `resized`, and writes the middle of that, with black around it if `cropped` is the larger. */
MUST_USE bool picture_resample(const struct picture *picture, enum filter filter, struct extent resized,
                               struct extent cropped, uint8_t *pixels, struct error *err);
struct extent picture_upright_size(const struct picture *picture);

/* For the decoders. `working_bytes` is what the library needs for each pixel. */
MUST_USE bool picture_allocate(struct picture *picture, int64_t height, int64_t width, size_t working_bytes,
                               const struct decoding *decoding, struct error *err);
/* Takes EXIF data from its TIFF header on, and gives 0 if it has none. */
int exif_orientation(const uint8_t *data, size_t size);
MUST_USE bool decode_jpeg(struct span file, const struct decoding *decoding, struct picture *out, struct error *err);
MUST_USE bool decode_png(struct span file, const struct decoding *decoding, struct picture *out, struct error *err);
