/* server/http/workers.h: threads for work that would hold up an HTTP thread. They start when first needed. */
#pragma once
#include "engine/engine.h"

struct work {
    void (*run)(struct work *work);
    struct work *next;
};

struct workers; /* Any thread may submit. */

/* NULL if not even one thread can start. */
struct workers *workers_create(const char *name, int most_threads);
/* Borrows `work` until it has begun to run. */
void workers_submit(struct workers *workers, struct work *work);
/* Finishes what was submitted. Accepts NULL. */
void workers_destroy(struct workers *workers);
