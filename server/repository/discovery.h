/* server/repository/discovery.h: which folders are models, and what each is called. It only reads. Any thread may call
 * these. */
#pragma once
#include "server/repository/layout.h"

typedef bool model_finder(void *context, const char *name, const char *folder, struct error *err);
/* Finds each model in `root`, or `root` itself if it is one. */
MUST_USE bool discover_models(const char *root, model_finder *found, struct objector objector, struct error *err);
bool folder_is_model(const char *folder);
