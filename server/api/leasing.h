/* server/api/leasing.h: the model, version and snapshot that a request's path and headers ask for. */
#pragma once
#include "server/api/routes.h"
#include "server/repository/repository.h"

#define SNAPSHOT_HEADER "Hearth-Snapshot"

/* The version in the path, or VERSION_DEFAULT. */
MUST_USE bool requested_version(const struct http_request *request, int64_t *out, struct error *err);
/* Leases what the path's model, version or label and the headers ask for, to describe it. */
MUST_USE bool lease_requested(struct http_request *request, struct lease *out, struct error *err);
/* The same for a run, which takes its turn at a canary. `snapshot` is optional, and stands for the header. */
MUST_USE bool lease_for_inference(struct http_request *request, const char *model, const char *snapshot,
                                  struct lease *out, struct error *err);
/* The default job's, which is the one that config.pbtxt speaks of. */
const struct signature *lease_signature(const struct lease *lease);
/* Answers with what `describe` makes of the requested model. */
MUST_USE bool reply_about_model(struct http_request *request,
                                json_t *(*describe)(struct http_request *request, const struct lease *lease),
                                struct error *err);
