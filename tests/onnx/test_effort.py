"""A small file cannot make a load take unbounded time."""

import numpy as np
import pytest
from onnx import helper

from tests.harness import make_model, run_hearth, save_model
from tests.onnx.variants import IMAGE, Fed, one, weight, written

SQUARE = "n = Constant<value_ints=[{0}, {0}]>() square = ConstantOfShape<value=float[1] {{1}}>(n)"


def many_samples():
    """Each result is small enough to be worked out while the graph is built."""
    how = {"output_height": 8, "output_width": 8, "sampling_ratio": 256}
    nodes = [helper.make_node("RoiAlign", ["image", "box", "owner"], [f"a{i}"], **how) for i in range(2000)]
    nodes.append(helper.make_node("Sum", ["x", *(node.output[0] for node in nodes)], ["y"]))
    stored = {"image": weight(1, 1, 2, 2), "box": np.float32([[0, 0, 1, 1]]), "owner": np.array([0])}
    return make_model(nodes, {"x": (np.float32, [8])}, {"y": (np.float32, None)}, stored)


def many_weights_from_one_table():
    """Each is cheap, but for the table, which each computes anew."""
    sums = " ".join(f"k{i} = Constant<value_int={i}>() r{i} = Gather(waves, k{i})" for i in range(200))
    rows = ", ".join(f"r{i}" for i in range(200))
    return written("", f"{SQUARE.format(4096)} waves = Sin(square) {sums} y = Sum(x, {rows})", x=Fed("4096"))


MODELS = {
    "dilation": lambda: one("ConvTranspose", IMAGE, weight(4, 2, 3, 3), dilations=[70000, 70000]).model,
    "product": lambda: written("", f"{SQUARE.format(8192)} p = MatMul(square, square) y = Add(x, p)", x=Fed("1")).model,
    "shared": lambda: many_weights_from_one_table().model,
    "folding": many_samples,
}


@pytest.mark.parametrize("name", MODELS)
def test_endless_preparation_is_refused(name, tmp_path):
    assert "too much work" in run_hearth("inspect", save_model(MODELS[name](), tmp_path / "model.onnx")).stderr
