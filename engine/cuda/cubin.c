#include "engine/cuda/cubin.h"
#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/log.h"
#include <fcntl.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A cached file is a cubin followed by its digest, in a folder named after this. */
enum { CACHE_FORMAT = 1, LARGEST_CUBIN = 64 << 20 };

struct target {
    char option[32];
};

/* Hopper's own instructions need the "a". */
static struct target target_of(int architecture) {
    struct target target;
    snprintf(target.option, sizeof target.option, "-arch=sm_%d%s", architecture, architecture == 90 ? "a" : "");
    return target;
}

static char *log_of(nvrtcProgram program) {
    size_t bytes = 0;
    char *text = nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS ? calloc(1, bytes + 1) : NULL;
    if (text) nvrtcGetProgramLog(program, text);
    return text;
}

bool cubin_compile(const char *source, const char *name, int architecture, const char *const scruples[],
                   struct cubin *out, struct error *err) {
    struct target target = target_of(architecture);
    const char *options[7] = {target.option, "-std=c++17", "-default-device"};
    int count = 3;
    for (int i = 0; scruples && scruples[i]; i++) options[count++] = scruples[i];
    *out = (struct cubin){0};
    nvrtcProgram program;
    if (nvrtcCreateProgram(&program, source, name, 0, NULL, NULL)) return error_no_memory(err);
    bool ok = !nvrtcCompileProgram(program, count, options) && !nvrtcGetCUBINSize(program, &out->bytes) &&
              (out->data = malloc(out->bytes)) && !nvrtcGetCUBIN(program, out->data);
    char *log = !ok || scruples ? log_of(program) : NULL;
    if (!ok || (log && *log))
        ok = error_set(err, ERR_DEVICE, "NVRTC cannot compile kernel '%s' with %s: %s", name, target.option,
                       log && *log ? log : "out of memory");
    free(log);
    nvrtcDestroyProgram(&program);
    return ok;
}

/* False if there is no folder for a cache. */
static bool cache_path(const char *source, int architecture, char path[PATH_MAX]) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool chosen = cache && *cache == '/';
    if (!chosen && !(home && *home == '/')) return false;
    int version[2] = {0};
    nvrtcVersion(&version[0], &version[1]);
    struct digest key = {0};
    digest_add(&key, version, sizeof version);
    digest_add_text(&key, target_of(architecture).option);
    digest_add_text(&key, source);
    return snprintf(path, PATH_MAX, "%s%s/hearth/cuda-%d/%016lx%016lx", chosen ? cache : home, chosen ? "" : "/.cache",
                    CACHE_FORMAT, key.high, key.low) < PATH_MAX;
}

static bool cache_read(const char *path, struct cubin *out) {
    struct error ignored;
    struct open_file file;
    *out = (struct cubin){0};
    if (!file_open_regular(path, &file, &ignored)) return false;
    bool whole = file.bytes > sizeof(struct digest) && file_read_whole(&file, LARGEST_CUBIN, &out->data, &ignored);
    close(file.descriptor);
    if (whole) {
        out->bytes = file.bytes - sizeof(struct digest);
        struct digest digest = digest_of(out->data, out->bytes);
        if (memcmp(&digest, out->data + out->bytes, sizeof digest) == 0) return true;
    }
    free(out->data);
    return false;
}

static void cache_write(const char *path, const struct cubin *cubin) {
    char partial[PATH_MAX + 8];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(partial, 0700);
    }
    int file = mkostemp(partial, O_CLOEXEC);
    if (file < 0) return;
    struct digest digest = digest_of(cubin->data, cubin->bytes);
    bool written = write(file, cubin->data, cubin->bytes) == (ssize_t)cubin->bytes &&
                   write(file, &digest, sizeof digest) == sizeof digest;
    if (close(file) || !written || rename(partial, path)) unlink(partial);
}

bool cubin_obtain(const char *source, const char *name, int architecture, struct cubin *out, struct error *err) {
    char path[PATH_MAX];
    bool has_cache = cache_path(source, architecture, path);
    if (has_cache && cache_read(path, out)) return true;
    if (!cubin_compile(source, name, architecture, NULL, out, err)) return false;
    log_debug("compiled kernel '%s'", name);
    if (has_cache) cache_write(path, out);
    return true;
}
