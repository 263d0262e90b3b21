/* Times the reader and the writer of tensor JSON on normal floats, and checks that both are exact. */
#include "server/codec/v2_tensor.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ELEMENTS = 3 * 224 * 224, ROUNDS = 41 };

static int64_t cpu_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int compare_reals(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double seconds[ROUNDS]) {
    qsort(seconds, ROUNDS, sizeof *seconds, compare_reals);
    return seconds[ROUNDS / 2];
}

static bool time_reading(const char *label, struct buffer *text, const struct tensor *expected) {
    static const char padding[TEXT_PADDING];
    size_t size = text->size;
    double seconds[ROUNDS];
    buffer_add(text, padding, sizeof padding);
    for (int round = 0; round < ROUNDS; round++) {
        struct tensor read;
        struct error err;
        int64_t started = cpu_time_ns();
        if (text->failed || !v2_tensor_read(text->data, size, &read, &err)) return false;
        seconds[round] = (double)(cpu_time_ns() - started) / 1e9;
        bool exact = memcmp(read.data, expected->data, tensor_bytes(expected)) == 0;
        tensor_free(&read);
        if (!exact) return false;
    }
    printf("read %-28s %6.2f GB/s %7.1f million floats/s\n", label, (double)size / median(seconds) / 1e9,
           ELEMENTS / median(seconds) / 1e6);
    return true;
}

int main(void) {
    static float values[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) values[i] = (float)(sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
    struct tensor tensor = {DTYPE_F32, SHAPE(ELEMENTS), values};
    struct buffer shortest = {0}, python = {0};
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        shortest.size = 0;
        int64_t started = cpu_time_ns();
        v2_tensor_write(&shortest, "x", &tensor);
        seconds[round] = (double)(cpu_time_ns() - started) / 1e9;
    }
    printf("write %-27s %6.2f GB/s %7.1f million floats/s\n", "shortest", (double)shortest.size / median(seconds) / 1e9,
           ELEMENTS / median(seconds) / 1e6);

    v2_tensor_write_head(&python, "x", "FP32", &tensor.shape);
    for (int i = 0; i < ELEMENTS; i++) {
        buffer_add_text(&python, i ? ", " : ",\"data\":[");
        tensor_json_write(&python, &(struct tensor){DTYPE_F64, {0}, &(double){values[i]}});
    }
    buffer_add_text(&python, "]}");
    bool exact =
        time_reading("shortest", &shortest, &tensor) && time_reading("as Python writes them", &python, &tensor);
    free(shortest.data);
    free(python.data);
    if (!exact) fputs("what was read differs from what was written\n", stderr);
    return exact ? EXIT_SUCCESS : EXIT_FAILURE;
}
