"""The conformance cases that ship in the onnx package, and the rule by which an answer is right."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
Tensors = dict[str, NDArray[Any]]

PLAIN_TYPES = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1), TensorProto.BFLOAT16} - {TensorProto.STRING}
RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# The inputs that decide an output's shape. These cases feed them, but most models hold them as constants.
SHAPING_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "If"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "OneHot", "Reshape"), (1,)),
    **dict.fromkeys(("Compress", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys(("Col2Im", "DFT", "Dropout"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: Tensors
    outputs: Tensors


def _read(folder: Path, side: str, names: list[str]) -> Tensors:
    files = (folder / "test_data_set_0" / f"{side}_{i}.pb" for i in range(len(names)))
    return {name: numpy_helper.to_array(onnx.load_tensor(file)) for name, file in zip(names, files, strict=True)}


def node_cases() -> Iterator[Case]:
    """Those with plain numeric or boolean tensors, in the default domain, that are neither random nor training."""
    for folder in sorted((DATA / "node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        plain = all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in [*graph.input, *graph.output])
        if plain and "training" not in folder.name and not any(n.domain or n.op_type in RANDOM_OPS for n in graph.node):
            inputs = _read(folder, "input", [port.name for port in graph.input])
            yield Case(folder.name, model, inputs, _read(folder, "output", [port.name for port in graph.output]))


def with_static_shapes(case: Case) -> Case | None:
    """The same case with its shaping inputs as initializers, or None if it has none."""
    needed: set[str] = set()
    for node in reversed(case.model.graph.node):
        shaping = (1,) if node.op_type.startswith("Reduce") else SHAPING_INPUTS.get(node.op_type, ())
        needed.update(node.input[i] for i in shaping if i < len(node.input))
        if node.op_type not in ("Shape", "Size") and needed.intersection(filter(None, node.output)):
            needed.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    fixed = needed & case.inputs.keys()
    if not fixed:
        return None
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.graph.initializer.extend(numpy_helper.from_array(case.inputs[name], name) for name in sorted(fixed))
    inputs = {name: array for name, array in case.inputs.items() if name not in fixed}
    return Case(f"{case.name}+static", model, inputs, case.outputs)


def difference(actual: Tensors, expected: Tensors) -> str | None:
    """What is wrong with an answer. The tolerances are those of ONNX's own runner."""
    for name, wanted in expected.items():
        got = actual[name]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, expected {wanted.dtype}{list(wanted.shape)}"
        if wanted.dtype.kind in "biu":
            right = got == wanted
        else:
            rtol = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            right = np.isclose(got.astype(np.float64), wanted.astype(np.float64), rtol, 1e-7, equal_nan=True)
        if not right.all():
            return f"{name} has {got[~right][:4]} for {wanted[~right][:4]}, in {(~right).sum()} of {right.size} places"
    return None
