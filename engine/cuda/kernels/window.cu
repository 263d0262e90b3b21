/* Depthwise convolution and pooling, channels last. A thread takes one vector of channels.
 * Given: LANES, X, OUT, and SIZE_, STRIDE_ and DILATION_ for each of Z, Y and X; then either MAXIMUM and
 * COUNTS_PADDING, or PIXELS, HAS_BIAS, HAS_RESIDUAL, the types BIAS and RESIDUAL, and activate(). */

/* Small windows are unrolled, so that their loads are in flight together. */
constexpr int ROWS_AT_ONCE = SIZE_Z * SIZE_Y * SIZE_X <= 16 ? SIZE_Z * SIZE_Y : 1;

template <int N> struct site {
    bool exists;
    int channel, image, z, y, x; /* of the first output */

    DEVICE site(const window_parameters &p, int pixels) {
        U32 rest = block_from_end() * blockDim.x + threadIdx.x;
        exists = rest < p.count;
        channel = split(rest, p.channel_vectors) * N;
        x = split(rest, p.tiles[2]) * pixels;
        y = split(rest, p.tiles[1]);
        z = split(rest, p.tiles[0]);
        image = (int)rest;
    }
    DEVICE int output(const window_parameters &p, int pixel) const {
        return (((image * p.out[0] + z) * p.out[1] + y) * p.out[2] + x + pixel) * p.channels + channel;
    }
    /* Finds a row of the window, or the nearest that exists, and says whether it is the one asked for. */
    DEVICE bool find_row(const window_parameters &p, int row, int &offset) const {
        const int at_z = z * STRIDE_Z - p.before[0] + row / SIZE_Y * DILATION_Z, near_z = clamp(at_z, p.in[0] - 1);
        const int at_y = y * STRIDE_Y - p.before[1] + row % SIZE_Y * DILATION_Y, near_y = clamp(at_y, p.in[1] - 1);
        offset = ((image * p.in[0] + near_z) * p.in[1] + near_y) * p.in[2] * p.channels + channel;
        return near_z == at_z && near_y == at_y;
    }
    /* Padding reads the nearest pixel and drops it: a branch would make the loads wait for one another. */
    DEVICE vector<X, N> read(const window_parameters &p, int offset, int column, bool &inside) const {
        const int at = x * STRIDE_X - p.before[2] + column, near = clamp(at, p.in[2] - 1);
        inside &= near == at;
        return load<X, N>(p.at.in[0], offset + near * p.channels);
    }
};

#ifdef PIXELS
template <int N> DEVICE void slide(const window_parameters &p) {
    const site<N> at(p, PIXELS);
    await_previous();
    if (!at.exists) return;
    float sums[PIXELS][N];
    const auto bias = HAS_BIAS ? load<BIAS, N>(p.at.in[2], at.channel) : vector<BIAS, N>();
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
        const int offset = at.output(p, least(pixel, p.out[2] - 1 - at.x));
        const auto residual = HAS_RESIDUAL ? load<RESIDUAL, N>(p.at.in[3], offset) : vector<RESIDUAL, N>();
        UNROLL for (int i = 0; i < N; i++) sums[pixel][i] =
            HAS_RESIDUAL ? widen(bias[i]) + widen(residual[i]) : widen(bias[i]);
    }
#pragma unroll ROWS_AT_ONCE
    for (int row = 0; row < SIZE_Z * SIZE_Y; row++) {
        int offset;
        const bool row_inside = at.find_row(p, row, offset);
        UNROLL for (int tap = 0; tap < SIZE_X; tap++) {
            const auto weight = load<F32, N>(p.at.in[1], (row * SIZE_X + tap) * p.channels + at.channel);
            UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
                bool inside = row_inside;
                auto x = at.read(p, offset, pixel * STRIDE_X + tap * DILATION_X, inside);
                x.clear_unless(inside);
                UNROLL for (int i = 0; i < N; i++) sums[pixel][i] += widen(x[i]) * weight[i];
            }
        }
    }
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
        UNROLL for (int i = 0; i < N; i++) sums[pixel][i] = activate(sums[pixel][i]);
        if (at.x + pixel < p.out[2]) store<OUT>(p.at.out, at.output(p, pixel), sums[pixel]);
    }
}
#define NAME depthwise
#else
/* How many of a window's taps along one axis count towards a mean. */
DEVICE int taps(const window_parameters &p, int axis, int start, int size, int dilation) {
    const int low = COUNTS_PADDING ? 0 : p.before[axis];
    const int high = p.before[axis] + p.in[axis] + (COUNTS_PADDING ? p.after[axis] : 0);
    auto below = [&](int limit) { return clamp((limit - start + dilation - 1) / dilation, size); };
    return below(high) - below(low);
}

template <int N> DEVICE void slide(const window_parameters &p) {
    constexpr int TAPS_AT_ONCE = SIZE_X < 8 ? SIZE_X : 8;
    const site<N> at(p, 1);
    await_previous();
    if (!at.exists) return;
    float results[N];
    UNROLL for (int i = 0; i < N; i++) results[i] = MAXIMUM ? -INFINITE : 0;
#pragma unroll ROWS_AT_ONCE
    for (int row = 0; row < SIZE_Z * SIZE_Y; row++) {
        int offset;
        const bool row_inside = at.find_row(p, row, offset);
#pragma unroll TAPS_AT_ONCE
        for (int tap = 0; tap < SIZE_X; tap++) {
            bool inside = row_inside;
            const auto x = at.read(p, offset, tap * DILATION_X, inside);
            UNROLL for (int i = 0; i < N; i++) {
                const float next = MAXIMUM ? larger_or_nan(results[i], widen(x[i])) : results[i] + widen(x[i]);
                results[i] = inside ? next : results[i];
            }
        }
    }
    if (!MAXIMUM) {
        const int count = taps(p, 0, at.z * STRIDE_Z, SIZE_Z, DILATION_Z) *
                          taps(p, 1, at.y * STRIDE_Y, SIZE_Y, DILATION_Y) *
                          taps(p, 2, at.x * STRIDE_X, SIZE_X, DILATION_X);
        const float share = 1 / (float)count;
        UNROLL for (int i = 0; i < N; i++) results[i] *= share;
    }
    store<OUT>(p.at.out, at.output(p, 0), results);
}
#define NAME pool
#endif

/* Naming a count of blocks frees the compiler to spend registers on loads in flight. */
KERNEL(NAME, window_parameters, WINDOW_THREADS, 2) {
    if (LANES > 1 && p.vectored)
        slide<LANES>(p);
    else
        slide<1>(p);
}
