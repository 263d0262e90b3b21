#include "server/http/workers.h"
#include "server/base/heap.h"
#include <pthread.h>
#include <stdlib.h>

struct workers {
    const char *name;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct work *first, **last;
    int unfinished, thread_count, most_threads;
    bool stopping;
    pthread_t threads[];
};

static void *work_until_stopped(void *context) {
    struct workers *workers = context;
    pthread_setname_np(pthread_self(), workers->name);
    pthread_mutex_lock(&workers->lock);
    while (workers->first || !workers->stopping) {
        struct work *work = workers->first;
        if (!work) {
            pthread_cond_wait(&workers->wake, &workers->lock);
            continue;
        }
        workers->first = work->next;
        if (!workers->first) workers->last = &workers->first;
        pthread_mutex_unlock(&workers->lock);
        work->run(work);
        heap_note_use();
        pthread_mutex_lock(&workers->lock);
        workers->unfinished--;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void add_thread(struct workers *workers) {
    if (pthread_create(&workers->threads[workers->thread_count], NULL, work_until_stopped, workers) == 0)
        workers->thread_count++;
}

struct workers *workers_create(const char *name, int most_threads) {
    struct workers *workers = malloc(sizeof *workers + (size_t)most_threads * sizeof(pthread_t));
    if (!workers) return NULL;
    *workers = (struct workers){name, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .last = &workers->first,
                                .most_threads = most_threads};
    add_thread(workers);
    if (workers->thread_count) return workers;
    free(workers);
    return NULL;
}

void workers_submit(struct workers *workers, struct work *work) {
    work->next = NULL;
    pthread_mutex_lock(&workers->lock);
    *workers->last = work;
    workers->last = &work->next;
    if (++workers->unfinished > workers->thread_count && workers->thread_count < workers->most_threads)
        add_thread(workers);
    pthread_cond_signal(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
}

void workers_destroy(struct workers *workers) {
    if (!workers) return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (int i = 0; i < workers->thread_count; i++) pthread_join(workers->threads[i], NULL);
    free(workers);
}
