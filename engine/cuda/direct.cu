/* Given T, and for folding CHANNELS, BLOCK_HEIGHT, BLOCK_WIDTH and GROUP. */
#ifdef GROUP
/* A thread gathers one group of a folded pixel's channels, which run over the input's channels, then the block. */
KERNEL(fold, fold_parameters, 256) {
    const U32 position = blockIdx.x * blockDim.x + threadIdx.x;
    U32 image = position;
    const int first = split(image, p.groups) * GROUP;
    const int left = split(image, p.out[1]) * p.step[1] - p.before[1];
    const int top = split(image, p.out[0]) * p.step[0] - p.before[0];
    await_previous();
    if (position >= p.count) return;
    T values[GROUP];
    UNROLL for (int i = 0; i < GROUP; i++) {
        const int at = first + i, channel = at / (BLOCK_HEIGHT * BLOCK_WIDTH);
        const int y = top + at / BLOCK_WIDTH % BLOCK_HEIGHT, x = left + at % BLOCK_WIDTH;
        const bool inside = channel < CHANNELS && (U32)y < (U32)p.in[0] && (U32)x < (U32)p.in[1];
        values[i] = T();
        if (inside)
            values[i] =
                ((const T *)
                     p.from)[(int)image * p.stride[0] + channel * p.stride[1] + y * p.stride[2] + x * p.stride[3]];
    }
    store<T>(p.to, (I64)position * GROUP, values);
}
#else
/* A thread makes one element. */
KERNEL(direct_convolution, direct_parameters, 256) {
    const I64 position = (I64)blockIdx.x * blockDim.x + threadIdx.x;
    await_previous();
    if (position >= p.count) return;
    const int filter = (int)(position % p.filters), depth = p.channels / p.groups;
    I64 image = position / p.filters;
    int corner[KERNEL_SPACE], taps = 1;
    UNROLL for (int i = KERNEL_SPACE - 1; i >= 0; i--) {
        corner[i] = (int)(image % p.axis[i].out) * p.axis[i].stride - p.axis[i].before;
        image /= p.axis[i].out, taps *= p.axis[i].size;
    }
    const T *const *in = (const T *const *)p.at.in;
    float sum = (in[2] ? widen(in[2][filter]) : 0) + (in[3] ? widen(in[3][position]) : 0);
    for (int tap = 0; tap < taps; tap++) {
        I64 pixel = image;
        bool inside = true;
        int span = taps;
        UNROLL for (int i = 0; i < KERNEL_SPACE; i++) {
            span /= p.axis[i].size;
            const int at = corner[i] + tap / span % p.axis[i].size * p.axis[i].dilation;
            inside &= at >= 0 && at < p.axis[i].in;
            pixel = pixel * p.axis[i].in + at;
        }
        if (!inside) continue;
        const T *x = in[0] + pixel * p.channels + filter / (p.filters / p.groups) * depth;
        const T *weight = in[1] + ((I64)filter * taps + tap) * depth;
        for (int i = 0; i < depth; i++) sum += widen(x[i]) * widen(weight[i]);
    }
    ((T *)p.at.out)[position] = convert<T>(sum);
}
#endif
