/* Preloaded into the server, this fails the allocation or file operation that a test has chosen. The test reads and
 * writes `struct orders` through the file that FAULT_ORDERS names. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum kind { KIND_NONE, KIND_MEMORY, KIND_DISK };

static struct orders {
    _Atomic int64_t kind, seen;  /* which operations are counted, and how many there have been */
    _Atomic int64_t first, last; /* those that fail, counted from 1 */
} * orders;
static bool traces;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_spared;

#define NEXT(function)                                         \
    ({                                                         \
        static __typeof__(function) *next_;                    \
        next_ ? next_ : (next_ = dlsym(RTLD_NEXT, #function)); \
    })

/* The leak checker, which runs after this, needs memory of its own. */
static void relieve(void) { orders = NULL; }

__attribute__((constructor)) static void take_orders(void) {
    const char *path = getenv("FAULT_ORDERS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) return;
    traces = getenv("FAULT_TRACE") && backtrace(&(void *){0}, 1); /* The first call allocates. */
    void *shared = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared != MAP_FAILED) orders = shared;
    close(file);
    atexit(relieve);
}

static bool is_counted(enum kind kind) { return orders && !is_spared && orders->kind == kind; }

static bool fails(enum kind kind, int number) {
    if (!is_counted(kind)) return false;
    int64_t position = ++orders->seen;
    if (position < orders->first || position > orders->last) return false;
    void *frames[12];
    if (traces && position == orders->first) backtrace_symbols_fd(frames, backtrace(frames, 12), STDERR_FILENO);
    errno = number;
    return true;
}

/* oneDNN, the C++ and OpenMP runtimes and the loader end the process when memory runs out, whatever their caller does.
 */
static bool allocation_fails(void *caller) {
    static const char *const spared[] = {"libdnnl", "libstdc++", "libgomp", "ld-linux"};
    struct dl_find_object object;
    if (!is_counted(KIND_MEMORY) || _dl_find_object(caller, &object) != 0) return false;
    for (size_t i = 0; i < sizeof spared / sizeof *spared; i++)
        if (strstr(object.dlfo_link_map->l_name, spared[i])) return false;
    return fails(KIND_MEMORY, ENOMEM);
}
#define ALLOCATION_FAILS allocation_fails(__builtin_return_address(0))

void *malloc(size_t size) { return ALLOCATION_FAILS ? NULL : NEXT(malloc)(size); }
void *calloc(size_t count, size_t size) { return ALLOCATION_FAILS ? NULL : NEXT(calloc)(count, size); }
void *realloc(void *old, size_t size) { return ALLOCATION_FAILS ? NULL : NEXT(realloc)(old, size); }
void *aligned_alloc(size_t step, size_t size) { return ALLOCATION_FAILS ? NULL : NEXT(aligned_alloc)(step, size); }

void *reallocarray(void *old, size_t count, size_t size) {
    return ALLOCATION_FAILS ? NULL : NEXT(realloc)(old, count * size);
}

void *mmap(void *place, size_t size, int access, int flags, int file, off_t offset) {
    return ALLOCATION_FAILS ? MAP_FAILED : NEXT(mmap)(place, size, access, flags, file, offset);
}

/* The leak checker calls this as each thread starts. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *out) {
    is_spared = true;
    int problem = NEXT(pthread_getattr_np)(thread, out);
    is_spared = false;
    return problem;
}

/* Sockets, pipes and the log are left alone. */
static bool write_fails(int file) {
    struct stat status;
    return is_counted(KIND_DISK) && file > STDERR_FILENO && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           fails(KIND_DISK, ENOSPC);
}

/* As on a disk that fills, part of the data gets there. */
ssize_t write(int file, const void *data, size_t size) {
    bool is_cut = write_fails(file);
    ssize_t written = NEXT(write)(file, data, is_cut ? size / 2 : size);
    return is_cut ? -1 : written;
}

size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
    return write_fails(fileno(file)) ? 0 : NEXT(fwrite)(data, size, count, file);
}

ssize_t sendfile(int to, int from, off_t *offset, size_t size) {
    return write_fails(to) ? -1 : NEXT(sendfile)(to, from, offset, size);
}

int fflush(FILE *file) { return file && write_fails(fileno(file)) ? EOF : NEXT(fflush)(file); }
int fsync(int file) { return fails(KIND_DISK, EIO) ? -1 : NEXT(fsync)(file); }
int rename(const char *from, const char *to) { return fails(KIND_DISK, ENOSPC) ? -1 : NEXT(rename)(from, to); }
int mkdir(const char *path, mode_t mode) { return fails(KIND_DISK, ENOSPC) ? -1 : NEXT(mkdir)(path, mode); }

int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fails(KIND_DISK, flags & O_CREAT ? ENOSPC : EMFILE) ? -1 : NEXT(open)(path, flags, mode);
}
