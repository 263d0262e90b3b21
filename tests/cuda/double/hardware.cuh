/* tests/cuda/double/hardware.cuh: CUDA's built-ins and engine/cuda/kernels/hardware.cuh, for a host compiler. It goes
 * between emulator.h and a kernel's text. Fragment layouts follow the PTX manual, where lane = 4 * group + member. */
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx (emulated_self->index)
#define blockIdx (emulated_self->block_index)
#define blockDim (emulated_self->block)
#define gridDim (emulated_self->grid)
#define __syncthreads emulator_block_barrier
#define DEVICE inline
/* For what touches no memory of the kernel's, or races on purpose. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined"))) inline

template <typename Parameters> Parameters parameters_of(void (*)(Parameters));
#define FIRST_OF(first, ...) first
#define EXPORT_KERNEL(entry, name, threads)                                                                           \
    extern "C" const emulated_kernel entry = {[](const void *p) { name(*(const decltype(parameters_of(name)) *)p); }, \
                                              sizeof(parameters_of(name)), threads};
#define KERNEL(name, parameters, ...) KERNEL_NAMED(name, parameters, FIRST_OF(__VA_ARGS__, 0))
#define KERNEL_NAMED(name, parameters, threads) \
    static void name(const parameters p);       \
    EXPORT_KERNEL(entry_##name, name, threads)  \
    static void name(const parameters p)

#define BIT_CAST(name, To, From) \
    UNCHECKED To name(From x) { return __builtin_bit_cast(To, x); }
BIT_CAST(__uint_as_float, float, unsigned)
BIT_CAST(__float_as_uint, unsigned, float)
BIT_CAST(__longlong_as_double, double, long long)
BIT_CAST(__double_as_longlong, long long, double)

#define UNARY(name)                                               \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                          \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
/* clang-format off */
UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod)
/* clang-format on */
#define fmaxf __builtin_fmaxf
#define fabsf __builtin_fabsf
#define quick_exp2 __builtin_exp2f
            inline float rsqrtf(float x) {
    return 1 / __builtin_sqrtf(x);
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float larger_or_nan(float a, float b) { return a > b || a != a ? a : b; }

inline char *shared_memory() { return emulated_self->shared; }
inline void await_previous() { emulated_self->awaited = 1; }
UNCHECKED void report_fault(long long *fault, long long step, long long index, long long extent) {
    fault[0] = step, fault[1] = index, fault[2] = extent;
}

#define warp_barrier emulator_warp_barrier
UNCHECKED unsigned shuffle(unsigned value, int lane) { return emulator_exchange({{value}})[lane & 31].at[0]; }
inline unsigned shuffle_xor(unsigned value, int mask) { return shuffle(value, emulated_self->lane ^ mask); }

#define widen_f16 emulator_widen
inline unsigned short round_f64_to_f16(double x) { return emulator_round(x, false); }
inline unsigned round_to_f16_pair(float low, float high) {
    return emulator_round(low, false) | (unsigned)emulator_round(high, false) << 16;
}
inline unsigned round_to_bf16_pair(float low, float high) {
    return emulator_round(low, true) | (unsigned)emulator_round(high, true) << 16;
}
/* To the nearest, with ties away from zero. */
inline unsigned round_to_tf32(float x) { return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & ~0x1fffU; }

/* The target holds rubbish from the start of a copy, and its data only once the thread has waited for it. */
inline void copy_async(void *to, const void *from, int bytes) {
    emulated_thread &self = *emulated_self;
    emulator_require(((unsigned long)to | (unsigned long)from) % bytes == 0, "a copy is misaligned");
    emulator_require(self.copy_count < (int)(sizeof self.copies / sizeof *self.copies), "too many copies in flight");
    self.copies[self.copy_count++] = {to, from, bytes, self.copy_groups};
    for (int i = 0; i < bytes / 4; i++) ((unsigned *)to)[i] = ~0U;
}
inline void copy_async_16(void *to, const void *from, bool real) { copy_async(to, real ? from : nullptr, 16); }
inline void copy_async_4(void *to, const void *from) { copy_async(to, from, 4); }
inline void commit_copies() { emulated_self->copy_groups++; }
template <int PENDING> void await_copies() {
    emulated_thread &self = *emulated_self;
    int left = 0;
    for (int c = 0; c < self.copy_count; c++) {
        const emulated_copy copy = self.copies[c];
        if (copy.group >= self.copy_groups - PENDING)
            self.copies[left++] = copy;
        else
            for (int i = 0; i < copy.bytes / 4; i++)
                ((unsigned *)copy.to)[i] = copy.from ? ((unsigned *)copy.from)[i] : 0;
    }
    self.copy_count = left;
}

inline const emulated_words *exchange_rows(const void *row) {
    emulator_require((unsigned long)row % 16 == 0, "a row of a matrix is misaligned");
    const unsigned *words = (const unsigned *)row;
    return emulator_exchange({{words[0], words[1], words[2], words[3]}});
}

UNCHECKED unsigned half_of(const unsigned *words, int index) { return words[index / 2] >> index % 2 * 16 & 0xffff; }

/* A lane gets columns 2 * member and 2 * member + 1 of row `group`, of each matrix or of its transpose. */
inline void load_matrices(unsigned (&to)[4], const void *row) {
    const emulated_words *rows = exchange_rows(row);
    for (int m = 0; m < 4; m++) to[m] = rows[8 * m + emulated_self->lane / 4].at[emulated_self->lane % 4];
}
inline void load_matrices_transposed(unsigned (&to)[4], const void *row) {
    const emulated_words *rows = exchange_rows(row);
    const int group = emulated_self->lane / 4, member = emulated_self->lane % 4;
    for (int m = 0; m < 4; m++)
        to[m] = half_of(rows[8 * m + 2 * member].at, group) | half_of(rows[8 * m + 2 * member + 1].at, group) << 16;
}

/* In words of depth, of which there are eight: a[0] is (group, member), a[1] is 8 rows down, and a[2] and a[3] are
 * 4 words on from those. b0 is word `member` of column `group`, and b1 is 4 words on. */
template <float (*product)(unsigned, unsigned)>
UNCHECKED void multiply_fragments(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const emulated_words *lanes = emulator_exchange({{a[0], a[1], a[2], a[3], b0, b1}});
    for (int i = 0; i < 4; i++) {
        const int row = emulated_self->lane / 4 + i / 2 * 8, column = emulated_self->lane % 4 * 2 + i % 2;
        for (int word = 0; word < 8; word++)
            c[i] += product(lanes[row % 8 * 4 + word % 4].at[row / 8 + word / 4 * 2],
                            lanes[column * 4 + word % 4].at[4 + word / 4]);
    }
}
UNCHECKED float product_f16(unsigned a, unsigned b) {
    return emulator_widen(a) * emulator_widen(b) + emulator_widen(a >> 16) * emulator_widen(b >> 16);
}
UNCHECKED float product_bf16(unsigned a, unsigned b) {
    return __uint_as_float(a << 16) * __uint_as_float(b << 16) +
           __uint_as_float(a & ~0xffffU) * __uint_as_float(b & ~0xffffU);
}
UNCHECKED float product_tf32(unsigned a, unsigned b) {
    return __uint_as_float(a & ~0x1fffU) * __uint_as_float(b & ~0x1fffU);
}
#define multiply_f16 multiply_fragments<product_f16>
#define multiply_bf16 multiply_fragments<product_bf16>
#define multiply_tf32 multiply_fragments<product_tf32>
