#include "engine/stash/copies.h"
#include "engine/stash/line.h"
#include <string.h>

enum { PLACES = 8, LONGEST_RUN = 4, BAND = 1 << 14 };

/* Neighbours along one axis, at one of a tensor's places. A copy keeps those of some axis together. */
struct snippet {
    struct copy *copy;
    int place, count;
    float x[LONGEST_RUN];
    struct snippet *next; /* with the same hash */
};

struct run_index {
    struct snippet *by_first_element[UINT16_MAX + 1];
    unsigned dtypes; /* a bit for each that some tensor has */
    /* Room for a search: */
    double rounded[BAND + LONGEST_RUN];
    float x[BAND + LONGEST_RUN];
};

static uint16_t hash_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)(bits ^ bits >> 16);
}

static bool add_run(struct copies *copies, struct copy *copy, int place, struct line line, struct error *err) {
    struct snippet *run = POOL_NEW(&copies->pool, struct snippet, 1);
    double x[LONGEST_RUN];
    bool flat = line.count > 1;
    if (!run) return error_no_memory(err);
    if (!line_read(copy->tensor, line, x, err)) return false;
    *run = (struct snippet){copy, place, line.count};
    for (int i = 0; i < line.count; i++) run->x[i] = (float)x[i], flat &= x[i] == x[0];
    if (flat) return true;
    struct snippet **first = &copies->index->by_first_element[hash_of(run->x[0])];
    run->next = *first;
    *first = run;
    copy->sampled |= 1U << place;
    copies->index->dtypes |= 1U << copy->tensor->dtype;
    return true;
}

bool copies_add(struct copies *copies, struct copy *copy, struct error *err) {
    if (!copies->index && !(copies->index = POOL_NEW(&copies->pool, struct run_index, 1))) return error_no_memory(err);
    struct shape shape = shape_without_ones(&copy->tensor->shape);
    if (!shape.rank) return add_run(copies, copy, 0, (struct line){0, 1, 1}, err);
    for (int place = 0; place < PLACES; place++) {
        /* A diagonal crosses whatever was joined along any axis. */
        int64_t at[MAX_RANK], first = 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            at[axis] = (shape.dim[axis] - 1) * place / (PLACES - 1);
            first += at[axis] * step_along(&shape, axis);
        }
        for (int axis = 0; axis < shape.rank; axis++) {
            int64_t count = MIN(shape.dim[axis], LONGEST_RUN), step = step_along(&shape, axis);
            int64_t start = MIN(at[axis] / count * count, shape.dim[axis] - count);
            if (!add_run(copies, copy, place, (struct line){first + (start - at[axis]) * step, step, (int)count}, err))
                return false;
        }
    }
    return true;
}

/* For the runs of tensors of one type, to which the exporter rounded the parameter. */
static bool search_as(struct run_index *index, const struct stored *parameter, enum dtype dtype,
                      const struct copy **out, struct error *err) {
    enum { MOST_FOR_ONE = 256 }; /* a large parameter has any one number by chance */
    int64_t total = shape_elements(&parameter->shape);
    for (int64_t first = 0; first < total; first += BAND) {
        int64_t count = MIN(BAND + LONGEST_RUN, total - first);
        if (!stored_fetch(parameter, first, count, dtype, index->rounded, err)) return false;
        dtype_convert(DTYPE_F32, index->x, 1, dtype, index->rounded, 1, count);
        for (int64_t i = 0; i < MIN(count, BAND); i++)
            for (const struct snippet *run = index->by_first_element[hash_of(index->x[i])]; run; run = run->next) {
                if (run->x[0] != index->x[i] || i + run->count > count || (run->count == 1 && total > MOST_FOR_ONE) ||
                    memcmp(run->x, index->x + i, (size_t)run->count * sizeof *run->x) != 0)
                    continue;
                run->copy->found |= 1U << run->place;
                *out = run->copy;
            }
    }
    return true;
}

bool copies_search(struct copies *copies, const struct stored *parameter, const struct copy **out, struct error *err) {
    *out = NULL;
    for (enum dtype dtype = 0; copies->index && copies->index->dtypes >> dtype; dtype++)
        if (copies->index->dtypes >> dtype & 1 && !search_as(copies->index, parameter, dtype, out, err)) return false;
    return true;
}
