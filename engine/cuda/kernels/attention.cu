/* Attention for any sizes and types, without tensor cores. Given: the types QUERY, KEY, VALUE and OUT, and MASKED.
 * A warp takes one query and PLAIN_COLUMNS columns of its output; each lane scores one key in 32. */
KERNEL(plain_attention, attention_parameters, 32 * ATTENTION_WARPS) {
    constexpr int HELD = PLAIN_COLUMNS / 32;
    U32 batch = blockIdx.x;
    const int query = split(batch, p.query_blocks) * ATTENTION_WARPS + threadIdx.x / 32, head = split(batch, p.heads);
    const int lane = threadIdx.x % 32, column = blockIdx.y * PLAIN_COLUMNS + lane;
    auto row = [&](const head_strides &s, int number) { return (int)batch * s.batch + head * s.head + number * s.row; };
    await_previous();
    if (query >= p.queries) return;
    const QUERY *q = (const QUERY *)p.at.in[0] + row(p.q, query);
    float top = -INFINITE, total = 0, out[HELD] = {};
    for (int first = 0; first < p.keys; first += 32) {
        float score = -INFINITE;
        if (first + lane < p.keys) {
            const KEY *k = (const KEY *)p.at.in[1] + row(p.k, first + lane);
            score = 0;
            for (int i = 0; i < p.depth; i++) score += widen(q[i]) * widen(k[i]);
            score *= p.scale;
            if (MASKED)
                score =
                    masked(score, ((const float *)p.at.in[3])[row(p.mask, query) + (first + lane) * p.mask_key_stride]);
        }
        const float previous = top;
        top = fmaxf(top, across_lanes(score, 32, largest_of()));
        const float base = top == -INFINITE ? 0 : top, fade = exp(previous - base), weight = exp(score - base);
        total = total * fade + weight;
        UNROLL for (int i = 0; i < HELD; i++) out[i] *= fade;
        for (int key = 0; key < least(32, p.keys - first); key++) {
            const VALUE *v = (const VALUE *)p.at.in[2] + row(p.v, first + key);
            const float share = shuffle(weight, key);
            UNROLL for (int i = 0; i < HELD; i++) out[i] += share * widen(v[least(column + 32 * i, p.width - 1)]);
        }
    }
    const quotient result(p, top, across_lanes(total, 32, sum_of()));
    UNROLL for (int i = 0; i < HELD; i++) {
        if (column + 32 * i < p.width)
            ((OUT *)p.at.out)[row(p.out, query) + column + 32 * i] = convert<OUT>(result(out[i]));
    }
}
