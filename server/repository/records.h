/* server/repository/records.h: what the repository keeps in memory. Only server/repository includes it.
 *
 * A repository has models, a model has versions, and a version has one lineup: its resident snapshots and their parts.
 * A lineup never changes. A change builds the next one aside and then swaps the pointer, so requests never wait.
 *
 * Locks are taken in this order: a model's `changing`, that of its overrides in the state folder, a version's
 * `changing`, any other lock in the state folder, and the repository's `lock`, which is only ever held for a few
 * instructions. */
#pragma once
#include "server/repository/layout.h"
#include "server/repository/ledger.h"
#include "server/repository/reaper.h"
#include "server/repository/staging.h"
#include "server/repository/token.h"

#define BASE_NAME "base"

/* A snapshot in memory, under a name. Counted. */
struct resident {
    atomic_int references;
    struct snapshot *snapshot;
    struct digest digest;
    atomic_uint_fast64_t requests, failures, nanoseconds;
    char name[NAME_SIZE];
};

/* One reading of a model's settings. Counted. */
struct profile {
    atomic_int references;
    struct model_settings settings;
    const struct media *media;
    char *folder;
};

/* Counted; the reaper frees it. It holds a reference to all that it points at. */
struct lineup {
    struct remains remains;
    atomic_int references;
    struct version *version;
    struct profile *profile;
    struct resident *base;
    struct resident *live; /* NULL while the version waits for a load */
    struct resident *canary, *previous;
    double canary_traffic;
    atomic_uint_fast64_t turns; /* deals out the requests that have no routing key */
    int count;
    struct resident *residents[]; /* a request's choice of name falls on the first that has it */
};

/* Tells a change on disk that has come to rest from one that is still under way. */
struct watch {
    struct digest seen, handled;
};

/* A version's files at one moment. */
struct sources {
    struct model_location location;
    struct digest stamp, model_stamp; /* of them all, and of the model file */
    int64_t checkpoint_bytes;
};

/* Counted. */
struct version {
    atomic_int references;
    struct model *model;
    int64_t number;
    struct path state_folder;

    /* Written under both `changing` and the repository's lock, so read under either. */
    struct lineup *lineup;
    void *attachment;
    struct path folder;
    bool loading, retired;
    struct error problem;
    uint64_t swaps, swap_nanoseconds, last_swap_nanoseconds;

    pthread_mutex_t changing; /* guards the rest */
    struct ledger ledger;
    struct digest ledger_digest; /* of the text last read or written */
    struct error ledger_problem;
    struct sources sources; /* of the base, when it was opened */
    struct watch watch;
    int64_t catch_up_at; /* when to load what the lineup lacks; 0 if nothing */
    int64_t retry_at;    /* when to open it again after a passing failure; 0 if never */
    int64_t patience;    /* the wait before either, which doubles with each failure */
    bool missing;        /* its folder was gone at the last look; under the model's `changing` */
};

/* What V2's load and unload have said about a model. */
struct control {
    bool unloaded;
    char *config; /* in place of config.pbtxt, or NULL */
    char *files;  /* a folder under the state's overrides/ in place of the model's own, or NULL */
};

/* Counted. A scan frees it once it is nowhere on disk and has no references, of which each version holds one. */
struct model {
    atomic_int references; /* rises from 0 only under the repository's lock */
    struct repository *repository;
    char name[NAME_SIZE];

    /* Under the repository's lock. */
    char *home;                                /* its folder in the repository; NULL if it has none */
    uint64_t seen_in_scan, overridden_in_scan; /* the last that found its folder, and files sent in place of one */
    /* Written under both `changing` and the repository's lock. */
    struct version **versions; /* by rising number */
    int version_count;
    int64_t pinned;
    bool wanted;   /* it is to serve */
    bool starting; /* it has not been tried yet */
    bool required; /* readiness waits for it */
    struct error problem;
    /* Under the repository's lock. */
    struct version *default_version;

    pthread_mutex_t changing; /* guards the rest */
    struct profile *profile;
    struct control control;
    struct watch settings_watch;
    struct error settings_problem;
    struct digest control_stamp;
};

