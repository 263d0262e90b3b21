/* server/codec/v2_tensor.h: one tensor as the V2 protocol writes it: {"name", "datatype", "shape", "data"}. */
#pragma once
#include "server/codec/buffer.h"

/* Reads a whole document, whose keys may come in any order and whose "name" is optional and ignored. `text` must be
 * followed by zeros, as an HTTP body is. The caller frees the tensor. */
MUST_USE bool v2_tensor_read(const char *text, size_t size, struct tensor *out, struct error *err);
void v2_tensor_write(struct buffer *out, const char *name, const struct tensor *tensor);
