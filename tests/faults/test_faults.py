"""Each allocation and file operation fails in turn: the answer is right or a clean error, and nothing leaks."""

import gzip
import itertools
import json

import numpy as np
import pytest
from onnx import helper

from tests.e2e.media import add_colour_model, add_text_model, encode, photograph
from tests.e2e.scaled import (
    listing,
    make_repository,
    model,
    multipart,
    push,
    served,
    table_model,
    tensors,
    v2_tensor,
    wait_to_serve,
    weights,
    write,
)
from tests.faults.injection import Fault, FaultyServer, Kind, faults_among
from tests.harness import Result, encode_request, make_model, safetensors_bytes, save_model, wait_until

UNWATCHED = ("--poll-seconds", 86400)  # so that the operations counted are the request's own
each_kind = pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name.lower())
PICTURE = {"x": np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)}


def network():
    """Small, yet it takes most of the importer, the fusions, the planner and the kernels."""
    node, random = helper.make_node, np.random.default_rng(1)
    nodes = [
        node("Conv", ["x", "filters"], ["mapped"], pads=[1, 1, 1, 1]),
        node("BatchNormalization", ["mapped", "gain", "shift", "shift", "gain"], ["normal"]),
        node("Relu", ["normal"], ["active"]),
        node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Reshape", ["pooled", "flat"], ["planes"]),
        node("Transpose", ["planes"], ["tokens"], perm=[0, 2, 1]),
        node("MatMul", ["tokens", "planes"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "tokens"], ["mixed"]),
        node("LayerNormalization", ["mixed", "gain", "shift"], ["even"]),
        node("ReduceMean", ["even"], ["mean"], axes=[1], keepdims=0),
        node("Gemm", ["mean", "head", "shift"], ["y"]),
    ]
    shapes = {"filters": (8, 3, 3, 3), "gain": 8, "shift": 8, "head": (8, 8)}
    values = {name: random.random(shape, np.float32) + 0.5 for name, shape in shapes.items()}
    inputs, outputs = {"x": (np.float32, ["batch", 3, 8, 8])}, {"y": (np.float32, ["batch", 8])}
    return make_model(nodes, inputs, outputs, values | {"flat": np.array([0, 8, 16])})


def add_network(folder):
    save_model(network(), folder / "1/model.onnx")
    write(folder / "model.yaml", "batching: {max_rows: 512}\njobs: {features: {outputs: [mean]}}")
    write(folder / "config.pbtxt", 'max_batch_size: 4096 output { name: "y" data_type: TYPE_FP32 dims: 8 }')
    write(folder / "labels.txt", "\n".join("abcdefgh"))


@pytest.fixture
def server(tmp_path):
    with FaultyServer(make_repository(tmp_path, a=2), *UNWATCHED) as running:
        yield running


def check_outcome(reply, is_made):
    """A change is made wholly or not at all, and any reply says which."""
    if reply:
        assert is_made == (reply.status == 200 or "the change was made" in reply.error), reply.body


def check_record(server):
    """What a restart would serve is what is served."""
    record = json.loads((server.state / "models/m/1/state.json").read_text())
    names = {0: "base"} | {layer["id"]: layer["name"] for layer in record["layers"]}
    assert names[record["live"]] == served(server)[0]


@each_kind
@pytest.mark.parametrize("content", [weights(5), model(5).SerializeToString()], ids=["safetensors", "onnx"])
def test_a_snapshots_load(server, kind, content):
    server.upload("m", "a2", content).ok()
    write(server.repository / "m/1/snapshots/a2.safetensors", weights(9))  # The upload hides it.

    def check(reply):
        assert served(server) in [("base", 1), ("a2", 5)]
        check_outcome(reply, served(server)[0] == "a2")
        check_record(server)
        if served(server)[0] == "a2":
            server.rollback("m").ok()

    server.sweep(kind, lambda: server.load("m", "a2"), check)


