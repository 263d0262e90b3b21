"""A table may grow with no new export, unless the exporter wrote its size into the graph."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.harness import Server, safetensors_bytes, save_model
from tests.onnx.variants import Fed, weight, written

IDS = {"ids": np.array([[3, 120]])}


def ranker(formula, constant, table):
    body = f"at = {formula}(ids, val_0) y = Gather(table, at)"
    model = written("", body, ids=Fed("b 2", np.int64)).model
    stored = {"table": table, "val_0": np.array(constant)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    return model


@pytest.mark.parametrize(
    ("formula", "old", "new", "rows"),
    [("Mod", 100, 200, [3, 120]), ("Min", 99, 199, [3, 120]), ("Add", [0, 40], [0, 70], [3, 190])],
)
def test_indices_that_follow_from_the_size_need_the_export(formula, old, new, rows, tmp_path):
    save_model(ranker(formula, old, weight(100, 4)), tmp_path / "m" / "model.onnx")
    grown = weight(200, 4)
    with Server(tmp_path) as server:
        server.upload("m", "same", safetensors_bytes({"table": grown[:100]})).ok()
        server.load("m", "same").ok()
        server.upload("m", "checkpoint", safetensors_bytes({"table": grown})).ok()
        assert "the 100 rows that were exported; send the ONNX export" in server.load("m", "checkpoint").error
        server.upload("m", "export", ranker(formula, new, grown).SerializeToString()).ok()
        server.upload("m", "both", safetensors_bytes({"table": grown, "val_0": np.array(new)})).ok()
        for name in ("export", "both"):
            server.load("m", name).ok()
            assert np.array_equal(server.infer("m", IDS)["y"], grown[None, rows])


@pytest.mark.parametrize(("formula", "constant", "rows"), [("Add", 1, [4, 121]), ("Div", 10, [0, 12])])
def test_other_constants_let_it_grow(formula, constant, rows, tmp_path):
    save_model(ranker(formula, constant, weight(100, 4)), tmp_path / "m" / "model.onnx")
    grown = weight(200, 4)
    with Server(tmp_path) as server:
        server.upload("m", "grown", safetensors_bytes({"table": grown})).ok()
        server.load("m", "grown").ok()
        assert np.array_equal(server.infer("m", IDS)["y"], grown[None, rows])


@pytest.mark.parametrize(
    "body",
    [
        "all = Range(zero, size, one) items = Gather(table, all) y = ReduceMax<axes=[0]>(items)",
        "last = Sub(size, one) rows = Gather(table, ids) pads = Equal(ids, last) y = Where(pads, rows, rows)",
    ],
)
def test_other_uses_of_the_size_need_the_export(body, tmp_path):
    numbers = "zero = Constant<value_int=0>() one = Constant<value_int=1>() size = Constant<value_int=100>()"
    model = written("", f"{numbers} {body}", opset=17, ids=Fed("b", np.int64)).model
    model.graph.initializer.append(numpy_helper.from_array(weight(100), "table"))
    save_model(model, tmp_path / "m" / "model.onnx")
    with Server(tmp_path) as server:
        server.upload("m", "grown", safetensors_bytes({"table": weight(200)})).ok()
        assert "the 100 rows that were exported" in server.load("m", "grown").error
