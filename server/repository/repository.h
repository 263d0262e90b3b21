/* server/repository/repository.h: the models that are served, and which weights answer each request.
 *
 * Any thread may call anything between start and stop. Loads run on the repository's own threads, and nothing in this
 * header waits for one. Changes are asked for through control.h. */
#pragma once
#include "config/model_settings.h"
#include "server/media/media.h"

struct repository;

/* In place of a version: the one that model.yaml pins, else the highest that serves. */
enum { VERSION_DEFAULT = -1 };

/* Borrowed, strings too, until the repository stops. */
struct repository_options {
    const char *const *folders;
    int folder_count;
    const char *state;       /* NULL: a folder for the first of `folders` under $XDG_STATE_HOME/hearth */
    const char *admin_token; /* NULL: made at first start, and kept in the state folder */
    enum control_mode control;
    const char *const *load_models; /* what CONTROL_EXPLICIT starts with; "*" is every model */
    int load_model_count;
    double poll_seconds; /* between looks at the disk; 0 leaves it to the repository */
    bool strict_readiness;
    int threads;              /* that a load may use while nothing is being served; 0 is one a core */
    enum precision precision; /* for models that choose none */

    /* These run on the repository's threads. */
    void *context;
    /* Lends a device until the repository stops. */
    bool (*find_device)(void *context, const struct placement *placement, struct device **out, struct error *err);
    /* Makes the caller's own record of a model version, such as its queue and statistics, or NULL for want of memory.
     * It lasts through swaps and reloads, which may change the settings and the device. */
    void *(*attach)(void *context, const char *model, int64_t version);
    /* Called once the version is gone and its last lease has been released. */
    void (*detach)(void *context, void *attachment);
};

/* Finds the models and the token, and returns at once: they load in the background. */
MUST_USE bool repository_start(const struct repository_options *options, struct repository **out, struct error *err);
/* Call after every lease is released. Waits for a load in progress. Accepts NULL. */
void repository_stop(struct repository *repository);

/* Under strict readiness, whether every model found at start-up serves, but for those unloaded on purpose. */
bool repository_ready(struct repository *repository);
/* Whether the loading that began at start-up is over, well or not. */
bool repository_settled(struct repository *repository);
/* Takes the value of an Authorization header, or NULL. Fails with ERR_UNAUTHORIZED. */
MUST_USE bool repository_authorize(struct repository *repository, const char *authorization, struct error *err);

/* Digits with no leading zero. Fails with ERR_INVALID. */
MUST_USE bool version_parse(const char *text, int64_t *out, struct error *err);

struct lease_request {
    const char *model;
    int64_t version;         /* or VERSION_DEFAULT */
    const char *snapshot;    /* NULL: the live one, or the canary for its share */
    const char *routing_key; /* optional: the same key always falls on the same side of a canary */
    bool spares_canary;      /* for what is not an inference */
};

/* All of it stays valid, whatever is swapped or unloaded, until it is released. */
struct lease {
    const char *model;
    int64_t version;
    const char *folder; /* the model's own, which holds its settings and labels */
    const struct model_settings *settings;
    const struct media *media;
    struct device *device;
    void *attachment;
    struct snapshot *snapshot;
    const char *snapshot_name;
    struct lineup *lineup; /* the repository's own, like the next */
    struct resident *resident;
};

/* Fails with ERR_NOT_FOUND, or with ERR_UNAVAILABLE and the reason. */
MUST_USE bool repository_acquire(struct repository *repository, const struct lease_request *request, struct lease *out,
                                 struct error *err);
/* Says how a lease's model takes text and images. A tenant whose folder does not say borrows from its model, so release
 * `lender` when done. */
const struct media *lease_media(struct repository *repository, const struct lease *lease, struct lease *lender);
/* Counts an inference in its snapshot's traffic. */
void lease_record(const struct lease *lease, bool succeeded, int64_t nanoseconds);
/* Frees nothing on the caller's thread. Accepts a zeroed lease, and leaves one. */
void lease_release(struct lease *lease);

enum model_state { MODEL_NEVER_LOADED, MODEL_LOADING, MODEL_READY, MODEL_UNAVAILABLE };
const char *model_state_name(enum model_state state); /* as V2's index spells it */

struct snapshot_status {
    const char *name;
    struct snapshot *snapshot;
    bool live;
    double traffic; /* its share of the requests that choose no snapshot */
    uint64_t requests, failures, nanoseconds;
};

struct version_status {
    const char *model;
    int64_t version; /* VERSION_DEFAULT for a model in which no version was found */
    enum model_state state;
    const char *reason; /* why it does not serve, or why its last reload failed; else "" */
    bool is_default;
    void *attachment;                        /* NULL unless it is ready */
    const struct snapshot_status *snapshots; /* the resident ones */
    int snapshot_count;
    uint64_t swaps, swap_nanoseconds, last_swap_nanoseconds;
};

/* Everything in `status` is lent for the call. No lock is held, so the visitor may acquire leases. */
typedef void version_visitor(void *context, const struct version_status *status);
/* Visits the versions of `model`, or with NULL of all models, by name and then by rising version. False if there is no
 * such model. */
bool repository_visit(struct repository *repository, const char *model, version_visitor *visit, void *context);

struct model_location {
    char file[4096];
    char checkpoint[4096]; /* empty if there is none */
    char folder[4096];     /* where its settings would be */
};
/* Takes a model file, a version's folder, or a model's folder, of which it picks the default version. */
MUST_USE bool model_locate(const char *path, struct model_location *out, struct error *err);
