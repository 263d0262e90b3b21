/* server/api/monitoring.h: the routes by which the server describes itself. */
#pragma once
#include "server/server.h"

http_handler handle_metrics, handle_openapi;
