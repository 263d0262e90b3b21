/* config/model_settings.h: what a model's folder says about it, in model.yaml, config.pbtxt or both.
 * Settings never change once read, so any thread may use them. */
#pragma once
#include "config/media_options.h"
#include "config/settings.h"

enum version_policy {
    VERSIONS_DEFAULT, /* there is no config.pbtxt */
    VERSIONS_LATEST,  /* the highest `latest_versions` */
    VERSIONS_ALL,
    VERSIONS_SPECIFIC, /* those in `versions` */
};

struct triton_config; /* config/triton_config.h */

struct model_settings {       /* Text that was not given is NULL. */
    enum precision precision; /* PRECISION_AUTO leaves it to the server's setting, unless `has_precision` */
    bool has_precision;
    int64_t max_rows, max_delay_us;
    int64_t version;   /* the default version; -1 for the highest */
    int64_t keep_disk; /* how many uploads to keep; -1 for all */
    const char *live, *from;
    struct record_list jobs; /* of struct job_request */
    struct seeding seeding;
    struct placement placement;
    struct text_list devices, sbp, parts; /* what the placement is made from */
    enum { VIEW_MIRRORED, VIEW_CONSISTENT } view;
    struct text_list version_labels; /* names and version numbers, by turns */
    struct text_list labels;         /* from labels.txt: for outputs that config.pbtxt gives none */
    struct media_options media;

    /* The rest comes only from config.pbtxt. */
    const char *model_file; /* in place of model.onnx */
    enum version_policy version_policy;
    int64_t latest_versions, *versions;
    int version_count;
    struct triton_config *triton; /* NULL without one */

    struct digest digest; /* of all that was read, to tell a change from a touch */
    struct pool pool;
};

/* Reads the folder of model `name`; one with neither file gives the defaults. `config_json`, if not NULL, stands in for
 * config.pbtxt, as in V2's load. Errors name the file and line. Free the settings whether or not it succeeds. */
MUST_USE bool model_settings_read(const char *folder, const char *name, const char *config_json,
                                  struct model_settings *out, struct error *err);
/* How to open the model, but for its device. They borrow from the settings. `checkpoint` is empty if there is none. */
struct model_options model_settings_options(const struct model_settings *settings, const char *checkpoint);
/* Of what decides which jobs the model has, and which initial weights. */
struct digest model_settings_jobs_digest(const struct model_settings *settings);
/* Checks what config.pbtxt declares against a loaded job, and runs its warm-up. Call it before the job serves. */
MUST_USE bool model_settings_check(const struct model_settings *settings, struct snapshot *snapshot, struct error *err);
void model_settings_free(struct model_settings *settings);
