/* tests/cuda/double/emulator.h: runs a CUDA kernel that was compiled for the host. Blocks run one after another, and
 * each thread is a fiber, which ThreadSanitizer sees as a thread ordered only by barriers. One launch at a time.
 * Kernels include this too, so it includes nothing. */
#ifdef __cplusplus
extern "C" {
#endif

struct emulated_index {
    unsigned x, y, z;
};

struct emulated_kernel {
    void (*run)(const void *parameters);
    unsigned long parameter_bytes;
    unsigned most_threads;
};

struct emulated_launch {
    const struct emulated_kernel *kernel;
    const char *name;
    struct emulated_index grid, block;
    unsigned long shared_bytes;
    int overlaps; /* every block must then wait for the kernel ahead */
};

/* Aborts on whatever would hang or fault a GPU. */
void emulator_run(const struct emulated_launch *launch, const void *parameters);

/* The rest is for kernels. */
struct emulated_copy {
    void *to;
    const void *from; /* null for zeros */
    int bytes, group;
};

struct emulated_thread {
    struct emulated_index index, block_index, block, grid;
    char *shared; /* starts as NaNs */
    int lane, awaited;
    int copy_count, copy_groups;
    struct emulated_copy copies[128]; /* begun, and not yet waited for */
};
extern struct emulated_thread *emulated_self;

struct emulated_words {
    unsigned at[8];
};
/* Gives each lane of a warp what all 32 have offered, until its next exchange. It orders no memory. */
const struct emulated_words *emulator_exchange(struct emulated_words offer);
void emulator_block_barrier(void);
void emulator_warp_barrier(void);
void emulator_require(int condition, const char *complaint);
/* By the engine's own conversions: to FP16 or BF16, and from FP16. */
unsigned short emulator_round(double value, int to_bf16);
float emulator_widen(unsigned short bits);

#ifdef __cplusplus
}
#endif
