/* engine/base/host.h: what this machine and its cgroup give the process. Any thread may call these. */
#pragma once
#include "engine/base/macros.h"

/* A monotonic clock. */
int64_t clock_ns(void);
/* Cores allowed by both the affinity mask and the cgroup's quota. */
int host_cores(void);
/* Bytes that can still be taken, within both the machine's memory and the cgroup's limit. */
size_t host_memory_available(void);
/* Aligned to 64 bytes at least, and unset. Large blocks lie in huge pages, and return to the system when freed. */
void *host_allocate(size_t bytes);
/* The same, for memory that is about to be written whole. */
void *host_allocate_filled(size_t bytes);
/* Whether a block of this size comes from the kernel, and goes straight back to it. */
bool host_is_mapped(size_t bytes);
/* Takes the size that was allocated. Accepts NULL. */
void host_free(void *data, size_t bytes);