struct repository {
    struct repository_options options;
    struct path state;
    struct token token;
    struct activity activity;
    struct reaper reaper;
    atomic_bool settled, stopping;
    atomic_bool unsettled; /* something on disk is on the move, so the next look comes soon */

    pthread_mutex_t lock;
    struct model **models; /* by name */
    int model_count;
    struct digest_table objections; /* that have been logged */

    pthread_mutex_t scanning;
    uint64_t scans;

    pthread_t watcher;
    pthread_cond_t stop; /* with `lock` */
};

/* lineup.c */

/* Takes the snapshot, also when it fails. */
MUST_USE bool resident_make(const char *name, struct snapshot *snapshot, struct resident **out, struct error *err);
struct resident *resident_retain(struct resident *resident);
/* With no residents yet. */
MUST_USE bool lineup_make(struct version *version, struct profile *profile, struct resident *base, int capacity,
                          struct lineup **out, struct error *err);
/* Returns the resident, of which it takes a reference, or an equal one that was there already. Accepts NULL. */
struct resident *lineup_include(struct lineup *lineup, struct resident *resident);
/* Both accept a NULL lineup. A NULL digest matches any. */
struct resident *lineup_find(const struct lineup *lineup, const char *name, const struct digest *digest);
struct lineup *lineup_retain(struct lineup *lineup);
struct snapshot_status lineup_status(const struct lineup *lineup, const struct resident *resident);
/* All three accept NULL. */
void resident_release(struct resident *resident);
void profile_release(struct profile *profile);
void lineup_release(struct lineup *lineup);

/* catalog.c */

/* The caller holds the repository's lock for these four. */
struct model *catalog_find(const struct repository *repository, const char *name);
MUST_USE bool catalog_find_version(const struct repository *repository, const char *model, int64_t number,
                                   struct version **out, struct error *err);
bool model_is_listed(const struct model *model);
void model_choose_default(struct model *model);
/* Always false, with the reason why it does not serve. Needs either lock that guards its lineup. */
bool version_explain(const struct version *version, struct error *err);
static inline bool version_serves(const struct version *version) {
    return version && version->lineup && version->lineup->live;
}
/* These two find the record, and the second makes one if need be. The caller releases it. */
struct model *catalog_take(struct repository *repository, const char *name);
MUST_USE bool catalog_add(struct repository *repository, const char *name, struct model **out, struct error *err);
/* Accepts NULL. */
void model_release(struct model *model);
/* Goes through the models by name while others come and go. Starts from NULL, and ends with it. Each is held until the
 * next call, so release the last to stop early. */
struct model *catalog_next(struct repository *repository, struct model *after);
/* Call after every version has been freed. */
void catalog_forget_all(struct repository *repository);
/* Brings the list of models up to date with the folders. */
MUST_USE bool catalog_scan(struct repository *repository, struct error *err);
/* Whether the model is still in the first repository, under its own name, so that a scan would not move it. */
bool catalog_is_current(struct repository *repository, const char *name);
/* Logs each objection once. */
struct objector catalog_objector(struct repository *repository);

/* version.c */

MUST_USE bool version_make(struct model *model, int64_t number, struct version **out, struct error *err);
struct version *version_retain(struct version *version);
void version_release(struct version *version);
/* These two need the version's `changing`. `problem` is NULL if all is well. The first takes the lineup. */
void version_publish(struct version *version, struct lineup *lineup, const struct error *problem);
void version_set_problem(struct version *version, const struct error *problem);

/* opening.c */

/* Reads the model file afresh, as the profile says to. */
MUST_USE bool version_open_base(struct version *version, const struct profile *profile,
                                const struct model_location *location, struct resident **out, struct error *err);
/* The lineup of the default version of a tenant's model, for the caller to release; or NULL. */
struct lineup *version_find_landlord(const struct version *tenant, const char *name, struct error *err);
enum precision version_precision(const struct version *version, const struct model_settings *settings);

/* assembly.c: all of it needs the version's `changing`. */

/* What is done when a file no longer gives the snapshot that the ledger recorded. */
enum drift { DRIFT_REFUSED, DRIFT_OF_BASE_ACCEPTED, DRIFT_ACCEPTED };

