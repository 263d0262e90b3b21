"""Exports a network with random weights, and notes PyTorch's answers: python -m tests.gpu.prepare NAME

Beside the model go `examples.npz`, with inputs and outputs in FP32 on the CPU, and `errors.json`, with how far PyTorch
strays from those on the GPU at each precision.
"""

import copy
import json
import sys
from typing import Any

import numpy as np
import torch

from tests.gpu.machine import MODELS, PRECISIONS
from tests.harness import relative_error
from tests.models.networks import NETWORKS, Network, build, export, make_inputs, run_pytorch

SHAPES = [(1, 128), (3, 21), (19, 64)]  # batch and length
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class OnDevice(torch.nn.Module):  # type: ignore[misc]
    """A network at some precision that takes and gives FP32, as its export does."""

    def __init__(self, model: Any, network: Network, precision: str) -> None:
        super().__init__()
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        self.dtype = DTYPES[precision]
        self.model = copy.deepcopy(model).to("cuda", self.dtype, memory_format=torch.channels_last)
        self.network = network

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        cast = [x.to(self.dtype, memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs]
        if not hasattr(self.model, "config"):
            return (self.model(*cast).float(),)
        result = self.model(**dict(zip(self.network.inputs, cast, strict=True)))
        return tuple(result[name].float() for name in self.network.outputs)


def prepare(name: str) -> None:
    network, folder = NETWORKS[name], MODELS / name
    if (folder / "errors.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    model = build(network)
    export(model, network, "legacy", folder / "model.onnx")
    inputs = [make_inputs(network.inputs, batch, length) for batch, length in SHAPES]
    outputs = [run_pytorch(model, network, example) for example in inputs]
    sides = {"in": inputs, "out": outputs}
    arrays: dict[str, Any] = {
        f"{i}/{side}/{key}": array
        for side in sides
        for i, named in enumerate(sides[side])
        for key, array in named.items()
    }
    np.savez(folder / "examples.npz", **arrays)

    errors = {}
    for precision in PRECISIONS:
        on_device = OnDevice(model, network, precision)
        with torch.no_grad():
            errors[precision] = max(
                relative_error(actual.cpu().numpy(), expected[key])
                for example, expected in zip(inputs, outputs, strict=True)
                for key, actual in zip(
                    expected, on_device(*(torch.from_numpy(x).cuda() for x in example.values())), strict=True
                )
            )
    (folder / "errors.json").write_text(json.dumps(errors))


if __name__ == "__main__":
    torch.set_num_threads(3)
    prepare(sys.argv[1])
