/* tests/cuda/kernels/cases.h: holds our own kernels to the reference, on "cuda:0". That is a card, where each case runs
 * in every precision and at large sizes too, or the double, where it runs in the precision that it names. */
#pragma once
#include "tests/unit/support/suite.h"
#include "tests/unit/support/trial.h"

enum { FP32 = PRECISION_FP32, TF32 = PRECISION_TF32, FP16 = PRECISION_FP16, BF16 = PRECISION_BF16 };

struct kernel_case {
    trial_builder *build; /* its context is a struct setting */
    int precision;        /* 0 for a case that has types of its own */
    int64_t choice[8];    /* whatever the builder makes of them */
    int64_t sizes[4][3];  /* of the symbols, up to a row that starts with 0; the first row always runs */
    int64_t large[3];
    void (*edit)(struct trial *trial, struct tensor inputs[], const int64_t choice[]); /* optional */
};

struct setting {
    const int64_t *choice;
    enum dtype dtype; /* what the precision stores */
};

/* Opened on first use, and closed at exit. */
struct device *the_gpu(void);
/* How many turns a table of cases takes, and one of them. Each plan must use `kernel`, and nothing on the host. */
int case_turns(size_t count);
void case_run(const struct kernel_case cases[], int turn, const char *kernel);

/* Kernels whose threads share memory are tagged "cooperative", and are checked for races too. */
#define KERNEL_CASES(name, kernel, tags)                                                    \
    START_TEST(name##_match_the_reference) { case_run(name, _i, kernel); }                  \
    END_TEST                                                                                \
    TEST_CASE(name) {                                                                       \
        tcase_set_tags(tests, tags);                                                        \
        tcase_add_loop_test(tests, name##_match_the_reference, 0, case_turns(COUNT(name))); \
    }

void set_element(struct tensor *tensor, int64_t index, double value);
/* Leaves out the first `skipped` elements along an axis, which puts the rest off their alignment. */
struct node *trimmed(struct trial *trial, struct node *x, int axis, int64_t skipped);
