"""The small models, and the raw connections, that the tests of the HTTP server share."""

import http.client
import socket
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Server, encode_request, linear_model, make_model, save_model
from tests.harness.client import DTYPES, Reply

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
BIAS = np.array([0.5, -1, 2], np.float32)
ROWS = np.array([[1, 2, 3, 4], [0, -1, 0.5, -2]], np.float32)
LINEAR = "/v2/models/linear/infer"
ECHO = "/v2/models/echo_FP32/infer"
BODY = encode_request({"x": ROWS})[0]


def linear(x: Any) -> Any:
    return np.asarray(x, np.float32) @ WEIGHT + BIAS


def _echo(dtype: Any) -> Any:
    return make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": (dtype, ["n"])}, {"y": (dtype, ["n"])})


def _pair() -> Any:
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Sub", ["a", "b"], ["difference"])]
    port = (np.int32, ["batch", 3])
    return make_model(nodes, {"a": port, "b": port}, {"sum": port, "difference": port})


def _lookup() -> Any:
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"])]
    return make_model(nodes, {"ids": (np.int64, ["batch", 2])}, {"y": (np.float32, ["batch", 2, 3])}, {"table": WEIGHT})


def _centred() -> Any:
    """Its rows are coupled: each is taken from the mean of all."""
    nodes = [helper.make_node("ReduceMean", ["x"], ["mean"], axes=[0]), helper.make_node("Sub", ["x", "mean"], ["y"])]
    return make_model(nodes, {"x": (np.float32, ["batch", 4])}, {"y": (np.float32, ["batch", 4])})


def _slow() -> Any:
    """Takes time as the cube of its input's length: about 0.1 s for 2,000."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["across"]),
        helper.make_node("Add", ["x", "across"], ["square"]),
        helper.make_node("MatMul", ["square", "square"], ["product"]),
        helper.make_node("ReduceMax", ["product"], ["y"]),
    ]
    return make_model(nodes, {"x": (np.float32, ["n", 1])}, {"y": (np.float32, [1, 1])})


def work(length: int) -> dict[str, Any]:
    return {"x": np.ones((length, 1), np.float32)}


MODELS = {
    **{f"echo_{name}": lambda dtype=dtype: _echo(dtype) for name, dtype in DTYPES.items()},
    "linear": lambda: linear_model(WEIGHT, BIAS),
    "pair": _pair,
    "lookup": _lookup,
    "centred": _centred,
    "slow": _slow,
}


def add_model(repository: Path, name: str, kind: str = "", *, yaml: str = "", pbtxt: str = "") -> Path:
    folder = repository / name
    save_model(MODELS[kind or name](), folder / "1" / "model.onnx")
    for file, text in (("model.yaml", yaml), ("config.pbtxt", pbtxt)):
        if text:
            (folder / file).write_text(text)
    return folder


def tensor(data: Any, shape: Any, datatype: str = "FP32", name: str = "x", **more: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, "data": data, **more}


def metric(server: Server, name: str, **labels: str) -> float:
    """The sum of the samples that have these labels. Prometheus's parser adds _total to every counter."""
    families = text_string_to_metric_families(server.get("/metrics").ok().body.decode())
    samples = [sample for family in families for sample in family.samples if sample.name in (name, f"{name}_total")]
    matching = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    assert matching, f"there is no {name} with {labels}"
    return sum(matching)


def pending(server: Server, model: str) -> float:
    return metric(server, "nv_inference_pending_request_count", model=model)


def begin(server: Server, path: str, body: bytes = b"", method: str = "POST", **headers: object) -> socket.socket:
    """Sends a request without waiting for its reply. The headers may announce more than is sent."""
    named = {"Content-Length": len(body)} | {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [
        f"{method} {path} HTTP/1.1",
        "Host: test",
        *(f"{n}: {v}" for n, v in named.items() if v is not None),
        "",
        "",
    ]
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall("\r\n".join(lines).encode() + body)
    return connection


def finish(connection: socket.socket) -> Reply:
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())
