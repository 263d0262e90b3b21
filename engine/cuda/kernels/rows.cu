/* LayerNorm, RMSNorm and softmax: a team of blockDim.x threads takes each row.
 * Given: LANES, X, OUT, KEPT, and LONG_ROWS if a team may not keep all of a row; then either LOGARITHM, or CENTERED,
 * HAS_SCALE, HAS_SHIFT, HAS_RESIDUAL and the types SCALE, SHIFT and RESIDUAL. */

/* A team is part of a warp, or a whole block. Each call in a kernel has a `turn` of its own. */
template <typename Combine> DEVICE float across_team(float x, int turn, Combine combine) {
    x = across_lanes(x, blockDim.x, combine);
    if (blockDim.x <= 32) return x;
    float *partials = (float *)shared_memory() + turn * (ROW_THREADS / 32);
    const int warps = blockDim.x / 32;
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = x;
    __syncthreads();
    return across_lanes(partials[threadIdx.x & (warps - 1)], warps, combine);
}

/* A thread's share of a row: its first pieces stay in registers, and any others are fetched again for each pass. */
template <int N, int COUNT, bool MORE, typename Fetch> struct share {
    const Fetch fetch;
    const int width;
    decltype(fetch(0)) kept[COUNT];

    DEVICE share(Fetch fetcher, int elements) : fetch(fetcher), width(elements) {
        UNROLL for (int k = 0; k < COUNT; k++) kept[k] = fetch(least(column(k), width - N));
    }
    DEVICE static int column(int k) { return (int)(threadIdx.x + k * blockDim.x) * N; }
    template <typename Visit> DEVICE void each(Visit visit) const {
        UNROLL for (int k = 0; k < COUNT; k++) {
            if (column(k) < width) visit(kept[k], column(k));
        }
        if constexpr (MORE)
            for (U32 at = column(COUNT); at < (U32)width; at += blockDim.x * N) visit(fetch((int)at), (int)at);
    }
};

/* Teams past the last row repeat it, since a warp's shuffles need all of its lanes. */
DEVICE bool locate_row(const row_parameters &p, int (&offsets)[3]) {
    const U32 row = block_from_end() * blockDim.y + threadIdx.y;
    locate(p.rows, least(row, p.rows.count - 1), offsets);
    return row < p.rows.count;
}

#ifdef CENTERED
template <int N> struct piece {
    float x[N];
    vector<SCALE, N> scale;
    vector<SHIFT, N> shift;
};

template <int N, int COUNT, bool MORE> DEVICE void process_row(const row_parameters &p) {
    int offsets[3];
    const bool exists = locate_row(p, offsets);
    auto fetch = [&](int at) {
        piece<N> part = {};
        vector<RESIDUAL, N> residual = {};
        const auto x = load<X, N>(p.at.in[0], offsets[1] + at);
        if (HAS_RESIDUAL) residual = load<RESIDUAL, N>(p.at.in[3], offsets[2] + at);
        if (HAS_SCALE) part.scale = load<SCALE, N>(p.at.in[1], at);
        if (HAS_SHIFT) part.shift = load<SHIFT, N>(p.at.in[2], at);
        UNROLL for (int i = 0; i < N; i++) part.x[i] = HAS_RESIDUAL ? widen(x[i]) + widen(residual[i]) : widen(x[i]);
        return part;
    };
    await_previous();
    const share<N, COUNT, MORE, decltype(fetch)> row(fetch, p.width);
    float mean = 0, squares = 0;
    if (CENTERED) {
        row.each([&](const piece<N> &part, int) { UNROLL for (int i = 0; i < N; i++) mean += part.x[i]; });
        mean = across_team(mean, 0, sum_of()) / (float)p.width;
    }
    row.each([&](const piece<N> &part, int) {
        UNROLL for (int i = 0; i < N; i++) squares += (part.x[i] - mean) * (part.x[i] - mean);
    });
    const float factor = rsqrtf(across_team(squares, 1, sum_of()) * p.inverse_width + p.epsilon);
    if (!exists) return;
    row.each([&](const piece<N> &part, int at) {
        float y[N];
        UNROLL for (int i = 0; i < N; i++) {
            y[i] = (part.x[i] - mean) * factor;
            if (HAS_SCALE) y[i] *= widen(part.scale[i]);
            if (HAS_SHIFT) y[i] += widen(part.shift[i]);
        }
        store<OUT>(p.at.out, offsets[0] + at, y);
    });
}
#define NAME norm_rows
#else
template <int N, int COUNT, bool MORE> DEVICE void process_row(const row_parameters &p) {
    int offsets[3];
    const bool exists = locate_row(p, offsets);
    auto fetch = [&](int at) { return load<X, N>(p.at.in[0], offsets[1] + at); };
    await_previous();
    const share<N, COUNT, MORE, decltype(fetch)> row(fetch, p.width);
    float top = -INFINITE, total = 0;
    row.each([&](const vector<X, N> &x, int) { UNROLL for (int i = 0; i < N; i++) top = fmaxf(top, widen(x[i])); });
    top = across_team(top, 0, largest_of());
    row.each([&](const vector<X, N> &x, int) {
        UNROLL for (int i = 0; i < N; i++) total += quick_exp2((widen(x[i]) - top) * LOG2_E);
    });
    total = across_team(total, 1, sum_of());
    const float correction = LOGARITHM ? log(total) : 1 / total;
    if (!exists) return;
    row.each([&](const vector<X, N> &x, int at) {
        float y[N];
        UNROLL for (int i = 0; i < N; i++) {
            const float lowered = widen(x[i]) - top;
            y[i] = LOGARITHM ? lowered - correction : quick_exp2(lowered * LOG2_E) * correction;
        }
        store<OUT>(p.at.out, offsets[0] + at, y);
    });
}
#define NAME softmax_rows
#endif

KERNEL(NAME, row_parameters, ROW_THREADS) {
    if (p.vectored)
        process_row<LANES, KEPT, LONG_ROWS>(p);
    else
        process_row<1, ROW_KEPT, true>(p);
}
