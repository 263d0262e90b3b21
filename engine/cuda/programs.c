#include "engine/cuda/programs.h"
#include "engine/cuda/cubin.h"
#include "engine/cuda/gate.h"
#include <pthread.h>
#include <stdlib.h>

struct program {
    cudaLibrary_t library;
    struct cubin cubin; /* CUDA may read it for as long as the library lives */
    struct program *next;
};

struct programs {
    pthread_mutex_t mutex;
    struct digest_table table;
    struct program *all;
};

bool programs_open(struct device *device, struct error *err) {
    struct programs *programs = gpu_of(device)->programs = calloc(1, sizeof *programs);
    if (!programs) return error_no_memory(err);
    pthread_mutex_init(&programs->mutex, NULL);
    return true;
}

static void program_free(struct program *program) {
    if (program->library) ALONE(cudaLibraryUnload(program->library));
    free(program->cubin.data);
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

static bool program_load(struct device *device, struct program *program, const char *source, const char *name,
                         struct error *err) {
    return cubin_obtain(source, name, gpu_of(device)->architecture, &program->cubin, err) &&
           gpu_check(device,
                     ALONE(cudaLibraryLoadData(&program->library, program->cubin.data, NULL, NULL, 0, NULL, NULL, 0)),
                     "load a kernel", err);
}

static struct program *program_find(struct device *device, const char *source, const char *name, struct error *err) {
    struct programs *programs = gpu_of(device)->programs;
    struct digest key = {0};
    digest_add_text(&key, source);
    pthread_mutex_lock(&programs->mutex);
    struct program *program = digest_table_find(&programs->table, key);
    pthread_mutex_unlock(&programs->mutex);
    if (program) return program;

    if (!(program = calloc(1, sizeof *program))) return error_no_memory(err), NULL;
    if (!program_load(device, program, source, name, err)) return program_free(program), NULL;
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
