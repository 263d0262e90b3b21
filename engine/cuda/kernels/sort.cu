/* SORT. Given: the type X, of up to 32 bits, and DESCENDING. A block takes a row. Each element becomes one word, of its
 * key and then its position, so that a bitonic network is stable. A long row passes through in batches, each of which
 * is sorted together with the best so far. */

DEVICE U64 word_of(X x, U32 position) {
    U32 key;
    if constexpr (is_real<X>) {
        const float value = (float)widen(x);
        const U32 bits = value == 0 ? 0 : __float_as_uint(value);
        key = value != value ? ~0U : bits >> 31 ? ~bits : bits | 1U << 31;
    } else {
        key = (U32)widen(x) ^ (same<X, U32> ? 0 : 1U << 31);
    }
    return (U64)(DESCENDING ? ~key : key) << 32 | position;
}

DEVICE void sort_words(U64 *words, U32 count) {
    for (U32 run = 2; run <= count; run *= 2) {
        for (U32 gap = run / 2; gap > 0; gap /= 2) {
            __syncthreads();
            for (U32 pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
                const U32 low = 2 * pair - (pair & (gap - 1));
                const U64 a = words[low], b = words[low + gap];
                if ((a > b) == ((low & run) == 0)) words[low] = b, words[low + gap] = a;
            }
        }
    }
    __syncthreads();
}

KERNEL(sort, sort_parameters, SORT_THREADS) {
    U64 *words = (U64 *)shared_memory();
    int offsets[2];
    locate(p.rows, blockIdx.x, offsets);
    const X *row = (const X *)p.at.in[0] + offsets[1];
    await_previous();
    for (U32 next = 0, kept = 0; next < p.width; next += p.capacity - kept, kept = p.count) {
        for (U32 slot = kept + threadIdx.x; slot < p.capacity; slot += blockDim.x) {
            const U32 position = next + slot - kept;
            words[slot] = position < p.width ? word_of(row[position], position) : ~0ULL;
        }
        sort_words(words, p.capacity);
    }
    for (U32 i = threadIdx.x; i < p.count; i += blockDim.x) ((I64 *)p.at.out)[offsets[0] + i] = (U32)words[i];
}
