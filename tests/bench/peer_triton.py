"""A model for Triton's Python back end, which is the only one in the PyTriton wheel.

Triton's dynamic batcher hands over a list of requests. Those of like length share a run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from tests.bench.peer_engine import Tensors, open_engine


def _length(inputs: Tensors) -> int:
    return int(next(iter(inputs.values())).shape[1])


def _groups(lengths: list[int], padding: float) -> Iterator[list[int]]:
    group: list[int] = []
    tokens = 0
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        tokens += lengths[number]
        if tokens < (1 - padding) * lengths[number] * (len(group) + 1):
            yield group
            group, tokens = [], lengths[number]
        group.append(number)
    yield group


def _stack(arrays: list[Any]) -> Any:
    """Of one row each, with the longest last."""
    if arrays[0].shape == arrays[-1].shape:
        return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    padded = np.zeros((len(arrays), arrays[-1].shape[1]), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: array.shape[1]] = array
    return padded


class TritonPythonModel:
    def initialize(self, _: object) -> None:
        self.engine, self.setting = open_engine()

    def execute(self, requests: list[Any]) -> list[Any]:
        all_inputs = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        lengths = list(map(_length, all_inputs))
        responses = [None] * len(requests)
        for group in _groups(lengths, self.setting.padding):
            batch = {name: _stack([all_inputs[number][name] for number in group]) for name in all_inputs[0]}
            outputs = self.engine.answer(batch)
            for row, number in enumerate(group):
                kept = slice(lengths[number] if lengths[number] < lengths[group[-1]] else None)
                tensors = [triton.Tensor(name, array[row : row + 1, kept].copy()) for name, array in outputs.items()]
                responses[number] = triton.InferenceResponse(tensors)
        return responses
