/* Makes a variable's first value. It follows from the seed and the variable's name alone, so every start and every
 * replica has the same weights. The distributions are OneFlow's, and the draws are not. */
#include "engine/base/host.h"
#include "engine/base/pace.h"
#include "engine/import/oneflow/model.h"
#include <math.h>
#include <string.h>

/* Each element is offset + scale * what the law gives. */
struct recipe {
    enum law { LAW_CONSTANT, LAW_UNIFORM, LAW_WHOLE_UNIFORM, LAW_NORMAL, LAW_TRUNCATED, LAW_RANGE } law;
    double offset, scale;
    int axis;
};

static double number(const json_t *conf, const char *name, double fallback) {
    return real_of(field(conf, name), fallback);
}

/* Weights are [out, in], [out, in, window...] or, with the channels last, [out, window..., in]. */
static double fan_of(const json_t *conf, const struct shape *shape) {
    bool last = !strcmp(text_field(conf, "data_format", ""), "channels_last");
    double count = (double)shape_elements(shape), in = count, out = count;
    if (shape->rank > 1) in /= (double)shape->dim[0], out /= (double)shape->dim[last ? shape->rank - 1 : 1];
    const char *norm = text_field(conf, "variance_norm", "kFanIn");
    return !strcmp(norm, "kFanIn") ? in : !strcmp(norm, "kFanOut") ? out : (in + out) / 2;
}

static struct recipe with_variance(const char *distribution, double variance) {
    const double truncated_deviation = 0.87962566103423978; /* of a unit normal, cut at -2 and 2 */
    if (!strcmp(distribution, "kRandomUniform"))
        return (struct recipe){LAW_UNIFORM, -sqrt(3 * variance), 2 * sqrt(3 * variance)};
    if (!strcmp(distribution, "kRandomNormal")) return (struct recipe){LAW_NORMAL, 0, sqrt(variance)};
    return (struct recipe){LAW_TRUNCATED, 0, sqrt(variance) / truncated_deviation};
}

static bool choose_recipe(const json_t *initializer, const struct shape *shape, struct recipe *out, struct error *err) {
    const json_t *conf;
#define IS(kind) (conf = field(initializer, kind "_conf"))
    if (IS("constant") || IS("constant_int"))
        *out = (struct recipe){LAW_CONSTANT, number(conf, "value", 0)};
    else if (IS("random_uniform"))
        *out = (struct recipe){LAW_UNIFORM, number(conf, "min", 0), number(conf, "max", 1) - number(conf, "min", 0)};
    else if (IS("random_uniform_int"))
        *out =
            (struct recipe){LAW_WHOLE_UNIFORM, number(conf, "min", 0), number(conf, "max", 1) - number(conf, "min", 0)};
    else if (IS("random_normal"))
        *out = (struct recipe){LAW_NORMAL, number(conf, "mean", 0), number(conf, "std", 1)};
    else if (IS("truncated_normal"))
        *out = (struct recipe){LAW_TRUNCATED, number(conf, "mean", 0), number(conf, "std", 0.05)};
    else if (IS("xavier"))
        *out = with_variance("kRandomUniform", 1 / fan_of(conf, shape));
    else if (IS("msra"))
        *out = with_variance("kRandomNormal", 2 / fan_of(conf, shape));
    else if (IS("variance_scaling"))
        *out = with_variance(text_field(conf, "distribution", "kRandomUniform"),
                             number(conf, "scale", 1) / fan_of(conf, shape));
    else if (IS("range") || IS("int_range"))
        *out = (struct recipe){LAW_RANGE, number(conf, "start", 0), number(conf, "stride", 1)};
    else
        return error_set(err, ERR_INVALID, "its file is missing, and it has no initializer");
#undef IS
    if (out->law != LAW_RANGE) return true;
    double axis = number(conf, "axis", -1);
    if (axis < -shape->rank || axis >= shape->rank)
        return error_set(err, ERR_INVALID, "its initializer's axis is out of range");
    out->axis = (int)axis + (axis < 0 ? shape->rank : 0);
    return true;
}

/* From 0 up to 1. The state is a counter, and its hash is the draw. */
static double draw_uniform(struct digest *state) {
    state->low++;
    return (double)(digest_of(state, sizeof *state).low >> 11) * 0x1p-53;
}

static double draw_normal(struct digest *state, double limit) {
    for (;;) {
        double radius = sqrt(-2 * log1p(-draw_uniform(state))), value = radius * cos(2 * M_PI * draw_uniform(state));
        if (fabs(value) <= limit) return value;
    }
}

static double draw(const struct recipe *recipe, const struct shape *shape, int64_t index, struct digest *state) {
    switch (recipe->law) {
    case LAW_UNIFORM: return recipe->scale * draw_uniform(state);
    case LAW_WHOLE_UNIFORM: return floor(recipe->scale * draw_uniform(state));
    case LAW_NORMAL: return recipe->scale * draw_normal(state, INFINITY);
    case LAW_TRUNCATED: return recipe->scale * draw_normal(state, 2);
    case LAW_RANGE: {
        int64_t position = index / shape_span(shape, recipe->axis + 1, shape->rank) % shape->dim[recipe->axis];
        return recipe->scale * (double)position;
    }
    default: return 0;
    }
}

bool flow_initialize(const json_t *variable, int64_t seed, struct pool *pool, struct stored *stored,
                     struct error *err) {
    struct recipe recipe = {0};
    if (!choose_recipe(field(variable, "initializer"), &stored->shape, &recipe, err)) return false;
    int64_t count = shape_elements(&stored->shape);
    size_t size = dtype_size(stored->dtype);
    char *elements =
        (size_t)count * size < host_memory_available() / 2 ? pool_allocate(pool, (size_t)count + 1, size) : NULL;
    if (!(stored->bytes = elements)) return error_no_memory(err);
    struct digest state = digest_of_text(stored->name);
    digest_add_number(&state, seed);
    digest_add_number(&state, json_integer_value(field(variable, "random_seed")));
    for (int64_t i = 0; i < count; i++) {
        double value = recipe.offset + draw(&recipe, &stored->shape, i, &state);
        dtype_convert(stored->dtype, elements + (size_t)i * size, 1, DTYPE_F64, &value, 1, 1);
        if (i % 4096 == 0) pace();
    }
    return true;
}
