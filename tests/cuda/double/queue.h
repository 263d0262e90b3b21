/* tests/cuda/double/queue.h: what the parts of the double share. Call these with the double locked. */
#pragma once
#include "tests/cuda/double/double.h"
#include <cuda_runtime_api.h>

extern struct double_state state;

/* Holds the lock, which is recursive, until the end of the scope. */
static inline void unlock_at_exit(struct double_state **locked) { (void)locked, double_unlock(); }
#define LOCKED __attribute__((cleanup(unlock_at_exit), unused)) struct double_state *locked_ = double_lock()

#define REQUIRE(condition) ((condition) ? (void)0 : double_abort(__func__, #condition))
_Noreturn void double_abort(const char *function, const char *condition);
/* Zeroed, and counted among the objects. */
void *object_create(size_t bytes);
void object_destroy(void *object);

bool fault_is_set(const char *name);
/* Ends a call that needs a device: gives the sticky error if there is one, and otherwise `status`. Either is left for
 * cudaGetLastError. */
cudaError_t answer(cudaError_t status);
/* Queues or captures `run`, with a copy of `job`. It is skipped if `name` is broken. */
cudaError_t enqueue(cudaStream_t stream, const char *name, void (*run)(const void *job), const void *job, size_t bytes);
/* The same on a stream of that device, whichever is current. The stream stops there until `ready` holds. */
cudaError_t enqueue_when(cudaStream_t stream, int ordinal, const char *name, bool (*ready)(const void *job),
                         void (*run)(const void *job), const void *job, size_t bytes);
/* The one whose work is being done, or else the calling thread's. A thread that has chosen none aborts: the runtime
 * would open GPU 0 for it. */
int current_device(void);
/* These do what is ready. */
void drain_stream(cudaStream_t stream);
void drain_device(void);
/* Whether this thread may make a call that waits for the device, which spoils its capture otherwise. */
bool may_block(void);
/* For a call that may wait for every GPU: no collective may be half launched. If it `synchronizes` the device, no
 * thread may be capturing either. */
void wait_for_devices(bool synchronizes);
/* Says whether the stream holds a collective that some peer has yet to launch. Nothing more may be queued there. */
void set_ahead_of_peers(cudaStream_t stream, bool ahead);
/* Whether the bytes lie within one live allocation on the current device. */
bool is_on_device(const void *data, size_t bytes);
