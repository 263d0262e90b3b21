/* engine/import/onnx/tensors.h: ONNX's element types, and the ways in which it stores tensors. */
#pragma once
#include "engine/import/onnx/skeleton.h"

/* ERR_UNSUPPORTED for a type that Hearth lacks, by name. */
MUST_USE bool onnx_dtype(int64_t code, enum dtype *out, struct error *err);
/* Describes a tensor whose elements are in its message. Any that need repacking go to `pool`. */
MUST_USE bool onnx_inline_tensor(const Onnx__Tensor *tensor, struct pool *pool, struct stored *out, struct error *err);
/* Lists the initializers and Constant nodes of every graph and function, and notes each one's number in its message.
 * One of an unsupported type is left out, as that matters only if it is used. */
MUST_USE bool onnx_list_tensors(struct model_file *file, Onnx__Model *model, struct error *err);
/* "" for both spellings of ONNX's own domain. */
const char *onnx_domain(const char *domain);
/* `patterns` are a shell's, and end with NULL. */
bool name_matches_any(const char *name, const char *const patterns[]);
