"""A swap under faults, of a matrix large enough to be crossed and to leave spare memory behind."""

import itertools

import numpy as np
import pytest

from tests.faults.injection import FaultyServer, Kind
from tests.harness import linear_model, relative_error, save_model, save_safetensors

DEPTH, COLUMNS = 400, 200


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name.lower())
@pytest.mark.parametrize("transposed", [False, True])
def test_a_swap_that_reuses_memory(tmp_path, kind, transposed):
    random, folder = np.random.default_rng(0), tmp_path / "models/m/1"
    weights = {name: random.standard_normal((DEPTH, COLUMNS), np.float32) for name in ["base", "a", "b", "c"]}
    x, bias = random.standard_normal((2, DEPTH), np.float32), np.zeros(COLUMNS, np.float32)
    save_model(linear_model(weights["base"], bias), folder / "model.onnx")
    for name, weight in weights.items():
        file = "model" if name == "base" else f"snapshots/{name}"
        save_safetensors({"weight": weight.T if transposed else weight, "bias": bias}, folder / f"{file}.safetensors")

    def check(reply):
        result = server.infer("m", {"x": x})
        assert relative_error(result["y"], x.astype(np.float64) @ weights[result.snapshot]) < 2e-6
        if reply and reply.status == 200:
            assert result.snapshot == reply.json()["snapshot"]

    names = itertools.cycle("abc")
    with FaultyServer(tmp_path / "models", "--poll-seconds", 86400) as server:
        server.sweep(kind, lambda: server.load("m", next(names)), check)
