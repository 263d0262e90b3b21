#include "tests/fuzz/fuzz.h"
#include "proto/oneflow.pb-c.h"
#include "proto/onnx.pb-c.h"
#include "server/codec/number.h"
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct target {
    const char *name;
    fuzz_target *run;
    const ProtobufCMessageDescriptor *message; /* of its binary samples, if they are protobuf */
} targets[] =
    {
        {"tensor_json", fuzz_tensor_json},
        {"request", fuzz_request},
        {"text_proto", fuzz_text_proto},
        {"mlir", fuzz_mlir},
        {"pickle", fuzz_pickle},
        {"safetensors", fuzz_safetensors},
        {"slice", fuzz_slice},
        {"tokenizer", fuzz_tokenizer},
        {"onnx", fuzz_onnx, &onnx__model__descriptor},
        {"oneflow", fuzz_oneflow, &oneflow__saved_model__descriptor},
},
  *chosen;

/* A file may ask for any amount of memory, and must then be refused as on a small machine. */
const char *__asan_default_options(void) { return "allocator_may_return_null=1:max_allocation_size_mb=32"; }

void fuzz_fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

bool accepted(bool ok, const struct error *err) {
    if (!ok && (err->code == ERR_NONE || err->code == ERR_INTERNAL || !*err->message))
        fuzz_fail(chosen->name, (int)err->code, err->message);
    return ok;
}

const char *sample_write(struct sample sample, const char *path) {
    unlink(path); /* Some file systems flush a file that is truncated and written again. */
    FILE *file = fopen(path, "wbe");
    REQUIRE(file && fwrite(sample.data, 1, sample.size, file) == sample.size && fclose(file) == 0);
    return path;
}

struct device *fuzz_device(void) {
    static struct device *device;
    struct error err;
    REQUIRE(device || device_open("cpu", 1, &device, &err));
    return device;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < COUNT(targets); i++)
        if (strcmp(name, targets[i].name) == 0) chosen = &targets[i];
    REQUIRE(chosen && "FUZZ_TARGET names a target");
    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *padded = calloc(size + TEXT_PADDING, 1);
    REQUIRE(padded);
    chosen->run((struct sample){memcpy(padded, data, size), size});
    free(padded);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return mutate(chosen->message, data, size, room, seed);
}
