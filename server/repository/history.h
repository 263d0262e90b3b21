/* server/repository/history.h: the changes that were made to one model version, a line of JSON for each.
 * The latest event is not in these files, but in the ledger: it joins them with the next change. */
#pragma once
#include "engine/engine.h"

/* Needs the folder's lock. After a crash, the same event may be added again. */
MUST_USE bool history_append(const char *folder, const json_t *event, struct error *err);

/* Events as text, oldest first, with commas between. A tree of them would be ten times as large. */
struct history {
    char *text;
    size_t size, capacity;
};
/* Gives those that are still kept, up to `latest`, which is NULL if there has been none. It needs no lock. Free the
 * result, also after a failure. */
MUST_USE bool history_read(const char *folder, const json_t *latest, struct history *out, struct error *err);
void history_free(struct history *history);
