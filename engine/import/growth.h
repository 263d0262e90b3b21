/* engine/import/growth.h: whether a table can change its size without a new export. */
#pragma once
#include "engine/import/format.h"

/* Fails a new graph if a stand-in resizes a table whose ids meet what looks like its old size, as in
 * `ids % len(table)`. The exporter wrote that number into the graph, and no checkpoint changes it. */
void check_growth(const struct model_file *file, const struct stored *const overrides[], struct graph *graph);
