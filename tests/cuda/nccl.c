/* The double's libnccl.so.2. Every call is messages between pairs of ranks, which say what call they are from: ranks
 * that disagree on order, count or type abort, and one whose peer never comes waits for ever, as on a GPU. */
#include "engine/cuda/nccl.h"
#include "engine/base/dtype.h"
#include "tests/cuda/double/queue.h"
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define X(name, result, ...) result nccl##name(__VA_ARGS__);
NCCL_FUNCTIONS(X)
#undef X

enum { MOST_RANKS = 8, MOST_GROUPED = 256, SYSTEM_ERROR = 2, INVALID_USAGE = 5 };

struct message {
    const char *call;
    size_t count;
    int type;
    STAILQ_ENTRY(message) link;
    _Alignas(8) char data[];
};

struct world {
    int count, alive;
    STAILQ_HEAD(, message) mail[MOST_RANKS][MOST_RANKS]; /* by sender and receiver */
    int unmatched[MOST_RANKS][MOST_RANKS];               /* sends launched, less receives */
    cudaStream_t streams[MOST_RANKS];                    /* of the ranks that are ahead of a peer */
};

struct ncclComm {
    struct world *world;
    int rank, ordinal;
    bool aborted;
};

struct transfer {
    const char *call;
    enum { SENDS, RECEIVES, ADDS } role;
    const void *data;
    size_t count;
    int type, peer;
    nccl_rank self;
    cudaStream_t stream;
};

static const enum dtype dtypes[] = {
    [NCCL_I8] = DTYPE_I8,   [NCCL_U8] = DTYPE_U8,    [NCCL_I32] = DTYPE_I32, [NCCL_U32] = DTYPE_U32,
    [NCCL_I64] = DTYPE_I64, [NCCL_U64] = DTYPE_U64,  [NCCL_F16] = DTYPE_F16, [NCCL_F32] = DTYPE_F32,
    [NCCL_F64] = DTYPE_F64, [NCCL_BF16] = DTYPE_BF16};

/* For each GPU. Two worlds at once could deadlock there. */
static struct {
    const struct world *world;
    int receives;
} in_flight[MOST_RANKS];

static _Thread_local struct transfer grouped[MOST_GROUPED];
static _Thread_local int grouped_count, depth;

int ncclGetVersion(int *version) { return *version = 22809, 0; }
const char *ncclGetErrorString(int status) {
    return status == SYSTEM_ERROR ? "unhandled system error" : "invalid usage";
}
int ncclCommGetAsyncError(nccl_rank rank, int *status) {
    REQUIRE(!rank->aborted);
    return *status = DOUBLE(link_failed) ? SYSTEM_ERROR : 0, 0;
}

int ncclCommInitAll(nccl_rank *ranks, int count, const int *ordinals) {
    LOCKED;
    REQUIRE(count <= MOST_RANKS);
    wait_for_devices(false);
    for (int a = 0; a < count; a++)
        for (int b = 0; b < a; b++)
            if (ordinals[a] == ordinals[b]) return INVALID_USAGE;
    struct world *world = object_create(sizeof *world);
    world->count = world->alive = count;
    for (int a = 0; a < count; a++) {
        for (int b = 0; b < count; b++) STAILQ_INIT(&world->mail[a][b]);
        ranks[a] = object_create(sizeof *ranks[a]);
        *ranks[a] = (struct ncclComm){world, a, ordinals[a]};
    }
    return 0;
}

int ncclCommDestroy(nccl_rank rank) {
    LOCKED;
    if (!rank->aborted) wait_for_devices(false);
    drain_device();
    struct world *world = rank->world;
    bool last = --world->alive == 0;
    for (int i = 0; last && i < world->count * world->count; i++)
        for (struct message *left; (left = STAILQ_FIRST(&world->mail[i / world->count][i % world->count]));
             free(left)) {
            REQUIRE(rank->aborted);
            STAILQ_REMOVE_HEAD(&world->mail[i / world->count][i % world->count], link);
        }
    if (last) object_destroy(world);
    return object_destroy(rank), 0;
}

int ncclCommAbort(nccl_rank rank) {
    LOCKED;
    rank->aborted = true;
    if (rank->world->streams[rank->rank]) set_ahead_of_peers(rank->world->streams[rank->rank], false);
    rank->world->streams[rank->rank] = NULL;
    return ncclCommDestroy(rank);
}

static bool is_ready(const void *job) {
    const struct transfer *t = job;
    return t->role == SENDS || t->self->aborted || !STAILQ_EMPTY(&t->self->world->mail[t->peer][t->self->rank]);
}

