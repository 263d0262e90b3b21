/* engine/runtime/device.h: where jobs live, and the lanes that run them. */
#pragma once
#include "engine/base/error.h"

enum precision { PRECISION_AUTO, PRECISION_FP32, PRECISION_TF32, PRECISION_FP16, PRECISION_BF16 };
const char *precision_name(enum precision precision); /* in lower case */
MUST_USE bool precision_parse(const char *name, enum precision *out, struct error *err);

struct device; /* Any thread may use one. It is closed last, after its lanes, jobs and snapshots. */

/* `name` is "cpu", "cuda:N", or NULL or "auto" for the first GPU, else the CPU, with the reason in the log. `threads`
 * limits a CPU; 0 gives it every core that the process is allowed. */
MUST_USE bool device_open(const char *name, int threads, struct device **out, struct error *err);
/* Accepts NULL. */
void device_close(struct device *device);
const char *device_name(const struct device *device);
const char *device_description(const struct device *device);
/* How many serving lanes, each on a thread of its own, keep it busy. */
int device_lanes(const struct device *device);
/* How many more can run beside those. They add no cores, but runs side by side wait less than threads in step. */
int device_spare_lanes(const struct device *device);
bool device_is_host(const struct device *device);
/* Whether it has failed in a way that only a new process mends. */
bool device_lost(const struct device *device);
size_t device_memory_available(struct device *device);

/* A lane is an arena and a queue of work on a device. One thread at a time uses it. */
struct lane;
enum lane_role {
    LANE_SERVING, /* has all of the device; on a CPU its thread leads the team of threads, so keep it to one thread */
    LANE_SIDE,    /* stays on the caller's thread: for jobs too small to be worth a hand-over */
    LANE_PACED,   /* for warm-up runs: on a CPU, each step has the cores that the caller's pace allows just then */
};
MUST_USE bool lane_open(struct device *device, enum lane_role role, struct lane **out, struct error *err);
/* Accepts NULL. */
void lane_close(struct lane *lane);
