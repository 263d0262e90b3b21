#include "engine/stash/source.h"
#include "engine/base/host.h"
#include "engine/base/pace.h"
#include "engine/cpu/isa.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool stored_fetch(const struct stored *stored, int64_t first, int64_t count, enum dtype as, void *out,
                  struct error *err) {
    if (count == 0) return true;
    if (stored->bytes || stored->descriptor >= 0) return stored_read(stored, first, count, as, out, err);
    struct stored opened = *stored;
    struct open_file file;
    if (!file_open_regular(stored->path, &file, err)) return false;
    opened.descriptor = file.descriptor;
    bool ok = stored_read(&opened, first, count, as, out, err);
    close(opened.descriptor);
    return ok;
}

static bool read_stored(const struct source *source, int64_t first, int64_t count, void *out, struct error *err) {
    if (!dtype_is_half(source->rounding)) return stored_fetch(source->stored, first, count, source->dtype, out, err);
    uint16_t halves[16384];
    for (int64_t done = 0; done < count; done += COUNT(halves)) {
        int64_t size = MIN(count - done, (int64_t)COUNT(halves));
        if (!stored_fetch(source->stored, first + done, size, source->rounding, halves, err)) return false;
        dtype_convert(source->dtype, (char *)out + done * dtype_size(source->dtype), 1, source->rounding, halves, 1,
                      size);
    }
    return true;
}

bool source_read_bands(const struct source *source,
                       void (*take)(void *context, int64_t first, const struct strided *band), void *context,
                       struct error *err) {
    enum { BAND_BYTES = 384 << 10, LINE = 16 }; /* what stays in a core's cache; floats in a cache line */
    const int64_t rows = source->shape.dim[1], columns = source->shape.dim[0]; /* as stored */
    const int64_t size = (int64_t)dtype_size(source->dtype);
    const int64_t most = MIN(MAX(BAND_BYTES / (columns * size) / LINE, 1) * LINE, rows);
    void *elements = aligned_alloc(64, (size_t)ROUND_UP(most * columns * size, 64));
    bool ok = elements || error_no_memory(err);
    for (int64_t row = 0; ok && row < rows; row += most) {
        struct strided band = strided_packed(source->dtype, &SHAPE(MIN(most, rows - row), columns), NULL, elements);
        if ((ok = read_stored(source, row * columns, shape_elements(&band.shape), elements, err)))
            take(context, row, &band);
        pace();
    }
    free(elements);
    return ok;
}

static void transpose_band(void *context, int64_t first, const struct strided *band) {
    const struct strided *whole = context;
    const int64_t size = (int64_t)dtype_size(band->dtype), columns = band->shape.dim[1];
    struct strided to = {band->dtype, band->shape, {1, whole->stride[0]}, (char *)whole->data + first * size};
    if (size == sizeof(float))
        isa_best()->copy_matrix(to.data, to.stride[1], band->data, 1, columns, columns, band->shape.dim[0]);
    else
        strided_copy(&to, band);
}

static bool read_from_weight(const struct source *source, void *out, struct error *err) {
    const struct place *place = source->resident->place;
    size_t size = dtype_size(source->dtype), bytes = (size_t)shape_elements(&place->shape) * size;
    struct strided to = strided_packed(source->dtype, &source->shape, NULL, out), from = place->within;
    char *weight = source->resident->home->data, *unpacked = NULL;
    if (place->unpack) {
        bool same = bytes == source_bytes(source) && strided_is_packed(&from, NULL);
        if (!same && !(unpacked = host_allocate(bytes))) return error_no_memory(err);
        struct strided target = strided_packed(source->dtype, &place->shape, NULL, same ? out : unpacked);
        place->unpack(place->variant, weight, &target);
        if (same) return true;
        weight = unpacked;
    }
    from.data = weight + (size_t)place->start * size;
    strided_copy(&to, &from);
    host_free(unpacked, bytes);
    return true;
}

