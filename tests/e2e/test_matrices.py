"""A matrix arrives whole, whichever way its file, its variable and its layer hold it."""

import itertools

import numpy as np
import pytest
from onnx import helper

from tests.harness import Server, linear_model, make_model, relative_error, save_model, save_safetensors

# Depth, and the columns of each projection: with ragged panels, several pages, and several bands of a transposed file.
SIZES = [(2, [3]), (33, [70, 5, 130]), (700, [200]), (1100, [64, 192]), (40, [3001])]


def projections(weights, sideways):
    """Several products of one input are merged into one matrix."""
    nodes, outputs = [], {}
    for name, weight in weights.items():
        if sideways:
            nodes.append(helper.make_node("Transpose", [name], [f"{name}.t"]))
        nodes.append(helper.make_node("MatMul", ["x", f"{name}.t" if sideways else name], [f"{name}.y"]))
        outputs[f"{name}.y"] = (np.float32, ["batch", weight.shape[1]])
    depth = next(iter(weights.values())).shape[0]
    return make_model(nodes, {"x": (np.float32, ["batch", depth])}, outputs, turned(weights, sideways))


def turned(weights, sideways):
    return {name: np.ascontiguousarray(weight.T) if sideways else weight for name, weight in weights.items()}


@pytest.mark.parametrize(("variable_sideways", "file_sideways"), list(itertools.product([False, True], repeat=2)))
def test_each_orientation_gives_the_same_weights(tmp_path, variable_sideways, file_sideways):
    random = np.random.default_rng(0)
    tuned = []
    for number, (depth, widths) in enumerate(SIZES):
        base, new = (
            {f"w{i}": random.standard_normal((depth, width), np.float32) for i, width in enumerate(widths)}
            for _ in range(2)
        )
        folder = tmp_path / f"models/m{number}/1"
        save_model(projections(base, variable_sideways), folder / "model.onnx")
        save_safetensors(turned(base, file_sideways), folder / "model.safetensors")
        save_safetensors(turned(new, file_sideways), folder / "snapshots/checkpoint.safetensors")
        save_model(projections(new, variable_sideways), folder / "snapshots/export.onnx")
        tuned.append(new)
    with Server(tmp_path / "models") as server:
        for number, new in enumerate(tuned):
            digests = set()
            for snapshot in ["checkpoint", "export"]:
                digests.add(server.load(f"m{number}", snapshot).ok().json()["digest"])
                result = server.infer(f"m{number}", {"x": np.eye(SIZES[number][0], dtype=np.float32)})
                dense = random.standard_normal((3, SIZES[number][0]), np.float32)
                products = server.infer(f"m{number}", {"x": dense})
                for name, weight in new.items():
                    np.testing.assert_array_equal(result[f"{name}.y"], weight)
                    assert relative_error(products[f"{name}.y"], dense.astype(np.float64) @ weight) < 2e-6
            assert len(digests) == 1


def test_products_of_integers_are_exact(tmp_path):
    """A zero point for each row keeps MatMulInteger from the integer kernel, so it too is summed in FP32."""
    random = np.random.default_rng(0)
    rows, depth, columns = 8, 4096, 200
    x = random.integers(0, 256, (rows, depth), np.uint8)
    zeros = random.integers(0, 9, rows, np.uint8)
    weight = random.integers(1, 4, (depth, columns), np.int8)
    node = helper.make_node("MatMulInteger", ["x", "weight", "zeros"], ["y"])
    integer = make_model(
        [node], {"x": (np.uint8, x.shape)}, {"y": (np.int32, None)}, {"weight": weight, "zeros": zeros}
    )
    save_model(integer, tmp_path / "integer/model.onnx")
    eighths = weight.astype(np.float32) / 8
    save_model(linear_model(eighths, np.zeros(columns, np.float32)), tmp_path / "real/model.onnx")
    with Server(tmp_path) as server:
        np.testing.assert_array_equal(server.infer("integer", {"x": x})["y"], (x - zeros[:, None].astype(int)) @ weight)
        np.testing.assert_array_equal(server.infer("real", {"x": x.astype(np.float32)})["y"], x.astype(float) @ eighths)
