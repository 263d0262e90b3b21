"""Runs small models on Hearth, where some are meant to be refused, and on ONNX Runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxruntime

from tests.harness import Server, run_hearth, save_model, wait_until


@contextmanager
def serve_all(models: Sequence[onnx.ModelProto], folder: Path) -> Iterator[tuple[Server, dict[int, str]]]:
    """Model i is named `m{i}`. Also gives the reason for each one that did not load."""
    for i, model in enumerate(models):
        save_model(model, folder / f"m{i}" / "model.onnx")
    with Server(folder, "--threads", 1, wait="live") as server:

        def settled() -> list[dict[str, str]]:
            index = server.index()
            done = len(index) == len(models) and all(entry["state"] in ("READY", "UNAVAILABLE") for entry in index)
            return index if done else []

        index = wait_until(settled, timeout=120, interval=0.1)
        yield server, {int(entry["name"][1:]): entry["reason"] for entry in index if entry["state"] != "READY"}


def inspect(model: onnx.ModelProto, folder: Path) -> str:
    """All that `hearth inspect` prints."""
    result = run_hearth("inspect", save_model(model, folder / "model.onnx"))
    return result.stdout + result.stderr


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
