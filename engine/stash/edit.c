/* Reads and assigns slices of variables. */
#include "engine/base/host.h"
#include "engine/stash/mapping.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* As in NumPy: a range keeps its axis, and an index drops it. */
struct slice {
    int64_t start[MAX_RANK], step[MAX_RANK];
    struct shape counts; /* on every axis */
    struct shape shape;  /* of the result */
};

/* Leaves `number` alone where there is none. */
static bool parse_number(const char **at, int64_t *number) {
    char *end;
    long long parsed = strtoll(*at, &end, 10);
    bool found = end != *at;
    if (found) *number = MAX(MIN(parsed, MAX_ELEMENTS), -MAX_ELEMENTS);
    *at = end + strspn(end, " ");
    return found;
}

static int64_t clamp_bound(int64_t bound, int64_t extent, int64_t step) {
    int64_t lowest = step > 0 ? 0 : -1;
    return MAX(MIN(bound < 0 ? bound + extent : bound, extent + lowest), lowest);
}

static bool parse_axis(const char **at, int axis, int64_t extent, struct slice *slice, struct error *err) {
    int64_t start = 0, stop = 0, step = 1, count = 1;
    bool has_start = parse_number(at, &start);
    if (**at == ':') {
        ++*at;
        bool has_stop = parse_number(at, &stop);
        if (**at == ':') ++*at, parse_number(at, &step);
        if (step == 0) return error_set(err, ERR_INVALID, "a step cannot be 0");
        start = has_start ? clamp_bound(start, extent, step) : step > 0 ? 0 : extent - 1;
        stop = has_stop ? clamp_bound(stop, extent, step) : step > 0 ? extent : -1;
        count = CEIL_DIV(MAX(step > 0 ? stop - start : start - stop, 0), llabs(step));
        slice->shape.dim[slice->shape.rank++] = count;
    } else if (!has_start) {
        return error_set(err, ERR_INVALID, "expected an index or a range for each axis, as in 0:4,:");
    } else if (start < -extent || start >= extent) {
        return error_set(err, ERR_INVALID, "index %" PRId64 " is outside axis %d, of size %" PRId64, start, axis,
                         extent);
    } else if (start < 0) {
        start += extent;
    }
    slice->start[axis] = count ? start : 0;
    slice->step[axis] = count > 1 ? step : 1;
    slice->counts.dim[axis] = count;
    return true;
}

static bool parse_slice(const char *text, const struct shape *shape, struct slice *slice, struct error *err) {
    const char *at = text ? text + strspn(text, " ") : "";
    *slice = (struct slice){.step = {1}, .counts = {shape->rank, {1}}};
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *everything = ":";
        if (!parse_axis(*at ? &at : &everything, axis, shape->dim[axis], slice, err)) return false;
        if (*at && *at++ != ',') return error_set(err, ERR_INVALID, "unexpected '%c'", at[-1]);
    }
    return !*at || error_set(err, ERR_INVALID, "it has more axes than the shape %s", shape_text(shape).text);
}

/* The rows of a variable that a slice touches, in ascending order. */
struct selection {
    int tensor;
    struct source source;
    struct slice slice;
    int64_t lowest, spacing;
    struct tensor rows;
    struct strided view; /* the slice within `rows`, with all its axes */
};

static bool find_slice(const struct snapshot *snapshot, const char *name, const char *text, struct selection *out,
                       struct error *err) {
    out->tensor = origin_find(snapshot->schema->origin, name);
    if (out->tensor < 0 || snapshot->schema->entries[out->tensor].role == ROLE_UNUSED)
        return error_set(err, ERR_NOT_FOUND, "the model has no variable '%s'", name);
    out->source = snapshot_source(snapshot, out->tensor);
    return parse_slice(text, &out->source.shape, &out->slice, err) ||
           error_wrap(err, "slice '%s' of variable '%s'", text, name);
}

static bool allocate_rows(struct selection *selection, int64_t count, struct error *err) {
    const struct slice *slice = &selection->slice;
    struct shape shape = selection->source.shape;
    shape.dim[0] = count;
    selection->spacing = llabs(slice->step[0]);
    selection->lowest = slice->start[0] + MIN(slice->step[0], 0) * (slice->counts.dim[0] - 1);
    /* The rows, and the slice that is cut from them. */
    size_t bytes =
        (size_t)(shape_elements(&shape) + shape_elements(&slice->counts)) * dtype_size(selection->source.dtype);
    if (bytes > 2 << 20 && bytes > host_memory_available())
        return error_set(err, ERR_NO_MEMORY, "the slice does not fit in the memory that is available");
    return tensor_allocate(&selection->rows, selection->source.dtype, &shape, err);
}

