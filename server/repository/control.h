/* server/repository/control.h: changes to what is served, and the listings that show them.
 *
 * Any thread may call these, but they wait for disks and for each other, so not one that serves. A change that succeeds
 * is durable. One that fails has changed nothing, unless its error says CHANGE_MADE. The caller owns each `reply`: a
 * JSON object, or NULL if the change left no memory for one. */
#pragma once
#include "server/repository/history.h"
#include "server/repository/repository.h"
#include <jansson.h>

#define CHANGE_MADE "the change was made"
#define CHANGE_UNSYNCED CHANGE_MADE ", but may not outlast a crash"

struct version_target {
    struct repository *repository;
    const char *model;
    int64_t version; /* or VERSION_DEFAULT */
};

struct load_request {
    double traffic; /* 1 makes it live, 0 only resident, and anything between a canary */
    bool job_names;
    const char *over, *if_live; /* optional */
};
MUST_USE bool control_load(struct version_target target, const char *name, const struct load_request *request,
                           json_t **reply, struct error *err);
MUST_USE bool control_rollback(struct version_target target, const char *if_live, json_t **reply, struct error *err);
MUST_USE bool control_unload(struct version_target target, const char *name, json_t **reply, struct error *err);
MUST_USE bool control_delete(struct version_target target, const char *name, json_t **reply, struct error *err);
MUST_USE bool control_assign(struct version_target target, const char *variable, const char *slice,
                             const struct tensor *value, const char *if_live, json_t **reply, struct error *err);
MUST_USE bool control_save(struct version_target target, const char *name, enum snapshot_format format, json_t **reply,
                           struct error *err);
/* Opens a snapshot's file, or for several a tar archive of them. The caller closes the descriptor. */
MUST_USE bool control_download(struct version_target target, const char *name, int *descriptor, bool *is_archive,
                               struct error *err);

/* Files on their way to becoming a snapshot. One thread at a time uses it. */
struct intake;
/* `expected_bytes` is 0 if unknown. */
MUST_USE bool intake_open(struct version_target target, const char *name, int64_t expected_bytes, struct intake **out,
                          struct error *err);
/* `name` is the client's, and is checked here; NULL is for the only file. */
MUST_USE bool intake_start_file(struct intake *intake, const char *name, struct error *err);
MUST_USE bool intake_write(struct intake *intake, const void *data, size_t bytes, struct error *err);
MUST_USE bool intake_finish(struct intake *intake, json_t **reply, struct error *err);
/* Leaves nothing of one that was not finished. Accepts NULL. */
void intake_close(struct intake *intake);

/* These three never wait for a change in progress. */
MUST_USE bool control_list_models(struct repository *repository, json_t **reply, struct error *err);
MUST_USE bool control_list_snapshots(struct version_target target, json_t **reply, struct error *err);
/* Gives the version's standing, and its events apart. The caller frees those, also after a failure. */
MUST_USE bool control_history(struct version_target target, json_t **standing, struct history *events,
                              struct error *err);
/* V2's index, an array. */
MUST_USE bool control_index(struct repository *repository, bool only_ready, json_t **reply, struct error *err);

struct override_file {
    const char *path; /* within the model's folder; checked here */
    void *data;
    size_t bytes;
};
/* What V2's load may send in place of the repository's own. */
struct overrides {
    const char *config; /* ModelConfig as JSON, or NULL */
    struct override_file *files;
    int file_count;
};
/* Reads the model afresh. If that fails, what served before goes on. */
MUST_USE bool control_load_model(struct repository *repository, const char *name, const struct overrides *overrides,
                                 struct error *err);
MUST_USE bool control_unload_model(struct repository *repository, const char *name, struct error *err);