@each_kind
@pytest.mark.parametrize("way", ["file", "parts", "save"])
def test_an_upload(server, kind, way):
    shards = {f"{name}.safetensors": safetensors_bytes({name: value}) for name, value in tensors(1).items()}
    request = {
        "file": ("PUT", "m/snapshots/new", weights(1)),
        "parts": ("PUT", "m/snapshots/new", *multipart(shards)),
        "save": ("POST", "m/snapshots/new/save"),
    }[way]

    def check(reply):
        check_outcome(reply, "new" in listing(server))
        check_record(server)
        if "new" in listing(server):
            server.load("m", "new", traffic=0).ok()
            assert served(server, parameters={"snapshot": "new"}) == ("new", 1)
            server.admin("DELETE", "m/snapshots/new").ok()

    server.sweep(kind, lambda: server.admin(*request), check)


@each_kind
def test_a_delete(server, kind):
    def check(reply):
        check_outcome(reply, "old" not in listing(server))
        if "old" not in listing(server):
            server.upload("m", "old", weights(5)).ok()
        assert server.admin("GET", "m/snapshots/old/file").ok().body == weights(5)
        check_record(server)

    server.upload("m", "old", weights(5)).ok()
    server.sweep(kind, lambda: server.admin("DELETE", "m/snapshots/old"), check)


@each_kind
def test_an_assignment(tmp_path, kind):
    table = np.arange(40_000 * 32, dtype=np.float32).reshape(-1, 32)  # large enough to be kept in pages
    save_model(table_model(table), tmp_path / "models/m/1/model.onnx")
    ids, row = np.array([0, 7, 39_999]), np.full((1, 32), -1, np.float32)

    def check(reply):
        result = server.infer("m", {"ids": ids})
        check_outcome(reply, result.snapshot != "base")
        np.testing.assert_array_equal(result["rows"][::2], table[ids[::2]])
        np.testing.assert_array_equal(result["rows"][1], table[7] if result.snapshot == "base" else row[0])
        if result.snapshot != "base":
            server.rollback("m").ok()

    with FaultyServer(tmp_path / "models", *UNWATCHED) as server:
        server.sweep(kind, lambda: server.admin("PUT", "m/variables/table?slice=7:8,:", v2_tensor(row)), check)


def checkpoint_model(folder):
    save_model(model(), folder / "model.onnx")
    write(folder / "model.safetensors", safetensors_bytes({"w": tensors(1)["weight"].T, "b": tensors(1)["bias"]}))


CLASSES = [{"name": "y", "parameters": {"classification": 2}}]
# How to make each model, and a request whose answer rests on all of its files.
MODELS = {
    "network": (add_network, "/v2/models/m/infer", json.loads(encode_request(PICTURE)[0]) | {"outputs": CLASSES}),
    "text": (lambda folder: add_text_model(folder, ["no", "yes"]), "/predict", {"inputs": "The unbelievable café"}),
    "image": (add_colour_model, "/v1/models/m:classify", encode(photograph(20, 12))),
    "checkpoint": (checkpoint_model, "/v1/models/m:predict", {"instances": [[1, 2, 3, 4]]}),
}


@each_kind
@pytest.mark.parametrize("name", MODELS)
def test_a_models_load(tmp_path, kind, name):
    make, *request = MODELS[name]
    make(tmp_path / "models/m")

    def check(reply):
        answer = server.post(*request)
        if answer.status == 200 or (reply and reply.status == 200):
            assert answer.body == expected
        server.admin("POST", "/v2/repository/models/m/unload").ok()

    with FaultyServer(tmp_path / "models", *UNWATCHED) as server:
        expected = server.post(*request).ok().body
        server.sweep(kind, lambda: server.admin("POST", "/v2/repository/models/m/load"), check)


@each_kind
@pytest.mark.parametrize(("verb", "undo"), [("unload", "load"), ("load", "unload")])
def test_the_record_of_a_models_load_or_unload(server, kind, verb, undo):
    def tell(what):
        return server.admin("POST", f"/v2/repository/models/m/{what}")

    def check(reply):
        is_unloaded = (server.state / "controls/m").exists()
        check_outcome(reply, is_unloaded == (verb == "unload"))
        assert server.answers("/v2/models/m/ready") != is_unloaded
        tell(undo).ok()

    tell(undo).ok()
    server.sweep(kind, lambda: tell(verb), check)


