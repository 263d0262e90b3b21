#include "server/repository/reaper.h"

static uint64_t destroy_all(struct remains *remains, const struct activity *activity) {
    pace_begin(activity);
    uint64_t count = 0;
    for (struct remains *next; remains; remains = next, count++) {
        next = remains->next;
        remains->destroy(remains);
    }
    spare_release_if_scarce();
    pace_end();
    return count;
}

static void *reap(void *argument) {
    struct reaper *reaper = argument;
    pthread_mutex_lock(&reaper->lock);
    while (reaper->waiting || !reaper->stopping) {
        struct remains *batch = reaper->waiting;
        if (!batch) {
            pthread_cond_wait(&reaper->changed, &reaper->lock);
            continue;
        }
        reaper->waiting = NULL;
        pthread_mutex_unlock(&reaper->lock);
        uint64_t count = destroy_all(batch, reaper->activity);
        pthread_mutex_lock(&reaper->lock);
        reaper->destroyed += count;
        pthread_cond_broadcast(&reaper->changed);
    }
    pthread_mutex_unlock(&reaper->lock);
    return NULL;
}

bool reaper_start(struct reaper *reaper, const struct activity *activity, struct error *err) {
    *reaper = (struct reaper){activity, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    int failure = pthread_create(&reaper->thread, NULL, reap, reaper);
    if (failure) return error_from_errno(err, failure, "cannot start a thread");
    pthread_setname_np(reaper->thread, "hearth-reaper");
    return true;
}

void reaper_add(struct reaper *reaper, struct remains *remains) {
    pthread_mutex_lock(&reaper->lock);
    remains->next = reaper->waiting;
    reaper->waiting = remains;
    reaper->added++;
    pthread_cond_broadcast(&reaper->changed);
    pthread_mutex_unlock(&reaper->lock);
}

void reaper_drain(struct reaper *reaper) {
    pthread_mutex_lock(&reaper->lock);
    for (uint64_t goal = reaper->added; reaper->destroyed < goal;) pthread_cond_wait(&reaper->changed, &reaper->lock);
    pthread_mutex_unlock(&reaper->lock);
}

void reaper_give_back(struct reaper *reaper) {
    reaper_drain(reaper);
    spare_release(0);
}

void reaper_stop(struct reaper *reaper) {
    pthread_mutex_lock(&reaper->lock);
    reaper->stopping = true;
    pthread_cond_broadcast(&reaper->changed);
    pthread_mutex_unlock(&reaper->lock);
    pthread_join(reaper->thread, NULL);
}
