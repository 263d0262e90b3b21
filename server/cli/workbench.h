/* server/cli/workbench.h: one model opened with no server, with made-up inputs: what inspect and bench share. */
#pragma once
#include "config/model_settings.h"
#include "server/repository/repository.h"
#include <jansson.h>

struct workbench {
    struct text_list models, shapes; /* these come from the flags */
    const char *device_name, *precision_name, *job_name;
    int64_t threads;
    bool json, verify, profile;
    double seconds;

    struct pool pool;
    struct model_location location;
    struct model_settings settings;
    struct device *device;
    struct snapshot *snapshot;
    const struct job_info *jobs;
    int job_count, job_number;
    const struct job *job;
    const struct signature *signature;
    struct lane *lane;
    struct tensor *inputs;
    double load_seconds;
};

#define WORKBENCH_AT(field) offsetof(struct workbench, field)
#define WORKBENCH_OPTIONS                                                                                        \
    {"model", OPTION_LIST, WORKBENCH_AT(models)},                                                                \
        {"shape", OPTION_LIST, WORKBENCH_AT(shapes), NULL,                                                       \
         "an input's shape, as NAME=1x128; give one for each input"},                                            \
        {"job", OPTION_TEXT, WORKBENCH_AT(job_name), NULL, "one of the model's jobs, in place of its default"},  \
        {"device", OPTION_TEXT, WORKBENCH_AT(device_name), NULL, "cpu, cuda:N or auto"},                         \
        {"precision", OPTION_TEXT, WORKBENCH_AT(precision_name), NULL, "auto, fp32, tf32, bf16 or fp16"},        \
        {"threads", OPTION_INTEGER, WORKBENCH_AT(threads), NULL, "CPU threads (default one a core)", 0, 1024}, { \
        "json", OPTION_BOOL, WORKBENCH_AT(json), NULL, "print one JSON object"                                   \
    }

/* Reads the flags and loads the model. Close the workbench whether or not it succeeds. */
MUST_USE bool workbench_open(struct workbench *bench, const struct option table[], size_t option_count, int count,
                             char *arguments[], struct error *err);
MUST_USE bool workbench_make_inputs(struct workbench *bench, struct error *err);
void workbench_close(struct workbench *bench);

/* Input names to shapes. NULL when memory runs out. */
json_t *workbench_shapes_json(const struct workbench *bench);
void workbench_print_shapes(const struct workbench *bench);
/* Takes the reference. */
MUST_USE bool print_json(json_t *value, struct error *err);
