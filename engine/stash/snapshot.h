/* engine/stash/snapshot.h: a model's jobs and their variables, resident on a device.
 * Snapshots never change and are counted, so any thread may use one, and a swap is a pointer flip. Making one blocks,
 * goes at the caller's pace (pace.h), and changes nothing if it fails. */
#pragma once
#include "engine/base/digest.h"
#include "engine/import/choices.h"
#include "engine/runtime/report.h"

struct snapshot;

struct model_options {
    struct device *device;
    enum precision precision;
    const char *checkpoint;         /* optional: the safetensors file that the model was exported from */
    const struct job_request *jobs; /* besides those that the file defines */
    int job_count;
    struct seeding seeding;
    bool positional_names; /* ports that answer to INPUT_0 and the like are shown under those names */
};
/* Compiles the model file at `path`, with the weights that came with it, and warms it. */
MUST_USE bool snapshot_open(const char *path, const struct model_options *options, struct snapshot **out,
                            struct error *err);

struct load_options {
    struct snapshot *over;   /* optional: supplies the variables that the file lacks */
    bool job_names;          /* the caller vouches that the file uses the job's names */
    bool may_change_outputs; /* for a tenant */
    bool waives_suspicion;   /* a checkpoint is refused over a constant only if something shows that to go stale */
};
/* Checks, prepares and warms other weights for the model of `base`. `path` is a safetensors or ONNX file,
 * or a folder with shards, external data or OneFlow's variables. */
MUST_USE bool snapshot_load(struct snapshot *base, const char *path, const struct load_options *options,
                            struct snapshot **out, struct error *err);

struct snapshot *snapshot_retain(struct snapshot *snapshot);
/* Accepts NULL. */
void snapshot_release(struct snapshot *snapshot);

struct job_info {
    const char *name;
    const struct job *job; /* NULL for one of the file's own that cannot be served, and then: */
    const char *problem;
    struct signature signature; /* the job's, with its aliases and optional inputs */
};
/* The first is the default. These four results live as long as the snapshot. */
const struct job_info *snapshot_jobs(const struct snapshot *snapshot, int *count);
struct weights *snapshot_job_weights(struct snapshot *snapshot, int job);
/* The default job, and its weights. */
const struct job *snapshot_job(const struct snapshot *snapshot);
struct weights *snapshot_weights(struct snapshot *snapshot);
/* The number of a job that can be served. NULL and DEFAULT_JOB mean the first. */
MUST_USE bool snapshot_find_job(const struct snapshot *snapshot, const char *name, int *out, struct error *err);
const char *snapshot_platform(const struct snapshot *snapshot);
/* Whether both have the graph of one model file, as they do unless one stems from an ONNX file with another graph. What
 * is saved from that one must be loaded with it as `base` or `over`. */
bool snapshot_same_model(const struct snapshot *a, const struct snapshot *b);
/* Whether two snapshots of one model share all of their compiled jobs. */
bool snapshot_same_jobs(const struct snapshot *a, const struct snapshot *b);
/* Of the model file's own ops and wiring, and the type, shape and contents of each tensor that it stores, with this
 * snapshot's values in place. It is kept in state folders, so it owes nothing to the job: not to the device, the
 * precision, the lowerings, the passes or the release. */
struct digest snapshot_digest(const struct snapshot *snapshot);

struct memory_use {
    size_t host, device; /* a CPU's weights count as host memory */
};
/* All that it holds, and the part of that which no other snapshot does. */
void snapshot_memory(const struct snapshot *snapshot, struct memory_use *all, struct memory_use *own);
/* Of every snapshot in the process, with shared buffers counted once. */
struct memory_use stash_memory(void);

/* In the job's names. */
const struct port_info *snapshot_variables(const struct snapshot *snapshot, int *count);
/* `slice` is NULL for everything, or as in NumPy: "0:4,:". The caller frees the tensor. */
MUST_USE bool snapshot_read(struct snapshot *snapshot, const char *name, const char *slice, struct tensor *out,
                            struct error *err);
/* A new snapshot, which differs from `from` in that slice. Of a large table, only the pages that it touches are new. */
MUST_USE bool snapshot_assign(struct snapshot *from, const char *name, const char *slice, const struct tensor *value,
                              struct snapshot **out, struct error *err);

enum snapshot_format { SNAPSHOT_SAFETENSORS, SNAPSHOT_ONEFLOW };
/* Writes a new file, or for OneFlow a new folder, that snapshot_load takes. After a failure nothing is left. A caller
 * that keeps it syncs it: many files sync far sooner once all are written. */
MUST_USE bool snapshot_save(struct snapshot *snapshot, enum snapshot_format format, const char *path,
                            struct error *err);
/* Writes and syncs a safetensors file with only what differs from `over`, down to the rows of a large table. Loading it
 * with the same `over` gives an equal snapshot. */
MUST_USE bool snapshot_save_changes(struct snapshot *snapshot, struct snapshot *over, const char *path,
                                    struct error *err);

/* report_make, with this snapshot's variables. */
MUST_USE bool snapshot_report(struct snapshot *snapshot, int job, enum report_kind kind, struct lane *lane,
                              const struct tensor inputs[], struct report *out, struct error *err);

struct blob_watch {
    struct text_list blobs; /* to give after the job's outputs */
    bool finds_non_finite;
    struct phrase non_finite; /* then set to the first op that yields a NaN or an infinity, or left empty */
};
/* Runs a call op by op on the interpreter, with nothing fused, on the caller's thread. The call has a tensor for each
 * optional input too, with no data if it was not given. `watch` may be NULL. */
void snapshot_interpret(const struct snapshot *snapshot, int job, struct call *call, struct blob_watch *watch);
