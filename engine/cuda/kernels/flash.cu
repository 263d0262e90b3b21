/* Attention on tensor cores, with the softmax kept up to date tile by tile, so that no scores reach memory.
 * Given: T, DEPTH, WIDTH, MASKED, and EXACT, which builds each FP32 product from three of TF32.
 *
 * A warp takes 16 queries. In a fragment of results, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
constexpr int THREADS = 32 * ATTENTION_WARPS, LANES = 16 / sizeof(T), KEYS = FLASH_KEYS(sizeof(T));
constexpr int PITCH = FLASH_PITCH((DEPTH > WIDTH ? DEPTH : WIDTH) * sizeof(T));
constexpr int DEPTH_STEPS = (DEPTH * sizeof(T) + 31) / 32, WIDTH_STEPS = (WIDTH * sizeof(T) + 31) / 32;
constexpr int FRAGMENTS = WIDTH_STEPS * LANES / 4; /* of the output, each of 8 columns */

struct stage {
    char k[KEYS * PITCH], v[KEYS * PITCH];
    float mask[KEYS];
};
struct tiles {
    char q[FLASH_QUERIES * PITCH]; /* and at the end, the output */
    stage stages[2];
};

struct progress {
    float top[2], total[2]; /* for rows g and g + 8. A total covers only this lane's columns */
    float out[FRAGMENTS][4];
};

/* Brings ROWS rows to shared memory, with zeros past the `rows` and COLUMNS that exist. */
template <int ROWS, int COLUMNS> DEVICE void fetch(char *to, const T *from, int stride, int rows, bool vectored) {
    constexpr U32 CHUNKS = (COLUMNS * sizeof(T) + 31) / 32 * 2;
    if (COLUMNS % LANES == 0 && vectored) {
        UNROLL for (U32 first = 0; first < ROWS * CHUNKS; first += THREADS) {
            const int row = THREADS % CHUNKS ? (first + threadIdx.x) / CHUNKS : first / CHUNKS + threadIdx.x / CHUNKS;
            const int chunk = (THREADS % CHUNKS ? first + threadIdx.x : threadIdx.x) % CHUNKS;
            const bool real = row < rows && (CHUNKS * LANES == COLUMNS || chunk * LANES < COLUMNS);
            if (ROWS * CHUNKS % THREADS == 0 || row < ROWS)
                copy_async_16(to + row * PITCH + chunk * 16, from + (real ? row * stride + chunk * LANES : 0), real);
        }
        return;
    }
    NO_UNROLL for (U32 i = threadIdx.x; i < ROWS * CHUNKS * LANES; i += THREADS) {
        const int row = i / (CHUNKS * LANES), column = i % (CHUNKS * LANES);
        ((T *)(to + row * PITCH))[column] = row < rows && column < COLUMNS ? from[row * stride + column] : T();
    }
}

/* What TF32 keeps of an FP32 word, and what it drops. */
DEVICE U32 kept(U32 word) { return round_to_tf32(__uint_as_float(word)); }
DEVICE U32 dropped(U32 word) { return __float_as_uint(__uint_as_float(word) - __uint_as_float(kept(word))); }

DEVICE void multiply(float (&c)[4], const U32 (&a)[4], U32 b0, U32 b1) {
    if (same<T, F16>) return multiply_f16(c, a, b0, b1);
    if (same<T, BF16>) return multiply_bf16(c, a, b0, b1);
    const U32 high[4] = {kept(a[0]), kept(a[1]), kept(a[2]), kept(a[3])};
    if (!EXACT) return multiply_tf32(c, high, kept(b0), kept(b1));
    /* The matrix unit's sums truncate, so the running total stays out of it. */
    const U32 low[4] = {dropped(a[0]), dropped(a[1]), dropped(a[2]), dropped(a[3])};
    float product[4] = {};
    multiply_tf32(product, low, kept(b0), kept(b1));
    multiply_tf32(product, high, dropped(b0), dropped(b1));
    /* An infinity makes the small terms NaN. The large one alone says what it should give. */
    UNROLL for (int i = 0; i < 4; i++) product[i] = fabsf(product[i]) < INFINITE ? product[i] : 0;
    multiply_tf32(product, high, kept(b0), kept(b1));
    UNROLL for (int i = 0; i < 4; i++) c[i] += product[i];
}

/* Here and below, a PARTIAL tile has only `keys` keys, and whole groups of 16 past them are skipped. */
template <bool PARTIAL> DEVICE void score(float (&s)[KEYS / 8][4], const char *q, const char *k, int keys, int lane) {
    q += lane % 16 * PITCH + lane / 16 * 16;
    k += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 16;
    UNROLL for (int step = 0; step < DEPTH_STEPS; step++) {
        U32 a[4], b[4];
        load_matrices(a, q + step * 32);
        UNROLL for (int group = 0; group < KEYS / 16; group++) {
            if (PARTIAL && group > 0 && group * 16 >= keys) continue;
            load_matrices(b, k + group * 16 * PITCH + step * 32);
            multiply(s[2 * group], a, b[0], b[1]);
            multiply(s[2 * group + 1], a, b[2], b[3]);
        }
    }
}

