/* The output divides into rectangles whose windows have the same taps inside the image. Each line of a rectangle, along
 * its longer side, is one product. So the windows at the left and right edges fill tiles too, one below another. */
#include "engine/cpu/direct.h"

enum { BAND_ROWS = 2 * TILE_ROWS, LONGEST_PIECE = 32 * TILE_ROWS };

struct direct direct_plan(const struct isa *isa, const struct share *share, const struct geometry *geometry,
                          int64_t filters) {
    const struct axis *z = &geometry->axis[AXIS_Z], *y = z + 1, *x = z + 2;
    const int64_t planes = geometry->batch * z->out, wanted = CEIL_DIV(share_items(share, 4), planes);
    const int64_t weight_bytes =
        (int64_t)sizeof(float) * geometry->taps * geometry->channels * ROUND_UP(filters, isa->lanes);
    struct direct direct = {*geometry, filters, .thread_bytes = sizeof(struct segment) * (size_t)geometry->taps};
    /* Each line reads all the filters, so they must stay in the cache, or the lines be long. */
    const int64_t shortest = weight_bytes <= cpu_cache_bytes() * 5 / 8 ? BAND_ROWS : LONGEST_PIECE;
    if (x->out < shortest || geometry_is_pointwise(geometry)) return direct;
    direct.bands = CEIL_DIV(y->out, BAND_ROWS);
    if (planes < 4 * share->threads)
        direct.bands = MIN(ROUND_UP(MAX(direct.bands, MIN(wanted, y->out / TILE_ROWS)), share->threads), y->out);
    direct.pieces = MAX(CEIL_DIV(x->out, LONGEST_PIECE), y->out > 1 ? 1 : MIN(wanted, CEIL_DIV(x->out, BAND_ROWS)));
    direct.items = planes * direct.bands * direct.pieces;
    return direct;
}

/* Sets the block's terms to those of a window, counted from the pixel of its first tap inside the image. */
static void list_segments(const struct geometry *geometry, const struct reach reach[], struct segment segments[],
                          struct gemm *block) {
    const struct axis *z = &geometry->axis[AXIS_Z], *y = z + 1, *x = z + 2;
    const struct reach *deep = reach, *down = reach + 1, *across = reach + 2;
    const int64_t together = x->dilation * x->pitch == geometry->channels ? across->end - across->first : 1;
    block->segments = segments, block->segment_count = 0, block->segment_terms = together * geometry->channels;
    for (int64_t k = deep->first; k < deep->end; k++)
        for (int64_t j = down->first; j < down->end; j++)
            for (int64_t i = across->first; i < across->end; i += together)
                segments[block->segment_count++] = (struct segment){
                    (deep->origin + k * z->dilation) * z->pitch + (down->origin + j * y->dilation) * y->pitch +
                        (across->origin + i * x->dilation) * x->pitch,
                    ((k * y->size + j) * x->size + i) * geometry->channels};
}

struct convolving {
    const struct isa *isa;
    const struct direct *direct;
    const struct gemm *whole;
};

/* `stretch` is the first of `rows` rows, and starts at output `pixel`. */
static void convolve_rectangle(const struct convolving *job, const struct stretch *stretch, int64_t pixel, int64_t rows,
                               struct segment segments[]) {
    const struct geometry *geometry = &job->direct->geometry;
    const struct axis *y = &geometry->axis[AXIS_Y], *x = y + 1;
    const int64_t filters = job->direct->filters, counts[] = {rows, stretch->count};
    const int64_t in_steps[] = {y->stride * y->pitch, x->stride * x->pitch},
                  out_steps[] = {x->out * geometry->out_pitch, geometry->out_pitch};
    const int along = stretch->count >= MIN(rows, BAND_ROWS);
    struct gemm block = *job->whole;
    list_segments(geometry, stretch->reach, segments, &block);
    block.rows = counts[along], block.columns = filters, block.depth = geometry->taps * geometry->channels;
    block.a_stride = in_steps[along], block.out_stride = out_steps[along];
    for (int64_t line = 0; line < counts[!along]; line++) {
        const int64_t start = pixel * geometry->out_pitch + line * out_steps[!along];
        block.a = job->whole->a + stretch->image * geometry->image_pitch + line * in_steps[!along];
        block.out = job->whole->out + start, block.residual = optional_at(job->whole->residual, start);
        job->isa->multiply(&block);
    }
}

static void convolve_item(const void *context, int64_t item, struct worker *worker) {
    const struct convolving *job = context;
    const struct direct *direct = job->direct;
    const struct axis *y = &direct->geometry.axis[AXIS_Y], *x = y + 1;
    const int64_t piece = item % direct->pieces, band = item / direct->pieces % direct->bands,
                  plane = item / direct->pieces / direct->bands;
    const int64_t bottom = share_start(y->out, direct->bands, band + 1);
    for (int64_t top = share_start(y->out, direct->bands, band), rows; top < bottom; top += rows) {
        const struct reach first = axis_reach(y, top);
        for (rows = 1; top + rows < bottom; rows++) {
            const struct reach next = axis_reach(y, top + rows);
            if (next.first != first.first || next.end != first.end) break;
        }
        const int64_t row_start = (plane * y->out + top) * x->out,
                      end = row_start + share_start(x->out, direct->pieces, piece + 1);
        for (int64_t pixel = row_start + share_start(x->out, direct->pieces, piece); pixel < end;) {
            const struct stretch stretch = geometry_stretch(&direct->geometry, pixel, end);
            convolve_rectangle(job, &stretch, pixel, rows, worker->scratch);
            pixel += stretch.count;
        }
    }
}

void direct_run(const struct step *step, const struct launch *launch, const struct direct *direct,
                const struct gemm *whole) {
    team_run(step, launch, convolve_item, &(struct convolving){isa_of(step->task), direct, whole}, direct->items);
}
