/* The targets that read snapshots and parts of them. */
#include "engine/stash/formats.h"
#include "tests/fuzz/fuzz.h"
#include <stdlib.h>
#include <string.h>

static struct snapshot *base_snapshot(void) {
    static struct snapshot *base;
    struct error err;
    REQUIRE(base || snapshot_open("model.onnx", &(struct model_options){fuzz_device()}, &base, &err));
    return base;
}

static void load(const char *path) {
    struct snapshot *base = base_snapshot(), *loaded = NULL;
    struct error err = {0};
    accepted(snapshot_load(base, path, &(struct load_options){base, .job_names = true}, &loaded, &err), &err);
    snapshot_release(loaded);
}

void fuzz_pickle(struct sample sample) {
    sample_write(sample, "snapshot/pickled_data");
    load("snapshot");
}

/* A sample that is only a header gets its length before it, and some data after. A digest of zeros becomes the base's.
 */
void fuzz_safetensors(struct sample sample) {
    enum { DATA_BYTES = 64 };
    uint64_t length = sample.size;
    size_t size = sizeof length + sample.size + DATA_BYTES;
    char *file = calloc(size, 1);
    REQUIRE(file);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, sample.data, sample.size);
    struct phrase zeros = digest_text((struct digest){0}), base = digest_text(snapshot_digest(base_snapshot()));
    char *over = memmem(file, size, zeros.text, strlen(zeros.text));
    if (over) memcpy(over, base.text, strlen(base.text));
    bool is_header = *sample.data == '{' && !strstr(sample.data, "weight_map");
    load(sample_write(is_header ? (struct sample){file, size} : (struct sample){file + sizeof length, sample.size},
                      "sample.safetensors"));
    free(file);
}

/* The first byte picks a variable. What is assigned to a slice must be what is then read from it. */
void fuzz_slice(struct sample sample) {
    struct snapshot *base = base_snapshot(), *changed;
    int count;
    const struct port_info *variables = snapshot_variables(base, &count);
    const char *name = variables[(uint8_t)*sample.data % count].name, *slice = sample.data + 1;
    struct tensor part, again;
    struct error err = {0};
    if (!accepted(snapshot_read(base, name, slice, &part, &err), &err)) return;
    for (int64_t i = 0; i < shape_elements(&part.shape); i++) ((float *)part.data)[i] = (float)i;
    REQUIRE(snapshot_assign(base, name, slice, &part, &changed, &err));
    REQUIRE(snapshot_read(changed, name, slice, &again, &err) && tensor_distance(&again, &part) == 0);
    tensor_free(&again);
    tensor_free(&part);
    snapshot_release(changed);
}
