"""Several ONNX jobs on one stash, tensor lists, and watches."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from tests.e2e.lazy_jobs import reals
from tests.harness import Server, encode_request, run_hearth, wait_until

X, W, V, U = reals(3, 4), reals(4, 80), reals(80, 2), reals(80, 5)
HIDDEN = np.maximum(X @ W, 0)
SETTINGS = """
jobs:
  features: {outputs: [hidden]}
  head: {inputs: [hidden]}
  decoder: {file: decoder.onnx}
"""


def save(path, text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def save_both(folder, factor=1):
    main = """main (float[n, 4] x, float[1] shift) => (float[n, 2] y) {
        product = MatMul(x, w)  hidden = Relu(product)  scores = MatMul(hidden, v)  y = Add(scores, shift) }"""
    save(folder / "model.onnx", main, w=factor * W, v=V)
    save(folder / "decoder.onnx", "decoder (float[n, 80] h) => (float[n, 5] z) { z = MatMul(h, w) }", w=factor * U)


@pytest.fixture
def model(tmp_path):
    save_both(tmp_path / "m")
    (tmp_path / "m/model.yaml").write_text(SETTINGS)
    return tmp_path / "m"


SHIFT = {"shift": np.float32([1])}


def check_jobs(server, factor, decoder_factor):
    np.testing.assert_allclose(server.infer("m", {"x": X, **SHIFT})["y"], factor * HIDDEN @ V + 1, atol=1e-3)
    np.testing.assert_allclose(server.infer("m", {"x": X}, job="features")["hidden"], factor * HIDDEN, atol=1e-3)
    np.testing.assert_allclose(
        server.infer("m", {"hidden": HIDDEN, **SHIFT}, job="head")["y"], HIDDEN @ V + 1, atol=1e-3
    )
    np.testing.assert_allclose(
        server.infer("m", {"h": HIDDEN}, job="decoder")["z"], decoder_factor * HIDDEN @ U, atol=1e-3
    )


def test_one_load_switches_every_job(model):
    save_both(model / "snapshots/both", 2)
    save_both(model / "snapshots/half", 3)
    (model / "snapshots/half/decoder.onnx").rename(model / "snapshots/decoder.onnx")
    (model / "snapshots/alone.onnx").write_bytes((model / "snapshots/half/model.onnx").read_bytes())
    with Server(model) as server:
        assert [v["name"] for v in server.admin("GET", "m/variables").json()["variables"]] == ["w", "v", "decoder/w"]
        check_jobs(server, 1, 1)
        for partial in "half", "alone":
            assert "decoder.onnx" in server.load("m", partial).error
        server.load("m", "both").ok()
        check_jobs(server, 2, 2)
        server.admin(
            "PUT", "m/variables/decoder/w", {"datatype": "FP32", "shape": U.shape, "data": (5 * U).tolist()}
        ).ok()
        server.admin("POST", "m/snapshots/kept/save").ok()
        server.restart(kill=True)
        check_jobs(server, 2, 5)
        server.load("m", "base").ok()
        check_jobs(server, 1, 1)
        server.load("m", "kept").ok()
        check_jobs(server, 2, 5)


def test_a_saved_snapshot_never_loads_into_another_graph_of_a_further_job(model):
    save_both(model / "snapshots/negated")
    text = "decoder (float[n, 80] h) => (float[n, 5] z) { p = MatMul(h, w)  z = Neg(p) }"
    save(model / "snapshots/negated/decoder.onnx", text, w=U)
    with Server(model) as server:
        server.load("m", "negated").ok()
        server.admin("POST", "m/snapshots/kept/save").ok()
        server.load("m", "base").ok()
        server.load("m", "kept").ok()
        check_jobs(server, 1, -1)


def test_jobs_are_listed_and_chosen_in_both_protocols(model):
    with Server(model) as server:
        jobs = {job["name"]: job for job in server.get("/v2/models/m/jobs").json()["jobs"]}
        assert list(jobs) == ["default", "features", "head", "decoder"]
        assert [(port["name"], "optional" in port) for port in jobs["features"]["inputs"]] == [
            ("x", False),
            ("shift", True),
        ]
        assert jobs["features"]["batches"] and jobs["features"]["outputs"][0]["shape"] == [-1, 80]
        reply = server.try_infer("m", {"x": X}, job="nothing")
        assert reply.status == 404 and "'features'" in reply.error
        signatures = server.get("/v1/models/m/metadata").json()["metadata"]["signature_def"]["signature_def"]
        assert set(signatures) == {"serving_default", "features", "head", "decoder"}
        reply = server.post("/v1/models/m:predict", {"instances": HIDDEN.tolist(), "signature_name": "decoder"})
        np.testing.assert_allclose(reply.ok().json()["predictions"], HIDDEN @ U, atol=1e-3)
        assert server.post("/v1/models/m:predict", {"signature_name": "nothing", "instances": [1]}).status == 400
    report = json.loads(run_hearth("inspect", model, "--job", "decoder", "--json", "--verify").stdout)
    assert report["jobs"] == list(jobs) and report["inputs"][0]["name"] == "h"
    assert run_hearth("bench", model, "--job", "head", "--seconds", "0.05").returncode == 0
    assert run_hearth("snapshot", "check", model, model / "model.onnx").returncode == 1


def test_a_cut_adds_no_weights_and_settings_are_watched(model):
    def memory():
        return json.loads(run_hearth("inspect", model, "--json").stdout)["memory"]["host_bytes"]

    (model / "model.yaml").write_text("")
    alone = memory()
    with Server(model) as server:
        (model / "model.yaml").write_text("jobs: {features: {outputs: [hidden]}, default: {outputs: [scores]}}")
        wait_until(lambda: server.try_infer("m", {"x": X}, job="features").status == 200)
        np.testing.assert_allclose(server.infer("m", {"x": X})["scores"], HIDDEN @ V, atol=1e-3)
    assert memory() == alone


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("{outputs: [hiden]}", "job 'j': nothing defines 'hiden'"),
        ("{inputs: [scores], outputs: [hidden]}", "no output depends on 'scores'"),
        ("{file: ../m/decoder.onnx}", "outside the model's folder"),
        ("{file: absent.onnx}", "absent.onnx"),
    ],
)
def test_a_bad_job_is_named(model, job, cause):
    (model / "model.yaml").write_text(f"jobs:\n  j: {job}\n")
    result = run_hearth("inspect", model)
    assert result.returncode == 1 and cause in result.stderr


def test_requests_for_different_jobs_never_share_a_run(model):
    (model / "model.yaml").write_text(
        "batching: {max_delay_us: 20000}\njobs: {a: {outputs: [hidden]}, b: {outputs: [product]}}"
    )
    with Server(model) as server, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: server.infer("m", {"x": X}, job=job), "ab" * 8))
    for hidden, product in zip(results[::2], results[1::2], strict=True):
        np.testing.assert_allclose(hidden["hidden"], HIDDEN, atol=1e-4)
        np.testing.assert_allclose(product["product"], X @ W, atol=1e-4)


def list_request(*tensors):
    inputs = [json.loads(encode_request({name: value})[0])["inputs"][0] for name, value in tensors]
    return {"inputs": inputs, "parameters": {"tensor_list": True}}


@pytest.mark.parametrize("mode", ["--eager=false", "--eager"])
def test_tensor_lists_give_lists_back(tmp_path, mode):
    text = """main (float[n, m] x, int64[n, 1] at) => (float[n, m] y, float[n, 1] z) {
        y = Neg(x)  z = GatherElements <axis = 1> (x, at) }"""
    save(tmp_path / "m/model.onnx", text)
    items = [reals(2, width, seed=i) for i, width in enumerate([3, 7, 3, 2])]
    xs, at = [("x", item) for item in items], np.int64([[1], [0]])
    with Server(tmp_path / "m", mode) as server:
        outputs = server.post("/v2/models/m/infer", list_request(*xs, ("at", at))).ok().json()["outputs"]
        assert [output["name"] for output in outputs] == ["y"] * 4 + ["z"] * 4
        expected = [-item for item in items] + [np.take_along_axis(item, at, 1) for item in items]
        for output, y in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(np.float32(output["data"]).reshape(output["shape"]), y)
        for tensors, cause in [
            ([("at", at), ("at", at)], "'at' is given 2 times, but the longest list has 4"),
            ([("at", at + 1)], "item 3"),
            ([("x", reals(2)), ("at", at)], "item 4: input 'x' has shape [2]"),
        ]:
            reply = server.post("/v2/models/m/infer", list_request(*xs, *tensors))
            assert reply.status == 400 and cause in reply.error


def test_a_watch_needs_the_token_and_sees_inside_fused_kernels(model):
    inputs, finding = {"x": X, **SHIFT}, {"watch_non_finite": True}
    with Server(model) as server:
        admin = {"Authorization": f"Bearer {server.token}"}
        for headers in None, {"Authorization": "Bearer guess"}:
            assert server.try_infer("m", inputs, outputs=["product"], headers=headers).status == 400
            assert server.try_infer("m", inputs, parameters=finding, headers=headers).status == 401
        result = server.infer("m", inputs, outputs=["product", "y", "v"], headers=admin, binary=True)
        np.testing.assert_allclose(result["product"], X @ W, atol=1e-4)
        np.testing.assert_allclose(result["y"], HIDDEN @ V + 1, atol=1e-3)
        np.testing.assert_array_equal(result["v"], V)
        assert "twice" in server.try_infer("m", inputs, outputs=["product", "y", "product"], headers=admin).error
        assert "nothing defines 'absent'" in server.try_infer("m", inputs, outputs=["absent"], headers=admin).error
        assert (
            "'shift' is missing" in server.try_infer("m", {"x": X}, job="features", outputs=["y"], headers=admin).error
        )
        for change, op in ({}, ""), ({"shift": np.float32([np.inf])}, "y"), ({"x": np.full_like(X, 3e38)}, "product"):
            result = server.infer("m", inputs | change, parameters=finding, headers=admin, binary=True)
            assert result.json["parameters"]["first_non_finite"] == op
