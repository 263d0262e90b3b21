#include "engine/base/log.h"
#include "engine/runtime/backend.h"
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
    device->ordinal = ordinal;
    device->threads = threads;
    snprintf(device->name, sizeof device->name, backend == &cpu_backend ? "%s" : "%s:%d", backend->name, ordinal);
    if (backend->open(device, err))
        *out = device;
    else
        free(device);
    return *out != NULL;
}

bool device_open(const char *name, int threads, struct device **out, struct error *err) {
    *out = NULL;
    if (!name || strcmp(name, "auto") == 0) {
        if (open_backend(load_cuda_backend(err), 0, threads, out, err)) return true;
        log_info("no GPU, so using the CPU: %s", err->message);
        *err = (struct error){0};
        name = "cpu";
    }
    if (strcmp(name, "cpu") == 0 || strcmp(name, "cpu:0") == 0) return open_backend(&cpu_backend, 0, threads, out, err);
    size_t digits = strncmp(name, "cuda:", 5) == 0 ? strspn(name + 5, "0123456789") : 0;
    if (strcmp(name, "cuda") != 0 && (digits == 0 || digits > 3 || name[5 + digits]))
        return error_set(err, ERR_INVALID, "unknown device '%s', expected auto, cpu or cuda:N", name);
    return open_backend(load_cuda_backend(err), digits ? (int)strtol(name + 5, NULL, 10) : 0, threads, out, err) ||
           error_wrap(err, "device '%s'", name);
}

void device_close(struct device *device) {
    if (device && device->backend->close) device->backend->close(device);
    free(device);
}

const char *device_name(const struct device *device) { return device->name; }
const char *device_description(const struct device *device) { return device->description; }
int device_lanes(const struct device *device) { return device->lanes; }
bool device_is_host(const struct device *device) { return device->backend->host_memory; }
bool device_lost(const struct device *device) { return device->lost; }
size_t device_memory_available(struct device *device) { return device->backend->memory_available(device); }

bool lane_open(struct device *device, enum lane_role role, struct lane **out, struct error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return error_no_memory(err);
    **out = (struct lane){device, role, .threads = role == LANE_SIDE && device_is_host(device) ? 1 : device->threads};
    if (device->backend->open_lane(*out, err)) return true;
    free(*out);
    *out = NULL;
    return false;
}

void lane_close(struct lane *lane) {
    if (lane) lane->device->backend->close_lane(lane);
    free(lane);
}
