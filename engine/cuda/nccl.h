/* engine/cuda/nccl.h: the part of NCCL 2's stable interface that Hearth calls. The library is optional, so it is loaded
 * on first use and its header is not needed to build. Any thread may call it. */
#pragma once
#include "engine/base/error.h"
#include <cuda_runtime_api.h>

enum { NCCL_SUM = 0 };
enum nccl_type { NCCL_I8, NCCL_U8, NCCL_I32, NCCL_U32, NCCL_I64, NCCL_U64, NCCL_F16, NCCL_F32, NCCL_F64, NCCL_BF16 };
typedef struct ncclComm *nccl_rank;

/* X(name, result, parameters...). A status is 0 for success. */
#define NCCL_FUNCTIONS(X)                                                                                              \
    X(GetVersion, int, int *version)                                                                                   \
    X(GetErrorString, const char *, int status)                                                                        \
    X(CommInitAll, int, nccl_rank *ranks, int count, const int *ordinals)                                              \
    X(CommDestroy, int, nccl_rank rank)                                                                                \
    X(CommAbort, int, nccl_rank rank)                                                                                  \
    X(CommGetAsyncError, int, nccl_rank rank, int *status)                                                             \
    X(GroupStart, int, void)                                                                                           \
    X(GroupEnd, int, void)                                                                                             \
    X(AllReduce, int, const void *from, void *to, size_t count, int type, int op, nccl_rank rank, cudaStream_t stream) \
    X(ReduceScatter, int, const void *from, void *to, size_t each, int type, int op, nccl_rank rank,                   \
      cudaStream_t stream)                                                                                             \
    X(Reduce, int, const void *from, void *to, size_t count, int type, int op, int root, nccl_rank rank,               \
      cudaStream_t stream)                                                                                             \
    X(AllGather, int, const void *from, void *to, size_t each, int type, nccl_rank rank, cudaStream_t stream)          \
    X(Send, int, const void *from, size_t count, int type, int peer, nccl_rank rank, cudaStream_t stream)              \
    X(Recv, int, void *to, size_t count, int type, int peer, nccl_rank rank, cudaStream_t stream)

extern struct nccl {
#define X(name, result, ...) result (*name)(__VA_ARGS__);
    NCCL_FUNCTIONS(X)
#undef X
} nccl;

/* Fills `nccl` the first time, or says why the library is missing. */
MUST_USE bool nccl_load(struct error *err);