/* The first entry of `rows` that is at least `row`. */
static int64_t first_replaced(const struct source *source, int64_t row) {
    int64_t low = 0, high = source->stored->shape.dim[0];
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (source->rows[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool source_replaces(const struct source *source, int64_t first, int64_t count) {
    if (!source->stored || !source->resident) return source->stored != NULL;
    return first_replaced(source, first) < first_replaced(source, first + count);
}

static bool replace_rows(const struct source *source, int64_t first, int64_t count, char *out, struct error *err) {
    if (!source->stored || !source->resident) return true;
    struct paging paging = paging_of(source->dtype, &source->shape);
    const int64_t *rows = source->rows;
    for (int64_t at = first_replaced(source, first), end = first_replaced(source, first + count), run; at < end;
         at += run) {
        for (run = 1; at + run < end && rows[at + run] == rows[at] + run;) run++;
        if (!stored_fetch(source->stored, at * paging.row_elements, run * paging.row_elements, source->dtype,
                          out + (size_t)(rows[at] - first) * paging.row_bytes, err))
            return false;
    }
    return true;
}

static bool reads_in_part(const struct source *source) {
    return source->resident ? source->resident->place->kind != PLACE_WEIGHT : !source->transposed;
}

static bool read_rows(const struct source *source, int64_t first, int64_t count, char *out, struct error *err) {
    struct paging paging = paging_of(source->dtype, &source->shape);
    if (!source->resident)
        return read_stored(source, first * paging.row_elements, count * paging.row_elements, out, err);
    const struct buffer *home = source->resident->home;
    for (int64_t row = first, run; row < first + count; row += run) {
        int64_t page = row >> paging.shift, within = row - (page << paging.shift);
        const char *from = home->pages ? home->pages[page]->data : (char *)home->data + page * paging.page_bytes;
        run = MIN(paging_rows(&paging, page) - within, first + count - row);
        memcpy(out + (row - first) * paging.row_bytes, from + within * paging.row_bytes, run * paging.row_bytes);
    }
    return replace_rows(source, first, count, out, err);
}

bool source_read(const struct source *source, void *out, struct content *content, struct error *err) {
    struct paging paging = paging_of(source->dtype, &source->shape);
    bool in_part = reads_in_part(source);
    if (!in_part && paging.pages) {
        struct strided whole = strided_packed(source->dtype, &source->shape, NULL, out);
        bool ok = source->transposed ? source_read_bands(source, transpose_band, &whole, err)
                                     : read_from_weight(source, out, err);
        if (!ok || !replace_rows(source, 0, paging.rows, out, err)) return false;
    }
    if (content) *content = content_start(source->dtype, &source->shape);
    for (int64_t page = 0; page < paging.pages; page++) {
        char *at = (char *)out + page * paging.page_bytes;
        int64_t rows = paging_rows(&paging, page);
        if (in_part && !read_rows(source, page << paging.shift, rows, at, err)) return false;
        if (!content) continue;
        struct content part = content_of_page(source->dtype, at, rows * paging.row_bytes);
        content_join(content, page, &part);
    }
    return true;
}

bool source_content(const struct source *source, struct content *content, struct error *err) {
    if (source_is_resident(source)) {
        *content = source->resident->content;
        return true;
    }
    struct paging paging = paging_of(source->dtype, &source->shape);
    struct reader reader = {source};
    void *elements = malloc(MAX(paging.page_bytes, 1));
    bool ok = elements || error_no_memory(err);
    *content = content_start(source->dtype, &source->shape);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        int64_t rows = paging_rows(&paging, page);
        ok = reader_rows(&reader, page << paging.shift, rows, elements, err);
        if (!ok) break;
        struct content part = content_of_page(source->dtype, elements, rows * paging.row_bytes);
        content_join(content, page, &part);
    }
    reader_close(&reader);
    free(elements);
    return ok;
}

bool reader_rows(struct reader *reader, int64_t first, int64_t count, void *out, struct error *err) {
    const struct source *source = reader->source;
    size_t row_bytes = paging_of(source->dtype, &source->shape).row_bytes;
    if (count == 0 || row_bytes == 0) return true;
    if (reads_in_part(source)) return read_rows(source, first, count, out, err);
    if (!reader->whole) {
        reader->whole = host_allocate(source_bytes(source));
        if (!reader->whole) return error_no_memory(err);
        if (!source_read(source, reader->whole, NULL, err)) return false;
    }
    memcpy(out, (char *)reader->whole + first * row_bytes, count * row_bytes);
    return true;
}

void reader_close(struct reader *reader) {
    if (reader->whole) host_free(reader->whole, source_bytes(reader->source));
    reader->whole = NULL;
}
