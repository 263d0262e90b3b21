/* engine/cuda/kernels/prelude.cuh: element types, vectors, indexing and the words of engine/ops/formulas.h.
 * No pointer is __restrict__: that would let the compiler move a load ahead of await_previous. */
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define INFINITE __uint_as_float(0x7f800000)
#define LOG2_E 1.4426950408889634F

typedef float F32;
typedef double F64;
typedef signed char I8;
typedef short I16;
typedef int I32;
typedef long long I64;
typedef unsigned char U8;
typedef unsigned short U16;
typedef unsigned U32;
typedef unsigned long long U64;
enum class F16 : U16;
enum class BF16 : U16;
enum class BOOL : U8;

template <typename A, typename B> constexpr bool same = false;
template <typename A> constexpr bool same<A, A> = true;
template <typename T> constexpr bool is_half = same<T, F16> || same<T, BF16>;
template <typename T> constexpr bool is_real = is_half<T> || same<T, F32> || same<T, F64>;

template <typename T> DEVICE T least(T a, T b) { return a < b ? a : b; }
DEVICE float smaller_or_nan(float a, float b) { return -larger_or_nan(-a, -b); }
DEVICE int clamp(int x, int last) { return x < 0 ? 0 : least(x, last); }

/* An element in the type that it is worked in. */
template <typename T> DEVICE auto widen(T x) {
    if constexpr (same<T, F16>)
        return widen_f16((U16)x);
    else if constexpr (same<T, BF16>)
        return __uint_as_float((U32)x << 16);
    else if constexpr (same<T, BOOL>)
        return (I64)((U8)x != 0);
    else if constexpr (is_real<T> || same<T, U64>)
        return x;
    else
        return (I64)x;
}

template <typename Half> DEVICE U32 round_pair(float low, float high) {
    return same<Half, F16> ? round_to_f16_pair(low, high) : round_to_bf16_pair(low, high);
}

/* By the rules of dtype_convert. */
template <typename To, typename From> DEVICE To convert(From x) {
    if constexpr (same<To, From>)
        return x;
    else if constexpr (is_half<From> || same<From, BOOL>)
        return convert<To>(widen(x));
    else if constexpr (same<To, BOOL>)
        return (BOOL)(x != 0);
    else if constexpr (same<To, F16> && same<From, F64>)
        return (F16)round_f64_to_f16(x);
    else if constexpr (is_half<To>)
        return (To)(U16)round_pair<To>((float)x, 0);
    else if constexpr (is_real<To> || !is_real<From>)
        return (To)x;
    else if (same<To, U64> && x >= (From)0x1p63)
        return x >= (From)0x1p64 ? (To)~0ULL : (To)(U64)x;
    else
        return (To)(x != x ? 0 : x >= (From)0x1p63 ? ~0ULL >> 1 : x <= (From)-0x1p63 ? 1ULL << 63 : (U64)(I64)x);
}

template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) packed {
    T at[N];
    DEVICE void clear_unless(bool wanted) { UNROLL for (int i = 0; i < N; i++) at[i] = wanted ? at[i] : T(); }
};

/* N elements that move in as few accesses as can be. Halves stay in pairs, so that nothing waits for a load until an
 * element is wanted. */
template <typename T, int N, bool PAIRED = is_half<T> &&N % 2 == 0> struct vector : packed<T, N> {
    DEVICE T operator[](int i) const { return this->at[i]; }
    template <typename From> DEVICE void set(const From (&values)[N]) {
        UNROLL for (int i = 0; i < N; i++) this->at[i] = convert<T>(values[i]);
    }
};
template <typename T, int N> struct vector<T, N, true> : packed<U32, N / 2> {
    DEVICE T operator[](int i) const { return (T)(U16)(this->at[i / 2] >> i % 2 * 16); }
    template <typename From> DEVICE void set(const From (&values)[N]) {
        UNROLL for (int i = 0; i < N; i += 2) {
            if constexpr (same<From, F32>)
                this->at[i / 2] = round_pair<T>(values[i], values[i + 1]);
            else
                this->at[i / 2] = (U32)convert<T>(values[i]) | (U32)convert<T>(values[i + 1]) << 16;
        }
    }
};

template <typename T, int N> DEVICE vector<T, N> load(const void *base, I64 offset) {
    return *(const vector<T, N> *)((const T *)base + offset);
}

