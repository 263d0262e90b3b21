/* out = activate(x w' + bias + residual) on Hopper, where x is a matrix or the windows of an image.
 *
 * A block makes a tile of ROWS by COLUMNS. Its last warp has the copy engine fill a ring of stages, and each of its
 * warpgroups multiplies 64 rows. What makes it quick on small batches: it starts while the kernel before it is still
 * running and fetches its weights meanwhile, and a cluster splits a long sum and adds it up in shared memory.
 *
 * Given T, ROWS, COLUMNS, MULTIPLY and activate(). */
constexpr int WORKERS = ROWS * 2, X_BYTES = ROWS * 128, STAGE_BYTES = (ROWS + COLUMNS) * 128;
constexpr int SLICE = 128 / sizeof(T), VECTOR = 16 / sizeof(T);
constexpr int PITCH = COLUMNS + 8; /* of the sums in shared memory, so that writing them meets no bank conflict */
constexpr int ROWS_A_PASS = WORKERS / (COLUMNS / VECTOR), PASSES = ROWS / ROWS_A_PASS;

DEVICE void barrier_wait(unsigned barrier, unsigned phase) {
    unsigned passed;
    do {
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(passed)
                     : "r"(barrier), "r"(phase)
                     : "memory");
    } while (!passed);
}

DEVICE void expect_bytes(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/* The same place in the shared memory of another block of the cluster. */
DEVICE unsigned in_block(unsigned address, unsigned block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
}

/* A stage is full once its bytes have landed, and empty once every working warp has read it. */
struct ring {
    unsigned memory, barriers;
    int stages, stage;
    unsigned phase;
    __device__ unsigned x() const { return memory + stage * STAGE_BYTES; }
    __device__ unsigned weight() const { return x() + X_BYTES; }
    __device__ unsigned full() const { return barriers + 16 * stage; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ void advance() {
        if (++stage == stages) stage = 0, phase ^= 1;
    }
};

/* Walks the slices of the depth: channels, then the window's columns, then its rows. */
struct cursor {
    int channel, tap, down, across;
    __device__ cursor(const tile_arguments &a, int slice) {
        tap = slice / a.slices_per_tap, channel = slice % a.slices_per_tap * SLICE;
        down = a.window_width ? tap / a.window_width : 0, across = tap - down * a.window_width;
    }
    __device__ void advance(const tile_arguments &a) {
        if ((channel += SLICE) < a.slices_per_tap * SLICE) return;
        channel = 0, tap++;
        if (++across == a.window_width) across = 0, down++;
    }
};

DEVICE void load_weight(const tile_arguments &a, const ring &ring, const cursor &at, int column) {
    expect_bytes(ring.full(), STAGE_BYTES);
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
            "r"(ring.weight()),
        "l"(a.weight_map), "r"(ring.full()), "r"(at.channel), "r"(at.tap), "r"(column)
        : "memory");
}

/* `origin` is the first row of a matrix, in z, or the corner of the first window and its image. */
DEVICE void load_x(const tile_arguments &a, const ring &ring, const cursor &at, int3 origin) {
    if (a.window_width)
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(ring.x()),
                     "l"(a.x_map), "r"(ring.full()), "r"(at.channel), "r"(origin.x), "r"(origin.y), "r"(origin.z),
                     "h"((unsigned short)(at.across * a.dilation[1])), "h"((unsigned short)(at.down * a.dilation[0]))
                     : "memory");
    else
        asm volatile(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::
                "r"(ring.x()),
            "l"(a.x_map), "r"(ring.full()), "r"(at.channel), "r"(origin.z)
            : "memory");
}

