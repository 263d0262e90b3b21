#include "engine/base/host.h"
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Copies what follows `prefix` on the first line of folder/name that starts with it. */
static bool read_line(const char *folder, const char *name, const char *prefix, char rest[PATH_MAX]) {
    char path[2 * PATH_MAX], line[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (found) snprintf(rest, PATH_MAX, "%.*s", (int)strcspn(line + strlen(prefix), "\n"), line + strlen(prefix));
    return found;
}

/* Reads number `position` of that line. 0 stands for none, as for a limit of "max". */
static int64_t read_number(const char *folder, const char *name, const char *prefix, int position) {
    char text[PATH_MAX], *at = text;
    if (!read_line(folder, name, prefix, text)) return 0;
    int64_t number = 0;
    for (int i = 0; i <= position; i++) number = strtoll(at, &at, 10);
    return MAX(number, 0);
}

/* The smallest allowance of the process's cgroup and its ancestors, any of which may hold the limit. */
static int64_t least_allowance(int64_t (*allowance)(const char *folder)) {
    static const char root[] = "/sys/fs/cgroup";
    char own[PATH_MAX] = "", folder[PATH_MAX + sizeof root];
    read_line("/proc/self", "cgroup", "0::", own);
    snprintf(folder, sizeof folder, "%s%s", root, own);
    int64_t least = INT64_MAX;
    for (; strlen(folder) >= strlen(root); *strrchr(folder, '/') = '\0') {
        int64_t allowed = allowance(folder);
        least = MIN(least, allowed);
    }
    return least;
}

/* Each allowance reads cgroup v2's files, then v1's. */
static int64_t cores_allowed(const char *folder) {
    int64_t quota = read_number(folder, "cpu.max", "", 0), period = read_number(folder, "cpu.max", "", 1);
    if (!quota) {
        quota = read_number(folder, "cpu/cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu/cpu.cfs_period_us", "", 0);
    }
    /* Rounded down: a team that outruns its quota is throttled in the middle of a barrier. */
    return quota && period ? MAX(quota / period, 1) : INT64_MAX;
}

static int64_t memory_allowed(const char *folder) {
    /* The page cache counts as used, but gives way. */
    int64_t limit = read_number(folder, "memory.max", "", 0);
    if (limit)
        return limit - read_number(folder, "memory.stat", "anon ", 0) - read_number(folder, "memory.stat", "shmem ", 0);
    limit = read_number(folder, "memory/memory.limit_in_bytes", "", 0);
    return limit ? limit - read_number(folder, "memory/memory.stat", "total_rss ", 0) : INT64_MAX;
}

int host_cores(void) {
    cpu_set_t mask;
    int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : CPU_SETSIZE;
    int64_t quota = least_allowance(cores_allowed);
    return (int)MIN(cores, quota);
}

size_t host_memory_available(void) {
    int64_t machine = 1024 * read_number("/proc", "meminfo", "MemAvailable:", 0);
    if (!machine) machine = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); /* it could not be read */
    int64_t cgroup = least_allowance(memory_allowed);
    return (size_t)MAX(MIN(machine, cgroup), 0);
}

enum { CACHE_LINE = 64, SMALL_PAGE = 4096, HUGE_PAGE = 2 << 20, SMALLEST_MAPPING = 128 << 10 };

#ifndef __has_feature
#define __has_feature(name) 0
#endif

bool host_is_mapped(size_t bytes) {
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
    (void)bytes;
    return false; /* The sanitizer only guards the heap. */
#else
    return bytes >= SMALLEST_MAPPING;
#endif
}

void *host_allocate(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    if (!host_is_mapped(bytes)) return aligned_alloc(CACHE_LINE, ROUND_UP(MAX(bytes, 1), CACHE_LINE));
    size_t length = ROUND_UP(bytes, SMALL_PAGE), slack = length >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapping = mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    size_t lead = slack ? -(uintptr_t)mapping % HUGE_PAGE : 0;
    if (lead) munmap(mapping, lead);
    if (slack) munmap(mapping + lead + length, slack - lead);
    madvise(mapping + lead, length, MADV_HUGEPAGE);
    return mapping + lead;
}

void *host_allocate_filled(size_t bytes) {
    char *data = host_allocate(bytes);
#ifdef MADV_POPULATE_WRITE
    /* What lies past the last huge page would take a fault every 4 KiB. */
    size_t tail = bytes % HUGE_PAGE;
    if (data && host_is_mapped(tail)) madvise(data + bytes - tail, tail, MADV_POPULATE_WRITE);
#endif
    return data;
}

void host_free(void *data, size_t bytes) {
    if (!host_is_mapped(bytes))
        free(data);
    else if (data)
        munmap(data, ROUND_UP(bytes, SMALL_PAGE));
}
