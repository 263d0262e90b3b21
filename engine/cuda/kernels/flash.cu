/* Attention on tensor cores, with the softmax kept up to date tile by tile, so that no scores reach memory.
 * Given: T, DEPTH, WIDTH, MASKED; EXACT, which builds each FP32 product from three of TF32; and a block's form:
 * KEYS in a tile, STRIPS of 16 queries for each warp, and SLICED if the warps share their queries and divide the keys.
 *
 * In a fragment of results, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
constexpr int THREADS = 32 * ATTENTION_WARPS, LANES = 16 / sizeof(T);
constexpr int QUERIES = FLASH_QUERIES(STRIPS, SLICED), OWN_KEYS = SLICED ? KEYS / ATTENTION_WARPS : KEYS;
constexpr int PITCH = FLASH_PITCH((DEPTH > WIDTH ? DEPTH : WIDTH) * sizeof(T));
constexpr int DEPTH_STEPS = (DEPTH * sizeof(T) + 31) / 32, WIDTH_STEPS = (WIDTH * sizeof(T) + 31) / 32;
constexpr int FRAGMENTS = WIDTH_STEPS * LANES / 4; /* of the output, each of 8 columns */

struct stage {
    char k[KEYS * PITCH], v[KEYS * PITCH];
    float mask[KEYS];
};
struct tiles {
    char q[QUERIES * PITCH]; /* and at the end, the output */
    stage stages[2];
};

/* Of one strip. */
struct progress {
    float top[2], total[2]; /* for rows g and g + 8. A total covers only this lane's columns */
    float out[FRAGMENTS][4];
};

/* Where a warp's queries and its keys of the present tile are. */
struct turn {
    const char *q, *k, *v;
    const float *shared_mask, *mask; /* the second is at query 0 */
    int query, keys, lane;
};