/* What residents are made from. It owns nothing. */
struct assembly {
    struct version *version;
    struct profile *profile;
    struct resident *base;
    struct ledger *ledger;
    const struct lineup *known; /* residents to use again; optional, like the next */
    struct resident *fresh;
    enum drift drift;
    bool drifted; /* set when a digest in the ledger has been replaced */
};

struct path upload_folder(const struct version *version, const char *name);
/* What was saved from an ONNX snapshot with a graph of its own loads only over that, whose name is noted beside it.
 * For any other upload, `graph` is left empty. */
#define GRAPH_NOTE ".graph"
MUST_USE bool upload_graph(const struct version *version, const char *name, char graph[NAME_SIZE], struct error *err);
/* An upload, else a snapshot in the repository. */
MUST_USE bool snapshot_find(const struct version *version, const char *name, struct path *out, struct error *err);
/* Reads the layer's file, whatever is resident. `over` is optional. The caller releases each resident that it gets. */
MUST_USE bool assemble_file(const struct assembly *assembly, const struct snapshot_layer *layer, struct resident *over,
                            struct resident **out, struct error *err);
MUST_USE bool assemble_layer(struct assembly *assembly, struct snapshot_layer *layer, struct resident **out,
                             struct error *err);
/* Loads all that the ledger and the settings call for. If the live snapshot cannot be had, the lineup has none. The
 * first such trouble goes in `problem`. */
MUST_USE bool assemble_lineup(struct assembly *assembly, struct lineup **out, struct error *problem, struct error *err);
/* The same from what is resident, with no loading. Sets *whole to whether nothing is left out. */
MUST_USE bool reassemble_lineup(struct assembly *assembly, struct lineup **out, bool *whole, struct error *err);

/* following.c: all of it needs the version's `changing`. */

/* Returns whether the file differs from the last time. One that vanishes leaves a serving version as it is. */
bool version_read_ledger(struct version *version);
/* Both publish what the ledger calls for. A lineup with nothing live takes the place only of another such. */
MUST_USE bool version_rebuild(struct assembly assembly, struct error *err);
MUST_USE bool version_rebuild_from_residents(struct version *version, struct profile *profile, struct error *err);
/* The same with the settings that it has. A failure becomes the version's problem. */
void version_catch_up(struct version *version);
/* Takes up what other replicas have recorded. Fails only if the record cannot be read. */
bool version_follow(struct version *version, struct error *err);
/* Loads what the lineup lacks, once `catch_up_at` has come. */
void version_replenish(struct version *version);
/* When to try again after one more failure. */
int64_t version_next_attempt(struct version *version);
static inline bool has_come(int64_t moment) { return moment && clock_ns() >= moment; }

/* refresh.c */

/* Why a model is being looked at. */
enum occasion {
    OCCASION_START,   /* take what is on disk, as long as it is what the state recorded */
    OCCASION_POLL,    /* take what has changed and come to rest */
    OCCASION_REQUEST, /* take what is on disk, whatever was recorded */
};
/* Whether `stamp` calls for action now. It says so once for each. */
bool watch_is_due(struct watch *watch, struct digest stamp, enum occasion occasion, struct repository *repository);
/* Loads or reloads it from `folder` if the occasion calls for that. A failure leaves what served before. It needs the
 * version's `changing`. */
bool version_refresh(struct version *version, const char *folder, enum occasion occasion, struct error *err);

/* model.c: these need the model's `changing`. */

/* Reads its settings and versions, and loads and retires as the occasion calls for. */
bool model_refresh(struct model *model, enum occasion occasion, struct error *err);
/* Stops serving every version. With a reason, they stay in the index. */
void model_retire(struct model *model, const char *reason);
void model_set_wanted(struct model *model, bool wanted);
bool model_has_home(const struct model *model);

/* control.c */

/* Takes up what V2's load and unload have recorded, before a restart or on another replica. Fails only if the
 * record cannot be read just now. */
MUST_USE bool model_follow_control(struct model *model, bool *changed, struct error *err);
void control_free(struct control *control);

/* watcher.c */

void *watcher_run(void *repository);
