/* NVRTC, modules and launches. A "cubin" is a shared object that the host's compiler has built for the emulator, with
 * whichever sanitizer this process runs under. */
#include "engine/base/digest.h"
#include "tests/cuda/double/emulator.h"
#include "tests/cuda/double/queue.h"
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__asm__(".pushsection .rodata\nemulator_text:\n.incbin \"tests/cuda/double/emulator.h\"\n"
        ".incbin \"tests/cuda/double/hardware.cuh\"\n.byte 0\n.popsection");
extern const char emulator_text[] __attribute__((visibility("hidden")));

enum { MOST_KERNELS = 32, MOST_PARAMETER_BYTES = 4096, DEFAULT_SHARED_BYTES = 48 << 10 };

struct _nvrtcProgram {
    char *text, *name;
    int file;
};

struct CUkern_st {
    const struct emulated_kernel *entry;
    char name[64];
    size_t shared_limit;
};

struct CUlib_st {
    void *handle;
    int count;
    struct CUkern_st kernels[MOST_KERNELS];
};

static const char *compiler_flags(void) {
#define FLAGS "-std=c++17 -w -O0 -g1 -pipe -fwrapv -fno-exceptions -fno-rtti -fPIC -shared -nostdlib -Wl,-Bsymbolic "
    if (dlsym(RTLD_DEFAULT, "__asan_init"))
        return FLAGS "-fsanitize=address,alignment -fsanitize-undefined-trap-on-error --param asan-stack=0 --param "
                     "asan-globals=0";
    return dlsym(RTLD_DEFAULT, "__tsan_init") ? FLAGS "-fsanitize=thread" : FLAGS;
}

/* The plug-in's cache is keyed by this, which keeps our objects apart from real cubins and from each other. */
nvrtcResult nvrtcVersion(int *major, int *minor) {
    struct digest digest = {0};
    digest_add_text(&digest, emulator_text);
    digest_add_text(&digest, compiler_flags());
    *major = 0, *minor = (int)(digest.low >> 33);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *out, const char *text, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
    LOCKED;
    REQUIRE(header_count == 0 && !headers && !header_names);
    nvrtcProgram program = *out = object_create(sizeof *program);
    *program = (struct _nvrtcProgram){strdup(text), strdup(name), memfd_create("module", MFD_CLOEXEC)};
    REQUIRE(program->text && program->name && program->file >= 0);
    state.compilations++;
    return NVRTC_SUCCESS;
}

static void keep_source(const struct _nvrtcProgram *program) {
    const char *folder = getenv("DOUBLE_SOURCES");
    char path[4096];
    if (!folder) return;
    snprintf(path, sizeof path, "%s/%s-%016lx.cu", folder, program->name,
             digest_of(program->text, strlen(program->text)).low);
    FILE *file = fopen(path, "we");
    REQUIRE(file && fputs(program->text, file) >= 0 && fclose(file) == 0);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
    (void)option_count, (void)options;
    keep_source(program);
    char command[512];
    snprintf(command, sizeof command, "g++ %s -x c++ - -o /proc/%d/fd/%d", compiler_flags(), getpid(), program->file);
    FILE *compiler = popen(command, "we"); /* NOLINT(cert-env33-c): the command is all our own */
    REQUIRE(compiler);
    fprintf(compiler, "%s#line 1 \"%s.cu\"\n%s\nEXPORT_KERNEL(first_entry, %s, 1024)\n", emulator_text, program->name,
            program->text, program->name);
    return pclose(compiler) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static const char compile_log[] = "see the host compiler's messages";

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    return (void)program, *bytes = sizeof compile_log, NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *text) {
    return (void)program, memcpy(text, compile_log, sizeof compile_log), NVRTC_SUCCESS;
}

/* The object follows its length. */
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    *bytes = sizeof(off_t) + (size_t)lseek(program->file, 0, SEEK_END);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    off_t bytes = lseek(program->file, 0, SEEK_END);
    memcpy(cubin, &bytes, sizeof bytes);
    REQUIRE(pread(program->file, cubin + sizeof bytes, (size_t)bytes, 0) == bytes);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    LOCKED;
    close((*program)->file);
    free((*program)->text);
    free((*program)->name);
    object_destroy(*program);
    return *program = NULL, NVRTC_SUCCESS;
}

