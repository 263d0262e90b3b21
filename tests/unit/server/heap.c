#include "server/base/heap.h"
#include "tests/unit/support/suite.h"
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCK_BYTES = 8 << 20 };

struct burst {
    bool is_pinned; /* a later block stays, so that the freed one is a gap and not the heap's end */
    uintptr_t block;
    void *pin;
};

static void *take_and_free(void *context) {
    struct burst *burst = context;
    heap_note_use();
    char *block = malloc(BLOCK_BYTES);
    explicit_bzero(block, BLOCK_BYTES);
    burst->block = (uintptr_t)block;
    burst->pin = burst->is_pinned ? malloc(BLOCK_BYTES) : NULL;
    free(block);
    return NULL;
}

static bool is_resident(uintptr_t address) {
    unsigned char state;
    return mincore((void *)(address - address % (uintptr_t)getpagesize()), 1, &state) == 0 && state & 1;
}

START_TEST(another_threads_freed_memory_is_kept_until_a_sweep) {
    heap_configure();
    struct burst burst = {.is_pinned = _i};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, take_and_free, &burst), 0);
    pthread_join(thread, NULL);
    ck_assert(is_resident(burst.block + BLOCK_BYTES / 2));
    heap_sweep();
    ck_assert(!is_resident(burst.block + BLOCK_BYTES / 2));
    free(burst.pin);
}
END_TEST

TEST_CASE(heap) {
    bool is_glibcs = mallinfo2().arena > 0; /* A sanitizer has a heap of its own. */
    if (is_glibcs) tcase_add_loop_test(tests, another_threads_freed_memory_is_kept_until_a_sweep, 0, 2);
}
