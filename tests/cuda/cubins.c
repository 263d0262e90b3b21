/* Compiles with the real NVRTC the kernels that the double has seen, where a warning or a spilled register is an error.
 * Each is compiled for Hopper, and the first of each name for the oldest architecture that it is offered on as well. */
#include "engine/cuda/cubin.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool compile(const char *path, const char *text, int architecture) {
    struct error err;
    struct cubin cubin;
    bool ok = cubin_compile(text, path, architecture, (const char *[]){"-Xptxas=--warn-on-spills", NULL}, &cubin, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    free(cubin.data);
    return ok;
}

/* The files are called <name>-<digest>.cu, and come sorted. */
static bool check(const char *path, const char *previous) {
    FILE *file = fopen(path, "re");
    if (!file) return perror(path), false;
    char *text = NULL;
    size_t capacity = 0;
    bool is_first = strncmp(path, previous, (size_t)(strrchr(path, '-') + 1 - path)) != 0;
    bool ok = getdelim(&text, &capacity, 0, file) > 0 && compile(path, text, 90) &&
              (!is_first || compile(path, text, strstr(path, "/flash_") ? 80 : 75));
    free(text);
    fclose(file);
    return ok;
}

int main(int count, char *paths[]) {
    int failures = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failures)
    for (int i = 1; i < count; i++) failures += !check(paths[i], paths[i - 1]);
    printf("%d of %d kernels compile cleanly\n", count - 1 - failures, count - 1);
    return failures || count < 2 ? EXIT_FAILURE : EXIT_SUCCESS;
}
