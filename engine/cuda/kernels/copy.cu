/* Strided copies. Given: COPIES(X) and TRANSPOSES(X), as X(from, to, lanes). */

template <typename From, typename To, int N, int REPEAT> DEVICE void copy_some(const map_parameters &p) {
    int offsets[REPEAT][2];
    const int count = claim(p.walk, offsets);
    await_previous();
    if (count == 0) return;
    vector<From, N> in[REPEAT];
    UNROLL for (int r = 0; r < REPEAT; r++) {
        in[r] = load_or_repeat<From, N>(p.at.in[0], offsets[r][1], p.walk.axis[0].stride[1]);
    }
    UNROLL for (int r = 0; r < REPEAT; r++) {
        From values[N];
        UNROLL for (int i = 0; i < N; i++) values[i] = in[r][i];
        if (r < count) store<To>(p.at.out, offsets[r][0], values);
    }
}

/* A tile passes through shared memory, so that both its reads and its writes are coalesced. */
template <typename From, typename To> DEVICE void transpose_tile(const transpose_parameters &p) {
    constexpr int TURNS = TRANSPOSE_TILE / TRANSPOSE_ROWS;
    auto tile = (To(*)[TRANSPOSE_TILE + 4 / sizeof(To)]) shared_memory();
    U32 matrix = blockIdx.x;
    const int left = split(matrix, p.column_tiles) * TRANSPOSE_TILE, top = split(matrix, p.row_tiles) * TRANSPOSE_TILE;
    const int x = threadIdx.x, y = threadIdx.y;
    int offsets[2];
    locate(p.matrices, matrix, offsets);
    const From *in = (const From *)p.at.in[0] + offsets[1] + least(top + x, p.rows - 1);
    To *out = (To *)p.at.out + offsets[0];
    await_previous();
    From values[TURNS];
    UNROLL for (int i = 0; i < TURNS; i++) {
        values[i] = in[least(left + y + i * TRANSPOSE_ROWS, p.columns - 1) * p.in_column_stride];
    }
    UNROLL for (int i = 0; i < TURNS; i++) tile[x][y + i * TRANSPOSE_ROWS] = convert<To>(values[i]);
    __syncthreads();
    UNROLL for (int row = y; row < y + TRANSPOSE_TILE; row += TRANSPOSE_ROWS) {
        if (top + row < p.rows && left + x < p.columns) out[(top + row) * p.out_row_stride + left + x] = tile[row][x];
    }
}

#define X(from, to, lanes)                                    \
    KERNEL(copy_##from##_##to, map_parameters, MAP_THREADS) { \
        if (lanes > 1 && p.walk.vectored)                     \
            copy_some<from, to, lanes, 1>(p);                 \
        else                                                  \
            copy_some<from, to, 1, MAP_REPEAT>(p);            \
    }
COPIES(X)
#undef X

#define X(from, to, lanes)                                                                     \
    KERNEL(transpose_##from##_##to, transpose_parameters, (TRANSPOSE_TILE * TRANSPOSE_ROWS)) { \
        transpose_tile<from, to>(p);                                                           \
    }
TRANSPOSES(X)
#undef X
