/* engine/stash/table.h: a large variable that is only gathered from, as a list of pages that snapshots share. */
#pragma once
#include "engine/stash/source.h"

/* The table in host memory. Pages that a resident source leaves alone are not read. */
MUST_USE bool table_make(const struct source *source, struct buffer **out, struct content *content, struct error *err);
/* The same table on a device, to which only the pages that it lacks are sent. */
MUST_USE bool table_upload(const struct buffer *table, struct device *device, struct buffer **out, struct error *err);

/* Adds what those two would allocate to `need`; `device` is NULL for the host alone. Unless `exact`, nothing is read,
 * and every page that would have to be counts as new. */
MUST_USE bool table_estimate(const struct source *source, struct device *device, bool exact, struct memory_use *need,
                             struct error *err);
