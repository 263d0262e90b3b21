/* server/server.h: starts the parts of the server, and stops them. */
#pragma once
#include "config/settings.h"

/* Serves until SIGTERM or SIGINT, and then finishes what it had accepted. */
MUST_USE bool server_run(const struct settings *settings, struct error *err);
