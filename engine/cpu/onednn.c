#include "engine/cpu/onednn.h"
#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

/* A description of memory is a handle in version 3 and a structure in version 2. */
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t description;
#define DESCRIPTION(held) (held)
#define describe_by_tag dnnl_memory_desc_create_with_tag
#define forget_description(held) ((held) ? (void)dnnl_memory_desc_destroy(held) : (void)0)
#else
typedef const dnnl_memory_desc_t *description;
#define DESCRIPTION(held) (&(held))
#define describe_by_tag dnnl_memory_desc_init_by_tag
#define forget_description(held) ((void)0)
#endif

struct onednn_conv {
    struct onednn_problem problem;
    dnnl_engine_t engine;
    dnnl_primitive_desc_t choice;
    dnnl_primitive_t primitive;
};

/* Makes the call unless an earlier one, whose result is in `status`, has failed. */
#define THEN(call) (status = status == dnnl_success ? (call) : status)

static bool report(dnnl_status_t status, const char *doing, struct error *err) {
    if (status == dnnl_success) return true;
    return error_set(err, status == dnnl_out_of_memory ? ERR_NO_MEMORY : ERR_DEVICE, "oneDNN could not %s: %s", doing,
                     dnnl_status2str(status));
}

/* oneDNN takes its number of threads from the calling thread's OpenMP setting. */
static void stay_on_this_thread(void) { omp_set_num_threads(1); }

static description query(const struct onednn_conv *conv, dnnl_query_t what, int index) {
    return dnnl_primitive_desc_query_md(conv->choice, what, index);
}

static dnnl_status_t describe_image(dnnl_memory_desc_t *out, const struct shape *shape) {
    static const dnnl_format_tag_t tags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    dnnl_dims_t dims = {0};
    memcpy(dims, shape->dim, sizeof shape->dim);
    return describe_by_tag(out, shape->rank, dims, dnnl_f32, tags[shape->rank - 3]);
}

static dnnl_status_t describe_filters(dnnl_memory_desc_t *out, const struct onednn_problem *problem, bool row_major) {
    static const dnnl_format_tag_t tags[] = {dnnl_goiw, dnnl_goihw, dnnl_goidhw};
    const struct shape *shape = &problem->filters;
    dnnl_dims_t dims = {problem->groups};
    memcpy(dims + 1, shape->dim, sizeof shape->dim);
    dims[1] /= problem->groups;
    return describe_by_tag(out, shape->rank + 1, dims, dnnl_f32,
                           row_major ? tags[shape->rank - 3] : dnnl_format_tag_any);
}

static dnnl_status_t choose(struct onednn_conv *conv, description image, description filters, description bias,
                            description out, const_dnnl_primitive_attr_t attributes) {
    const struct window *window = &conv->problem.window;
    dnnl_dims_t strides = {0}, gaps = {0}, before = {0}, after = {0};
    for (int i = 0; i < conv->problem.image.rank - 2; i++) {
        strides[i] = window->stride[i], gaps[i] = window->dilation[i] - 1;
        before[i] = window->before[i], after[i] = window->after[i];
    }
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_convolution_forward_primitive_desc_create(&conv->choice, conv->engine, dnnl_forward_inference,
                                                          dnnl_convolution_direct, image, filters, bias, out, strides,
                                                          gaps, before, after, attributes);
#else
    dnnl_convolution_desc_t operation;
    dnnl_status_t status =
        dnnl_dilated_convolution_forward_desc_init(&operation, dnnl_forward_inference, dnnl_convolution_direct, image,
                                                   filters, bias, out, strides, gaps, before, after);
    return THEN(dnnl_primitive_desc_create(&conv->choice, &operation, attributes, conv->engine, NULL));
#endif
}