/* On one thread. */
DEVICE void feed(const tile_arguments &a, ring ring, int row, int column, int first, int count) {
    int3 origin = {0, 0, row};
    if (a.window_width) {
        int line = row / a.out_extent[1];
        origin = {row % a.out_extent[1] * a.stride[1] - a.before[1], line % a.out_extent[0] * a.stride[0] - a.before[0],
                  line / a.out_extent[0]};
    }
    cursor at(a, first), ahead = at;
    struct ring early = ring;
    int loaded = min(count, a.stages);
    for (int i = 0; i < loaded; i++, early.advance(), ahead.advance(a)) load_weight(a, early, ahead, column);
    if (row == 0)
        for (int i = loaded; i < count; i++, ahead.advance(a))
            asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(a.weight_map),
                         "r"(ahead.channel), "r"(ahead.tap), "r"(column));
    await_previous();
    for (int i = 0; i < count; i++, ring.advance(), at.advance(a)) {
        if (i >= loaded) {
            barrier_wait(ring.empty(), ring.phase ^ 1);
            load_weight(a, ring, at, column);
        }
        load_x(a, ring, at, origin);
    }
}

/* Rows of 128 bytes, swizzled in groups of eight. */
DEVICE unsigned long long matrix_at(unsigned address) {
    return (address & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

DEVICE void multiply(ring ring, int count, float (&sums)[COLUMNS / 2]) {
    unsigned previous = 0;
    for (int i = 0; i < count; i++, ring.advance()) {
        unsigned long long x = matrix_at(ring.x() + threadIdx.x / 128 * 64 * 128), weight = matrix_at(ring.weight());
        barrier_wait(ring.full(), ring.phase);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLL for (int k = 0; k < 4; k++) MULTIPLY(sums, x + 2 * k, weight + 2 * k);
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (i && threadIdx.x % 32 == 0)
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(previous) : "memory");
        previous = ring.empty();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int i = 0; i < COLUMNS / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

/* Each block of a cluster finishes `share` rows of the tile, and gets every block's sums for them. */
DEVICE void exchange(const tile_arguments &a, unsigned memory, unsigned arrived, int share,
                     const float (&sums)[COLUMNS / 2]) {
    /* Another block's memory may be written once that block has begun. A lone block reuses its stages. */
    if (a.parts > 1)
        asm volatile("barrier.cluster.wait;" ::: "memory");
    else
        asm volatile("bar.sync 1, %0;" ::"n"(WORKERS) : "memory");
    UNROLL for (int half = 0; half < 2; half++) {
        int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
        unsigned to = memory + 4 * ((blockIdx.y * share + (row & share - 1)) * PITCH + threadIdx.x % 4 * 2);
        const float *pairs = sums + 2 * half;
        if (a.parts > 1) {
            unsigned owner = row * a.parts / ROWS, barrier = in_block(arrived, owner);
            to = in_block(to, owner);
            UNROLL for (int i = 0; i < COLUMNS / 8; i++) {
                asm volatile(
                    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                        to + 32 * i),
                    "f"(pairs[4 * i]), "f"(pairs[4 * i + 1]), "r"(barrier)
                    : "memory");
            }
        } else {
            UNROLL for (int i = 0; i < COLUMNS / 8; i++) {
                asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to + 32 * i), "f"(pairs[4 * i]),
                             "f"(pairs[4 * i + 1])
                             : "memory");
            }
        }
    }
}

typedef vector<T, VECTOR> elements;

DEVICE void add_vector(float (&values)[VECTOR], const elements &addend) {
    UNROLL for (int i = 0; i < VECTOR; i++) values[i] += widen(addend[i]);
}

/* The rows of the output that a thread finishes, 16 bytes of each. */
struct portion {
    int row, end, column;
    __device__ bool has(int pass) const { return row + pass * ROWS_A_PASS < end; }
    __device__ I64 at(const tile_arguments &a, int pass) const {
        return (I64)(row + pass * ROWS_A_PASS) * a.columns + column;
    }
};

DEVICE void load_residual(const tile_arguments &a, const portion &mine, elements (&residual)[PASSES]) {
    UNROLL for (int pass = 0; pass < PASSES; pass++) residual[pass] =
        a.residual && mine.has(pass) ? load<T, VECTOR>(a.residual, mine.at(a, pass)) : elements();
}

