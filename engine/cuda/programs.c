#include "engine/cuda/programs.h"
#include "engine/base/log.h"
#include "engine/cuda/gate.h"
#include <fcntl.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A cached file is a cubin followed by its digest, in a folder named after this. */
enum { CACHE_FORMAT = 1, LARGEST_CUBIN = 64 << 20 };

struct program {
    cudaLibrary_t library;
    char *cubin;
    struct program *next;
};

struct programs {
    pthread_mutex_t mutex;
    struct digest_table table;
    struct program *all;
    char folder[PATH_MAX - 64]; /* empty if there is none */
    char target[32];
    struct digest toolchain;
};

static void find_folder(char *folder, size_t size) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache == '/')
        snprintf(folder, size, "%s/hearth/cuda-%d/", cache, CACHE_FORMAT);
    else if (home && *home == '/')
        snprintf(folder, size, "%s/.cache/hearth/cuda-%d/", home, CACHE_FORMAT);
    else
        return;
    for (char *slash = folder; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(folder, 0700); /* a failure shows when a file is written */
        *slash = '/';
    }
}

bool programs_open(struct device *device, struct error *err) {
    struct gpu *gpu = gpu_of(device);
    struct programs *programs = gpu->programs = calloc(1, sizeof *programs);
    if (!programs) return error_no_memory(err);
    pthread_mutex_init(&programs->mutex, NULL);
    find_folder(programs->folder, sizeof programs->folder);
    snprintf(programs->target, sizeof programs->target, "-arch=sm_%d%s", gpu->architecture,
             gpu->architecture == 90 ? "a" : "");
    int version[2] = {0};
    nvrtcVersion(&version[0], &version[1]);
    digest_add(&programs->toolchain, version, sizeof version);
    digest_add_text(&programs->toolchain, programs->target);
    return true;
}

static void program_free(struct program *program) {
    if (program->library) ALONE(cudaLibraryUnload(program->library));
    free(program->cubin);
    free(program);
}

void programs_close(struct device *device) {
    struct programs *programs = gpu_of(device)->programs;
    if (!programs) return;
    for (struct program *next; programs->all; programs->all = next) {
        next = programs->all->next;
        program_free(programs->all);
    }
    digest_table_free(&programs->table);
    pthread_mutex_destroy(&programs->mutex);
    free(programs);
}

/* NULL if the file is missing or damaged. */
static char *cache_read(const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    struct stat status;
    struct digest digest;
    char *cubin = NULL;
    if (!fstat(fileno(file), &status) && status.st_size > (off_t)sizeof digest && status.st_size < LARGEST_CUBIN) {
        size_t bytes = (size_t)status.st_size - sizeof digest;
        cubin = malloc(bytes);
        if (cubin && !(fread(cubin, bytes, 1, file) && fread(&digest, sizeof digest, 1, file) &&
                       digest_equal(digest, digest_of(cubin, bytes)))) {
            free(cubin);
            cubin = NULL;
        }
    }
    fclose(file);
    return cubin;
}

/* A cache that cannot be written costs only time. */
static void cache_write(const char *path, const char *cubin, size_t bytes) {
    char partial[PATH_MAX + 8];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    int file = mkostemp(partial, O_CLOEXEC);
    if (file < 0) return;
    struct digest digest = digest_of(cubin, bytes);
    bool written = write(file, cubin, bytes) == (ssize_t)bytes && write(file, &digest, sizeof digest) == sizeof digest;
    if (close(file) || !written || rename(partial, path)) unlink(partial);
}

static bool explain_failure(nvrtcProgram program, const char *name, struct error *err) {
    size_t bytes = 0;
    char *text = program && nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS ? calloc(1, bytes + 1) : NULL;
    if (text) nvrtcGetProgramLog(program, text);
    error_set(err, ERR_DEVICE, "NVRTC cannot compile kernel '%s': %s", name, text ? text : "out of memory");
    free(text);
    return false;
}

static bool compile(const struct programs *programs, const char *source, const char *name, char **cubin, size_t *bytes,
                    struct error *err) {
    const char *options[] = {programs->target, "-std=c++17", "-default-device"};
    nvrtcProgram program = NULL;
    bool ok = (nvrtcCreateProgram(&program, source, name, 0, NULL, NULL) == NVRTC_SUCCESS &&
               nvrtcCompileProgram(program, COUNT(options), options) == NVRTC_SUCCESS &&
               nvrtcGetCUBINSize(program, bytes) == NVRTC_SUCCESS && (*cubin = malloc(*bytes)) &&
               nvrtcGetCUBIN(program, *cubin) == NVRTC_SUCCESS) ||
              explain_failure(program, name, err);
    if (program) nvrtcDestroyProgram(&program);
    return ok;
}

static bool program_load(struct device *device, struct program *program, struct digest key, const char *source,
                         const char *name, struct error *err) {
    const struct programs *programs = gpu_of(device)->programs;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%016lx%016lx", programs->folder, key.high, key.low);
    if (*programs->folder) program->cubin = cache_read(path);
    if (!program->cubin) {
        size_t bytes = 0;
        if (!compile(programs, source, name, &program->cubin, &bytes, err)) return false;
        log_debug("%s: compiled kernel '%s'", device->name, name);
        if (*programs->folder) cache_write(path, program->cubin, bytes);
    }
    return gpu_check(device,
                     ALONE(cudaLibraryLoadData(&program->library, program->cubin, NULL, NULL, 0, NULL, NULL, 0)),
                     "load a kernel", err);
}

static struct program *program_find(struct device *device, const char *source, const char *name, struct error *err) {
    struct programs *programs = gpu_of(device)->programs;
    struct digest key = programs->toolchain;
    digest_add_text(&key, source);
    pthread_mutex_lock(&programs->mutex);
    struct program *program = digest_table_find(&programs->table, key);
    pthread_mutex_unlock(&programs->mutex);
    if (program) return program;

    if (!(program = calloc(1, sizeof *program))) return error_no_memory(err), NULL;
    if (!program_load(device, program, key, source, name, err)) return program_free(program), NULL;
    /* Two threads may both get here with one source. Both copies work, and are freed with the device. */
    pthread_mutex_lock(&programs->mutex);
    program->next = programs->all;
    programs->all = program;
    bool kept = digest_table_put(&programs->table, key, program);
    pthread_mutex_unlock(&programs->mutex);
    return kept ? program : (error_no_memory(err), NULL);
}

/* Asking for its attributes also loads it, which would otherwise wait for the first request. */
static cudaError_t load_kernel(const struct gpu *gpu, cudaLibrary_t library, const char *name, cudaKernel_t *out) {
    struct cudaFuncAttributes attributes;
    cudaError_t status = cudaLibraryGetKernel(out, library, name);
    if (!status) status = cudaFuncGetAttributes(&attributes, *out);
    if (status) return status;
    return cudaFuncSetAttribute(*out, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                (int)(gpu->shared_bytes - attributes.sharedSizeBytes));
}

bool gpu_compile(struct device *device, const char *source, const char *name, struct gpu_function *out,
                 struct error *err) {
    const struct program *program = gpu_enter(device, err) ? program_find(device, source, name, err) : NULL;
    return program && gpu_check(device, ALONE(load_kernel(gpu_of(device), program->library, name, &out->kernel)),
                                "load a kernel", err);
}
