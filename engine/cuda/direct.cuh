/* What direct.c passes to direct.cu. Height comes before width. */
struct fold_parameters {
    const void *from;
    void *to;
    unsigned count; /* of groups of channels */
    struct divisor groups, out[2];
    int stride[4]; /* of the input: image, channel, height, width */
    int in[2], step[2], before[2];
};

struct direct_parameters {
    struct addresses at;
    long long count;
    int channels, filters, groups;
    struct direct_axis {
        int in, out, size, stride, dilation, before;
    } axis[KERNEL_SPACE];
};
