/* server/repository/foreign.h: the model formats that Hearth does not read, and how to convert each. */
#pragma once
#include "engine/engine.h"

/* For a folder that lacks the file `expected`. Always false: with ERR_UNSUPPORTED and advice if it holds a known
 * format, else with ERR_NOT_FOUND. */
bool foreign_explain_absence(const char *folder, const char *expected, struct error *err);
