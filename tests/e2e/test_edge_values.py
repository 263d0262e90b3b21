"""Inputs on which a shortcut of the compiler, the planner or a kernel could change the answer."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.harness import Server, make_model, save_model


@pytest.mark.parametrize("groups", [2, 8])
def test_a_group_norm_of_an_even_image_is_its_bias(tmp_path, groups):
    scale, bias = np.random.default_rng(0).standard_normal((2, 8), np.float32)
    norm = make_node("GroupNormalization", ["x", "scale", "bias"], ["y"], num_groups=groups)
    port = (np.float32, ["batch", 8, "height", "width"])
    model = make_model([norm], {"x": port}, {"y": port}, {"scale": scale, "bias": bias}, opset=21)
    save_model(model, tmp_path / "m/model.onnx")
    with Server(tmp_path) as server:
        for level, size in [(255, 30), (4096, 4), (12.3, 1)]:
            y = server.infer("m", {"x": np.full((2, 8, size, size), level, np.float32)})["y"]
            np.testing.assert_allclose(y, np.broadcast_to(bias[:, None, None], y.shape), atol=1e-6)


@pytest.mark.parametrize("flags", [(), ("--eager",)])
@pytest.mark.parametrize("reduction", ["none", "mul"])
def test_a_scatter_into_an_empty_tensor_refuses_its_updates(tmp_path, flags, reduction):
    scatter = make_node("ScatterND", ["data", "indices", "updates"], ["y"], reduction=reduction)
    rows = (np.float32, ["rows", 3])
    inputs = {"data": rows, "indices": (np.int64, ["count", 1]), "updates": (np.float32, ["count", 3])}
    save_model(make_model([scatter], inputs, {"y": rows}), tmp_path / "m/model.onnx")

    def request(count):
        indices, updates = np.zeros((count, 1), np.int64), np.ones((count, 3), np.float32)
        return {"data": np.zeros((0, 3), np.float32), "indices": indices, "updates": updates}

    with Server(tmp_path, *flags) as server:
        reply = server.try_infer("m", request(2))
        assert reply.status == 400
        assert "index 0 is out of range for an axis of 0" in reply.error
        assert server.infer("m", request(0))["y"].shape == (0, 3)


def test_the_mean_of_a_long_row_has_the_same_bits_in_a_batch_as_alone(tmp_path):
    mean = make_node("ReduceMean", ["x"], ["y"], axes=[1])
    model = make_model([mean], {"x": (np.float32, ["batch", 70_000])}, {"y": (np.float32, ["batch", 1])})
    save_model(model, tmp_path / "m/model.onnx")
    x = np.random.default_rng(0).standard_normal((8, 70_000), np.float32)
    with Server(tmp_path) as server:
        together = server.infer("m", {"x": x}, binary=True)["y"]
        alone = [server.infer("m", {"x": row[None]}, binary=True)["y"][0] for row in x]
    np.testing.assert_allclose(together[:, 0], x.mean(1, np.float64), atol=1e-7)
    np.testing.assert_array_equal(together, alone)
