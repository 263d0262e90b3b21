/* server/api/invocation.h: the one way from a request to a model's answer. A protocol only reads and writes bodies. */
#pragma once
#include "server/api/describe.h"
#include "server/api/leasing.h"
#include "server/codec/tensor_json.h"
#include "server/scheduler/scheduler.h"

/* One call of the job. A request whose inputs have several shapes, as texts and tensor lists do, makes several. */
struct part {
    struct invocation *invocation;
    struct tensor *inputs, *outputs;
    void *details;         /* the protocol's own */
    struct tensor summary; /* what the protocol's `summarize` made of the outputs */
    struct queued_task task;
    struct part *next;
};

struct invocation { /* It lives in its request's pool. */
    struct http_request *request;
    const struct protocol *protocol;
    void *details; /* the protocol's own */
    struct lease lease;
    const char *job_name; /* NULL for the default */
    int job;
    const struct signature *signature;
    const struct triton_config *config;
    /* The last part's: in the order of the signature, with the shapes that clients see. */
    struct tensor *inputs, *outputs;
    int output_count;
    struct blob_watch *watch;      /* NULL without one. Its blobs are among the signature's outputs */
    uint64_t priority, timeout_us; /* 0 where the request gives none */

    void **blocks; /* of input data, to be freed */
    int block_count;
    struct encoded_image *images; /* that await decoding */
    int image_count;
    const char *model;
    int64_t began_at;
    enum failure_reason reason;
    struct part first_part, *last_part;
    int part_count;
    atomic_int unfinished_parts;
};

struct protocol {
    /* Reads the body, and binds each input. */
    bool (*read)(struct invocation *invocation, struct error *err);
    /* Answers with the outputs, which last until the request ends. */
    bool (*write)(struct invocation *invocation, struct error *err);
    /* Optional: boils a part's outputs down as soon as they are made, after which they are freed. It runs on the lane,
     * perhaps for several parts at once, so it must be quick and leave the request alone. */
    bool (*summarize)(const struct invocation *invocation, struct part *part, struct error *err);
};

/* The whole of an inference handler. */
MUST_USE bool invoke(struct http_request *request, const struct protocol *protocol, struct error *err);
/* The same for a route that has read something already, such as the model's name. Both last as long as the request. */
MUST_USE bool invoke_model(struct http_request *request, const struct protocol *protocol, const char *model,
                           void *details, struct error *err);
/* Starts a further part, to which inputs are then bound. */
MUST_USE bool invocation_add_part(struct invocation *invocation, struct error *err);
/* Changes the snapshot, and perhaps the signature with it, so it comes before any input is bound. */
MUST_USE bool invocation_choose_snapshot(struct invocation *invocation, const char *name, struct error *err);
/* Likewise for the job. */
MUST_USE bool invocation_choose_job(struct invocation *invocation, const char *name, struct error *err);
/* Takes memory from malloc, also when it fails, and keeps it until the run is over. */
MUST_USE bool invocation_keep(struct invocation *invocation, void *block, size_t bytes, struct error *err);
/* Borrows the data, which is not NULL. */
MUST_USE bool invocation_bind(struct invocation *invocation, const char *name, const struct tensor *tensor,
                              struct error *err);
/* Gives a tensor memory, and binds it. The caller fills it. */
MUST_USE bool invocation_allocate(struct invocation *invocation, const char *name, struct tensor *tensor,
                                  struct error *err);
