#include "server/repository/foreign.h"
#include "server/repository/files.h"

#define TORCH_EXPORT "export it with torch.onnx.export(model, inputs, \"model.onnx\")"
#define TF_EXPORT(flag) "convert it with `python -m tf2onnx.convert " flag " --output model.onnx`"
#define KERAS_EXPORT "save it with model.export(FOLDER), and " TF_EXPORT("--saved-model FOLDER")
#define OPTIMUM_EXPORT                                                                                \
    "export it with `optimum-cli export onnx --model FOLDER --task TASK FOLDER/onnx`, where TASK is " \
    "such as feature-extraction or text-classification"

/* The first row that matches speaks. */
static const struct {
    const char *pattern, *beside, *format, *advice;
} foreign_formats[] = {
    {"*.savedmodel", NULL, "a TensorFlow SavedModel", TF_EXPORT("--saved-model FOLDER")},
    {"*.graphdef", NULL, "a TensorFlow graph", TF_EXPORT("--graphdef FILE --inputs ... --outputs ...")},
    {"*.safetensors", "config.json", "a transformers checkpoint with no graph", OPTIMUM_EXPORT},
    {"pytorch_model*.bin", NULL, "a PyTorch checkpoint with no graph", OPTIMUM_EXPORT},
    {"*.pt", NULL, "a TorchScript or PyTorch file", TORCH_EXPORT},
    {"*.pt[h2]", NULL, "a PyTorch file", TORCH_EXPORT},
    {"*.mar", NULL, "a TorchServe archive", TORCH_EXPORT},
    {"*.tflite", NULL, "a TensorFlow Lite model", TF_EXPORT("--tflite FILE")},
    {"*.keras", NULL, "a Keras model", KERAS_EXPORT},
    {"*.h5", NULL, "a Keras model", KERAS_EXPORT},
    {"*.plan", NULL, "a TensorRT engine", "serve the ONNX file that it was built from"},
    {"model.xml", NULL, "an OpenVINO model", "serve the ONNX file that it was built from"},
    {"model.py", NULL, "a model for Triton's Python backend", "export the network inside it to model.onnx"},
    {"model.safetensors", NULL, "a set of weights with no graph",
     "put model.onnx beside it, or name its model with `from:` in model.yaml"},
};

bool foreign_explain_absence(const char *folder, const char *expected, struct error *err) {
    for (size_t i = 0; i < COUNT(foreign_formats); i++) {
        struct path found;
        const char *beside = foreign_formats[i].beside;
        int count = folder_find_matches(folder, foreign_formats[i].pattern, &found, err);
        if (count < 0) return false;
        if (!count || (beside && !is_file(path_join(folder, beside).text))) continue;
        return error_set(err, ERR_UNSUPPORTED, "%s is %s, which Hearth does not read: %s", found.text,
                         foreign_formats[i].format, foreign_formats[i].advice);
    }
    return error_set(err, ERR_NOT_FOUND, "%s holds no %s", folder, expected);
}
