"""Reads what tests/gpu/prepare.py has noted, without importing PyTorch."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.gpu.machine import MODELS
from tests.harness import Tensors, relative_error

# Rounding errors grow through a deep network by a factor that is the network's own, so PyTorch's are the yardstick.
TIMES_PYTORCHS_ERROR = 3
FP32_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    outputs: Tensors


def examples_of(name: str) -> list[Example]:
    found: defaultdict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: {"in": {}, "out": {}})
    with np.load(MODELS / name / "examples.npz") as arrays:
        for key, array in arrays.items():
            number, side, tensor = key.split("/")
            found[number][side][tensor] = array
    return [Example(sides["in"], sides["out"]) for sides in found.values()]


def pytorchs_error(name: str, precision: str) -> float:
    return float(json.loads((MODELS / name / "errors.json").read_text())[precision])


def check_answer(name: str, precision: str, answer: Tensors, example: Example) -> float:
    """Returns the largest relative error."""
    pytorchs = pytorchs_error(name, precision)
    errors = [relative_error(answer[key], expected) for key, expected in example.outputs.items()]
    if not all(error <= max(TIMES_PYTORCHS_ERROR * pytorchs, FP32_TOLERANCE) for error in errors):
        raise AssertionError(f"{name} in {precision} is off by {errors}, and PyTorch by {pytorchs:.1e}")
    return max(errors)