/* rows[h] is this tile's part of the mask, for the lane's two queries. */
template <bool PARTIAL>
DEVICE void add_mask(float (&s)[KEYS / 8][4], const attention_parameters &p, const float *shared,
                     const float *const (&rows)[2], int keys, int lane) {
    auto add = [&](auto pair_at) {
        UNROLL for (int j = 0; j < KEYS / 8; j++) {
            UNROLL for (int h = 0; h < 2; h++) {
                const U64 pair = pair_at(h, j * 8 + lane % 4 * 2);
                s[j][2 * h] = masked(s[j][2 * h] * p.scale, __uint_as_float((U32)pair));
                s[j][2 * h + 1] = masked(s[j][2 * h + 1] * p.scale, __uint_as_float((U32)(pair >> 32)));
            }
        }
    };
    auto one = [&](int h, int key) { return (U64)__float_as_uint(rows[h][least(key, keys - 1) * p.mask_key_stride]); };
    if (p.mask_form == MASK_SHARED)
        add([&](int, int key) { return *(const U64 *)(shared + key); });
    else if (p.mask_form == MASK_LEVEL)
        add([&](int h, int) { return one(h, 0) | one(h, 0) << 32; });
    else if (!PARTIAL && p.mask_form == MASK_PAIRED)
        add([&](int h, int key) { return *(const U64 *)(rows[h] + key); });
    else
        add([&](int h, int key) { return one(h, key) | one(h, key + 1) << 32; });
}

/* Turns scores into weights against the largest score so far, and brings earlier sums to that footing. */
template <bool PARTIAL> DEVICE void weigh(float (&s)[KEYS / 8][4], progress &now, float scale, int keys, int lane) {
    /* A mask may hold the lowest float, so masked scores are lowered before they are multiplied by anything. */
    const float rate = MASKED ? LOG2_E : scale * LOG2_E;
    UNROLL for (int h = 0; h < 2; h++) {
        float top = now.top[h];
        UNROLL for (int j = 0; j < KEYS / 8; j++) {
            UNROLL for (int i = 0; i < 2; i++) {
                if (PARTIAL && j * 8 + lane % 4 * 2 + i >= keys) s[j][2 * h + i] = -INFINITE;
                top = fmaxf(top, s[j][2 * h + i]);
            }
        }
        top = across_lanes(top, 4, largest_of());
        const float base = top == -INFINITE ? 0 : top, fade = quick_exp2((now.top[h] - base) * rate);
        now.top[h] = top;
        now.total[h] *= fade;
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) {
            UNROLL for (int j = 0; j < KEYS / 8; j++) now.total[h] += s[j][i] = quick_exp2((s[j][i] - base) * rate);
            UNROLL for (int j = 0; j < FRAGMENTS; j++) now.out[j][i] *= fade;
        }
    }
}

template <bool PARTIAL>
DEVICE void gather_values(progress &now, const float (&s)[KEYS / 8][4], const char *v, int keys, int lane) {
    UNROLL for (int group = 0; group < KEYS / 16; group++) {
        if (PARTIAL && group > 0 && group * 16 >= keys) continue;
        if constexpr (is_half<T>) {
            const float *low = s[2 * group], *high = s[2 * group + 1];
            const U32 a[4] = {round_pair<T>(low[0], low[1]), round_pair<T>(low[2], low[3]),
                              round_pair<T>(high[0], high[1]), round_pair<T>(high[2], high[3])};
            UNROLL for (int j = 0; j + 1 < FRAGMENTS; j += 2) {
                U32 b[4];
                load_matrices_transposed(b, v + (group * 16 + lane % 16) * PITCH + lane / 16 * 16 + j * 16);
                multiply(now.out[j], a, b[0], b[1]);
                multiply(now.out[j + 1], a, b[2], b[3]);
            }
        } else {
            /* The unit wants keys t and t + 4 where this lane has 2t and 2t + 1. Any order sums alike, so the rows of
             * v are taken in that order too. */
            UNROLL for (int half = 2 * group; half < 2 * group + 2; half++) {
                const U32 a[4] = {__float_as_uint(s[half][0]), __float_as_uint(s[half][2]), __float_as_uint(s[half][1]),
                                  __float_as_uint(s[half][3])};
                const U32 *b = (const U32 *)(v + (half * 8 + lane % 4 * 2) * PITCH) + lane / 4;
                UNROLL for (int j = 0; j < FRAGMENTS; j++) multiply(now.out[j], a, b[j * 8], b[j * 8 + PITCH / 4]);
            }
        }
    }
}

