"""The V2 protocol on the wire: numbers, framing, and bad input."""

import json

import numpy as np
import pytest

from tests.e2e.serving import BIAS, ECHO, LINEAR, ROWS, WEIGHT, add_model, linear, tensor
from tests.harness import Server, encode_request, linear_model, save_model, wait_until
from tests.harness.client import DTYPES, JSON_LENGTH, Result

GOOD = tensor([1, 2, 3, 4], [1, 4])


def test_health_and_metadata(common):
    for route in ("/v2/health/live", "/v2/health/ready", "/health"):
        assert common.get(route).json() == {"live": True, "ready": True}
    assert common.get("/v2").json()["name"] == "hearth"
    assert common.get("/v2/models/linear/versions/1/ready").json() == {"name": "linear", "ready": True}
    metadata = common.get("/v2/models/linear?any=query").json()
    assert metadata["versions"] == ["1"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert metadata["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 3]}]


def test_jobs(common):
    assert [job["name"] for job in common.get("/v2/models/linear/jobs").json()["jobs"]] == ["default"]
    np.testing.assert_allclose(common.infer("linear", {"x": ROWS}, job="default")["y"], linear(ROWS))
    reply = common.try_infer("linear", {"x": ROWS}, job="other")
    assert (reply.status, "'other'" in reply.error) == (404, True)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("datatype", DTYPES)
def test_every_type_comes_back_bit_for_bit(common, datatype, binary):
    dtype = DTYPES[datatype]
    if dtype.kind in "iu":
        x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 1024 + 2, 0], dtype)
    else:
        x = np.array([np.nan, np.inf, -np.inf, 9e-7, 5557.5, 0.96, -0.0, 0.0]).astype(dtype)
    assert common.infer(f"echo_{datatype}", {"x": x}, binary=binary)["y"].tobytes() == x.tobytes()


def test_decimals_are_read_as_written_and_printed_as_json(common):
    texts = ["9e-7", "555557.5", "0.96", "1e10", "1E+2", "-0.0", "3"]
    body = json.dumps({"inputs": [tensor("@", [7])]}).replace('"@"', f"[{','.join(texts)}]")
    assert Result(common.post(ECHO, body))["y"].tobytes() == np.array(texts, np.float32).tobytes()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("count", [0, 300_000])
def test_empty_and_large_tensors(common, count, binary):
    x = np.random.default_rng(0).standard_normal(count, np.float32)
    assert common.infer("echo_FP32", {"x": x}, binary=binary)["y"].tobytes() == x.tobytes()


