"""A model on several groups of cores answers, swaps and saves as it does on one device."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import load

from tests.harness import Server, make_model, relative_error, run_hearth, safetensors_bytes, save_model, wait_until

IDS = np.random.default_rng(0).integers(0, 101, (7, 3))
PLACEMENTS = {
    "mirrored": {"devices": ["cpu:0", "cpu:1"]},
    "tensor": {"devices": ["cpu:0", "cpu:1", "cpu:2"], "view": "consistent", "sbp": {"table": "S(0)", "*1.w": "S(1)"}},
    "data": {"devices": ["cpu:0", "cpu:1"], "view": "consistent", "sbp": {"ids": "S(0)"}},
    "parts": {"devices": ["cpu:0"], "parts": {"table": "cpu:1"}},
}


def weights(seed):
    shapes = {"table": (101, 32), "fc1.w": (32, 128), "fc1.b": (128,), "fc2.w": (128, 32)}
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def forward(w):
    return np.maximum(w["table"][IDS].astype(np.float64) @ w["fc1.w"] + w["fc1.b"], 0) @ w["fc2.w"]


def write_model(folder, placement):
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"], "lookup"),
        helper.make_node("MatMul", ["rows", "fc1.w"], ["wide"], "fc1"),
        helper.make_node("Add", ["wide", "fc1.b"], ["biased"]),
        helper.make_node("Relu", ["biased"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "fc2.w"], ["y"], "fc2"),
    ]
    model = make_model(nodes, {"ids": (np.int64, ["n", 3])}, {"y": (np.float32, ["n", 3, 32])}, weights(0))
    save_model(model, folder / "model.onnx")
    (folder / "model.yaml").write_text(json.dumps({"placement": placement}))
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, placement in PLACEMENTS.items():
        write_model(root / name, placement)
    with Server(root, "--device", "cpu") as running:
        yield running


@pytest.mark.parametrize("model", PLACEMENTS)
def test_users_see_logical_tensors(server, model):
    state = weights(1)
    server.upload(model, "next", safetensors_bytes(state)).ok()
    server.load(model, "next").ok()
    assert relative_error(server.infer(model, {"ids": IDS})["y"], forward(state)) < 1e-5

    across_shards = f"{model}/variables/table?slice=30:70,:"
    assert np.array_equal(
        np.float32(server.admin("GET", across_shards).ok().json()["data"]), state["table"][30:70].ravel()
    )
    state["table"][30:70] = 0.5
    server.admin("PUT", across_shards, {"datatype": "FP32", "shape": [40, 32], "data": [0.5] * 1280}).ok()
    assert relative_error(server.infer(model, {"ids": IDS})["y"], forward(state)) < 1e-5

    server.admin("POST", f"{model}/snapshots/kept/save", {}).ok()
    saved = load(server.admin("GET", f"{model}/snapshots/kept/file").ok().body)
    assert all(np.array_equal(saved[name], state[name]) for name in state)


@pytest.mark.parametrize("model", PLACEMENTS)
def test_a_swap_is_atomic_across_devices(server, model):
    expected = {name: forward(weights(seed)) for name, seed in (("a", 2), ("b", 3))}
    for name, seed in (("a", 2), ("b", 3)):
        server.upload(model, name, safetensors_bytes(weights(seed))).ok()
    server.load(model, "a").ok()

    def errors():
        replies = (server.infer(model, {"ids": IDS}, binary=True) for _ in range(60))
        return [relative_error(reply["y"], expected[reply.snapshot]) for reply in replies]

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(errors) for _ in range(3)]
        for name in "ba" * 10:
            server.load(model, name).ok()
        assert max(max(client.result()) for client in clients) < 1e-5


@pytest.mark.parametrize("model", PLACEMENTS)
def test_a_bad_index_is_a_400(server, model):
    reply = server.try_infer(model, {"ids": np.int64([[1, 2, 3], [4, 5, 101]])})
    assert reply.status == 400
    assert "index 101 is out of range for an axis of 101" in reply.error


def test_inspect_shows_shards_and_boxing(tmp_path):
    folder = write_model(tmp_path / "m", PLACEMENTS["tensor"])
    report = json.loads(run_hearth("inspect", folder, "--json", "--verify", "--shape", "ids=4x3").stdout)
    whole = sum(array.nbytes for array in weights(0).values())
    assert [device["name"] for device in report["devices"]] == ["cpu:0", "cpu:1", "cpu:2"]
    assert all(device["weight_bytes"] < whole / 2 for device in report["devices"])
    first = [step for step in report["steps"] if step["device"] == "cpu:0"]
    assert [step["sbp"] for step in first if step["kernel"] == "linear"] == ["S(2)", "P"]
    assert [step["boxed_bytes"] for step in first if step["kernel"] == "all-reduce"] == [2 * 4 * 3 * 32 * 4] * 2


@pytest.mark.parametrize(
    ("placement", "cause"),
    [
        ({"view": "consistent", "sbp": {"fc1.w": "S(1)", "fc1.b": "B"}}, "node 'fc1': linear cannot take 'fc1.w'"),
        ({"view": "consistent", "sbp": {"fc3.w": "S(1)"}}, "'fc3.w' matches nothing"),
        ({"view": "consistent", "sbp": {"fc1.w": "split"}}, "expected S(axis) or B"),
        ({"sbp": {"fc1.w": "S(1)"}}, "need 'view: consistent'"),
    ],
)
def test_an_impossible_placement_is_a_load_error(tmp_path, placement, cause):
    write_model(tmp_path / "m", {"devices": ["cpu:0", "cpu:1"], **placement})
    with Server(tmp_path, "--device", "cpu", wait="live") as server:
        wait_until(lambda: server.index()[0].get("state") == "UNAVAILABLE")
        assert cause in server.index()[0]["reason"]
