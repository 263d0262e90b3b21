"""Every way to send a tensor and to get one back, through models that do next to nothing."""

import gzip
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from tests.bench.wide.probe import Probe, Scene
from tests.harness import Reply, Result, Server, encode_request, make_model, save_model
from tests.harness.client import DTYPES, JSON_LENGTH

COLUMNS = 16
DATATYPES = ("FP32", "FP16", "FP64", "INT64", "UINT8", "BOOL")
LIST_ITEMS = 1024  # the most that a request may have


def _fill(repository: Path, _: int) -> None:
    def save(name: str, datatype: str, columns: int | str, outputs: dict[str, str]) -> None:
        """Each input is given back under another name."""
        kind: Any = DTYPES[datatype], ["rows", columns]
        nodes = [helper.make_node("Identity", [source], [output]) for source, output in outputs.items()]
        model = make_model(nodes, dict.fromkeys(outputs, kind), dict.fromkeys(outputs.values(), kind))
        save_model(model, repository / name / "model.onnx")

    for datatype in DATATYPES:
        save(datatype, datatype, COLUMNS, {"x": "y"})
    save("pair", "FP32", COLUMNS, {"a": "y", "b": "z"})
    save("scores", "FP32", "classes", {"x": "y"})


def _same(values: Any, expected: Any) -> bool:
    return np.array_equal(np.array(values, expected.dtype), expected)


def _v2_probes(server: Server, x: Any) -> Iterator[Probe]:
    def post(body: Any, headers: dict[str, str] | None = None, model: str = "FP32") -> Callable[[], Reply]:
        return partial(server.post, f"/v2/models/{model}/infer", body, headers)

    def echoes(reply: Reply, expected: Any = x) -> bool:
        return _same(Result(reply)["y"], expected)

    def request(data: Any, shape: Any = x.shape, **more: Any) -> str:
        return json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": data}], **more})

    for datatype in DATATYPES:
        sent = (x if datatype.startswith("FP") else x > 0 if datatype == "BOOL" else abs(x) * 40).astype(
            DTYPES[datatype]
        )
        run = post(*encode_request({"x": sent}), model=datatype)
        yield Probe(f"V2, JSON, {datatype}", run, partial(echoes, expected=sent))
    yield Probe("V2, nested JSON", post(request(x.tolist())), echoes)
    yield Probe("V2, indented JSON", post(json.dumps(json.loads(request(x.ravel().tolist())), indent=0)), echoes)
    yield Probe("V2, data before shape", post(json.dumps(json.loads(request(x.tolist())), sort_keys=True)), echoes)
    binary, framing = encode_request({"x": x}, binary=True)
    yield Probe("V2, binary", post(binary, framing), echoes)
    yield Probe("V2, binary with no JSON", post(x.tobytes(), {JSON_LENGTH: "0"}), echoes)
    yield Probe(
        "V2, JSON in and binary out", post(*encode_request({"x": x}, parameters={"binary_data_output": True})), echoes
    )

    text, _ = encode_request({"x": x})
    yield Probe("V2, gzip request", post(gzip.compress(text, 1), {"Content-Encoding": "gzip"}), echoes)
    yield Probe(
        "V2, gzip reply",
        post(text, {"Accept-Encoding": "gzip"}),
        lambda reply: echoes(Reply(reply.status, reply.headers, _unzip(reply))),
    )
    yield Probe(
        "V2, refused at its last number", post(request([*x.ravel().tolist()[1:], "x"])), lambda it: it.status == 400
    )

    for shape, top in (((len(x), COLUMNS), 5), ((1, x.size), 5), ((1, x.size), x.size)):
        outputs = [{"name": "y", "parameters": {"classification": top}}]
        best = np.sort(x.reshape(shape))[:, ::-1][:, :top].ravel()
        name = f"V2, {'best 5' if top == 5 else 'all'} classes of {'one row' if shape[0] == 1 else 'each row'}"
        yield Probe(
            name, post(request(x.ravel().tolist(), shape, outputs=outputs), model="scores"), partial(_ranks, best)
        )

    items = np.array_split(x, min(len(x) // 10, LIST_ITEMS) or 1)
    inputs = [{"name": "x", "datatype": "FP32", "shape": item.shape, "data": item.tolist()} for item in items]
    yield Probe(
        "V2, tensor list",
        post(json.dumps({"inputs": inputs, "parameters": {"tensor_list": True}})),
        lambda reply: _same([value for output in reply.ok().json()["outputs"] for value in output["data"]], x.ravel()),
    )


def _unzip(reply: Reply) -> bytes:
    return gzip.decompress(reply.body) if reply.headers["Content-Encoding"] else reply.body


def _ranks(best: Any, reply: Reply) -> bool:
    scores = [float(text.partition(":")[0]) for text in reply.ok().json()["outputs"][0]["data"]]
    return bool(np.allclose(scores, best, atol=1e-5))


def _v1_probes(server: Server, x: Any) -> Iterator[Probe]:
    def post(model: str, **body: Any) -> Callable[[], Reply]:
        return partial(server.post, f"/v1/models/{model}:predict", json.dumps(body))

    rows = x.tolist()
    yield Probe("TF Serving, rows", post("FP32", instances=rows), lambda it: _same(it.ok().json()["predictions"], x))
    yield Probe("TF Serving, columns", post("FP32", inputs=rows), lambda it: _same(it.ok().json()["outputs"], x))
    half = len(x) // 2
    yield Probe(
        "TF Serving, rows of named tensors",
        post("pair", instances=[{"a": a, "b": b} for a, b in zip(rows[:half], rows[half:], strict=True)]),
        lambda reply: _same([row[name] for name in "yz" for row in reply.ok().json()["predictions"]], x),
    )


def _probes(server: Server, size: int) -> Iterator[Probe]:
    x = np.random.default_rng(0).standard_normal((size // COLUMNS, COLUMNS), np.float32)
    yield from _v2_probes(server, x)
    yield from _v1_probes(server, x)


SCENES = [Scene(f"{size:,} numbers", size, _fill, _probes) for size in (64, 160_000)]