@pytest.mark.parametrize(
    "form",
    [
        lambda request: json.dumps(request, sort_keys=True),
        lambda request: "\ufeff" + json.dumps(request, indent="\t").replace("\n", "\r\n") + "\r\n",
        lambda request: json.dumps(request | {"model_name": "linear", "outputs": None, "parameters": None}),
        lambda request: json.dumps({**request, "inputs": [tensor(ROWS.tolist(), [2, 4])]}, ensure_ascii=False),
        lambda request: json.dumps(request | {"inputs": [{"other": {"data": ["]"]}} | request["inputs"][0]]}),
    ],
)
def test_spelling_of_a_request_does_not_matter(common, form):
    request = {"id": 'é "1"\n', "inputs": [tensor(ROWS.ravel().tolist(), [2, 4])]}
    result = Result(common.post(LINEAR, form(request), {"Content-Type": "application/x-www-form-urlencoded"}))
    np.testing.assert_allclose(result["y"], linear(ROWS))
    assert (result.json["id"], result.json["model_name"], result.json["model_version"]) == (
        request["id"],
        "linear",
        "1",
    )
    assert result.reply.headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"inputs": [tensor([1, 2, 3, 4], [1, 4], name="z")]}, "no input 'z'; the inputs are: 'x'"),
        ({"inputs": [tensor([1, 2, 3, 4], [1, 4], "INT32")]}, "FP32"),
        ({"inputs": [tensor([1, 2, 3], [1, 3])]}, "'x'"),
        ({"inputs": [tensor([1, 2, 3, 4], [4])]}, "'x'"),
        ({"inputs": [tensor([1, 2, 3], [1, 4])]}, "input 'x': shape [1, 4] needs 4 elements, but the data has 3"),
        ({"inputs": [tensor([1, 2, 3, 4, 5], [1, 4])]}, "input 'x'"),
        ({"inputs": [tensor([0] * 100_000, [1, 4])]}, "input 'x': shape [1, 4]: the data has more than 4"),
        ({"inputs": [tensor([1, None, 3, 4], [1, 4])]}, "null"),
        ({"inputs": [tensor([1, "2", 3, 4], [1, 4])]}, "input 'x'"),
        ({"inputs": [tensor([[1], [2, 3, 4]], [1, 4])]}, "ragged"),
        ({"inputs": [tensor([1], [-1, 4])]}, "[-1, 4]"),
        ({"inputs": [tensor([1], [2**32, 2**32])]}, "4294967296"),
        ({"inputs": [tensor([1], [1.5])]}, "1.5"),
        ({"inputs": [tensor([1], ["1"])]}, "shape"),
        ({"inputs": [tensor([300], [1], "INT8")]}, "range of INT8"),
        ({"inputs": [tensor([1.5], [1], "INT32")]}, "an integer"),
        ({"inputs": [GOOD, GOOD]}, "'x' is given twice"),
        ({"inputs": []}, "input 'x' (FP32 [-1, 4]) is missing"),
        ({"inputs": {"x": 1}}, "expected an array"),
        ({"instances": [1]}, "no 'inputs'"),
        ({"inputs": [GOOD], "id": 7}, "'id'"),
        ({"inputs": [GOOD], "outputs": [{"name": "z"}]}, "no output 'z'"),
        ({"inputs": [GOOD], "outputs": [{"name": "y"}, {"name": "y"}]}, "twice"),
        ({"inputs": [GOOD], "outputs": ["y"]}, "'name'"),
        ({"inputs": [GOOD], "parameters": {"priority": -1}}, "'priority'"),
        ({"inputs": [GOOD | {"parameters": {"shared_memory_region": "r"}}]}, "shared memory"),
        (json.dumps({"inputs": [GOOD]})[:-8], "ends at byte"),
        (json.dumps({"inputs": [GOOD]}) + "}", "nothing more"),
        (json.dumps({"inputs": [GOOD]}).encode("utf-16"), "UTF-16"),
        ("", "empty"),
        ('{"inputs":[{"name":"x","datatype":"FP32","shape":[1,4],"data":' + "[" * 100_000, "nested"),
        ('{"other":' + "[" * 100_000, "depth"),
        (b'{"inputs":[{"name":"\xff"}]}', "invalid JSON"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_requests_name_their_cause(common, body, cause):
    reply = common.post(LINEAR, body)
    assert reply.status == 400
    assert cause in reply.error
    assert "model 'linear'" in reply.error


def test_an_index_out_of_range_is_the_clients_error(common):
    reply = common.try_infer("lookup", {"ids": np.array([[0, 4]])})
    assert (reply.status, "4" in reply.error) == (400, True)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v2/models/absent/infer", 404),
        ("POST", "/v2/models/linear/versions/2/infer", 404),
        ("POST", "/v2/models/linear/versions/x/infer", 400),
        ("GET", "/v2/models/..%2Flinear", 404),
        ("GET", "/v2/models/linear%00x", 400),
        ("GET", "/v2/models/%ff%0a%22", 404),
        ("GET", "/v2/models/linear/", 404),
        ("GET", LINEAR, 405),
    ],
)
def test_wrong_routes_get_json_errors(common, method, path, status):
    reply = common.request(method, path, {"inputs": [GOOD]})
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert reply.error
    assert reply.headers["Allow"] == ("POST" if status == 405 else None)


PAIR = {"a": np.array([[1, 2, 3]], np.int32), "b": np.array([[10, 20, 30]], np.int32)}


def test_binary_and_json_outputs_mix(common):
    body, headers = encode_request(PAIR, binary=True)
    length = int(headers[JSON_LENGTH])
    outputs = [{"name": "difference", "parameters": {"binary_data": False}}, {"name": "sum"}]
    text = json.dumps(json.loads(body[:length]) | {"outputs": outputs}).encode()
    result = Result(common.post("/v2/models/pair/infer", text + body[length:], {JSON_LENGTH: str(len(text))}))
    assert (result["sum"].tolist(), result["difference"].tolist()) == ([[11, 22, 33]], [[-9, -18, -27]])
    assert ["parameters" in output for output in result.json["outputs"]] == [False, True]


