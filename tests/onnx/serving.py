"""Serves many small models at once, where some are meant to be refused."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from tests.harness import Server, save_model, wait_until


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