@each_kind
def test_a_start_ends_with_its_reason_or_recovers_unaided(tmp_path, kind):
    root = make_repository(tmp_path, a=2)
    write(root / "m/model.yaml", "batching: {max_rows: 8}")
    with FaultyServer(root, "--poll-seconds", 0.05) as server:
        server.load("m", "a").ok()
        server.wait = None

        def start(fault):
            server.stop()
            mark = len(server.log)
            with server.suffering(fault):
                server.start()
                wait_until(lambda: server.orders.seen >= fault.position or "serves" in server.log[mark:])
                server.relieve()
                wait_until(lambda: server.process.poll() is not None or server.answers("/v2/health/live"))
                if server.process.poll() is not None:
                    assert server.process.returncode == 1, server.log[mark:]
                    assert "memory" in server.log[mark:] or kind == Kind.DISK, server.log[mark:]
                    server.kill()
                    return
                wait_until(lambda: server.answers("/v2/health/ready"))
                wait_to_serve(server, ("a", 2))

        start(Fault(kind))
        for fault in faults_among(kind, server.orders.seen, most=100):
            start(fault)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("requests") / "models"
    add_network(root / "network")
    add_text_model(root / "encoder")
    add_text_model(root / "ranker", ["relevance"])
    add_colour_model(root / "colours")
    return root


INFER = "/v2/models/network/infer"
BINARY, FRAMING = encode_request(PICTURE, binary=True, request_id="é", parameters={"snapshot": "base"})
REQUESTS = {
    "json": ("POST", INFER, MODELS["network"][2]),
    "binary": ("POST", INFER, gzip.compress(BINARY), FRAMING | {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}),
    "predict": ("POST", "/v1/models/network:predict", {"instances": [{"x": row.tolist()} for row in PICTURE["x"]]}),
    "embed": ("POST", "/v1/embeddings", {"input": ["the cat", "sat " * 30], "encoding_format": "base64"}),
    "rerank": ("POST", "/rerank", {"query": "cat", "texts": ["the cat", "unbelievable"], "return_text": True}),
    "jpeg": ("POST", "/v1/models/colours:classify", encode(photograph(20, 12))),
    "png": ("POST", "/v1/models/colours:classify?top=2", encode(photograph(20, 12), "PNG")),
    "config": ("GET", "/v2/models/network/config"),
    "variable": ("GET", "network/variables/head?slice=0%3A2,:"),
    "download": ("GET", "network/snapshots/base/file"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(repository, name):
    def check(reply):
        if reply and reply.status == 200:
            assert (reply.body, reply.headers.keys()) == (expected.body, expected.headers.keys()), reply.body

    with FaultyServer(repository, *UNWATCHED) as server:
        expected = server.admin(*REQUESTS[name]).ok()
        server.sweep(Kind.MEMORY, lambda: server.admin(*REQUESTS[name]), check)


@each_kind
@pytest.mark.parametrize("listed", ["snapshots", "history"])
def test_a_listing_is_whole(server, kind, listed):
    def entries(reply):
        return [entry.get("name") or entry["sequence"] for entry in reply.json()[listed]]

    def check(reply):
        if reply and reply.status == 200:
            assert (entries(reply), reply.json()["previous"]) == (expected, "base")

    push(server, "new", 5)
    expected = entries(server.admin("GET", f"m/{listed}").ok())
    server.sweep(kind, lambda: server.admin("GET", f"m/{listed}"), check)


def test_a_request_with_a_new_shape(repository):
    """Each is planned afresh, and is large enough to go through the queue."""
    lengths = itertools.cycle(range(20, 300))

    def ask():
        return server.try_infer("network", {"x": np.repeat(PICTURE["x"][:1], next(lengths), 0)}, binary=True)

    def check(reply):
        if reply and reply.status == 200:
            assert np.abs(Result(reply)["y"] - expected).max() < 1e-4

    with FaultyServer(repository, *UNWATCHED) as server:
        expected = server.infer("network", PICTURE)["y"][0]
        server.sweep(Kind.MEMORY, ask, check)
