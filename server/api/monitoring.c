#include "server/api/monitoring.h"

static const struct route routes[] = {
    {"GET", "/metrics", handle_metrics, ROUTE_METRICS | ROUTE_HEAVY, "Metrics, in Prometheus's text format"},
    {"GET", "/openapi.json", handle_openapi, ROUTE_HEAVY, "This description"},
};

const struct route_table monitoring_routes = {routes, COUNT(routes)};
