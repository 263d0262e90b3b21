/* SORT of FP32 rows. An element and its position make one 64-bit key. Keys that may yet be among the first gather in a
 * list, which is cut back whenever it fills, and the last that survives then lets most of the row be skipped. */
#include "engine/cpu/kernels.h"
#include <math.h>
#include <string.h>

enum { STRETCH = 32, FEW = 16 };

static bool accepts(const struct device *device, const struct node *node) {
    (void)device;
    return node->inputs[0]->dtype == DTYPE_F32;
}

static int64_t row_length(const struct step *step) { return step->in[0].shape.dim[step->in[0].shape.rank - 1]; }
static int64_t list_room(const struct step *step) { return MIN(2 * step->as->sort.count + STRETCH, row_length(step)); }

static bool plan(struct step *step, struct error *err) {
    if (row_length(step) > UINT32_MAX) return error_set(err, ERR_TOO_LARGE, "a row is too long to sort");
    if (!share_plan(step, sizeof(struct share),
                    (double)shape_elements(&step->in[0].shape) + 30 * (double)shape_elements(&step->out.shape), err))
        return false;
    share_scratch(step, 0, 2 * sizeof(uint64_t) * (size_t)list_room(step));
    return true;
}

static inline uint64_t key_of(float x, uint32_t flip, int64_t position) {
    uint32_t bits;
    x += 0.0F; /* -0 becomes 0 */
    memcpy(&bits, &x, sizeof bits);
    bits = isnan(x) ? UINT32_MAX : bits ^ (-(bits >> 31) | 1U << 31);
    return (uint64_t)(bits ^ flip) << 32 | (uint64_t)position;
}

/* Keeps a short list in order, with no branch on the data. */
static inline void insert(uint64_t list[], int64_t count, uint64_t key) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t held = list[i];
        list[i] = MIN(held, key), key = MAX(held, key);
    }
}

/* By the elements' bits alone: equal ones are in order of position already, and stay so. */
static void sort_keys(uint64_t keys[], uint64_t spare[], int64_t count) {
    uint32_t starts[4][256] = {0};
    for (int64_t i = 0; i < count; i++)
        for (int digit = 0; digit < 4; digit++) starts[digit][keys[i] >> (32 + 8 * digit) & 255]++;
    for (uint32_t value = 0, totals[4] = {0}; value < 256; value++)
        for (int digit = 0; digit < 4; digit++) {
            totals[digit] += starts[digit][value];
            starts[digit][value] = totals[digit] - starts[digit][value];
        }
    for (int digit = 0; digit < 4; digit++) {
        const uint64_t *from = digit % 2 ? spare : keys;
        uint64_t *to = digit % 2 ? keys : spare;
        for (int64_t i = 0; i < count; i++) to[starts[digit][from[i] >> (32 + 8 * digit) & 255]++] = from[i];
    }
}

/* Whether a whole stretch is no better than `bound`. With a NaN on either side it may be. */
static inline bool is_beaten(const float *x, float bound, float sign) {
    int beaten = 1;
#pragma omp simd reduction(& : beaten)
    for (int i = 0; i < STRETCH; i++) beaten &= x[i] * sign >= bound * sign;
    return beaten;
}

static void sort_row(const struct step *step, const float *x, uint64_t list[], int64_t out[]) {
    const int64_t length = row_length(step), count = step->as->sort.count, room = list_room(step);
    const uint32_t flip = step->as->sort.descending ? UINT32_MAX : 0;
    uint64_t last = UINT64_MAX; /* no later key can count, unless it is below this */
    int64_t listed = 0;
    if (count <= FEW) memset(list, 0xff, sizeof *list * (size_t)count);
    for (int64_t first = 0; first < length; first += STRETCH) {
        const int64_t end = MIN(first + STRETCH, length);
        if (last != UINT64_MAX && end - first == STRETCH && is_beaten(x + first, x[(uint32_t)last], flip ? -1 : 1))
            continue;
        if (count > FEW && listed + end - first > room) {
            sort_keys(list, list + room, listed);
            listed = count, last = list[count - 1];
        }
        for (int64_t i = first; i < end; i++) {
            const uint64_t key = key_of(x[i], flip, i);
            if (count > FEW)
                list[listed] = key, listed += key < last;
            else if (key < last || first == 0)
                insert(list, count, key);
        }
        if (count <= FEW) last = list[count - 1];
    }
    if (count > FEW) sort_keys(list, list + room, listed);
    for (int64_t i = 0; i < count; i++) out[i] = (uint32_t)list[i];
}

static void sort_span(const void *context, int64_t first, int64_t end, struct worker *worker) {
    const struct step *step = ((const struct execution *)context)->step;
    const struct launch *launch = ((const struct execution *)context)->launch;
    for (int64_t row = first; row < end; row++)
        sort_row(step, (const float *)launch->in[0] + row * row_length(step), worker->scratch,
                 (int64_t *)launch->out + row * step->as->sort.count);
}

static bool run(const struct step *step, const struct launch *launch, struct error *err) {
    (void)err;
    team_split(step, launch, sort_span, &(struct execution){step, launch},
               shape_span(&step->out.shape, 0, step->out.shape.rank - 1));
    return true;
}

const struct kernel cpu_sort = {
    .name = "sort", .op = OP_SORT, .accepts = accepts, .plan = plan, .release_step = share_release, .run = run};
