/* engine/cuda/kernels/hardware.cuh: every instruction that plain C++ cannot say. The tests' emulator has its own
 * version of these functions, and shares all the other device code. */
#ifdef __CUDACC__
/* One formula serves signed and unsigned numbers, so some of its tests are always false. */
#pragma nv_diag_suppress 68, 186
#define DEVICE __device__ __forceinline__
#define KERNEL(name, parameters, ...) \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ parameters p)

DEVICE char *shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}

/* Waits for the kernels ahead to end, and lets the next one begin its own set-up. No memory is touched before it. */
DEVICE void await_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Fills a struct fault. Many threads may, at once. */
DEVICE void report_fault(volatile long long *fault, long long step, long long index, long long extent) {
    fault[0] = step, fault[1] = index, fault[2] = extent;
}

DEVICE void warp_barrier() { __syncwarp(); }
DEVICE unsigned shuffle(unsigned value, int lane) { return __shfl_sync(~0U, value, lane); }
DEVICE unsigned shuffle_xor(unsigned value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

DEVICE float widen_f16(unsigned short bits) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

DEVICE unsigned short round_f64_to_f16(double x) {
    unsigned short bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
    return bits;
}

/* These two put `low` in the low half of the word. */
DEVICE unsigned round_to_f16_pair(float low, float high) {
    unsigned pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

DEVICE unsigned round_to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
#else
    auto round = [](float x) {
        unsigned bits = __float_as_uint(x);
        return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
#endif
}

#if __CUDA_ARCH__ >= 800
DEVICE unsigned shared_address(const void *pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

/* Starts a copy to shared memory, or writes zeros if it is not `real`. */
DEVICE void copy_async_16(void *to, const void *from, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(real ? 16 : 0)
                 : "memory");
}
DEVICE void copy_async_4(void *to, const void *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/* Waits for all of this thread's committed groups but the last PENDING. */
template <int PENDING> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

/* Four 8 x 8 matrices of 16-bit elements. Lanes 8i to 8i + 7 name the rows of matrix i. */
DEVICE void load_matrices(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}
DEVICE void load_matrices_transposed(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* c [16, 8] += a [16, k] b [k, 8], where k elements are 32 bytes. */
#define MATRIX_PRODUCT(name, shape, type)                                             \
    DEVICE void name(float(&c)[4], const unsigned(&a)[4], unsigned b0, unsigned b1) { \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "           \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                          \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));          \
    }
MATRIX_PRODUCT(multiply_f16, "m16n8k16", "f16")
MATRIX_PRODUCT(multiply_bf16, "m16n8k16", "bf16")
MATRIX_PRODUCT(multiply_tf32, "m16n8k8", "tf32")

DEVICE unsigned round_to_tf32(float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}
#endif
#endif
