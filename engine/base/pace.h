/* engine/base/pace.h: lets the thread that makes a snapshot step aside for the threads that serve. */
#pragma once

/* Has pace() call `pause` on this thread from now on; NULL ends that. */
void pace_set(void (*pause)(void *context), void *context);
/* Long work calls this between pieces of well under a millisecond, holding no lock. It may sleep. */
void pace(void);
