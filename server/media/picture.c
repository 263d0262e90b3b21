/* Tells formats apart, and holds what their decoders share. */
#include "server/media/picture.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC(text) \
    { text, sizeof(text) - 1 }

static const struct format {
    const char *name;
    size_t offset;
    struct span magic;
    bool (*decode)(struct span file, const struct decoding *decoding, struct picture *out, struct error *err);
} formats[] = {
    {"JPEG", 0, MAGIC("\xff\xd8\xff"), decode_jpeg},
    {"PNG", 0, MAGIC("\x89PNG"), decode_png},
    {"GIF", 0, MAGIC("GIF8")},
    {"WebP", 8, MAGIC("WEBP")},
    {"BMP", 0, MAGIC("BM")},
    {"TIFF", 0, MAGIC("II*\0")},
    {"TIFF", 0, MAGIC("MM\0*")},
    {"AVIF", 4, MAGIC("ftypavi")},
    {"HEIC", 4, MAGIC("ftyphe")},
    {"HEIF", 4, MAGIC("ftypmif")},
    {"video", 4, MAGIC("ftyp")},
    {"JPEG XL", 0, MAGIC("\xff\x0a")},
    {"JPEG XL", 4, MAGIC("JXL ")},
    {"JPEG 2000", 4, MAGIC("jP  ")},
    {"PDF", 0, MAGIC("%PDF")},
    {"SVG, XML or HTML", 0, MAGIC("<")},
    {"JSON", 0, MAGIC("{")},
    {"base64 text", 0, MAGIC("/9j/")},
    {"base64 text", 0, MAGIC("iVBORw0")},
    {"a multipart form (use curl --data-binary)", 0, MAGIC("--")},
};

bool picture_decode(struct span file, const struct decoding *decoding, struct picture *out, struct error *err) {
    const char *name = file.size ? "in no known format" : "empty";
    for (const struct format *format = formats; format < formats + COUNT(formats); format++) {
        if (file.size < format->offset + format->magic.size ||
            memcmp(file.data + format->offset, format->magic.data, format->magic.size) != 0)
            continue;
        if (format->decode) return format->decode(file, decoding, out, err);
        name = format->name;
        break;
    }
    return error_set(err, ERR_UNSUPPORTED, "the image is %s, and only JPEG and PNG are supported", name);
}

bool picture_allocate(struct picture *picture, int64_t height, int64_t width, size_t working_bytes,
                      const struct decoding *decoding, struct error *err) {
    enum { LONGEST_SIDE = 65535 };
    if (MAX(height, width) > LONGEST_SIDE || height * width > decoding->max_pixels)
        return error_set(err, ERR_TOO_LARGE,
                         "the image has %" PRId64 " x %" PRId64 " pixels, but image.max_pixels is %" PRId64
                         ", and a side may have %d",
                         width, height, decoding->max_pixels, LONGEST_SIDE);
    size_t count = (size_t)(height * width);
    if (decoding->reserve && !decoding->reserve(decoding->context, count * (PIXEL_BYTES + working_bytes), err))
        return false;
    picture->size = (struct extent){(int)height, (int)width};
    picture->pixels = malloc(count * PIXEL_BYTES);
    return picture->pixels || error_no_memory(err);
}

/* 0 for one that lies past the end. */
static size_t tiff_number(const uint8_t *data, size_t size, size_t at, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; at + bytes <= size && i < bytes; i++)
        number = number << 8 | data[at + (data[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

int exif_orientation(const uint8_t *data, size_t size) {
    enum { TIFF_MAGIC = 42, ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_LONG = 4 };
    if (tiff_number(data, size, 2, 2) != TIFF_MAGIC) return 0;
    size_t directory = tiff_number(data, size, 4, 4), count = tiff_number(data, size, directory, 2);
    for (size_t at = directory + 2; count--; at += ENTRY_BYTES)
        if (tiff_number(data, size, at, 2) == TAG_ORIENTATION)
            return (int)tiff_number(data, size, at + 8, tiff_number(data, size, at + 2, 2) == TYPE_LONG ? 4 : 2);
    return 0;
}
