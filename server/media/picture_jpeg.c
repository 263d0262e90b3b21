#include "server/media/picture.h"
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need stdio.h and each other, in this order. */
#include <jpeglib.h>

#include <jerror.h>

enum { MOST_SCANS = 100 }; /* Encoders write about ten, and each is a pass over the whole image. */

struct reading {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    struct error *err;
};

static void on_error(j_common_ptr jpeg) {
    struct reading *reading = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(reading->err, jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? ERR_NO_MEMORY : ERR_INVALID,
              "cannot read the JPEG: %s", message);
    longjmp(reading->failure, 1);
}

/* The library would make up the pixels that are missing. Its other warnings are of oddities that cameras write. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER)) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    struct reading *reading = jpeg->client_data;
    if (reading->jpeg.input_scan_number <= MOST_SCANS) return;
    error_set(reading->err, ERR_TOO_LARGE, "the JPEG has more than %d scans", MOST_SCANS);
    longjmp(reading->failure, 1);
}

/* Inks are stored inverted, as Adobe's programs write them. */
static void convert_inks(uint8_t *pixel, size_t count) {
    for (; count--; pixel += PIXEL_BYTES)
        for (int i = 0; i < 3; i++) pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127) / 255);
}

static bool read_picture(struct reading *reading, struct span file, const struct decoding *decoding,
                         struct picture *out) {
    static const char exif[] = "Exif\0";
    struct jpeg_decompress_struct *jpeg = &reading->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reading->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !out->orientation; marker = marker->next)
        if (marker->data_length > sizeof exif && memcmp(marker->data, exif, sizeof exif) == 0)
            out->orientation = exif_orientation(marker->data + sizeof exif, marker->data_length - sizeof exif);
    size_t coefficients = jpeg_has_multiple_scans(jpeg) ? (size_t)jpeg->num_components * sizeof(JCOEF) : 0;
    if (!picture_allocate(out, jpeg->image_height, jpeg->image_width, coefficients, decoding, reading->err))
        return false;
    bool has_inks = jpeg->out_color_space == JCS_CMYK;
    if (!has_inks) jpeg->out_color_space = JCS_EXT_RGBX;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = out->pixels + (size_t)jpeg->output_scanline * jpeg->output_width * PIXEL_BYTES;
        jpeg_read_scanlines(jpeg, &row, 1);
        if (has_inks) convert_inks(row, jpeg->output_width);
    }
    return true;
}

static bool try_to_read(struct reading *reading, struct span file, const struct decoding *decoding,
                        struct picture *out) {
    if (setjmp(reading->failure)) return false;
    return read_picture(reading, file, decoding, out);
}

bool decode_jpeg(struct span file, const struct decoding *decoding, struct picture *out, struct error *err) {
    struct reading reading = {.progress.progress_monitor = on_progress, .err = err};
    reading.jpeg.err = jpeg_std_error(&reading.errors);
    reading.jpeg.client_data = &reading;
    reading.errors.error_exit = on_error;
    reading.errors.emit_message = on_message;
    bool ok = try_to_read(&reading, file, decoding, out);
    jpeg_destroy_decompress(&reading.jpeg);
    return ok;
}
