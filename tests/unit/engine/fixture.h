/* tests/unit/engine/fixture.h: the CPU device, and shorthand for building graphs on a `trial` in scope. */
#pragma once
#include "engine/ops/op.h"
#include "tests/unit/support/suite.h"
#include "tests/unit/support/trial.h"
#include <string.h>

extern struct device *cpu;
/* Opens `cpu` around each test of the case. */
void use_cpu(TCase *tests);

#define BINARY(formula, a, b) build_binary(trial->graph, FORMULA_##formula, a, b)
#define UNARY(formula, a) build_unary(trial->graph, FORMULA_##formula, a)
#define RESHAPE(x, ...) build_reshape(trial->graph, x, &SHAPE(__VA_ARGS__))
#define TRANSPOSE(x, ...) build_transpose(trial->graph, x, (int[]){__VA_ARGS__})
#define MATMUL(a, b) build_matmul(trial->graph, a, b)
#define WEIGHT(...) trial_weight(trial, SHAPE(__VA_ARGS__), 0, 0.5)
/* Stored as exporters store them: as variables. */
#define SCALAR(value) trial_weight(trial, (struct shape){0}, value, 0)
#define INPUT(...) trial_input(trial, DTYPE_F32, SHAPE(__VA_ARGS__))

#define ck_assert_contains(text, part) ck_assert_msg(strstr(text, part), "'%s' lacks '%s'", text, part)
