/* server/api/monitoring.h: the routes by which the server describes itself. */
#pragma once
#include "server/api/routes.h"

http_handler handle_metrics, handle_openapi;
