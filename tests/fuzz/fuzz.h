/* tests/fuzz/fuzz.h: what the fuzz targets share. FUZZ_TARGET, in the environment, picks one. */
#pragma once
#include "engine/engine.h"
#include <protobuf-c/protobuf-c.h>

/* The bytes are followed by TEXT_PADDING zeros. */
struct sample {
    const char *data;
    size_t size;
};

/* Each runs in its own folder of fixtures, which seeds.py makes, and aborts if the product misbehaves. */
typedef void fuzz_target(struct sample sample);
fuzz_target fuzz_tensor_json, fuzz_request, fuzz_text_proto, fuzz_mlir, fuzz_pickle, fuzz_safetensors, fuzz_slice,
    fuzz_tokenizer, fuzz_onnx, fuzz_oneflow;

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
/* Passes `ok` on. A refusal must give a cause, which may not be a bug of ours. */
bool accepted(bool ok, const struct error *err);
/* Returns `path`. */
const char *sample_write(struct sample sample, const char *path);
struct device *fuzz_device(void);

/* Changes a number, or a field of a message of `type`, which may be NULL, and keeps the rest readable. */
size_t mutate(const ProtobufCMessageDescriptor *type, uint8_t *data, size_t size, size_t room, unsigned seed);

/* libFuzzer's interface. It has the last of these, and so has blind.c. */
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
