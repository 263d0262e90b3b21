"""Builds small ONNX models and safetensors files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from tests.harness.client import Tensors

# Name to element type and shape, as in {"x": (np.float32, ["batch", 4])}. A shape of None is left unstated.
Signature = Mapping[str, tuple[DTypeLike, Sequence[int | str | None] | None]]


def _declare(signature: Signature) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in signature.items()
    ]


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Signature,
    outputs: Signature,
    weights: Tensors | None = None,
    opset: int = 17,
) -> onnx.ModelProto:
    """Takes nodes from onnx.helper.make_node. It checks nothing, so that tests can build broken models too."""
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "main", _declare(inputs), _declare(outputs), initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def linear_model(weight: NDArray[Any], bias: NDArray[Any]) -> onnx.ModelProto:
    """y = x @ weight + bias, with a free batch and variables named `weight` and `bias`."""
    nodes = [helper.make_node("MatMul", ["x", "weight"], ["xw"]), helper.make_node("Add", ["xw", "bias"], ["y"])]
    inputs: Signature = {"x": (weight.dtype, ["batch", weight.shape[0]])}
    outputs: Signature = {"y": (weight.dtype, ["batch", weight.shape[1]])}
    return make_model(nodes, inputs, outputs, {"weight": weight, "bias": bias})


def safetensors_bytes(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    # The library writes an array's memory as it lies, so a transposed view must be copied first.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in tensors.items()}, metadata)


def _publish(content: bytes, path: Path) -> Path:
    """Creates the folders, and renames the file into place so that a running server never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    return partial.replace(path)


def save_model(model: onnx.ModelProto, path: Path) -> Path:
    return _publish(model.SerializeToString(), path)


def save_safetensors(tensors: Tensors, path: Path, metadata: dict[str, str] | None = None) -> Path:
    return _publish(safetensors_bytes(tensors, metadata), path)
