/* tests/unit/stash/ranker.h: a small model with each kind of weight: a paged table, three projections that are merged
 * and packed, and a transposed head.
 *     x = table[ids];  y = (relu(x q) + x k + x v + shift) head' + bias */
#pragma once
#include "engine/engine.h"
#include "tests/unit/support/suite.h"

enum { TABLE, QUERY, KEY, VALUE, SHIFT, HEAD, BIAS, WEIGHT_COUNT };
enum { ROWS = 9000, WIDTH = 128, LABELS = 5, ALL_WEIGHTS = (1 << WEIGHT_COUNT) - 1 };
extern const char *const weight_names[WEIGHT_COUNT];

struct ranker {
    struct tensor weights[WEIGHT_COUNT];
};

/* The fixture: an empty working directory, and `base` opened from `original` on `device`. Its teardown checks that the
 * stash is empty and no file is left open. */
extern struct device *device;
extern struct ranker original;
extern struct snapshot *base;
void stash_setup(void);
void stash_teardown(void);

struct ranker ranker_make(uint64_t seed, int64_t rows, int64_t labels);
/* The same values for the same seed, however many. */
void fill_random(struct tensor *tensor, uint64_t seed);
void ranker_free(struct ranker *ranker);
/* `prefix` goes before each weight's name. */
void write_onnx(const struct ranker *ranker, const char *prefix, const char *path);
/* The weights whose bits are set. */
void write_safetensors(const struct ranker *ranker, unsigned weights, const char *path);
void write_file(const char *path, const void *bytes, size_t size);

struct snapshot *must_load(const char *path, struct load_options options);
/* The load fails with `cause` in its message, and the stash is as it was. */
void expect_refusal(const char *path, struct load_options options, const char *cause);
/* The snapshot's variables are exactly the ranker's, and its answers are those of plain loops. */
void expect_ranker(struct snapshot *snapshot, const struct ranker *ranker);