/* Brings up to ROWS rows to shared memory, repeating the last to make a multiple of STEP, with zeros past COLUMNS. */
template <int ROWS, int STEP, int COLUMNS>
DEVICE void fetch(char *to, const T *from, int stride, int rows, bool vectored) {
    constexpr U32 CHUNKS = (COLUMNS * sizeof(T) + 31) / 32 * 2;
    const U32 wanted = least<U32>((rows + STEP - 1U) / STEP * STEP, ROWS);
    if (COLUMNS % LANES == 0 && vectored) {
        UNROLL for (U32 first = 0; first < ROWS * CHUNKS; first += THREADS) {
            const int row = THREADS % CHUNKS ? (first + threadIdx.x) / CHUNKS : first / CHUNKS + threadIdx.x / CHUNKS;
            const int chunk = (THREADS % CHUNKS ? first + threadIdx.x : threadIdx.x) % CHUNKS;
            const bool real = CHUNKS * LANES == COLUMNS || chunk * LANES < COLUMNS;
            const T *source = from + (real ? chunk * LANES : 0) + least(row, rows - 1) * stride;
            copy_async_16(to + row * PITCH + chunk * 16, source, real, row < wanted);
        }
        return;
    }
    NO_UNROLL for (U32 i = threadIdx.x; i < wanted * CHUNKS * LANES; i += THREADS) {
        const int row = i / (CHUNKS * LANES), column = i % (CHUNKS * LANES);
        ((T *)(to + row * PITCH))[column] = column < COLUMNS ? from[least(row, rows - 1) * stride + column] : T();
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
    multiply_tf32(product, high, kept(b0), kept(b1));
    UNROLL for (int i = 0; i < 4; i++) c[i] += product[i];
}

/* Here and below, there are N fragments of 8 keys. If they are PARTIAL, groups of 16 past the last key are skipped. */
template <bool PARTIAL, int N> DEVICE void score(float (&s)[STRIPS][N][4], const turn &at) {
    const char *q = at.q + at.lane % 16 * PITCH + at.lane / 16 * 16;
    const char *k = at.k + (at.lane % 8 + at.lane / 16 * 8) * PITCH + at.lane / 8 % 2 * 16;
    UNROLL for (int step = 0; step < DEPTH_STEPS; step++) {
        U32 a[STRIPS][4], b[4];
        UNROLL for (int m = 0; m < STRIPS; m++) load_matrices(a[m], q + m * 16 * PITCH + step * 32);
        UNROLL for (int j = 0; j < N; j += 2) {
            if (PARTIAL && j > 0 && j * 8 >= at.keys) continue;
            load_matrices(b, k + j * 8 * PITCH + step * 32);
            UNROLL for (int m = 0; m < STRIPS; m++) {
                multiply(s[m][j], a[m], b[0], b[1]);
                multiply(s[m][j + 1], a[m], b[2], b[3]);
            }
        }
    }
}

template <bool PARTIAL, int N>
DEVICE void add_mask(float (&s)[STRIPS][N][4], const attention_parameters &p, const turn &at) {
    auto add = [&](auto pair_at) {
        UNROLL for (int h = 0; h < 2 * STRIPS; h++) {
            const float *row = at.mask + least(at.query + 8 * h + at.lane / 4, p.queries - 1) * p.mask.row;
            UNROLL for (int j = 0; j < N; j++) {
                const U64 pair = pair_at(row, j * 8 + at.lane % 4 * 2);
                float *scores = s[h / 2][j] + h % 2 * 2;
                scores[0] = scores[0] * p.scale + __uint_as_float((U32)pair);
                scores[1] = scores[1] * p.scale + __uint_as_float((U32)(pair >> 32));
            }
        }
    };
    auto one = [&](const float *row, int key) {
        return (U64)__float_as_uint(row[least(key, at.keys - 1) * p.mask_key_stride]);
    };
    if (p.mask_form == MASK_SHARED)
        add([&](const float *, int key) { return *(const U64 *)(at.shared_mask + key); });
    else if (p.mask_form == MASK_LEVEL)
        add([&](const float *row, int) { return __float_as_uint(*row) * 0x100000001ULL; });
    else if (!PARTIAL && p.mask_form == MASK_PAIRED)
        add([&](const float *row, int key) { return *(const U64 *)(row + key); });
    else
        add([&](const float *row, int key) { return one(row, key) | one(row, key + 1) << 32; });
}

/* The weight of `score` in a row whose largest is `top`. A mask may hold the lowest float, so scores are lowered before
 * they are multiplied by anything. Without one, they have yet to be scaled. */
DEVICE float weight_of(float score, float top, float scale) {
    return quick_exp2((score - (top == -INFINITE ? 0 : top)) * (MASKED ? LOG2_E : scale * LOG2_E));
}

/* Turns scores into weights against the largest so far, and brings earlier sums to that footing. */
template <bool PARTIAL, int N> DEVICE void weigh(float (&s)[N][4], progress &now, float scale, const turn &at) {
    UNROLL for (int h = 0; h < 2; h++) {
        float top = now.top[h];
        UNROLL for (int j = 0; j < N; j++) {
            UNROLL for (int i = 0; i < 2; i++) {
                if (PARTIAL && j * 8 + at.lane % 4 * 2 + i >= at.keys) s[j][2 * h + i] = -INFINITE;
                top = fmaxf(top, s[j][2 * h + i]);
            }
        }
        top = across_lanes(top, 4, largest_of());
        const float fade = weight_of(now.top[h], top, scale);
        now.top[h] = top;
        now.total[h] *= fade;
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) {
            UNROLL for (int j = 0; j < N; j++) now.total[h] += s[j][i] = weight_of(s[j][i], top, scale);
            UNROLL for (int j = 0; j < FRAGMENTS; j++) now.out[j][i] *= fade;
        }
    }
}

