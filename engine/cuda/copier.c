#include "engine/cuda/copier.h"
#include "engine/base/host.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A batch arrives as a copy for each request, so helpers linger before they sleep. */
enum { PIECE_BYTES = 64 << 10, FEWEST_PIECES = 4, LINGER_NS = 50 * 1000 };

struct copier {
    /* These three change only while no piece is unfinished, and are read only by a thread that has claimed one. */
    char *to;
    const char *from;
    size_t bytes;
    _Atomic int64_t unclaimed, unfinished;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    _Atomic bool stopping;
    int helper_count;
    pthread_t helpers[];
};

static bool copy_a_piece(struct copier *copier) {
    int64_t left = copier->unclaimed;
    while (left > 0 && !atomic_compare_exchange_weak(&copier->unclaimed, &left, left - 1)) continue;
    if (left == 0) return false;
    size_t offset = (size_t)(left - 1) * PIECE_BYTES;
    memcpy(copier->to + offset, copier->from + offset, MIN(PIECE_BYTES, copier->bytes - offset));
    copier->unfinished--;
    return true;
}

static void *help(void *context) {
    struct copier *copier = context;
    while (!copier->stopping) {
        for (int64_t last = clock_ns(); clock_ns() - last < LINGER_NS;)
            if (copy_a_piece(copier)) last = clock_ns();
        pthread_mutex_lock(&copier->mutex);
        while (!copier->unclaimed && !copier->stopping) pthread_cond_wait(&copier->wake, &copier->mutex);
        pthread_mutex_unlock(&copier->mutex);
    }
    return NULL;
}

static void wake_helpers(struct copier *copier) {
    pthread_mutex_lock(&copier->mutex);
    pthread_mutex_unlock(&copier->mutex);
    pthread_cond_broadcast(&copier->wake);
}

struct copier *copier_open(int helpers) {
    struct copier *copier = helpers > 0 ? calloc(1, sizeof *copier + (size_t)helpers * sizeof(pthread_t)) : NULL;
    if (!copier) return NULL;
    pthread_mutex_init(&copier->mutex, NULL);
    pthread_cond_init(&copier->wake, NULL);
    while (copier->helper_count < helpers &&
           !pthread_create(&copier->helpers[copier->helper_count], NULL, help, copier))
        copier->helper_count++;
    return copier;
}

void copier_close(struct copier *copier) {
    if (!copier) return;
    copier->stopping = true;
    wake_helpers(copier);
    for (int i = 0; i < copier->helper_count; i++) pthread_join(copier->helpers[i], NULL);
    pthread_cond_destroy(&copier->wake);
    pthread_mutex_destroy(&copier->mutex);
    free(copier);
}

void copier_copy(struct copier *copier, void *to, const void *from, size_t bytes) {
    if (!copier || bytes < (size_t)FEWEST_PIECES * PIECE_BYTES) {
        memcpy(to, from, bytes);
        return;
    }
    copier->to = to, copier->from = from, copier->bytes = bytes;
    copier->unfinished = (int64_t)CEIL_DIV(bytes, PIECE_BYTES);
    copier->unclaimed = copier->unfinished;
    wake_helpers(copier);
    while (copy_a_piece(copier)) continue;
    while (copier->unfinished) sched_yield();
}
