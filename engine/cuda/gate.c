#include "engine/cuda/gate.h"
#include <pthread.h>

/* It must prefer readers, as the default kind does: a rank stays inside until its peers have entered too. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

void gate_share(void) { pthread_rwlock_rdlock(&gate); }
void gate_own(void) { pthread_rwlock_wrlock(&gate); }
void gate_leave(void) { pthread_rwlock_unlock(&gate); }