template <bool PARTIAL, int N>
DEVICE void mix_values(progress (&now)[STRIPS], const float (&s)[STRIPS][N][4], const turn &at) {
    UNROLL for (int j = 0; j < N; j += is_half<T> ? 2 : 1) {
        if (PARTIAL && j > 1 && j / 2 * 16 >= at.keys) continue;
        U32 a[STRIPS][4];
        if constexpr (is_half<T>) {
            UNROLL for (int i = 0; i < 4 * STRIPS; i++) {
                const float *pair = s[i / 4][j + i % 4 / 2] + i % 2 * 2;
                a[i / 4][i % 4] = round_pair<T>(pair[0], pair[1]);
            }
            UNROLL for (int f = 0; f + 1 < FRAGMENTS; f += 2) {
                U32 b[4];
                load_matrices_transposed(b, at.v + (j * 8 + at.lane % 16) * PITCH + at.lane / 16 * 16 + f * 16);
                UNROLL for (int m = 0; m < STRIPS; m++) {
                    multiply(now[m].out[f], a[m], b[0], b[1]);
                    multiply(now[m].out[f + 1], a[m], b[2], b[3]);
                }
            }
        } else {
            /* The unit wants keys t and t + 4 where this lane has 2t and 2t + 1. Any order sums alike, so the rows of
             * v are taken in that order too. */
            UNROLL for (int i = 0; i < 4 * STRIPS; i++) a[i / 4][i % 4] =
                __float_as_uint(s[i / 4][j][i % 2 * 2 + i % 4 / 2]);
            const U32 *b = (const U32 *)(at.v + (j * 8 + at.lane % 4 * 2) * PITCH) + at.lane / 4;
            UNROLL for (int f = 0; f < FRAGMENTS; f++) {
                UNROLL for (int m = 0; m < STRIPS; m++) multiply(now[m].out[f], a[m], b[f * 8], b[f * 8 + PITCH / 4]);
            }
        }
    }
}

template <bool PARTIAL, int COUNT>
DEVICE void attend(progress (&now)[STRIPS], const attention_parameters &p, const turn &at) {
    float s[STRIPS][COUNT / 8][4] = {};
    score<PARTIAL>(s, at);
    if (MASKED) add_mask<PARTIAL>(s, p, at);
    UNROLL for (int m = 0; m < STRIPS; m++) weigh<PARTIAL>(s[m], now[m], p.scale, at);
    mix_values<PARTIAL>(now, s, at);
}

DEVICE float share_of(float total, const attention_parameters &p) {
    return total == 0 && p.zero_empty_rows ? 0 : quick_reciprocal(total);
}