bool onednn_create(const struct onednn_problem *problem, const struct onednn_conv *like, struct onednn_conv **out,
                   struct error *err) {
    struct onednn_conv *conv = *out = calloc(1, sizeof *conv);
    if (!conv) return error_no_memory(err);
    conv->problem = *problem;
    dnnl_memory_desc_t image = {0}, filters = {0}, bias = {0}, result = {0};
    dnnl_primitive_attr_t attributes = NULL;
    stay_on_this_thread();
    dnnl_status_t status = dnnl_engine_create(&conv->engine, dnnl_cpu, 0);
    THEN(describe_image(&image, &problem->image));
    THEN(describe_image(&result, &problem->out));
    THEN(describe_filters(&filters, problem, false));
    THEN(describe_by_tag(&bias, 1, (dnnl_dims_t){problem->filters.dim[0]}, dnnl_f32, dnnl_a));
    THEN(dnnl_primitive_attr_create(&attributes));
    THEN(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    /* The default comes from the environment, which may allow BF16 in place of FP32. */
    THEN(dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
    THEN(choose(conv, DESCRIPTION(image), like ? query(like, dnnl_query_weights_md, 0) : DESCRIPTION(filters),
                problem->biased ? DESCRIPTION(bias) : NULL, DESCRIPTION(result), attributes));
    if (like) THEN(dnnl_primitive_create(&conv->primitive, conv->choice));
    if (attributes) dnnl_primitive_attr_destroy(attributes);
    forget_description(image), forget_description(filters), forget_description(bias), forget_description(result);
    if (status != dnnl_success) onednn_destroy(conv), *out = NULL;
    return report(status, "create a convolution", err);
}

void onednn_destroy(struct onednn_conv *conv) {
    if (!conv) return;
    if (conv->primitive) dnnl_primitive_destroy(conv->primitive);
    if (conv->choice) dnnl_primitive_desc_destroy(conv->choice);
    if (conv->engine) dnnl_engine_destroy(conv->engine);
    free(conv);
}

bool onednn_is_tuned(const struct onednn_conv *conv) {
    const char *name = "";
    dnnl_primitive_desc_query(conv->choice, dnnl_query_impl_info_str, 0, (void *)&name);
    return strncmp(name, "jit", 3) == 0 || strncmp(name, "brg", 3) == 0;
}

size_t onednn_filter_bytes(const struct onednn_conv *conv) {
    return dnnl_memory_desc_get_size(query(conv, dnnl_query_weights_md, 0));
}

size_t onednn_scratch_bytes(const struct onednn_conv *conv) {
    return dnnl_memory_desc_get_size(query(conv, dnnl_query_scratchpad_md, 0));
}

struct argument {
    int role;
    description layout;
    const void *data; /* NULL leaves it out */
};

static dnnl_status_t execute(const_dnnl_primitive_t primitive, dnnl_engine_t engine, const struct argument arguments[],
                             int count) {
    enum { MOST_ARGUMENTS = 5 };
    dnnl_exec_arg_t bound[MOST_ARGUMENTS];
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    int made = 0;
    for (const struct argument *at = arguments; at < arguments + count; at++)
        if (at->data &&
            THEN(dnnl_memory_create(&bound[made].memory, at->layout, engine, (void *)at->data)) == dnnl_success)
            bound[made++].arg = at->role;
    THEN(dnnl_primitive_execute(primitive, stream, made, bound));
    THEN(dnnl_stream_wait(stream));
    while (made > 0) dnnl_memory_destroy(bound[--made].memory);
    if (stream) dnnl_stream_destroy(stream);
    return status;
}

bool onednn_pack(const struct onednn_conv *conv, const float *filters, void *packed, struct error *err) {
    dnnl_memory_desc_t plain = {0};
    dnnl_primitive_desc_t choice = NULL;
    dnnl_primitive_t reorder = NULL;
    stay_on_this_thread();
    dnnl_status_t status = describe_filters(&plain, &conv->problem, true);
    const struct argument arguments[] = {{DNNL_ARG_FROM, DESCRIPTION(plain), filters},
                                         {DNNL_ARG_TO, query(conv, dnnl_query_weights_md, 0), packed}};
    THEN(dnnl_reorder_primitive_desc_create(&choice, arguments[0].layout, conv->engine, arguments[1].layout,
                                            conv->engine, NULL));
    THEN(dnnl_primitive_create(&reorder, choice));
    THEN(execute(reorder, conv->engine, arguments, COUNT(arguments)));
    if (reorder) dnnl_primitive_destroy(reorder);
    if (choice) dnnl_primitive_desc_destroy(choice);
    forget_description(plain);
    return report(status, "pack filters", err);
}

bool onednn_run(const struct onednn_conv *conv, const void *const in[], void *out, void *scratch, struct error *err) {
    const struct argument arguments[] = {{DNNL_ARG_SRC, query(conv, dnnl_query_src_md, 0), in[LAYER_X]},
                                         {DNNL_ARG_WEIGHTS, query(conv, dnnl_query_weights_md, 0), in[LAYER_WEIGHT]},
                                         {DNNL_ARG_BIAS, query(conv, dnnl_query_weights_md, 1), in[LAYER_BIAS]},
                                         {DNNL_ARG_DST, query(conv, dnnl_query_dst_md, 0), out},
                                         {DNNL_ARG_SCRATCHPAD, query(conv, dnnl_query_scratchpad_md, 0), scratch}};
    stay_on_this_thread();
    return report(execute(conv->primitive, conv->engine, arguments, COUNT(arguments)), "run a convolution", err);
}
