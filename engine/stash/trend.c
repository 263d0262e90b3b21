#include "engine/stash/trend.h"
#include "engine/stash/line.h"
#include <math.h>

/* One way to compare: along an axis of the tensor, seen as a vector or a matrix, which may be the parameter's
 * transpose. */
struct direction {
    struct shape shape;
    int axis;
    bool transposed;
};

enum { MOST_DIRECTIONS = 4 };

static int list_directions(const struct stored *tensor, struct direction out[MOST_DIRECTIONS]) {
    struct shape shape = shape_without_ones(&tensor->shape);
    int count = shape.rank == 2 ? 4 : shape.rank > 2 ? 2 : 1;
    shape = shape.rank < 2 ? SHAPE(shape_elements(&shape)) : SHAPE(shape.dim[0], step_along(&shape, 0));
    for (int i = 0; i < count; i++) out[i] = (struct direction){shape, i % 2, i >= 2};
    return count;
}

/* Where the parameter has the elements of a line of the tensor. */
static struct line counterpart(const struct direction *direction, struct line line) {
    const int64_t *dim = direction->shape.dim;
    if (!direction->transposed) return line;
    return (struct line){line.first % dim[1] * dim[0] + line.first / dim[1], direction->axis ? dim[0] : 1, line.count};
}

static void take_magnitudes(double x[], int count) {
    for (int i = 0; i < count; i++) x[i] = fabs(x[i]);
}

/* Whether y is a rising or a falling function of x. */
static bool keeps_order(const double y[], const double x[], int count) {
    bool rises = false, falls = false;
    for (int i = 0; i < count; i++) {
        if (isnan(x[i]) || isnan(y[i])) return false;
        for (int j = 0; j < count; j++) {
            rises |= y[i] > y[j] && x[i] >= x[j];
            falls |= y[i] > y[j] && x[i] <= x[j];
        }
    }
    return !(rises && falls);
}

/* The number of ways to arrange the values, of which two are in order. */
static double odds_of_order(const double y[], int count) {
    double ways = 1;
    for (int i = 0; i < count; i++) {
        int equal = 1;
        for (int j = 0; j < i; j++) equal += y[j] == y[i];
        ways *= (double)(i + 1) / equal;
    }
    return MAX(ways / 2, 1);
}

static bool odds_along(const struct direction *direction, const struct stored *tensor, const struct stored *parameter,
                       double *odds, struct error *err) {
    const struct shape *shape = &direction->shape;
    int lines = (int)MIN(LINES, shape_elements(shape) / MIN(shape->dim[direction->axis], LONGEST_LINE));
    *odds = 1;
    for (int i = 0; *odds && i < lines; i++) {
        struct line line = line_along(shape, direction->axis, LONGEST_LINE, i, lines);
        double x[LONGEST_LINE], y[LONGEST_LINE];
        if (!line_read(tensor, line, y, err) || !line_read(parameter, counterpart(direction, line), x, err))
            return false;
        bool follows = keeps_order(y, x, line.count);
        take_magnitudes(x, line.count);
        *odds *= follows || keeps_order(y, x, line.count) ? odds_of_order(y, line.count) : 0;
    }
    return true;
}

bool trend_odds(const struct stored *tensor, const struct stored *parameter, double *odds, struct error *err) {
    struct direction directions[MOST_DIRECTIONS];
    struct shape other = shape_without_ones(&parameter->shape);
    *odds = 0;
    for (int i = 0, count = list_directions(tensor, directions); i < count; i++) {
        double along = 0;
        bool fits = !directions[i].transposed || (other.rank == 2 && other.dim[1] == directions[i].shape.dim[0]);
        if (fits && !odds_along(&directions[i], tensor, parameter, &along, err)) return false;
        *odds = MAX(*odds, along);
    }
    return true;
}

/* A bit for each step of a tensor's first line that goes up, and for each that goes down. Parameters are filed by
 * these, so that a constant is not compared with every one of its size. */
