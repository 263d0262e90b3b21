/* Stands in for libFuzzer where there is no coverage to guide it: runs each seed, and then the same mutations of them
 * every time. The sample in hand is kept in a file, so that a crash leaves it behind.
 * Usage: fuzz-blind ROUNDS LAST_SAMPLE SEED... */
#include "tests/fuzz/fuzz.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { LARGEST_SAMPLE = 1 << 16, MOST_MUTATIONS = 4, MOST_SECONDS = 60 };
static unsigned state = 1;

static size_t below(size_t bound) { return (size_t)rand_r(&state) % bound; }

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room) {
    if (!size) return 0;
    size_t at = below(size), span = 1 + below(size - at) % 16, added = MIN(span, room - size);
    switch (below(5)) {
    case 0: data[at] = (uint8_t)below(256); return size;
    case 1: memmove(data + at, data + below(size - span + 1), span); return size;
    case 2: memmove(data + at, data + at + span, size - at - span); return size - span;
    case 3: memmove(data + at + added, data + at, size - at); return size + added;
    default: return at;
    }
}

static void try_seed(const char *path, size_t mutations, const char *last) {
    static uint8_t data[LARGEST_SAMPLE];
    FILE *file = fopen(path, "rbe");
    REQUIRE(file);
    size_t size = fread(data, 1, sizeof data, file);
    fclose(file);
    while (mutations--) size = LLVMFuzzerCustomMutator(data, size, sizeof data, (unsigned)rand_r(&state));
    sample_write((struct sample){(char *)data, size}, last);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {MOST_SECONDS}},
              NULL); /* CPU time, which load cannot stretch */
    LLVMFuzzerTestOneInput(data, size);
}

int main(int count, char *arguments[]) {
    REQUIRE(count > 3);
    LLVMFuzzerInitialize(&count, &arguments);
    long rounds = strtol(arguments[1], NULL, 10);
    const char *last = arguments[2];
    char **seeds = arguments + 3;
    size_t seed_count = (size_t)count - 3;
    for (size_t i = 0; i < seed_count; i++) try_seed(seeds[i], 0, last);
    for (long round = 0; round < rounds; round++) {
        const char *seed = seeds[below(seed_count)];
        try_seed(seed, 1 + below(MOST_MUTATIONS), last);
    }
    printf("%s: %zu seeds and %ld mutations\n", getenv("FUZZ_TARGET"), seed_count, rounds);
    return unlink(last);
}
