/* engine/stash/formats.h: the readers and writers of snapshot formats, one file each. */
#pragma once
#include "engine/stash/archive.h"
#include "engine/stash/source.h"

/* A tensor to write. */
struct parcel {
    const char *name;
    struct source source;
};

struct shipment {
    const struct parcel *parcels;
    int count;
    const char *over, *graph; /* as in struct archive */
};

/* Writers make `path`, which does not exist. Their caller clears up after failure. */

MUST_USE bool safetensors_read(struct archive *archive, const char *path, struct error *err);
/* Reads the shards that a model.safetensors.index.json names. */
MUST_USE bool safetensors_read_index(struct archive *archive, const char *path, struct error *err);
MUST_USE bool safetensors_write(const struct shipment *shipment, const char *path, struct error *err);

bool oneflow_claims(const struct folder_listing *listing);
MUST_USE bool oneflow_read(struct archive *archive, const struct folder_listing *listing, struct error *err);
MUST_USE bool oneflow_write(const struct shipment *shipment, const char *path, struct error *err);

/* Calls `found` for each tensor in OneFlow's `pickled_data`, with its dotted name and its folder. The pickle is taken
 * as a description of dictionaries and strings: nothing that it names is ever looked up or called. */
typedef bool pickle_visitor(void *context, const char *name, const char *folder, struct error *err);
MUST_USE bool pickle_list_tensors(const char *bytes, size_t size, pickle_visitor *found, void *context,
                                  struct error *err);

/* Makes a file of `head` and then the elements of each parcel. */
MUST_USE bool file_create(const char *path, const void *head, size_t head_bytes, const struct parcel parcels[],
                          int count, struct error *err);