static void carry(const void *job) {
    const struct transfer *t = job;
    struct world *world = t->self->world;
    size_t bytes = t->count * dtype_size(dtypes[t->type]);
    in_flight[t->self->ordinal].receives -= t->role != SENDS;
    if (t->self->aborted) return;
    REQUIRE(is_on_device(t->data, bytes));
    if (t->role == SENDS) {
        struct message *message = malloc(sizeof *message + bytes);
        REQUIRE(message);
        *message = (struct message){t->call, t->count, t->type};
        memcpy(message->data, t->data, bytes);
        STAILQ_INSERT_TAIL(&world->mail[t->self->rank][t->peer], message, link);
        return;
    }
    struct message *message = STAILQ_FIRST(&world->mail[t->peer][t->self->rank]);
    STAILQ_REMOVE_HEAD(&world->mail[t->peer][t->self->rank], link);
    REQUIRE(strcmp(message->call, t->call) == 0 && message->count == t->count && message->type == t->type);
    if (t->role == ADDS)
        dtype_accumulate(dtypes[t->type], (void *)t->data, message->data, (int64_t)t->count);
    else
        memcpy((void *)t->data, message->data, bytes);
    free(message);
}

/* A rank is ahead while it has launched one end of a message, and its peer not yet the other. */
static void note_launch(const struct transfer *t) {
    struct world *world = t->self->world;
    int self = t->self->rank;
    if (t->role == SENDS)
        world->unmatched[self][t->peer]++;
    else
        world->unmatched[t->peer][self]--;
    world->streams[self] = t->stream;
    for (int rank = 0; rank < world->count; rank++) {
        bool ahead = false;
        for (int peer = 0; peer < world->count; peer++)
            ahead |= world->unmatched[rank][peer] > 0 || world->unmatched[peer][rank] < 0;
        if (world->streams[rank]) set_ahead_of_peers(world->streams[rank], ahead);
        if (!ahead) world->streams[rank] = NULL;
    }
}

int ncclGroupStart(void) { return depth++, 0; }

/* A group's sends all go before its receives, which is why only a group can do both without waiting on itself. */
int ncclGroupEnd(void) {
    LOCKED;
    REQUIRE(depth-- > 0);
    for (int sends = 1; depth == 0 && sends >= 0; sends--)
        for (const struct transfer *t = grouped; t < grouped + grouped_count; t++)
            if ((t->role == SENDS) == sends)
                enqueue_when(t->stream, t->self->ordinal, sends ? "nccl send" : "nccl receive", is_ready, carry, t,
                             sizeof *t);
    while (depth == 0 && grouped_count > 0) note_launch(&grouped[--grouped_count]);
    return 0;
}

static int add(struct transfer transfer) {
    REQUIRE(depth > 0 && grouped_count < MOST_GROUPED && transfer.peer < transfer.self->world->count);
    LOCKED;
    __auto_type gpu = &in_flight[transfer.self->ordinal];
    REQUIRE(gpu->receives == 0 || gpu->world == transfer.self->world);
    gpu->world = transfer.self->world;
    gpu->receives += transfer.role != SENDS;
    return grouped[grouped_count++] = transfer, 0;
}

int ncclSend(const void *from, size_t count, int type, int peer, nccl_rank rank, cudaStream_t stream) {
    return add((struct transfer){"send", SENDS, from, count, type, peer, rank, stream});
}

int ncclRecv(void *to, size_t count, int type, int peer, nccl_rank rank, cudaStream_t stream) {
    return add((struct transfer){"send", RECEIVES, to, count, type, peer, rank, stream});
}

/* `root` alone receives, or for -1 all do. Each peer is sent its own piece if `scatters`. */
static int collective(const char *call, const char *from, char *to, size_t count, int type, int root, bool scatters,
                      bool sums, nccl_rank rank, cudaStream_t stream) {
    size_t bytes = count * dtype_size(dtypes[type]);
    LOCKED;
    state.collectives++;
    for (int peer = 0; peer < rank->world->count; peer++) {
        size_t offset = (size_t)peer * bytes;
        if (root < 0 || peer == root)
            add((struct transfer){call, SENDS, from + (scatters ? offset : 0), count, type, peer, rank, stream});
        if (root < 0 || rank->rank == root)
            add((struct transfer){call, sums && peer ? ADDS : RECEIVES, to + (sums ? 0 : offset), count, type, peer,
                                  rank, stream});
    }
    return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, nccl_rank rank, cudaStream_t stream) {
    REQUIRE(op == NCCL_SUM);
    return collective(__func__, from, to, count, type, -1, false, true, rank, stream);
}

int ncclReduceScatter(const void *from, void *to, size_t each, int type, int op, nccl_rank rank, cudaStream_t stream) {
    REQUIRE(op == NCCL_SUM);
    return collective(__func__, from, to, each, type, -1, true, true, rank, stream);
}

int ncclReduce(const void *from, void *to, size_t count, int type, int op, int root, nccl_rank rank,
               cudaStream_t stream) {
    REQUIRE(op == NCCL_SUM);
    return collective(__func__, from, to, count, type, root, false, true, rank, stream);
}

int ncclAllGather(const void *from, void *to, size_t each, int type, nccl_rank rank, cudaStream_t stream) {
    return collective(__func__, from, to, each, type, -1, false, false, rank, stream);
}