@pytest.mark.parametrize(
    ("length", "change", "cause"),
    [
        ("-1", b"", JSON_LENGTH),
        ("abc", b"", JSON_LENGTH),
        ("99999", b"", JSON_LENGTH),
        (None, None, "input 'b' needs 12 bytes after the JSON, but 11 are left"),
        (None, b"!", "1 bytes after the JSON belong to no input"),
    ],
)
def test_bad_binary_framing(common, length, change, cause):
    body, headers = encode_request(PAIR, binary=True)
    body = body[:-1] if change is None else body + change
    reply = common.post("/v2/models/pair/infer", body, {JSON_LENGTH: length or headers[JSON_LENGTH]})
    assert (reply.status, cause in reply.error) == (400, True)


def test_an_element_of_bytes_may_not_run_past_the_body(common):
    text = json.dumps(
        {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}}]}
    )
    reply = common.post(LINEAR, text.encode() + b"\xff\xff\xff\xffab", {JSON_LENGTH: str(len(text))})
    assert (reply.status, "its length" in reply.error) == (400, True)


def test_a_binary_boolean_is_zero_or_one(common):
    assert common.try_infer("echo_BOOL", {"x": np.frombuffer(b"\x00\x02", bool)}, binary=True).status == 400


def test_a_raw_body_is_the_only_input(common):
    np.testing.assert_allclose(Result(common.post(LINEAR, ROWS.tobytes(), {JSON_LENGTH: "0"}))["y"], linear(ROWS))
    assert "does not fit" in common.post(LINEAR, ROWS.tobytes()[:-4], {JSON_LENGTH: "0"}).error
    assert "one input" in common.post("/v2/models/pair/infer", bytes(24), {JSON_LENGTH: "0"}).error


def test_classification_ranks_long_rows(common):
    x = np.random.default_rng(1).permutation(1000).astype(np.int32)
    outputs = [{"name": "y", "parameters": {"classification": 5}}]
    reply = common.post(
        "/v2/models/echo_INT32/infer", {"inputs": [tensor(x.tolist(), [1000], "INT32")], "outputs": outputs}
    )
    assert reply.json()["outputs"][0]["data"] == [f"{x[index]}:{index}" for index in np.argsort(-x)[:5]]


def test_a_request_chooses_its_snapshot_and_the_reply_names_it(tmp_path):
    save_model(linear_model(2 * WEIGHT, 2 * BIAS), add_model(tmp_path, "linear") / "1/snapshots/twice.onnx")
    with Server(tmp_path) as server:
        assert server.try_infer("linear", {"x": ROWS}, parameters={"snapshot": "twice"}).status == 404
        server.load("linear", "twice", traffic=0).ok()
        for options, name, factor in [
            ({}, "base", 1),
            ({"parameters": {"snapshot": "twice"}}, "twice", 2),
            ({"headers": {"Hearth-Snapshot": "twice"}}, "twice", 2),
        ]:
            result = server.infer("linear", {"x": ROWS}, **options)
            assert result.snapshot == result.reply.headers["Hearth-Snapshot"] == name
            np.testing.assert_allclose(result["y"], factor * linear(ROWS))
        both = {"parameters": {"snapshot": "twice"}, "headers": {"Hearth-Snapshot": "base"}}
        assert server.try_infer("linear", {"x": ROWS}, **both).status == 400


def test_a_corrupt_model_is_named_and_the_others_serve(tmp_path):
    add_model(tmp_path, "linear")
    file = add_model(tmp_path, "cut", "linear") / "1/model.onnx"
    file.write_bytes(file.read_bytes()[:50])
    with Server(tmp_path, "--strict-readiness=false") as server:
        wait_until(lambda: {entry["state"] for entry in server.index()} == {"READY", "UNAVAILABLE"})
        reply = server.try_infer("cut", {"x": ROWS})
        assert (reply.status, "model.onnx" in reply.error) == (503, True)
        np.testing.assert_allclose(server.infer("linear", {"x": ROWS})["y"], linear(ROWS))
