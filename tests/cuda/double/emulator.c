/* This file is never instrumented: the sanitizers should see only what kernels do. */
#include "tests/cuda/double/emulator.h"
#include "engine/base/dtype.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10, SWITCH_WITHOUT_ORDERING = 1 };

#define IF_LINKED __attribute__((weak))
IF_LINKED void *__tsan_get_current_fiber(void);
IF_LINKED void *__tsan_create_fiber(unsigned flags);
IF_LINKED void __tsan_switch_to_fiber(void *fiber, unsigned flags);
IF_LINKED void __tsan_acquire(void *address);
IF_LINKED void __tsan_release(void *address);

/* A thread can be at most one round ahead of another, so two of everything are enough. */
struct meeting {
    unsigned arrived, round;
    char ordering[2];
};

struct context {
    void *registers[5], *sanitizer;
};

struct fiber {
    struct context context;
    struct emulated_thread thread;
    struct warp *warp;
    const struct meeting *awaits; /* until its round is past `round` */
    unsigned round;
    bool done;
};

struct warp {
    struct meeting exchange, barrier;
    struct emulated_words offers[2][WARP];
};

static struct fiber *fibers[MOST_THREADS], *current;
static struct warp warps[MOST_THREADS / WARP];
static struct meeting block_barrier;
static struct context scheduler;
static const struct emulated_launch *running;
static const void *running_parameters;
static char block_began, block_ended;
struct emulated_thread *emulated_self;

void emulator_require(int condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "kernel '%s': %s\n", running->name, complaint);
    abort();
}

static void release(void *address) {
    if (__tsan_release) __tsan_release(address);
}

static void acquire(void *address) {
    if (__tsan_acquire) __tsan_acquire(address);
}

/* The builtins make no system call, unlike swapcontext, and the sanitizers leave them alone. */
__attribute__((noinline)) static void resume(struct context *context) { __builtin_longjmp(context->registers, 1); }

__attribute__((noinline)) static void switch_context(struct context *from, struct context *to) {
    if (__builtin_setjmp(from->registers)) return;
    if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to->sanitizer, SWITCH_WITHOUT_ORDERING);
    resume(to);
}

static void fiber_main(void) {
    for (struct fiber *self = current;; self->done = true) {
        switch_context(&self->context, &scheduler);
        acquire(&block_began);
        running->kernel->run(running_parameters);
        emulator_require(self->thread.copy_count == 0, "a thread ended with copies in flight");
        release(&block_ended);
    }
}

__attribute__((noinline)) static void enter(const ucontext_t *start) {
    if (!__builtin_setjmp(scheduler.registers)) setcontext(start);
}

/* Fibers and their stacks last as long as the process. */
static struct fiber *fiber_create(void) {
    char *memory =
        mmap(NULL, STACK_BYTES + sizeof(struct fiber), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucontext_t start;
    emulator_require(memory != MAP_FAILED && !mprotect(memory, 1, PROT_NONE) && !getcontext(&start),
                     "no room for a fiber");
    current = (struct fiber *)(memory + STACK_BYTES);
    if (__tsan_create_fiber) current->context.sanitizer = __tsan_create_fiber(0);
    start.uc_stack = (stack_t){.ss_sp = memory, .ss_size = STACK_BYTES};
    makecontext(&start, fiber_main, 0);
    enter(&start);
    return current;
}

static void meet(struct meeting *meeting, unsigned count, bool orders) {
    struct fiber *self = current;
    self->round = meeting->round;
    if (orders) release(&meeting->ordering[self->round % 2]);
    if (++meeting->arrived == count) {
        meeting->arrived = 0, meeting->round++;
    } else {
        self->awaits = meeting;
        switch_context(&self->context, &scheduler);
    }
    if (orders) acquire(&meeting->ordering[self->round % 2]);
}

static unsigned volume(struct emulated_index extent) { return extent.x * extent.y * extent.z; }

static struct emulated_index index_in(struct emulated_index extent, unsigned position) {
    return (struct emulated_index){position % extent.x, position / extent.x % extent.y, position / extent.x / extent.y};
}

void emulator_block_barrier(void) { meet(&block_barrier, volume(running->block), true); }
void emulator_warp_barrier(void) { meet(&current->warp->barrier, WARP, true); }

const struct emulated_words *emulator_exchange(struct emulated_words offer) {
    struct warp *warp = current->warp;
    struct emulated_words *offers = warp->offers[warp->exchange.round % 2];
    offers[current->thread.lane] = offer;
    meet(&warp->exchange, WARP, false);
    return offers;
}

/* Runs a warp for as long as any of its threads can go on, so that warps drift as far apart as barriers allow. */
static bool advance_warp(unsigned first, unsigned end, unsigned *left) {
    bool advanced = false;
    for (bool again = true; again; advanced |= again) {
        again = false;
        for (unsigned i = first; i < end; i++) {
            current = fibers[i], emulated_self = &current->thread;
            if (current->done || (current->awaits && current->awaits->round == current->round)) continue;
            current->awaits = NULL;
            switch_context(&scheduler, &current->context);
            *left -= current->done, again = true;
        }
    }
    return advanced;
}

static void run_block(struct emulated_index block_index, char *shared) {
    unsigned count = volume(running->block);
    memset(shared, 0xff, running->shared_bytes);
    for (unsigned i = 0; i < count; i++) {
        struct fiber *fiber = fibers[i] = fibers[i] ? fibers[i] : fiber_create();
        struct emulated_thread *thread = &fiber->thread;
        fiber->warp = &warps[i / WARP], fiber->done = false;
        thread->index = index_in(running->block, i), thread->block_index = block_index;
        thread->block = running->block, thread->grid = running->grid;
        thread->shared = shared, thread->lane = (int)(i % WARP), thread->awaited = 0;
    }
    release(&block_began);
    for (unsigned left = count; left > 0;) {
        bool advanced = false;
        for (unsigned first = 0; first < count; first += WARP)
            advanced |= advance_warp(first, MIN(first + WARP, count), &left);
        emulator_require(advanced, "some threads wait at a barrier or a shuffle that others never reach");
    }
    acquire(&block_ended);
    bool awaited = !running->overlaps;
    for (unsigned i = 0; i < count; i++) awaited |= fibers[i]->thread.awaited;
    emulator_require(awaited, "a block ended without waiting for the kernel that it overlaps");
}

void emulator_run(const struct emulated_launch *launch, const void *parameters) {
    running = launch, running_parameters = parameters;
    if (__tsan_get_current_fiber) scheduler.sanitizer = __tsan_get_current_fiber();
    void *shared = NULL;
    emulator_require(!posix_memalign(&shared, 128, launch->shared_bytes), "no room for shared memory");
    /* Last block first, since nothing may rely on their order. */
    for (unsigned block = volume(launch->grid); block-- > 0;) run_block(index_in(launch->grid, block), shared);
    free(shared);
}

unsigned short emulator_round(double value, int to_bf16) {
    unsigned short bits;
    dtype_convert(to_bf16 ? DTYPE_BF16 : DTYPE_F16, &bits, 1, DTYPE_F64, &value, 1, 1);
    return bits;
}

float emulator_widen(unsigned short bits) {
    static float table[1 << 16]; /* tensor-core kernels ask very often */
    if (table[1] == 0)
        for (unsigned i = 0; i < COUNT(table); i++) table[i] = (float)dtype_real_at(DTYPE_F16, &(uint16_t){i}, 0);
    return table[bits];
}
