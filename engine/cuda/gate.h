/* engine/cuda/gate.h: keeps the calls that wait for a whole GPU apart from the work that they would break. One gate
 * serves the process, since several devices may be open on one GPU. Any thread may pass it, once at a time.
 *
 * Pinning memory, loading kernels, and creating or destroying a library's handle may each wait until a GPU is idle,
 * and hold up other threads' launches meanwhile. That spoils a capture in any mode. It also deadlocks an exchange that
 * only some ranks have launched, since their kernels wait for the rest. */
#pragma once

/* For a capture, or the launch of an exchange. It waits only while a call is alone, never for one that is waiting. */
void gate_share(void);
void gate_own(void);
void gate_leave(void);

/* Makes such a call, and gives its result. */
#define ALONE(call)                   \
    ({                                \
        gate_own();                   \
        __auto_type result_ = (call); \
        gate_leave();                 \
        result_;                      \
    })
