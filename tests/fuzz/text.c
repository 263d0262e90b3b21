/* The targets whose samples are text. */
#include "config/triton_config.h"
#include "proto/message.h"
#include "proto/oneflow.pb-c.h"
#include "server/codec/v2_tensor.h"
#include "server/media/tokenizer.h"
#include "tests/fuzz/fuzz.h"
#include <stdlib.h>
#include <string.h>

static void require_same_when_written(const struct tensor *tensor) {
    static const char padding[TEXT_PADDING];
    struct buffer text = {0};
    struct tensor again;
    struct error err;
    v2_tensor_write(&text, "x", tensor);
    buffer_add(&text, padding, sizeof padding);
    REQUIRE(!text.failed && v2_tensor_read(text.data, text.size - sizeof padding, &again, &err));
    REQUIRE(again.dtype == tensor->dtype && shape_equal(&again.shape, &tensor->shape));
    REQUIRE(memcmp(again.data, tensor->data, tensor_bytes(tensor)) == 0);
    tensor_free(&again);
    free(text.data);
}

void fuzz_tensor_json(struct sample sample) {
    struct tensor tensor;
    struct error err = {0};
    if (!accepted(v2_tensor_read(sample.data, sample.size, &tensor, &err), &err)) return;
    require_same_when_written(&tensor);
    tensor_free(&tensor);
}

/* Both as a config.pbtxt, which may also come as JSON, and as what a program dumps. */
void fuzz_text_proto(struct sample sample) {
    struct model_settings settings;
    struct error err = {0};
    json_t *message = NULL;
    sample_write(sample, "config.pbtxt");
    accepted(model_settings_read(".", "m", *sample.data == '{' ? sample.data : NULL, &settings, &err), &err);
    model_settings_free(&settings);
    err = (struct error){0};
    accepted(message_from_dump(&oneflow__saved_model__descriptor, sample.data, &message, &err), &err);
    json_decref(message);
}

/* A tokenizer.json, a zero, and a text. */
void fuzz_tokenizer(struct sample sample) {
    size_t start = MIN(strlen(sample.data) + 1, sample.size);
    json_t *file = json_loads(sample.data, 0, NULL);
    struct pool pool = {0};
    struct tokenizer tokenizer;
    struct buffer ids = {0};
    struct error err = {0};
    if (file && accepted(tokenizer_read(file, false, &pool, &tokenizer, &err), &err))
        tokenizer_split(&tokenizer, (struct span){sample.data + start, sample.size - start}, &ids);
    for (size_t i = 0; i < ids.size / sizeof(int32_t); i++) REQUIRE(((int32_t *)ids.data)[i] >= 0);
    free(ids.data);
    pool_free(&pool);
    json_decref(file);
}
