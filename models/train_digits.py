"""Trains the example model, a classifier of 8x8 digit images, and writes it to models/digits. Run it by `make digits`.

The base weights have seen the training images 3 times, and the snapshot `trained-longer` 100 times.

Data: "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), UCI Machine Learning Repository,
CC BY 4.0: the 1,797 images that scikit-learn ships.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent / "digits"
PIXELS, HIDDEN, CLASSES = 64, 32, 10
DARKEST = 16
BASE_EPOCHS, LONGER_EPOCHS = 3, 100

Array = NDArray[Any]


def train(images: Array, digits: Array, epochs: int) -> Any:
    classifier = MLPClassifier([HIDDEN], batch_size=64, learning_rate_init=0.003, random_state=0)
    for _ in range(epochs):
        classifier.partial_fit(images / DARKEST, digits, classes=range(CLASSES))
    return classifier


def variables_of(classifier: Any) -> dict[str, Array]:
    variables = {
        "hidden.weight": classifier.coefs_[0] / DARKEST,  # so that the model takes pixels as they are
        "hidden.bias": classifier.intercepts_[0],
        "output.weight": classifier.coefs_[1],
        "output.bias": classifier.intercepts_[1],
    }
    return {name: np.ascontiguousarray(value, np.float32) for name, value in variables.items()}


def onnx_model(variables: dict[str, Array]) -> onnx.ModelProto:
    nodes = [
        helper.make_node("Gemm", ["pixels", "hidden.weight", "hidden.bias"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["features"]),
        helper.make_node("Gemm", ["features", "output.weight", "output.bias"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["probabilities"], axis=1),
        helper.make_node("ArgMax", ["logits"], ["digit"], axis=1, keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", PIXELS])]
    outputs = [
        helper.make_tensor_value_info("digit", TensorProto.INT64, ["batch"]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", CLASSES]),
    ]
    initializers = [numpy_helper.from_array(value, name) for name, value in variables.items()]
    graph = helper.make_graph(nodes, "digits", inputs, outputs, initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model, full_check=True)
    return model


def request_text(image: Array) -> str:
    """A V2 request, with one row of the image a line so that the digit shows."""
    rows = ",\n".join("    " + ", ".join(f"{pixel:2.0f}" for pixel in row) for row in image.reshape(8, 8))
    tensor = json.dumps({"name": "pixels", "datatype": "FP32", "shape": [1, PIXELS], "data": "ROWS"})
    return '{"inputs": [\n  ' + tensor.replace('"ROWS"', f"[\n{rows}\n  ]") + "\n]}\n"


def main() -> None:
    images, held_out, digits, held_out_digits = train_test_split(*load_digits(return_X_y=True), random_state=0)
    base, longer = train(images, digits, BASE_EPOCHS), train(images, digits, LONGER_EPOCHS)

    (FOLDER / "1" / "snapshots").mkdir(parents=True, exist_ok=True)
    onnx.save(onnx_model(variables_of(base)), FOLDER / "1" / "model.onnx")
    safetensors.numpy.save_file(variables_of(longer), FOLDER / "1" / "snapshots" / "trained-longer.safetensors")

    # The sample is the first held-out image that only the longer training gets right, so that a swap shows.
    base_right, longer_right = (model.predict(held_out / DARKEST) == held_out_digits for model in (base, longer))
    sample = np.flatnonzero(longer_right & ~base_right)[0]
    (FOLDER / "request.json").write_text(request_text(held_out[sample]))

    print(
        f"Accuracy on {len(held_out)} held-out images: base {base_right.mean():.1%}, longer {longer_right.mean():.1%}"
    )
    print(f"The sample request shows the digit {held_out_digits[sample]}")


if __name__ == "__main__":
    main()
