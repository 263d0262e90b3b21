/* server/repository/ledger.h: the durable record of one model version: which snapshots are live, resident and there to
 * roll back to, how to make each again, and what each must hash to. One thread at a time uses a ledger. */
#pragma once
#include "server/repository/files.h"

enum { MAX_TRAIL = 100, MAX_TRAIL_EDITS = 16 };

enum layer_kind {
    LAYER_BASE,    /* the weights that came with the model */
    LAYER_FILE,    /* an upload, or a snapshot in the repository, found by its name */
    LAYER_CHANGES, /* a file of our own, with what differs from the layer beneath */
};

/* How to make one snapshot. */
struct snapshot_layer {
    int64_t id;   /* from 1 up, and never used again */
    int64_t over; /* the older layer that supplies the rest, or 0 */
    enum layer_kind kind;
    bool job_names;
    bool folded; /* it stands for a whole run of layers */
    bool pinned; /* loaded with no traffic, so it stays resident */
    int64_t bytes;
    struct digest digest;
    char name[NAME_SIZE];
};

struct ledger { /* Starts zeroed, which says that nothing has been changed: `base` is live, whatever it holds. */
    int64_t sequence, last_id;
    int64_t live, canary;
    double canary_traffic;
    int64_t trail[MAX_TRAIL]; /* what was live before, oldest first */
    int trail_count;
    bool previous_unloaded;
    struct snapshot_layer *layers; /* by rising id */
    int layer_count;
    json_t *last_event;
};

struct path ledger_file(const char *folder);
struct path ledger_changes_file(const char *folder, int64_t id);

MUST_USE bool ledger_parse(const char *path, const char *text, struct ledger *out, struct error *err);
MUST_USE bool ledger_copy(const struct ledger *from, struct ledger *out, struct error *err);
void ledger_free(struct ledger *ledger);
/* Writes the ledger as the outcome of `event`, which it takes, numbers and dates. It is durable once the folder is
 * synced. Needs the folder's lock. */
MUST_USE bool ledger_commit(struct ledger *ledger, const char *folder, json_t *event, struct digest *written,
                            struct error *err);
/* Removes the files of changes that it no longer needs. */
void ledger_sweep(const struct ledger *ledger, const char *folder);

/* Pointers to layers last until one is added or collected. These give NULL for none. */
struct snapshot_layer *ledger_layer(const struct ledger *ledger, int64_t id);
struct snapshot_layer *ledger_previous(const struct ledger *ledger);
/* Of the layers with that name, one that is held if there is any, else the newest. */
struct snapshot_layer *ledger_named(const struct ledger *ledger, const char *name);
/* Whether it is to be resident: live, canary, pinned or previous. */
bool ledger_holds(const struct ledger *ledger, const struct snapshot_layer *layer);
/* A held layer of another name that lies over one of this name. */
const struct snapshot_layer *ledger_dependent(const struct ledger *ledger, const char *name);

/* Gives the layer the next id. */
MUST_USE bool ledger_add(struct ledger *ledger, struct snapshot_layer *layer, struct error *err);
/* Ends any canary. With `remember`, what was live goes on the trail. */
void ledger_switch(struct ledger *ledger, int64_t id, bool remember);
/* Ends the pin and the canary of every layer of that name. */
void ledger_demote(struct ledger *ledger, const char *name);
/* Stops holding every layer of that name but the live one. */
void ledger_release(struct ledger *ledger, const char *name);
/* Takes off the trail whatever is, or lies over, a layer of that name. */
void ledger_forget(struct ledger *ledger, const char *name);
/* Drops the layers that nothing held or on the trail is made from. */
MUST_USE bool ledger_collect(struct ledger *ledger, struct error *err);
