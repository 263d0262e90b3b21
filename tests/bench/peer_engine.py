"""ONNX Runtime in a process of its own, with the arguments and the JSON of `hearth bench`."""

import argparse
import json
import os
import statistics
import time
from typing import Any

import numpy as np
import onnxruntime

CORES = len(os.sched_getaffinity(0))
WARM_UP_SECONDS = 0.1


def create_session(model: str, threads: int = CORES, spin: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def time_runs(session: Any, inputs: dict[str, Any], seconds: float) -> list[float]:
    milliseconds: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(milliseconds) < 2:
        session.run(None, inputs)
        milliseconds.append((time.perf_counter() - start) * 1e3)
    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--shape", action="append", default=[], help="NAME=1x128; with none, only the load is timed")
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()

    start = time.perf_counter()
    session = create_session(arguments.model)
    figures = {"load_ms": (time.perf_counter() - start) * 1e3}
    if shapes := dict(text.split("=") for text in arguments.shape):
        random = np.random.default_rng(0)
        inputs: dict[str, Any] = {}
        for tensor in session.get_inputs():
            shape = [int(size) for size in shapes[tensor.name].split("x")]
            is_integer = tensor.type == "tensor(int64)"
            inputs[tensor.name] = np.ones(shape, np.int64) if is_integer else random.standard_normal(shape, np.float32)
        time_runs(session, inputs, WARM_UP_SECONDS)
        milliseconds = time_runs(session, inputs, arguments.seconds)
        figures |= {"median_ms": statistics.median(milliseconds), "min_ms": min(milliseconds)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
