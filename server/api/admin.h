/* server/api/admin.h: what the files of the admin routes share. admin.c has the table. */
#pragma once
#include "server/api/leasing.h"
#include "server/repository/control.h"

/* The model and version in the path. */
MUST_USE bool admin_target(const struct http_request *request, struct version_target *out, struct error *err);
/* As http_reply_json, once a change has been made. */
MUST_USE bool admin_report_change(struct http_request *request, json_t *reply, struct error *err);

/* admin_variables.c */
http_handler admin_list_variables, admin_read_variable, admin_assign_variable;
/* admin_models.c */
http_handler admin_index, admin_load_model, admin_unload_model;
