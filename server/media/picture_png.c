#include "server/media/picture.h"
#include <png.h>
#include <string.h>

static void on_error(png_structp png, const char *message) {
    error_set(png_get_error_ptr(png), strcasestr(message, "memory") ? ERR_NO_MEMORY : ERR_INVALID,
              "cannot read the PNG: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) { (void)png, (void)message; }

static void take_bytes(png_structp png, png_bytep out, size_t size) {
    struct span *rest = png_get_io_ptr(png);
    if (size > rest->size) png_error(png, "the file ends early");
    memcpy(out, rest->data, size);
    *rest = (struct span){rest->data + size, rest->size - size};
}

/* Like Pillow, it drops alpha, and applies no gamma or colour profile. */
static bool read_picture(png_structp png, png_infop info, const struct decoding *decoding, struct picture *out,
                         struct error *err) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         /* so that ours are the ones to be named */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* Text and profiles can inflate hugely. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    if (!picture_allocate(out, png_get_image_height(png, info), png_get_image_width(png, info), 0, decoding, err))
        return false;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, 0, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = (size_t)out->size.width * PIXEL_BYTES;
    if (png_get_rowbytes(png, info) != row_bytes) png_error(png, "its pixels do not convert to RGB");
    while (passes--)
        for (int row = 0; row < out->size.height; row++) png_read_row(png, out->pixels + (size_t)row * row_bytes, NULL);
    png_read_end(png, info); /* EXIF may follow the pixels. */
    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &size, &exif)) out->orientation = exif_orientation(exif, size);
    return true;
}

static bool try_to_read(png_structp png, png_infop info, const struct decoding *decoding, struct picture *out,
                        struct error *err) {
    if (setjmp(png_jmpbuf(png))) return false;
    return read_picture(png, info, decoding, out, err);
}

bool decode_png(struct span file, const struct decoding *decoding, struct picture *out, struct error *err) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, take_bytes);
    bool ok = info ? try_to_read(png, info, decoding, out, err) : error_no_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