/* Each object is opened once and for good: the loader knows it by its path, and the sanitizers by its address. */
static void *open_object(const char *cubin) {
    static struct digest_table opened;
    off_t bytes;
    memcpy(&bytes, cubin, sizeof bytes);
    struct digest key = digest_of(cubin + sizeof bytes, (size_t)bytes);
    void *handle = digest_table_find(&opened, key);
    if (handle) return handle;
    int file = memfd_create("module", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    REQUIRE(write(file, cubin + sizeof bytes, (size_t)bytes) == bytes);
    if (!(handle = dlopen(path, RTLD_NOW))) double_abort(__func__, dlerror());
    REQUIRE(digest_table_put(&opened, key, handle));
    return handle;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *out, const void *cubin, enum cudaJitOption *jit, void **jit_values,
                                unsigned jit_count, enum cudaLibraryOption *options, void **values, unsigned count) {
    LOCKED;
    REQUIRE(!jit && !jit_values && !jit_count && !options && !values && !count);
    wait_for_devices(false);
    cudaError_t status = answer(cudaSuccess);
    if (status) return status;
    *out = object_create(sizeof **out);
    (*out)->handle = open_object(cubin);
    return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    LOCKED;
    wait_for_devices(false);
    object_destroy(library);
    return answer(cudaSuccess);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *out, cudaLibrary_t library, const char *name) {
    LOCKED;
    for (*out = library->kernels; *out < library->kernels + library->count; ++*out)
        if (strcmp((*out)->name, name) == 0) return answer(cudaSuccess);
    REQUIRE(library->count++ < MOST_KERNELS);
    char symbol[80];
    snprintf(symbol, sizeof symbol, "entry_%s", name);
    const void *entry = dlsym(library->handle, symbol);
    REQUIRE(entry || library->count == 1);
    **out =
        (struct CUkern_st){entry ? entry : dlsym(library->handle, "first_entry"), .shared_limit = DEFAULT_SHARED_BYTES};
    snprintf((*out)->name, sizeof(*out)->name, "%s", name);
    return answer(cudaSuccess);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
    LOCKED;
    const struct CUkern_st *kernel = function;
    wait_for_devices(false);
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = (int)kernel->entry->most_threads};
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute, int value) {
    LOCKED;
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize)
        ((cudaKernel_t)function)->shared_limit = (size_t)value;
    return answer(cudaSuccess);
}

struct launch_job {
    struct emulated_launch launch;
    _Alignas(64) char parameters[MOST_PARAMETER_BYTES];
};

static void run_kernel(const void *job) {
    const struct launch_job *queued = job;
    emulator_run(&queued->launch, queued->parameters);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **arguments) {
    LOCKED;
    const struct CUkern_st *kernel = function;
    dim3 grid = config->gridDim, block = config->blockDim;
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535);
    REQUIRE(block.x * block.y * block.z >= 1 && block.x * block.y * block.z <= kernel->entry->most_threads);
    REQUIRE(config->dynamicSmemBytes <= kernel->shared_limit && kernel->entry->parameter_bytes <= MOST_PARAMETER_BYTES);
    struct launch_job job = {
        {kernel->entry, kernel->name, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, config->dynamicSmemBytes}};
    for (unsigned i = 0; i < config->numAttrs; i++) {
        REQUIRE(config->attrs[i].id == cudaLaunchAttributeProgrammaticStreamSerialization && state.architecture >= 90);
        job.launch.overlaps = config->attrs[i].val.programmaticStreamSerializationAllowed;
    }
    memcpy(job.parameters, arguments[0], kernel->entry->parameter_bytes);
    state.launches++;
    return enqueue(config->stream, kernel->name, run_kernel, &job,
                   offsetof(struct launch_job, parameters) + kernel->entry->parameter_bytes);
}
