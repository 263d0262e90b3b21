/* Elementwise programs. Given: LANES, OUT, INPUT_COUNT, INPUTS(X) as X(number, type), and
 * evaluate(inputs..., 0). */

/* All loads come before any store, so that they are in flight together. */
template <int N, int REPEAT> DEVICE void map_some(const map_parameters &p) {
    int offsets[REPEAT][INPUT_COUNT + 1];
    const int count = claim(p.walk, offsets);
    await_previous();
    if (count == 0) return;
#define X(number, type)                                     \
    vector<type, N> in##number[REPEAT];                     \
    UNROLL for (int r = 0; r < REPEAT; r++) in##number[r] = \
        load_or_repeat<type, N>(p.at.in[number], offsets[r][number + 1], p.walk.axis[0].stride[number + 1]);
    INPUTS(X)
#undef X
#define X(number, type) in##number[r][i],
    UNROLL for (int r = 0; r < REPEAT; r++) {
        int i = 0;
        decltype(evaluate(INPUTS(X) 0)) results[N];
        UNROLL for (; i < N; i++) results[i] = evaluate(INPUTS(X) 0);
        if (r < count) store<OUT>(p.at.out, offsets[r][0], results);
    }
#undef X
}

KERNEL(map, map_parameters, MAP_THREADS) {
    if (p.walk.vectored)
        map_some<LANES, 1>(p);
    else
        map_some<1, MAP_REPEAT>(p);
}