/* A strip goes out through its part of shared memory, as whole vectors. */
DEVICE void finish(const progress &now, const attention_parameters &p, char *buffer, T *out, int rows, int lane) {
    warp_barrier();
    UNROLL for (int h = 0; h < 2; h++) {
        const float share = share_of(across_lanes(now.total[h], 4, sum_of()), p);
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
            const float pair[2] = {now.out[f][2 * h] * share, now.out[f][2 * h + 1] * share};
            store<T>(buffer + (lane / 4 + 8 * h) * PITCH, f * 8 + lane % 4 * 2, pair);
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

/* The warps of a sliced block pool their sums, and each finishes some of the columns. */
DEVICE void merge(const progress &now, const attention_parameters &p, void *memory, T *out, int rows, int lane) {
    auto pooled = (vector<F32, 4>(*)[1 + FRAGMENTS][32]) memory;
    static_assert(ATTENTION_WARPS * sizeof *pooled <= 2 * sizeof(stage) || !SLICED, "they take the stages' place");
    const int warp = threadIdx.x / 32;
    const float state[4] = {now.top[0], now.top[1], across_lanes(now.total[0], 4, sum_of()),
                            across_lanes(now.total[1], 4, sum_of())};
    __syncthreads();
    pooled[warp][FRAGMENTS][lane].set(state);
    UNROLL for (int f = 0; f < FRAGMENTS; f++) pooled[warp][f][lane].set(now.out[f]);
    __syncthreads();
    float fade[2][ATTENTION_WARPS], share[2];
    UNROLL for (int h = 0; h < 2; h++) {
        float top = -INFINITE, total = 0;
        UNROLL for (int w = 0; w < ATTENTION_WARPS; w++) top = fmaxf(top, pooled[w][FRAGMENTS][lane][h]);
        UNROLL for (int w = 0; w < ATTENTION_WARPS; w++) {
            fade[h][w] = weight_of(pooled[w][FRAGMENTS][lane][h], top, p.scale);
            total += fade[h][w] * pooled[w][FRAGMENTS][lane][2 + h];
        }
        share[h] = share_of(total, p);
    }
    UNROLL for (int first = 0; first < FRAGMENTS; first += ATTENTION_WARPS) {
        const int f = least(first + warp, FRAGMENTS - 1);
        UNROLL for (int i = 0; i < 4; i++) {
            const int row = lane / 4 + i / 2 * 8, column = (first + warp) * 8 + lane % 4 * 2 + i % 2;
            float sum = 0;
            UNROLL for (int w = 0; w < ATTENTION_WARPS; w++) sum += fade[i / 2][w] * pooled[w][f][lane][i];
            if (row < rows && column < WIDTH) out[row * p.out.row + column] = convert<T>(sum * share[i / 2]);
        }
    }
}

KERNEL(flash_attention, attention_parameters, THREADS, FEWEST_BLOCKS) {
    tiles &shared = *(tiles *)shared_memory();
    U32 batch = block_from_end();
    const int first = split(batch, p.query_blocks) * QUERIES, head = split(batch, p.heads);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int own = first + (SLICED ? 0 : warp * 16 * STRIPS), slice = SLICED ? warp * OWN_KEYS : 0;
    auto start = [&](const head_strides &strides) { return (int)batch * strides.batch + head * strides.head; };
    const T *k = (const T *)p.at.in[1] + start(p.k), *v = (const T *)p.at.in[2] + start(p.v);
    const float *mask = (const float *)p.at.in[3] + start(p.mask);
    char *queries = shared.q + (own - first) * PITCH;
    auto fetch_tile = [&](int key) {
        if (key < p.keys) {
            stage &tile = shared.stages[(U32)key / KEYS % 2];
            fetch<KEYS, 16, DEPTH>(tile.k, k + key * p.k.row, p.k.row, p.keys - key, p.vectored);
            fetch<KEYS, 16, WIDTH>(tile.v, v + key * p.v.row, p.v.row, p.keys - key, p.vectored);
            if (MASKED && p.mask_form == MASK_SHARED && threadIdx.x < KEYS)
                copy_async_4(tile.mask + threadIdx.x,
                             mask + least(key + (int)threadIdx.x, p.keys - 1) * p.mask_key_stride);
        }
        commit_copies();
    };

    await_previous();
    if (p.keys > 0)
        fetch<QUERIES, 16 * STRIPS, DEPTH>(shared.q, (const T *)p.at.in[0] + start(p.q) + first * p.q.row, p.q.row,
                                           p.queries - first, p.vectored);
    fetch_tile(0);
    progress now[STRIPS];
    UNROLL for (int m = 0; m < STRIPS; m++) now[m] = {{-INFINITE, -INFINITE}};
    NO_UNROLL for (int key = 0; key < p.keys; key += KEYS) {
        if (key > 0 && key + KEYS < p.keys) __syncthreads(); /* every warp has done with the stage that is refilled */
        fetch_tile(key + KEYS);
        await_copies<1>();
        __syncthreads();
        const stage &tile = shared.stages[(U32)key / KEYS % 2];
        const turn at = {queries,
                         tile.k + slice * PITCH,
                         tile.v + slice * PITCH,
                         tile.mask + slice,
                         mask + (key + slice) * p.mask_key_stride,
                         own,
                         p.keys - key - slice,
                         lane};
        if (own >= p.queries || at.keys <= 0) continue;
        if (OWN_KEYS > 32 && at.keys <= 16)
            attend<true, 16>(now, p, at); /* as a class token leaves, after a round number of patches */
        else if (SLICED || at.keys < OWN_KEYS)
            attend<true, OWN_KEYS>(now, p, at);
        else
            attend<false, OWN_KEYS>(now, p, at);
    }
    T *out = (T *)p.at.out + start(p.out);
    if (SLICED) merge(now[0], p, shared.stages, out + own * p.out.row, p.queries - own, lane);
    UNROLL for (int m = 0; m < STRIPS; m++) {
        const int row = own + 16 * m;
        if (!SLICED && row < p.queries)
            finish(now[m], p, queries + 16 * m * PITCH, out + row * p.out.row, least(p.queries - row, 16), lane);
    }
}
