/* Tells a model from the other things that are found in its place. */
#include "engine/import/format.h"
#include <string.h>

#define MAGIC(text) text, sizeof(text) - 1
#define EXPORT_FROM_PYTORCH "export the model to ONNX with torch.onnx.export"
#define CONVERT_FROM_TENSORFLOW "convert it to ONNX with tf2onnx"

static const struct {
    size_t offset;
    const char *magic;
    size_t length;
    const char *verdict;
} strangers[] = {
    {0, MAGIC("PK\3\4"), "a zip archive, such as a TorchScript or PyTorch file: " EXPORT_FROM_PYTORCH},
    {0, MAGIC("\x80\2"), "a Python pickle, such as a PyTorch checkpoint: " EXPORT_FROM_PYTORCH},
    {0, MAGIC("\x80\3"), "a Python pickle: export the model to ONNX"},
    {0, MAGIC("\x80\4"), "a Python pickle: export the model to ONNX"},
    {0, MAGIC("\x80\5"), "a Python pickle: export the model to ONNX"},
    {0, MAGIC("\x89HDF"), "an HDF5 file, such as a Keras model: " CONVERT_FROM_TENSORFLOW},
    {4, MAGIC("TFL3"), "a TensorFlow Lite model: " CONVERT_FROM_TENSORFLOW},
    {4, MAGIC("ORTM"), "in ONNX Runtime's own format: use the ONNX file that it was made from"},
    {0, MAGIC("GGUF"), "a GGUF file: export the original model to ONNX"},
    {0, MAGIC("\x1f\x8b"), "compressed with gzip: unpack it first"},
    {6, MAGIC("\0\0{"), "a safetensors file, which has weights but no graph: export the model to ONNX"},
    {0, MAGIC("<"), "a web page: the download probably failed"},
    {0, MAGIC("{"), "JSON text, not a model"},
    /* Both begin with field 1: a schema version of 1, which no readable ONNX file has, or a list of nodes. */
    {0, MAGIC("\x08\1\x12"), "a TensorFlow SavedModel: " CONVERT_FROM_TENSORFLOW},
    {0, MAGIC("\x0a"), "not ONNX; if it is a TensorFlow graph, " CONVERT_FROM_TENSORFLOW},
};

static bool has_magic(const struct open_file *source, size_t offset, const char *magic, size_t length) {
    char bytes[32];
    struct error ignored; /* the reader meets it again */
    return offset + length <= source->bytes &&
           file_read_at(source->descriptor, source->path, offset, length, bytes, &ignored) &&
           !memcmp(bytes, magic, length);
}

bool is_lfs_pointer(const struct open_file *source) { return has_magic(source, 0, MAGIC(LFS_POINTER_START)); }

/* The formats of OneFlow have no magic numbers, but their files have fixed names. */
static const struct format *oneflow_format_of(const struct open_file *source) {
    const char *name = basename(source->path), *dot = strrchr(name, '.');
    if (!dot) return NULL;
    if (!strcmp(dot, ".mlir")) return &oneflow_mlir_format;
    if (!strcmp(dot, ".prototxt")) return &oneflow_saved_model_format;
    if (!has_magic(source, 0, MAGIC("\x0a"))) return NULL;
    return !strcmp(name, "saved_model.pb") ? &oneflow_saved_model_format
           : !strcmp(name, "model.pb")     ? &oneflow_job_format
                                           : NULL;
}

bool format_detect(const struct open_file *source, const struct format **out, struct error *err) {
    if (!source->bytes) return error_set(err, ERR_INVALID, "%s is empty", source->path);
    if ((*out = oneflow_format_of(source))) return true;
    for (size_t i = 0; i < COUNT(strangers); i++)
        if (has_magic(source, strangers[i].offset, strangers[i].magic, strangers[i].length))
            return error_set(err, ERR_UNSUPPORTED, "%s is %s", source->path, strangers[i].verdict);
    if (strcmp(basename(source->path), "saved_model.pb") == 0)
        return error_set(err, ERR_UNSUPPORTED, "%s is not OneFlow's; if it is TensorFlow's, " CONVERT_FROM_TENSORFLOW,
                         source->path);
    *out = &onnx_format;
    return true;
}
