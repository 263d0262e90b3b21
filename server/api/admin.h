/* server/api/admin.h: what the files of the admin routes share. admin.c has the table. */
#pragma once
#include "server/repository/control.h"
#include "server/server.h"

/* The model and version in the path. */
MUST_USE bool admin_target(const struct http_request *request, struct target *out, struct error *err);

/* admin_variables.c */
http_handler admin_list_variables, admin_read_variable, admin_assign_variable;
/* admin_models.c */
http_handler admin_index, admin_load_model, admin_unload_model;
