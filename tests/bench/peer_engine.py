"""The rival engines behind one interface. As a program, it answers pickled calls from its standard input.

$PEER says what to load, since neither uvicorn nor Triton passes arguments on.
"""

import json
import os
import pickle
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.bench.machine import CORES, processor

ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"
WARM_UP_SECONDS = 0.1
FEWEST_RUNS = 3

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Setting:
    engine: str
    model: str  # in the zoo
    precision: str = "f32"
    fixed_shape: bool = False  # compiled for the requests' one shape
    workers: int = 1  # which share the cores out
    greedy: bool = True  # ONNX Runtime's threads spin, and OpenVINO's are pinned
    max_batch: int = 0
    padding: float = 0  # the share of a batch's tokens that may be padding

    def __str__(self) -> str:
        traits = {
            self.engine: True,
            self.model: True,
            "fixed shape": self.fixed_shape,
            "a worker a core": self.workers > 1,
            "threads that yield": self.workers == 1 and not self.greedy,
            f"batches of {self.max_batch}": self.max_batch,
            f"{self.padding:.0%} padding": self.padding,
        }
        return ", ".join(trait for trait, holds in traits.items() if holds)


class Engine(ABC):
    output_names: list[str]

    @abstractmethod
    def run(self, inputs: Tensors) -> Sequence[NDArray[Any]]:
        """The outputs may be overwritten by the next run."""

    def answer(self, inputs: Tensors) -> Tensors:
        return dict(zip(self.output_names, self.run(inputs), strict=True))

    def _time_runs(self, inputs: Tensors, seconds: float, fewest: int) -> list[float]:
        milliseconds: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(milliseconds) < fewest:
            self.run(inputs)
            milliseconds.append((time.perf_counter() - start) * 1e3)
        return milliseconds

    def time(self, example: Tensors, seconds: float) -> dict[str, float]:
        """On inputs of the example's shape, made up as `hearth bench` makes them."""
        random = np.random.default_rng(0)
        inputs = {
            name: random.uniform(-1, 1, array.shape).astype(array.dtype)
            if array.dtype.kind == "f"
            else np.ones_like(array)
            for name, array in example.items()
        }
        self._time_runs(inputs, WARM_UP_SECONDS, 1)
        milliseconds = self._time_runs(inputs, seconds, FEWEST_RUNS)
        return {"median_ms": statistics.median(milliseconds), "min_ms": min(milliseconds)}


class OnnxRuntime(Engine):
    def __init__(self, path: str, setting: Setting, shapes: dict[str, list[int]]) -> None:
        import onnxruntime

        started = time.perf_counter()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        options.intra_op_num_threads = CORES // setting.workers
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(setting.greedy)))
        if "vnni" not in processor("flags"):
            # Its 8-bit products would saturate. Elsewhere this only halves its speed.
            options.add_session_config_entry("session.x64quantprecision", "1")
        if setting.fixed_shape:
            import onnx

            for tensor in onnx.load(path, load_external_data=False).graph.input:
                for dimension, size in zip(tensor.type.tensor_type.shape.dim, shapes[tensor.name], strict=True):
                    if dimension.dim_param:
                        options.add_free_dimension_override_by_name(dimension.dim_param, size)
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.output_names = [tensor.name for tensor in self._session.get_outputs()]
        self._load_ms = (time.perf_counter() - started) * 1e3

    def run(self, inputs: Tensors) -> Any:
        return self._session.run(self.output_names, inputs)

    def load_ms(self) -> float:
        return self._load_ms


class OpenVino(Engine):
    def __init__(self, path: str, setting: Setting, shapes: dict[str, list[int]]) -> None:
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        if setting.fixed_shape:
            model.reshape(shapes)
        threads = CORES // setting.workers
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": setting.precision,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Or it leaves out cores that the others use.
            "ENABLE_CPU_PINNING": setting.greedy,
        }
        compiled = core.compile_model(model, "CPU", options)
        given = compiled.get_property("INFERENCE_PRECISION_HINT"), compiled.get_property("INFERENCE_NUM_THREADS")
        if given != (getattr(openvino.Type, setting.precision), threads):
            raise RuntimeError(f"OpenVINO was asked for {setting.precision} on {threads} threads, and took {given}")
        self._request = compiled.create_infer_request()
        self.output_names = [output.any_name for output in compiled.outputs]

    def run(self, inputs: Tensors) -> Any:
        return self._request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def open_engine() -> tuple[Engine, Setting]:
    path, fields, shapes = json.loads(os.environ["PEER"])
    setting = Setting(**fields)
    kind = OpenVino if setting.engine == OPENVINO else OnnxRuntime
    return kind(path, setting, shapes), setting


def main() -> None:
    engine, _ = open_engine()
    # With PYTHONUNBUFFERED, sys.stdout would drop the rest of a write that a signal cut short.
    with open(sys.stdout.fileno(), "wb") as replies, suppress(EOFError):
        while True:
            method, *arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(engine, method)(*arguments), replies)
            replies.flush()


if __name__ == "__main__":
    main()
