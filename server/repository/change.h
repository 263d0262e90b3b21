/* server/repository/change.h: one change to a version, from taking its locks to the reply.
 * The change edits a copy of the ledger. Nothing shows, on disk or to requests, until it commits. */
#pragma once
#include "server/repository/control.h"
#include "server/repository/records.h"

/* Finds a version that has been opened, and takes its `changing`. */
MUST_USE bool version_claim(struct version_target target, struct version **out, struct error *err);
void version_unclaim(struct version *version);

struct change {
    struct version *version;
    const struct lineup *before; /* until the commit */
    struct ledger ledger;
    struct assembly assembly; /* the change owns its `base` and `fresh` */
    int lock;
    bool is_made; /* it has taken effect, which it may have even though the commit failed */
    int64_t began;
};

/* Call change_end whether or not this succeeds. */
MUST_USE bool change_begin(struct version_target target, struct change *change, struct error *err);
/* Takes the event, or NULL for want of memory. The reply is the event, with the state that it leaves. */
MUST_USE bool change_commit(struct change *change, json_t *event, json_t **reply, struct error *err);
/* Returns `ok`, and names the model in the error. */
bool change_end(struct change *change, bool ok, struct error *err);

/* {"model", "version", "live", "previous", "canary"}; NULL for want of memory. Both pointers at the end are optional.
 */
json_t *describe_standing(const char *model, int64_t version, const struct lineup *lineup, const struct ledger *ledger);

/* uploads.c */

/* Whether the name belongs to a snapshot of any kind. */
bool snapshot_name_is_taken(const struct version *version, const struct ledger *ledger, const char *name);

/* removal.c */

/* Applies `keep` to the ledger, and gives the names of the uploads to remove once that is committed. */
json_t *uploads_choose_surplus(struct change *change);
