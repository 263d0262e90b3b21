/* engine/cuda/kernels/source.h: puts a kernel's text together from the prelude, definitions and an embedded file. */
#pragma once
#include "engine/cuda/gpu.h"
#include <stdio.h>

/* Declare `name`, which holds a file as a string. */
#define EMBED_FILE(name, path)                                                              \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))
#define EMBED_KERNEL_FILE(name, file) EMBED_FILE(name, "engine/cuda/kernels/" file)

/* Running out of memory shows only in source_compile, which every source_begin must be followed by. */
struct source {
    FILE *stream;
    char *text;
    size_t length;
};

void source_begin(struct source *source);
void source_add(struct source *source, const char *format, ...) PRINTF_LIKE(2);
void source_number(struct source *source, const char *name, int64_t value);
void source_type(struct source *source, const char *name, enum dtype dtype);
/* Defines `name` as the type of an optional input, and HAS_<name>. */
void source_optional(struct source *source, const char *name, const struct node *node, int input);
/* Defines `float activate(float)`. */
void source_activation(struct source *source, const struct activation *activation);
/* Appends `body`, finds each of the `count` functions, and frees the text. */
MUST_USE bool source_compile(struct source *source, const char *body, struct device *device, const char *const names[],
                             struct gpu_function functions[], int count, struct error *err);
/* The same for one function, which becomes the task's `state`. */
MUST_USE bool source_compile_task(struct source *source, const char *body, const char *name, struct task *task,
                                  struct error *err);

/* As the prelude spells it. */
const char *type_text(enum dtype dtype);
/* In `a` and `b`. */
const char *formula_text(enum formula formula);
