#include "engine/import/onnx/operators/window.h"

enum automatic automatic_padding(const struct step *step) {
    return choice_attribute(step, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

int space_of(const struct step *step, const struct node *x) {
    int space = rank_of(x) - 2;
    if (space > MAX_SPACE) UNSUPPORTED(step->graph, "it has more than %d spatial axes", MAX_SPACE);
    return REQUIRE(step->graph, space >= 1, "the input needs axes for the batch, the channels and space") ? space : 0;
}

struct list spatial_attribute(const struct step *step, const char *name, int count, int64_t least) {
    struct list list = list_attribute(step, name);
    bool valid = !list.count || list.count == count;
    for (int i = 0; i < list.count; i++) valid &= list.at[i] >= least && list.at[i] <= INT32_MAX;
    if (!REQUIRE(step->graph, valid, "attribute '%s' needs %d entries of at least %d", name, count, (int)least) ||
        !list.count)
        for (int i = 0; i < count; i++) list.at[i] = least;
    return list;
}

struct window window_attributes(const struct step *step, int space, const int64_t size[]) {
    struct list kernel = spatial_attribute(step, "kernel_shape", space, 1);
    struct list strides = spatial_attribute(step, "strides", space, 1);
    struct list dilations = spatial_attribute(step, "dilations", space, 1);
    struct list pads = spatial_attribute(step, "pads", 2 * space, 0);
    if (!size && !kernel.count) graph_fail(step->graph, ERR_INVALID, "attribute 'kernel_shape' is missing");
    struct window window = {0};
    for (int i = 0; i < space; i++) {
        if (size && kernel.count)
            graph_require(step->graph, size[i], RELATION_EQUAL, kernel.at[i], "the kernel's size");
        window.size[i] = size && !kernel.count ? size[i] : kernel.at[i];
        if (window.size[i] < 1 || window.size[i] > INT32_MAX) {
            UNSUPPORTED(step->graph, "the kernel's size must be fixed and positive");
            window.size[i] = 1;
        }
        window.stride[i] = strides.at[i], window.dilation[i] = dilations.at[i];
        window.before[i] = pads.at[i], window.after[i] = pads.at[space + i];
    }
    return window;
}

struct window window_over(const struct step *step, const struct node *x, const int64_t size[]) {
    int space = space_of(step, x);
    struct window window = window_attributes(step, space, size);
    enum automatic automatic = automatic_padding(step);
    if (automatic == AUTO_VALID)
        for (int i = 0; i < space; i++) window.before[i] = window.after[i] = 0;
    else if (space && automatic != AUTO_NONE)
        pad_to_same(step->dims, &window, x, automatic == AUTO_SAME_UPPER);
    return window;
}
