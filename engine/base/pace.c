#include "engine/base/pace.h"

static _Thread_local struct {
    void (*pause)(void *context);
    void *context;
} pacer;

void pace_set(void (*pause)(void *context), void *context) {
    pacer.pause = pause;
    pacer.context = context;
}

void pace(void) {
    if (pacer.pause) pacer.pause(pacer.context);
}