DEVICE void finish(const tile_arguments &a, const portion &mine, const float *sums, int share, elements bias,
                   const elements (&residual)[PASSES]) {
    float start[VECTOR] = {};
    add_vector(start, bias);
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
        if (!mine.has(pass)) break;
        float values[VECTOR];
        UNROLL for (int i = 0; i < VECTOR; i++) values[i] = start[i];
        NO_UNROLL for (int part = 0; part < a.parts; part++) UNROLL for (int i = 0; i < VECTOR; i += 4) {
            float4 four = *(const float4 *)(sums + (part * share + pass * ROWS_A_PASS) * PITCH + i);
            values[i] += four.x, values[i + 1] += four.y, values[i + 2] += four.z, values[i + 3] += four.w;
        }
        if (a.residual) add_vector(values, residual[pass]);
        UNROLL for (int i = 0; i < VECTOR; i++) values[i] = activate(values[i]);
        store<T>(a.out, mine.at(a, pass), values);
    }
}

extern "C" __global__ void __launch_bounds__(WORKERS + 32, COLUMNS > 128 ? 1 : 2)
    tile(const __grid_constant__ tile_arguments a) {
    extern __shared__ __align__(1024) char tile_memory[];
    unsigned base = (unsigned)__cvta_generic_to_shared(tile_memory);
    ring ring = {base, base + a.barrier_offset, a.stages};
    int row = blockIdx.x / a.column_tiles * ROWS, column = blockIdx.x % a.column_tiles * COLUMNS;
    int shift = __ffs(a.parts) - 1, share = ROWS >> shift;
    int first = a.slices * blockIdx.y >> shift, count = (a.slices * (blockIdx.y + 1) >> shift) - first;
    bool works = __shfl_sync(~0u, threadIdx.x, 0) < WORKERS;
    unsigned arrived = ring.barriers + 16 * a.stages; /* the cluster's sums have */

    if (threadIdx.x == 0) {
        for (unsigned full = ring.barriers; full <= arrived; full += 16)
            asm volatile(
                "mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%0 + 8], %1;" ::"r"(full),
                "n"(WORKERS / 32)
                : "memory");
        expect_bytes(arrived, ROWS * COLUMNS * sizeof(float));
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (threadIdx.x == WORKERS)
        asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(a.weight_map), "l"(a.x_map) : "memory");
    __syncthreads();
    if (a.parts > 1) asm volatile("barrier.cluster.arrive.relaxed;");

    if (!works) {
        if (threadIdx.x == WORKERS) feed(a, ring, row, column, first, count);
        __syncwarp();
        if (a.parts > 1) asm volatile("barrier.cluster.wait;");
        return;
    }

    int own_row = threadIdx.x / (COLUMNS / VECTOR), own_column = threadIdx.x % (COLUMNS / VECTOR) * VECTOR;
    row += blockIdx.y * share;
    portion mine = {row + own_row, column + own_column < a.columns ? min(row + share, a.rows) : 0, column + own_column};
    elements bias = a.bias && mine.has(0) ? load<T, VECTOR>(a.bias, mine.column) : elements();
    await_previous();
    /* The residual is fetched during the product if the registers allow. */
    elements residual[PASSES];
    if (PASSES <= 4) load_residual(a, mine, residual);
    float sums[COLUMNS / 2] = {};
    multiply(ring, count, sums);

    exchange(a, base + a.exchange_offset, arrived, share, sums);
    if (PASSES > 4) load_residual(a, mine, residual);
    if (a.parts > 1)
        barrier_wait(arrived, 0);
    else
        asm volatile("bar.sync 1, %0;" ::"n"(WORKERS) : "memory");
    finish(a, mine, (const float *)(tile_memory + a.exchange_offset) + own_row * PITCH + own_column, share, bias,
           residual);
}
