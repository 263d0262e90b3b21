/* server/repository/tar.h: a folder as a tar archive. */
#pragma once
#include "server/repository/files.h"

/* Makes the new file `name` in the folder `into`. Links are followed. */
MUST_USE bool tar_write(const char *folder, const char *into, const char *name, struct error *err);
