#include "engine/cuda/nccl.h"
#include "engine/base/log.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

struct nccl nccl;
static struct error absence;

static void load(void) {
    /* Otherwise NCCL connects and allocates for each algorithm when a size first calls for it, which is in a request.
     * It has no other way to be told. Nothing else here changes the environment, so glibc leaves the old one in place
     * for any thread that is reading it. */
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define X(name, result, ...) found = found && (nccl.name = dlsym(library, "nccl" #name));
    NCCL_FUNCTIONS(X)
#undef X
    int version = 0;
    if (!found)
        error_set(&absence, ERR_UNAVAILABLE, "%s", dlerror());
    else if (nccl.GetVersion(&version) == 0)
        log_info("NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

bool nccl_load(struct error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (absence.code) *err = absence;
    return !absence.code;
}
