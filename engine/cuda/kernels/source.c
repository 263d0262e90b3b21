#include "engine/cuda/kernels/source.h"
#include "engine/cuda/kernels/launcher.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

EMBED_KERNEL_FILE(parameters_text, "parameters.h");
EMBED_KERNEL_FILE(hardware_text, "hardware.cuh");
EMBED_KERNEL_FILE(prelude_text, "prelude.cuh");
EMBED_FILE(functions_text, "engine/ops/formulas_functions.h");

const char *type_text(enum dtype dtype) {
#define X(id, name, type) #id,
    static const char *const names[] = {DTYPES(X)};
#undef X
    return names[dtype];
}

const char *formula_text(enum formula formula) {
#define X(id, operands, expression) [FORMULA_##id] = #expression,
    static const char *const expressions[] = {ALL_FORMULAS(X)};
#undef X
    return expressions[formula];
}

void source_begin(struct source *source) {
    *source = (struct source){0};
    source->stream = open_memstream(&source->text, &source->length);
    source_add(source, "%s%s%s%s", parameters_text, hardware_text, prelude_text, functions_text);
}

void source_add(struct source *source, const char *format, ...) {
    if (!source->stream) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(source->stream, format, arguments);
    va_end(arguments);
}

void source_number(struct source *source, const char *name, int64_t value) {
    source_add(source, "#define %s %" PRId64 "\n", name, value);
}

void source_type(struct source *source, const char *name, enum dtype dtype) {
    source_add(source, "typedef %s %s;\n", type_text(dtype), name);
}

void source_optional(struct source *source, const char *name, const struct node *node, int input) {
    const struct node *operand = optional_input(node, input);
    source_type(source, name, operand ? operand->dtype : DTYPE_F32);
    source_add(source, "#define HAS_%s %d\n", name, operand != NULL);
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

void source_activation(struct source *source, const struct activation *activation) {
    source_add(source, "DEVICE float activate(float a) { ");
    if (activation->formula == FORMULA_LEAKY_RELU)
        source_add(source, "float b = __uint_as_float(%uU); ", bits_of(activation->low));
    source_add(source, "return ");
    if (activation->kind == ACTIVATION_CLIP)
        source_add(source, "smaller_or_nan(larger_or_nan(a, __uint_as_float(%uU)), __uint_as_float(%uU))",
                   bits_of(activation->low), bits_of(activation->high));
    else
        source_add(source, "%s", activation->kind == ACTIVATION_FORMULA ? formula_text(activation->formula) : "a");
    source_add(source, "; }\n");
}

bool source_compile(struct source *source, const char *body, struct device *device, const char *const names[],
                    struct gpu_function functions[], int count, struct error *err) {
    if (!source->stream) return error_no_memory(err);
    source_add(source, "%s", body);
    bool whole = !ferror(source->stream);
    bool ok = (fclose(source->stream) == 0 && whole && source->text) || error_no_memory(err);
    for (int i = 0; ok && i < count; i++) ok = gpu_compile(device, source->text, names[i], &functions[i], err);
    free(source->text);
    return ok;
}

bool source_compile_task(struct source *source, const char *body, const char *name, struct task *task,
                         struct error *err) {
    struct gpu_function function = {0};
    if (!source_compile(source, body, task->device, &name, &function, 1, err)) return false;
    task->state = function.kernel;
    return true;
}
