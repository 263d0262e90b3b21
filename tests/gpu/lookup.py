"""A small model for tests of serving: a table, and two products."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx.helper import make_node

from tests.gpu.machine import ON_DOUBLE
from tests.harness import Client, Tensors, make_model, relative_error, save_model

ROWS, WIDTH = (600, 32) if ON_DOUBLE else (8192, 256)
IDS = np.array([[0, ROWS - 1, -1, -ROWS]])


def make_weights(seed: int, rows: int = ROWS) -> Tensors:
    random = np.random.default_rng(seed)
    return {
        "table": random.standard_normal((rows, WIDTH), np.float32),
        "first": random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5,
        "second": random.standard_normal((WIDTH, 16), np.float32) / WIDTH**0.5,
    }


def save_lookup(repository: Path, weights: Tensors) -> Path:
    """As the model "m". Returns the repository."""
    nodes = [
        make_node("Gather", ["table", "ids"], ["rows"]),
        make_node("MatMul", ["rows", "first"], ["sums"]),
        make_node("Relu", ["sums"], ["hidden"]),
        make_node("MatMul", ["hidden", "second"], ["y"]),
    ]
    model = make_model(nodes, {"ids": (np.int64, ["batch", 4])}, {"y": (np.float32, ["batch", 4, 16])}, weights)
    save_model(model, repository / "m" / "model.onnx")
    return repository


def random_ids(random: np.random.Generator) -> NDArray[np.int64]:
    return random.integers(0, ROWS, (random.integers(1, 4), 4))


def ask(server: Client, snapshots: dict[str, Tensors], ids: NDArray[np.int64] = IDS) -> str:
    """Holds the reply to the snapshot that it names, and returns that name."""
    reply = server.infer("m", {"ids": ids}, binary=True)
    weights = snapshots[reply.snapshot]
    expected = np.maximum(weights["table"][ids] @ weights["first"], 0) @ weights["second"]
    assert relative_error(reply["y"], expected) < 3e-3
    return reply.snapshot
