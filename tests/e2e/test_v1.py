"""TF Serving's REST API."""

import numpy as np
import pytest

from tests.e2e.serving import BIAS, ROWS, WEIGHT, add_model, linear
from tests.harness import Server, linear_model, save_model

X, Y = ROWS.tolist(), linear(ROWS).tolist()
A, B = [1, 2, 3], [10, 20, 30]
SUM, DIFFERENCE = [11, 22, 33], [-9, -18, -27]


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("linear", {"instances": X}, {"predictions": Y}),
        ("linear", {"instances": [{"x": row} for row in X], "signature_name": "serving_default"}, {"predictions": Y}),
        ("linear", {"signature_name": "default", "inputs": X}, {"outputs": Y}),
        ("linear", {"inputs": {"extra": [["]"]], "x": X}}, {"outputs": Y}),
        (
            "pair",
            {"instances": [{"a": A, "b": B}, {"b": B, "a": A}]},
            {"predictions": [{"sum": SUM, "difference": DIFFERENCE}] * 2},
        ),
        ("pair", {"inputs": {"a": [A], "b": [B]}}, {"outputs": {"sum": [SUM], "difference": [DIFFERENCE]}}),
        ("echo_INT64", {"instances": [{"x": 2**53 + 1}, {"x": -(2**63)}]}, {"predictions": [2**53 + 1, -(2**63)]}),
        ("echo_BOOL", {"instances": [True, False]}, {"predictions": [True, False]}),
    ],
)
def test_rows_and_columns(common, model, body, expected):
    reply = common.post(f"/v1/models/{model}:predict", body).ok()
    assert (reply.json(), reply.headers["Hearth-Snapshot"]) == (expected, "base")


def test_non_finite_numbers_are_bare_tokens(common):
    reply = common.post("/v1/models/echo_FP32/versions/1:predict", '{"instances": [NaN, Infinity, -Infinity, 1]}')
    assert reply.body == b'{"predictions":[NaN,Infinity,-Infinity,1.0]}'


def test_many_named_rows(common):
    values = list(range(400_000))
    assert common.post("/v1/models/echo_INT32:predict", {"instances": [{"x": v} for v in values]}).json() == {
        "predictions": values
    }


@pytest.mark.parametrize(
    ("model", "body", "cause"),
    [
        ("linear", {}, "neither"),
        ("linear", {"instances": X, "inputs": X}, "only one"),
        ("linear", {"instances": []}, "empty"),
        ("linear", {"instances": [[1], [2, 3, 4]]}, "ragged"),
        ("linear", {"instances": [{"x": [1, 2, 3, 4]}, {"x": [1]}]}, "instances[1]: input 'x' has shape [1]"),
        ("linear", {"instances": [{"z": 1}]}, "no input 'z'"),
        ("linear", {"instances": X, "signature_name": "other"}, "no signature 'other'"),
        ("linear", '{"instances": ' + "[" * 100_000, "nested"),
        ("pair", {"instances": [A]}, "by name"),
        ("pair", {"instances": [{"a": A}]}, "'b' is missing"),
        ("echo_INT32", {"instances": [1.0]}, "an integer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(common, model, body, cause):
    reply = common.post(f"/v1/models/{model}:predict", body)
    assert reply.status == 400
    assert cause in reply.error


def test_status_and_metadata(common):
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert common.get("/v1/models/linear").json() == {"model_version_status": [status], "name": "linear", "ready": True}
    assert common.get("/v1/models/absent").status == common.get("/v1/models/linear/versions/2").status == 404
    assert "linear" in common.get("/v1/models").json()["models"]
    metadata = common.get("/v1/models/linear/metadata").json()
    assert metadata["model_spec"] == {"name": "linear", "signature_name": "", "version": "1"}
    x = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    assert (x["dtype"], [dim["size"] for dim in x["tensor_shape"]["dim"]]) == ("DT_FLOAT", ["-1", "4"])


def test_versions_and_labels(tmp_path):
    folder = add_model(tmp_path, "m", "linear", yaml="version_labels: {stable: 1}")
    save_model(linear_model(2 * WEIGHT, 2 * BIAS), folder / "2/model.onnx")
    save_model(linear_model(3 * WEIGHT, 3 * BIAS), folder / "2/snapshots/trial.onnx")
    with Server(tmp_path) as server:
        server.load("m", "trial", traffic=0).ok()
        for path, factor in [("m", 2), ("m/versions/1", 1), ("m/labels/stable", 1), ("m/labels/trial", 3)]:
            predictions = server.post(f"/v1/models/{path}:predict", {"instances": X}).json()["predictions"]
            np.testing.assert_allclose(predictions, factor * linear(ROWS))
        assert server.post("/v1/models/m/labels/other:predict", {"instances": X}).status == 400
        for path, versions in [("m", ["2", "1"]), ("m/labels/stable", ["1"])]:
            assert [
                each["version"] for each in server.get(f"/v1/models/{path}").json()["model_version_status"]
            ] == versions
