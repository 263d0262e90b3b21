#include "engine/stash/spare.h"
#include "engine/base/digest.h"
#include "engine/base/host.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct spare {
    TAILQ_ENTRY(spare) by_age;
    struct spare *older, *newer; /* of the same size */
    void *data;
    size_t bytes;
    int64_t freed_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, spare) spares = TAILQ_HEAD_INITIALIZER(spares);
static struct digest_table newest_of_size;
static _Atomic size_t spare_bytes;

static struct digest size_key(size_t bytes) { return digest_of(&bytes, sizeof bytes); }

static void unlist(struct spare *spare) {
    TAILQ_REMOVE(&spares, spare, by_age);
    spare_bytes -= spare->bytes;
    if (spare->older) spare->older->newer = spare->newer;
    if (spare->newer)
        spare->newer->older = spare->older;
    else
        digest_table_replace(&newest_of_size, size_key(spare->bytes), spare->older);
    if (TAILQ_EMPTY(&spares)) digest_table_free(&newest_of_size);
}

void *spare_allocate(size_t bytes) {
    pthread_mutex_lock(&lock);
    struct spare *spare = digest_table_find(&newest_of_size, size_key(bytes));
    if (spare) unlist(spare);
    pthread_mutex_unlock(&lock);
    void *data = spare ? spare->data : host_allocate_filled(bytes);
    free(spare);
    return data;
}

void spare_free(void *data, size_t bytes) {
    struct spare *spare = data && host_is_mapped(bytes) ? malloc(sizeof *spare) : NULL;
    if (spare) {
        pthread_mutex_lock(&lock);
        *spare = (struct spare){.older = digest_table_find(&newest_of_size, size_key(bytes)),
                                .data = data,
                                .bytes = bytes,
                                .freed_ns = clock_ns()};
        bool listed = digest_table_put(&newest_of_size, size_key(bytes), spare);
        if (listed && spare->older) spare->older->newer = spare;
        if (listed) {
            TAILQ_INSERT_TAIL(&spares, spare, by_age);
            spare_bytes += bytes;
        }
        pthread_mutex_unlock(&lock);
        if (listed) return;
    }
    free(spare);
    host_free(data, bytes);
}

bool spare_release(int64_t age_ns) {
    const int64_t latest = clock_ns() - age_ns;
    for (bool released = false;; released = true) {
        pthread_mutex_lock(&lock);
        struct spare *spare = TAILQ_FIRST(&spares);
        bool due = spare && spare->freed_ns <= latest;
        if (due) unlist(spare);
        pthread_mutex_unlock(&lock);
        if (!due) return released;
        host_free(spare->data, spare->bytes);
        free(spare);
    }
}

/* MADV_FREE would leave this to the kernel, but then it counts the pages as available even once they hold weights
 * again. */
void spare_release_if_scarce(void) {
    if (spare_bytes && spare_bytes > host_memory_available() / 4) spare_release(0);
}
