"""A repository as Triton's users have it."""

import numpy as np
import pytest

from tests.e2e.serving import ROWS, add_model, linear, tensor
from tests.harness import Server, run_hearth, wait_until

SHAPED = """
name: "shaped"
platform: "onnxruntime_onnx"
max_batch_size: 2
default_model_filename: "net.onnx"
input [ { name: "x" data_type: TYPE_FP32 dims: [ 2, 2 ] reshape: { shape: [ 4 ] } } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [ 1, 3 ] reshape { shape: 3 } label_filename: "names" } ]
instance_group [ { count: 2 kind: KIND_GPU } ]
dynamic_batching { preferred_batch_size: [ 2 ] max_queue_delay_microseconds: 100 }
optimization { graph { level: 1 } }
model_warmup [ { name: "w" batch_size: 2
  inputs { key: "x" value { data_type: TYPE_FP32 dims: [2, 2] zero_data: true } } } ]
"""
SCALARS = """max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { } }"""
WARMUP = """model_warmup { name: "w"
inputs { key: "ids" value { data_type: TYPE_INT64 dims: [1, 2] input_data_file: "ids" } } }"""
BROKEN = {
    "sequence": ("sequence_batching { }", "sequence_batching"),
    "ensemble": ('platform: "ensemble" ensemble_scheduling { step { model_name: "a" } }', "ensemble"),
    "python": ('backend: "python"', "backend 'python'"),
    "misnamed": ('input { name: "z" data_type: TYPE_FP32 dims: 4 }', "no input 'z'"),
    "mistyped": ('input { name: "ids" data_type: TYPE_INT32 dims: [-1, 2] }', "declared as INT32"),
    "doubled": ('max_batch_size: 4 input { name: "ids" data_type: TYPE_INT64 dims: [-1, 2] }', "max_batch_size adds"),
    "cold": (WARMUP, "model_warmup 'w'"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("triton")
    shaped = add_model(repository, "shaped", "linear", pbtxt=SHAPED)
    (shaped / "1/model.onnx").rename(shaped / "1/net.onnx")
    (shaped / "names").write_text("a\nb\nc\n")
    add_model(repository, "scalars", "echo_FP32", pbtxt=SCALARS)
    add_model(repository, "one", "pair", pbtxt='output { name: "sum" data_type: TYPE_INT32 dims: [-1, 3] }')
    for name, (pbtxt, _) in BROKEN.items():
        add_model(repository, name, "lookup", pbtxt=pbtxt)
    (repository / "cold/warmup").mkdir()
    (repository / "cold/warmup/ids").write_bytes(np.array([0, 99]).tobytes())
    with Server(repository, wait="live") as server:
        wait_until(lambda: all(entry.get("state") in ("READY", "UNAVAILABLE") for entry in server.index()))
        yield server


def test_dims_and_reshape_are_what_clients_see(server):
    assert server.get("/v2/models/shaped").json()["inputs"][0]["shape"] == [-1, 2, 2]
    np.testing.assert_allclose(server.infer("shaped", {"x": ROWS.reshape(2, 2, 2)})["y"], linear(ROWS)[:, None])
    assert "expects [-1, 2, 2]" in server.try_infer("shaped", {"x": ROWS}).error
    assert "max_batch_size is 2" in server.try_infer("shaped", {"x": np.zeros((3, 2, 2), np.float32)}).error
    np.testing.assert_array_equal(server.infer("scalars", {"x": ROWS[:, :1]})["y"], ROWS[:, :1])


def test_the_config_comes_back_as_json(server):
    config = server.get("/v2/models/shaped/config").json()
    assert (config["max_batch_size"], config["platform"]) == (2, "onnxruntime_onnx")
    assert (config["input"][0]["dims"], config["input"][0]["reshape"]) == ([2, 2], {"shape": [4]})
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 100
    assert "sequence_batching" not in config


def test_labels_come_from_the_named_file(server):
    body = {
        "inputs": [tensor([1, 2, 3, 4], [1, 2, 2])],
        "outputs": [{"name": "y", "parameters": {"classification": 9}}],
    }
    output = server.post("/v2/models/shaped/infer", body).json()["outputs"][0]
    assert (output["shape"], [each[-3:] for each in output["data"]]) == ([1, 3], ["2:c", "1:b", "0:a"])


def test_only_listed_outputs_are_served(server):
    inputs = {name: np.ones((1, 3), np.int32) for name in "ab"}
    assert list(server.infer("one", inputs)) == ["sum"]
    assert server.try_infer("one", inputs, outputs=["difference"]).status == 400


def test_tuning_is_ignored_with_one_line(server):
    (line,) = [line for line in server.log.splitlines() if "ignoring" in line]
    assert all(word in line for word in ("shaped", "instance_group", "optimization", "preferred_batch_size"))


@pytest.mark.parametrize("name", BROKEN)
def test_what_would_change_answers_is_unavailable_with_its_reason(server, name):
    (entry,) = [entry for entry in server.index() if entry["name"] == name]
    assert entry["state"] == "UNAVAILABLE"
    assert BROKEN[name][1] in entry["reason"]


def test_tritonservers_flags(server, tmp_path):
    flags = [f"--model-repository={server.repository}", "--http-port=0", "--grpc-port=8001", "--exit-on-error=true"]
    result = run_hearth("serve", *flags, "--state", tmp_path, "--model-control-mode=explicit", "--load-model=python")
    assert result.returncode == 1
    assert "ignoring --grpc-port" in result.stderr
    assert "--exit-on-error: model 'python'" in result.stderr
