/* engine/import/onnx/lineage.h: model_file_lineages for an ONNX file. */
#pragma once
#include "engine/import/lineage.h"

MUST_USE bool onnx_lineages(const struct model_file *file, struct pool *pool, struct lineage out[]);