/* With a stride of 0, one element fills the vector. */
template <typename T, int N> DEVICE vector<T, N> load_or_repeat(const void *base, I64 offset, int stride) {
    if (N == 1 || stride != 0) return load<T, N>(base, offset);
    T values[N], value = ((const T *)base)[offset];
    UNROLL for (int i = 0; i < N; i++) values[i] = value;
    vector<T, N> repeated;
    repeated.set(values);
    return repeated;
}

template <typename T, int N, typename From> DEVICE void store(void *base, I64 offset, const From (&values)[N]) {
    vector<T, N> converted;
    converted.set(values);
    *(vector<T, N> *)((T *)base + offset) = converted;
}

/* Blocks start in rising order, so the kernel ahead has left the end of its output in the L2 cache. Starting there also
 * leaves the beginning of ours for the next. */
DEVICE U32 block_from_end() { return gridDim.x - 1 - blockIdx.x; }

/* Divides `n` in place, and returns the remainder. */
DEVICE int split(U32 &n, const divisor &by) {
    U32 whole = n;
    n = (__umulhi(n, by.magic) + n) >> by.shift;
    return (int)(whole - n * by.value);
}

template <int COUNT> DEVICE void locate(const walk &w, U32 position, int (&offsets)[COUNT]) {
    UNROLL for (int t = 0; t < COUNT; t++) offsets[t] = 0;
    NO_UNROLL for (int axis = 0; axis < w.rank - 1; axis++) {
        int index = split(position, w.axis[axis].extent);
        UNROLL for (int t = 0; t < COUNT; t++) offsets[t] += index * w.axis[axis].stride[t];
    }
    UNROLL for (int t = 0; t < COUNT; t++) offsets[t] += (int)position * w.axis[w.rank - 1].stride[t];
}

/* Locates this thread's REPEAT positions, a block's width apart, and counts those that exist. The rest repeat its
 * first, so that they can be loaded without a test. */
template <int REPEAT, int COUNT> DEVICE int claim(const walk &w, int (&offsets)[REPEAT][COUNT]) {
    const U32 first = blockIdx.x * blockDim.x * REPEAT + threadIdx.x;
    int count = 0;
    UNROLL for (int r = 0; r < REPEAT; r++) {
        const U32 position = first + r * blockDim.x;
        count += position < w.count;
        locate(w, position < w.count ? position : least(first, w.count - 1), offsets[r]);
    }
    return count;
}

DEVICE float shuffle_xor(float x, int mask) { return __uint_as_float(shuffle_xor(__float_as_uint(x), mask)); }
DEVICE float shuffle(float x, int lane) { return __uint_as_float(shuffle(__float_as_uint(x), lane)); }
DEVICE U64 shuffle(U64 x, int lane) { return (U64)shuffle((U32)(x >> 32), lane) << 32 | shuffle((U32)x, lane); }
DEVICE I64 shuffle(I64 x, int lane) { return (I64)shuffle((U64)x, lane); }
DEVICE double shuffle(double x, int lane) { return __longlong_as_double(shuffle(__double_as_longlong(x), lane)); }

struct sum_of {
    DEVICE float operator()(float a, float b) const { return a + b; }
};
struct largest_of {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/* Over each aligned group of `lanes`, a power of two. The whole warp takes part, and every lane gets the result. */
template <typename Combine> DEVICE float across_lanes(float x, int lanes, Combine combine) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) {
        const float other = shuffle_xor(x, distance);
        x = distance < lanes ? combine(x, other) : x;
    }
    return x;
}

#define K(x) ((decltype(a))(x))

template <typename T> DEVICE T DIVIDE(T a, T b) {
    if constexpr (is_real<T>)
        return a / b;
    else
        return b == 0 ? 0 : same<T, I64> && b + 1 == 0 ? (T)(0 - (U64)a) : a / b;
}

template <typename T> DEVICE T REMAINDER(T a, T b) {
    if constexpr (is_real<T>)
        return fmod(a, b);
    else
        return b == 0 || (same<T, I64> && b + 1 == 0) ? 0 : a % b;
}

template <typename T> DEVICE T POWER(T a, T b) {
    if constexpr (is_real<T>) {
        return b == 2 ? a * a : pow(a, b);
    } else {
        if (same<T, I64> && (I64)b < 0 && a != 1 && a + 1 != 0) return 0;
        U64 result = 1, base = (U64)a;
        for (U64 bits = (U64)b; bits; bits >>= 1, base *= base) result *= bits & 1 ? base : 1;
        return (T)result;
    }
}
