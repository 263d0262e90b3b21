#include "engine/base/log.h"
#include "engine/runtime/crew.h"
#include "engine/runtime/group.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const char *const precision_names[] = {"auto", "fp32", "tf32", "fp16", "bf16"};

const char *precision_name(enum precision precision) { return precision_names[precision]; }

bool precision_parse(const char *name, enum precision *out, struct error *err) {
    for (*out = 0; *out < COUNT(precision_names); ++*out)
        if (strcasecmp(name, precision_names[*out]) == 0) return true;
    *out = PRECISION_AUTO;
    return error_set(err, ERR_INVALID, "unknown precision '%s', expected auto, fp32, tf32, fp16 or bf16", name);
}

/* The plug-in is never unloaded: NVIDIA's libraries leave threads and exit handlers behind. */
static const struct backend *load_cuda_backend(struct error *err) {
    char program[PATH_MAX] = "", beside[PATH_MAX + 32];
    char *slash = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    if (slash) *slash = '\0';
    snprintf(beside, sizeof beside, "%s/hearth-cuda.so", program);
    const char *chosen = getenv("HEARTH_CUDA_PLUGIN"), *path = chosen ? chosen : beside;
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct backend *backend = plugin ? dlsym(plugin, "hearth_backend") : NULL;
    if (!backend)
        error_set(err, ERR_UNAVAILABLE, "cannot load the CUDA plug-in: %s", dlerror());
    else if (strcmp(backend->version, BACKEND_VERSION) == 0)
        return backend;
    else
        error_set(err, ERR_UNAVAILABLE, "%s is from Hearth %s, not %s", path, backend->version, BACKEND_VERSION);
    return NULL;
}

static bool open_backend(const struct backend *backend, int ordinal, int threads, struct device **out,
                         struct error *err) {
    if (!backend) return false;
    struct device *device = calloc(1, sizeof *device);
    if (!device) return error_no_memory(err);
    device->backend = backend;
    device->members[device->member_count++] = device;
    device->ordinal = ordinal;
    device->threads = threads;
    snprintf(device->name, sizeof device->name, backend == &cpu_backend ? "%s" : "%s:%d", backend->name, ordinal);
    if (backend->open(device, err))
        *out = device;
    else
        free(device);
    return *out != NULL;
}

/* NVIDIA's libraries take longer to load than most models, so they are left alone where they could do nothing. */
static bool may_have_gpu(struct error *err) {
    return getenv("HEARTH_CUDA_PLUGIN") || dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) ||
           error_set(err, ERR_UNAVAILABLE, "no NVIDIA driver is installed: %s", dlerror());
}

bool device_open(const char *name, int threads, struct device **out, struct error *err) {
    *out = NULL;
    if (!name || strcmp(name, "auto") == 0) {
        if (may_have_gpu(err) && open_backend(load_cuda_backend(err), 0, threads, out, err)) return true;
        log_info("no GPU, so using the CPU: %s", err->message);
        *err = (struct error){0};
        name = "cpu";
    }
    if (strcmp(name, "cpu") == 0) return open_backend(&cpu_backend, 0, threads, out, err);
    size_t digits = strncmp(name, "cuda:", 5) == 0 ? strspn(name + 5, "0123456789") : 0;
    if (strcmp(name, "cuda") != 0 && (digits == 0 || digits > 3 || name[5 + digits]))
        return error_set(err, ERR_INVALID, "unknown device '%s', expected auto, cpu or cuda:N", name);
    return open_backend(load_cuda_backend(err), digits ? (int)strtol(name + 5, NULL, 10) : 0, threads, out, err) ||
           error_wrap(err, "device '%s'", name);
}

void device_close(struct device *device) {
    if (device && device->group)
        group_close(device);
    else if (device && device->backend->close)
        device->backend->close(device);
    free(device);
}

int device_first_rank(const struct device *device, int rank) {
    int first = 0;
    while (device->members[first] != device->members[rank]) first++;
    return first;
}

const char *device_name(const struct device *device) { return device->name; }
const char *device_description(const struct device *device) { return device->description; }
int device_lanes(const struct device *device) { return device->lanes; }

int device_spare_lanes(const struct device *device) { return device->spare_lanes; }

bool device_is_host(const struct device *device) {
    for (int rank = 0; rank < device->member_count; rank++)
        if (!device->members[rank]->backend->host_memory) return false;
    return true;
}

bool device_lost(const struct device *device) {
    for (int rank = 0; rank < device->member_count; rank++)
        if (device->members[rank]->lost) return true;
    return device->lost;
}

size_t device_memory_available(struct device *device) {
    if (device_is_host(device)) return device->backend->memory_available(device->members[0]);
    size_t total = 0;
    for (int rank = 0; rank < device->member_count; rank++) {
        struct device *member = device->members[rank];
        if (device_first_rank(device, rank) == rank && !device_is_host(member))
            total += member->backend->memory_available(member);
    }
    return total;
}

bool lane_open(struct device *device, enum lane_role role, struct lane **out, struct error *err) {
    bool sharded = device->group && device->group->sharded;
    int rank = device->group && !sharded && role == LANE_SERVING ? group_next_rank(device) : 0;
    struct device *member = device->members[rank];
    struct lane *lane = malloc(sizeof *lane);
    *out = NULL;
    if (!lane) return error_no_memory(err);
    *lane = (struct lane){member, role, .threads = role == LANE_SIDE && device_is_host(member) ? 1 : member->threads,
                          .rank = rank};
    if (!member->backend->open_lane(lane, err))
        free(lane);
    else if (sharded && !crew_open(device, lane, err))
        lane_close(lane);
    else
        *out = lane;
    return *out != NULL;
}

void lane_close(struct lane *lane) {
    if (lane && lane->crew && lane->rank == 0) crew_close(lane->crew);
    if (!lane) return;
    lane->device->backend->close_lane(lane);
    for (int i = 0; lane->piece_lanes && i < lane->threads; i++) lane_close(lane->piece_lanes[i]);
    free(lane->piece_lanes);
    free(lane);
}
