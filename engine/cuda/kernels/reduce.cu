/* REDUCE. Given: the types X and OUT, LOWEST and HIGHEST for an integer X, and REDUCTION as one of the names below. */
enum { SUM, MEAN, PRODUCT, MAX, MIN, FIRST_MAX, FIRST_MIN, LAST_MAX, LAST_MIN };
constexpr bool FINDS_INDEX = REDUCTION >= FIRST_MAX, FINDS_LAST = REDUCTION >= LAST_MAX;
constexpr bool FINDS_MAX = REDUCTION == MAX || REDUCTION == FIRST_MAX || REDUCTION == LAST_MAX;
typedef decltype(widen(X())) number;

struct partial {
    number value;
    int index; /* of the extreme; -1 before any term */

    DEVICE static partial empty() {
        if (REDUCTION < MAX) return {REDUCTION == PRODUCT, -1};
        if constexpr (is_real<number>)
            return {(number)(FINDS_MAX ? -INFINITE : INFINITE), -1};
        else
            return {(number)(FINDS_MAX ? LOWEST : HIGHEST), -1};
    }
    /* The order of terms does not matter. NaN is the most extreme value. */
    DEVICE void add(partial term) {
        if (REDUCTION < MAX) {
            value = REDUCTION == PRODUCT ? value * term.value : value + term.value;
            return;
        }
        const bool unordered = value != value, term_unordered = term.value != term.value;
        bool wins = (FINDS_MAX ? term.value > value : term.value < value) || (term_unordered && !unordered);
        if (FINDS_INDEX && (term.value == value || (term_unordered && unordered)))
            wins = FINDS_LAST ? term.index > index : (U32)term.index < (U32)index;
        if (wins) *this = term;
    }
    DEVICE auto result(U32 terms) const {
        if constexpr (FINDS_INDEX)
            return (I64)index;
        else
            return REDUCTION == MEAN ? DIVIDE(value, (number)(terms ? terms : 1)) : value;
    }
};
static_assert(sizeof(partial) <= REDUCE_PARTIAL_BYTES, "the host sets aside this much");

/* A vector of N terms serves N outputs, or one. */
template <int N, int OUTPUTS> DEVICE void reduce_some(const reduce_parameters &p) {
    constexpr int AT_ONCE = 4;
    const U32 part = p.along_x ? threadIdx.x : threadIdx.y, parts = p.along_x ? blockDim.x : blockDim.y;
    const U32 output = p.along_x ? blockIdx.x * blockDim.y + threadIdx.y : blockIdx.x * blockDim.x + threadIdx.x;
    int offsets[2];
    locate(p.kept, least(output, p.kept.count - 1), offsets);
    partial sums[OUTPUTS];
    UNROLL for (int i = 0; i < OUTPUTS; i++) sums[i] = partial::empty();
    await_previous();
    for (U32 first = part; first < p.reduced.count; first += AT_ONCE * parts) {
        vector<X, N> terms[AT_ONCE];
        UNROLL for (int k = 0; k < AT_ONCE; k++) {
            int term[1];
            locate(p.reduced, least(first + k * parts, p.reduced.count - 1), term);
            terms[k] = load<X, N>(p.at.in[0], offsets[1] + term[0]);
        }
        UNROLL for (int k = 0; k < AT_ONCE; k++) {
            const U32 position = first + k * parts;
            if (position >= p.reduced.count) break;
            UNROLL for (int i = 0; i < N; i++) {
                sums[i % OUTPUTS].add({widen(terms[k][i]), (int)(OUTPUTS == N ? position : position * N + i)});
            }
        }
    }
    partial *own = (partial *)shared_memory() + (threadIdx.y * blockDim.x + threadIdx.x) * OUTPUTS;
    for (U32 half = parts / 2; half > 0; half /= 2) {
        if (part >= half && part < 2 * half) {
            UNROLL for (int i = 0; i < OUTPUTS; i++) own[i] = sums[i];
        }
        __syncthreads();
        if (part < half) {
            UNROLL for (int i = 0; i < OUTPUTS; i++) sums[i].add(
                own[half * (p.along_x ? 1 : blockDim.x) * OUTPUTS + i]);
        }
    }
    if (part > 0 || output >= p.kept.count) return;
    decltype(sums[0].result(0)) results[OUTPUTS];
    UNROLL for (int i = 0; i < OUTPUTS; i++) results[i] = sums[i].result(p.terms);
    store<OUT>(p.at.out, offsets[0], results);
}

KERNEL(reduce, reduce_parameters, REDUCE_THREADS) {
    if (p.kept.vectored)
        reduce_some<REDUCE_LANES, REDUCE_LANES>(p);
    else if (p.reduced.vectored)
        reduce_some<REDUCE_LANES, 1>(p);
    else
        reduce_some<1, 1>(p);
}