/* Fills `rows` and `view` with `count` of the slice's rows, from its row `first`. */
static bool read_band(struct selection *selection, struct reader *reader, int64_t first, int64_t count,
                      struct error *err) {
    const struct slice *slice = &selection->slice;
    size_t row_bytes = paging_of(selection->source.dtype, &selection->source.shape).row_bytes;
    int64_t lowest = slice->start[0] + slice->step[0] * (slice->step[0] < 0 ? first + count - 1 : first);
    bool ok = true;
    for (int64_t i = 0, run = selection->spacing == 1 ? count : 1; ok && i < count; i += run)
        ok = reader_rows(reader, lowest + i * selection->spacing, run, (char *)selection->rows.data + i * row_bytes,
                         err);
    struct strided *view = &selection->view;
    *view = strided_of(&selection->rows);
    view->shape = slice->counts;
    view->shape.dim[0] = count;
    for (int axis = 0; axis < view->shape.rank && shape_elements(&view->shape); axis++) {
        int64_t start = axis ? slice->start[axis] : slice->step[0] < 0 ? count - 1 : 0;
        view->data = (char *)view->data + start * view->stride[axis] * (int64_t)dtype_size(view->dtype);
        view->stride[axis] *= axis ? slice->step[axis] : slice->step[0] / selection->spacing;
    }
    return ok;
}

static bool read_selection(struct selection *selection, struct error *err) {
    struct reader reader = {&selection->source};
    int64_t count = selection->slice.counts.dim[0];
    bool ok = allocate_rows(selection, count, err) && read_band(selection, &reader, 0, count, err);
    reader_close(&reader);
    return ok;
}

/* A page's worth of rows at a time, so that a column of a table needs no copy of the table. */
static bool copy_selection(struct selection *selection, struct tensor *out, struct error *err) {
    const struct source *source = &selection->source;
    int64_t count = selection->slice.counts.dim[0];
    int64_t band = MIN(count, INT64_C(1) << paging_of(source->dtype, &source->shape).shift);
    if (!allocate_rows(selection, band, err) || !tensor_allocate(out, source->dtype, &selection->slice.shape, err))
        return false;
    struct reader reader = {source};
    char *next = out->data;
    bool ok = true;
    for (int64_t first = 0; first < count; first += band) {
        if (!(ok = read_band(selection, &reader, first, MIN(band, count - first), err))) break;
        struct strided to = strided_packed(out->dtype, &selection->view.shape, NULL, next);
        strided_copy(&to, &selection->view);
        next += (size_t)shape_elements(&to.shape) * dtype_size(out->dtype);
    }
    reader_close(&reader);
    return ok;
}

bool snapshot_read(struct snapshot *snapshot, const char *name, const char *slice, struct tensor *out,
                   struct error *err) {
    struct selection selection = {0};
    *out = (struct tensor){0};
    bool ok = find_slice(snapshot, name, slice, &selection, err) && copy_selection(&selection, out, err);
    if (!ok) tensor_free(out);
    tensor_free(&selection.rows);
    return ok;
}

static bool check_value(const struct selection *selection, const char *name, const struct tensor *value,
                        struct error *err) {
    if (!dtype_widens(value->dtype, selection->source.dtype))
        return error_set(err, ERR_INVALID, "variable '%s' has type %s, but the value has %s", name,
                         dtype_name(selection->source.dtype), dtype_name(value->dtype));
    return shape_equal(&value->shape, &selection->slice.shape) ||
           shape_equal(&value->shape, &selection->slice.counts) ||
           error_set(err, ERR_INVALID, "that slice of variable '%s' has shape %s, but the value has %s", name,
                     shape_text(&selection->slice.shape).text, shape_text(&value->shape).text);
}

/* A new snapshot, in which the selection's rows replace those that they were read from. */
static bool put_back(struct snapshot *from, const struct selection *selection, struct snapshot **out,
                     struct error *err) {
    const struct source *old = &selection->source;
    struct stored changed = {.dtype = old->dtype, .shape = selection->rows.shape, .bytes = selection->rows.data};
    int64_t count = selection->slice.counts.dim[0], *rows = calloc((size_t)count + 1, sizeof *rows);
    bool in_rows = old->resident && old->shape.rank; /* otherwise a scalar, or a pinned tensor */
    char *whole = in_rows ? NULL : malloc(source_bytes(old) + 1);
    struct source *sources = snapshot_sources(from);
    bool ok = (rows && sources && (in_rows || whole)) || error_no_memory(err);
    for (int64_t i = 0; ok && i < count; i++) rows[i] = selection->lowest + i * selection->spacing;
    if (ok && in_rows) {
        sources[selection->tensor].stored = &changed;
        sources[selection->tensor].rows = rows;
    } else if (ok && (ok = source_read(old, whole, NULL, err))) {
        size_t row_bytes = paging_of(old->dtype, &old->shape).row_bytes;
        for (int64_t i = 0; i < count && row_bytes; i++)
            memcpy(whole + rows[i] * row_bytes, (char *)selection->rows.data + i * row_bytes, row_bytes);
        changed = (struct stored){.dtype = old->dtype, .shape = old->shape, .bytes = whole};
        sources[selection->tensor] = source_of(&changed);
    }
    ok = ok && snapshot_derive(from, sources, false, out, err);
    free(sources);
    free(rows);
    free(whole);
    return ok;
}

bool snapshot_assign(struct snapshot *from, const char *name, const char *slice, const struct tensor *value,
                     struct snapshot **out, struct error *err) {
    struct selection selection = {0};
    *out = NULL;
    bool ok = find_slice(from, name, slice, &selection, err) && check_value(&selection, name, value, err) &&
              read_selection(&selection, err);
    if (ok) {
        struct strided given = strided_packed(value->dtype, &selection.slice.counts, NULL, value->data);
        strided_copy(&selection.view, &given);
        ok = put_back(from, &selection, out, err);
    }
    tensor_free(&selection.rows);
    return ok;
}
