/* server/codec/tensor_json.h: tensor data as JSON arrays, straight to and from typed buffers. */
#pragma once
#include "server/codec/buffer.h"
#include "server/codec/cursor.h"

/* Appends the elements of one element or of evenly nested arrays to `elements`, and gives the shape of the nesting.
 * It fails rather than let the buffer pass `most` elements. */
MUST_USE bool tensor_json_read(struct cursor *cursor, enum dtype dtype, int64_t most, struct buffer *elements,
                               struct shape *nesting);

/* Writes arrays nested as the shape says: a bare element at rank 0. */
void tensor_json_write(struct buffer *out, const struct tensor *tensor);
void tensor_json_write_flat(struct buffer *out, const struct tensor *tensor);
void shape_json_write(struct buffer *out, const struct shape *shape);
/* About the most that writing takes, nested or flat. */
size_t tensor_json_size(const struct tensor *tensor, bool nested);
