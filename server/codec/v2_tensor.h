/* server/codec/v2_tensor.h: one tensor as the V2 protocol writes it: {"name", "datatype", "shape", "data"}. */
#pragma once
#include "server/codec/tensor_json.h"

struct v2_tensor {
    const char *name;     /* in the cursor's pool; NULL if it has none */
    struct tensor tensor; /* `data` is NULL if its bytes follow the JSON */
    bool is_bytes;        /* its datatype is BYTES, so it has only a shape, and one of the next two */
    const char *strings;  /* where its data begins in the JSON */
    size_t binary_size;
    const char *unknown_key; /* one that was passed over, or NULL */
};

/* Reads an object whose keys may come in any order. The caller frees the tensor, unless it fails. */
MUST_USE bool v2_tensor_parse(struct cursor *cursor, struct v2_tensor *out);
/* Reads a whole document with its data in JSON, and no unknown key. `text` is followed by zeros, as an HTTP body is. */
MUST_USE bool v2_tensor_read(const char *text, size_t size, struct tensor *out, struct error *err);

/* Opens the object and writes all but its data. */
void v2_tensor_write_head(struct buffer *out, const char *name, const char *datatype, const struct shape *shape);
void v2_tensor_write(struct buffer *out, const char *name, const struct tensor *tensor);
