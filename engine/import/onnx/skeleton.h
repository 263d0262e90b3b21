/* engine/import/onnx/skeleton.h: parses an ONNX file without reading its large tensors. */
#pragma once
#include "engine/import/format.h"
#include "proto/onnx.pb-c.h"

/* Fields of a tensor that are left in the file, as a Cut, when they are longer than any small tensor. */
enum { FIELD_FLOAT_DATA = 4, FIELD_RAW_DATA = 9, FIELD_DOUBLE_DATA = 10 };

/* The model lives in `pool`. Its nesting and its size are bounded. */
MUST_USE bool onnx_parse(const struct open_file *source, struct pool *pool, Onnx__Model **out, struct error *err);