struct turns {
    uint32_t ups, downs;
};

struct group {
    struct member {
        int parameter;
        struct turns turns;
    } * members;
    int count;
};

static struct turns turns_of(const double x[], int count) {
    struct turns turns = {0};
    for (int i = 1; i < count; i++) {
        turns.ups |= (uint32_t)(x[i] > x[i - 1]) << i;
        turns.downs |= (uint32_t)(x[i] < x[i - 1]) << i;
    }
    return turns;
}

/* A function may level a step, but has to keep all the others or reverse them all. */
static bool may_follow(struct turns y, struct turns x) {
    return (!(y.ups & ~x.ups) && !(y.downs & ~x.downs)) || (!(y.ups & ~x.downs) && !(y.downs & ~x.ups));
}

/* The key of those of a group that have just these turns, or the reverse. */
static struct digest narrowed(struct digest key, struct turns turns) {
    digest_add_number(&key, MAX(turns.ups, turns.downs));
    return key;
}

static struct group *group_for(struct trends *trends, struct digest key) {
    struct group *group = digest_table_find(&trends->groups, key);
    if (group) return group;
    group = POOL_NEW(&trends->pool, struct group, 1);
    return group && digest_table_put(&trends->groups, key, group) ? group : NULL;
}

static bool join(struct trends *trends, struct digest key, struct member member) {
    struct group *group = group_for(trends, key);
    return group && POOL_APPEND(&trends->pool, group->members, group->count, member);
}

/* Files every parameter of that many elements by one line, unless that has been done. */
static bool file_parameters(struct trends *trends, int64_t elements, struct line line, struct digest *key,
                            struct error *err) {
    *key = digest_of((int64_t[]){elements, line.step, line.count}, 3 * sizeof(int64_t));
    if (digest_table_find(&trends->groups, *key)) return true;
    if (!group_for(trends, *key)) return error_no_memory(err);
    for (int i = 0; i < trends->parameters->item_count; i++) {
        const struct stored *parameter = &trends->parameters->items[i].stored;
        double x[LONGEST_LINE];
        if (shape_elements(&parameter->shape) != elements) continue;
        if (!line_read(parameter, line, x, err)) return false;
        for (int pass = 0; pass < 2; pass++, take_magnitudes(x, line.count)) {
            struct member member = {i, turns_of(x, line.count)};
            if (!join(trends, *key, member) || !join(trends, narrowed(*key, member.turns), member))
                return error_no_memory(err);
        }
    }
    return true;
}

bool trends_shortlist(struct trends *trends, const struct stored *tensor, const int **out, int *count,
                      struct error *err) {
    struct direction directions[MOST_DIRECTIONS];
    int *list = NULL;
    *count = 0;
    pool_free(&trends->shortlist);
    for (int i = 0, ways = list_directions(tensor, directions); i < ways; i++) {
        struct line line = line_along(&directions[i].shape, directions[i].axis, LONGEST_LINE, 0, 1);
        double y[LONGEST_LINE];
        struct digest key;
        if (!line_read(tensor, line, y, err) ||
            !file_parameters(trends, shape_elements(&tensor->shape), counterpart(&directions[i], line), &key, err))
            return false;
        struct turns turns = turns_of(y, line.count);
        bool has_level_step = __builtin_popcount(turns.ups | turns.downs) < line.count - 1;
        const struct group *group = digest_table_find(&trends->groups, has_level_step ? key : narrowed(key, turns));
        for (int j = 0; group && j < group->count; j++)
            if (may_follow(turns, group->members[j].turns) &&
                !POOL_APPEND(&trends->shortlist, list, *count, group->members[j].parameter))
                return error_no_memory(err);
    }
    *out = list;
    return true;
}

void trends_free(struct trends *trends) {
    digest_table_free(&trends->groups);
    pool_free(&trends->pool);
    pool_free(&trends->shortlist);
}
