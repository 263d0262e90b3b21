/* engine/import/onnx/digest.h: model_file_digest for ONNX. State folders keep it, so what it covers must not change. */
#pragma once
#include "engine/import/onnx/tensors.h"

struct digest onnx_digest(const struct model_file *file);