template <bool PARTIAL>
DEVICE void attend(progress &now, const attention_parameters &p, const char *q, const stage &tile,
                   const float *const (&mask)[2], int keys, int lane) {
    float s[KEYS / 8][4] = {};
    score<PARTIAL>(s, q, tile.k, keys, lane);
    if (MASKED) add_mask<PARTIAL>(s, p, tile.mask, mask, keys, lane);
    weigh<PARTIAL>(s, now, p.scale, keys, lane);
    gather_values<PARTIAL>(now, s, tile.v, keys, lane);
}

/* The warp's rows go out through its part of shared memory, as whole vectors. */
DEVICE void finish(const progress &now, const attention_parameters &p, char *buffer, T *out, int rows, int lane) {
    warp_barrier();
    UNROLL for (int h = 0; h < 2; h++) {
        const quotient result(p, now.top[h], across_lanes(now.total[h], 4, sum_of()));
        UNROLL for (int j = 0; j < FRAGMENTS; j++) {
            const float pair[2] = {result(now.out[j][2 * h]), result(now.out[j][2 * h + 1])};
            store<T>(buffer + (lane / 4 + 8 * h) * PITCH, j * 8 + lane % 4 * 2, pair);
        }
    }
    warp_barrier();
    if (WIDTH % LANES == 0 && p.vectored) {
        constexpr int CHUNKS = (WIDTH + LANES - 1) / LANES;
        UNROLL for (int first = 0; first < 16 * CHUNKS; first += 32) {
            const int row = (U32)(first + lane) / CHUNKS, column = (U32)(first + lane) % CHUNKS * LANES;
            if (row < rows)
                *(vector<U32, 4> *)(out + row * p.out.row + column) =
                    load<U32, 4>(buffer + row * PITCH + column * sizeof(T), 0);
        }
        return;
    }
    NO_UNROLL for (int i = lane; i < rows * WIDTH; i += 32) {
        out[i / WIDTH * p.out.row + i % WIDTH] = ((const T *)(buffer + i / WIDTH * PITCH))[i % WIDTH];
    }
}

KERNEL(flash_attention, attention_parameters, THREADS, (is_half<T> && PITCH <= 144 ? 4 : 2)) {
    tiles &shared = *(tiles *)shared_memory();
    U32 batch = block_from_end();
    const int first = split(batch, p.query_blocks) * FLASH_QUERIES, head = split(batch, p.heads);
    const int lane = threadIdx.x % 32, own = first + threadIdx.x / 32 * 16;
    auto start = [&](const head_strides &strides) { return (int)batch * strides.batch + head * strides.head; };
    const T *k = (const T *)p.at.in[1] + start(p.k), *v = (const T *)p.at.in[2] + start(p.v);
    const float *mask = (const float *)p.at.in[3] + start(p.mask);
    char *queries = shared.q + (own - first) * PITCH;
    auto fetch_tile = [&](int key) {
        if (key < p.keys) {
            stage &tile = shared.stages[(U32)key / KEYS % 2];
            fetch<KEYS, DEPTH>(tile.k, k + key * p.k.row, p.k.row, p.keys - key, p.vectored);
            fetch<KEYS, WIDTH>(tile.v, v + key * p.v.row, p.v.row, p.keys - key, p.vectored);
            if (MASKED && p.mask_form == MASK_SHARED && threadIdx.x < KEYS)
                copy_async_4(tile.mask + threadIdx.x,
                             mask + least(key + (int)threadIdx.x, p.keys - 1) * p.mask_key_stride);
        }
        commit_copies();
    };

    await_previous();
    if (p.keys > 0)
        fetch<FLASH_QUERIES, DEPTH>(shared.q, (const T *)p.at.in[0] + start(p.q) + first * p.q.row, p.q.row,
                                    p.queries - first, p.vectored);
    fetch_tile(0);
    progress now = {{-INFINITE, -INFINITE}};
    NO_UNROLL for (int key = 0; key < p.keys; key += KEYS) {
        if (key > 0 && key + KEYS < p.keys) __syncthreads(); /* every warp has done with the stage that is refilled */
        fetch_tile(key + KEYS);
        await_copies<1>();
        __syncthreads();
        if (own >= p.queries) continue;
        const float *const rows[2] = {
            mask + least(own + lane / 4, p.queries - 1) * p.mask.row + key * p.mask_key_stride,
            mask + least(own + lane / 4 + 8, p.queries - 1) * p.mask.row + key * p.mask_key_stride};
        const stage &tile = shared.stages[(U32)key / KEYS % 2];
        if (p.keys - key >= KEYS)
            attend<false>(now, p, queries, tile, rows, KEYS, lane);
        else
            attend<true>(now, p, queries, tile, rows, p.keys - key, lane);
    }
    if (own < p.queries)
        finish(now, p, queries, (T *)p.at.out + start(p.out) + own * p.out.row, least(p.queries - own, 16), lane);
}
