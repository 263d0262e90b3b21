#include "server/api/routes.h"

const struct route_table *const route_tables[] = {&v2_routes,     &v1_routes,    &text_routes, &monitoring_routes,
                                                  &status_routes, &admin_routes, NULL};
