"""The admin routes and the commands, on one large table and on many small variables."""

import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from onnx import helper

from tests.bench.wide.probe import FLAT, LINEAR, Probe, Scene
from tests.harness import TOKEN, Reply, Server, make_model, run_hearth, safetensors_bytes, save_model
from tests.harness.files import Signature
from tests.models.networks import Tensors

WIDTH = 64
MODEL = "m"
FIRST = "w0"
INPUTS: Signature = {"ids": (np.int64, ["batch"])}
OUTPUTS: Signature = {"y": (np.float32, ["batch", WIDTH])}
IDS = {"ids": np.array([0, 3])}


def _weights(rows: int, layers: int, seed: int) -> Tensors:
    """A table, and the layers that follow it."""
    random = np.random.default_rng(seed)
    table = random.standard_normal((rows, WIDTH), np.float32)
    rotations = np.linalg.qr(random.standard_normal((layers, WIDTH, WIDTH), np.float32))[0]
    return {f"w{number}": array for number, array in enumerate([table, *rotations])}


def _model(weights: Tensors) -> Any:
    blobs = [*(f"h{number}" for number in range(len(weights) - 1)), "y"]
    layers = [helper.make_node("MatMul", [blobs[n - 1], f"w{n}"], [blobs[n]]) for n in range(1, len(weights))]
    return make_model([helper.make_node("Gather", [FIRST, "ids"], blobs[:1]), *layers], INPUTS, OUTPUTS, weights)


def _serves(server: Server, weights: Tensors) -> bool:
    table, *layers = weights.values()
    expected = table[IDS["ids"]]
    for layer in layers:
        expected = expected @ layer
    return bool(np.allclose(server.infer(MODEL, IDS)["y"], expected, atol=1e-3))


def _is_ok(reply: Reply) -> bool:
    return reply.status == 200


def command(server: Server, *arguments: object) -> Callable[[], subprocess.CompletedProcess[str]]:
    return partial(run_hearth, *arguments, env={"HEARTH_URL": server.url, "HEARTH_ADMIN_TOKEN": TOKEN})


def prints(text: str) -> Callable[[subprocess.CompletedProcess[str]], bool]:
    return lambda done: done.returncode == 0 and text in done.stdout


def _snapshot_probes(server: Server, make: Callable[[int], Tensors]) -> Iterator[Probe]:
    numbers = itertools.count(1)
    name, weights, content = "", make(0), b""

    def train() -> None:
        nonlocal name, weights, content
        number = next(numbers)
        name, weights = f"s{number}", make(number)
        content = safetensors_bytes(weights)

    def upload(as_onnx: bool = False) -> None:
        train()
        server.upload(MODEL, name, _model(weights).SerializeToString() if as_onnx else content).ok()

    def upload_form() -> Reply:
        head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="model.safetensors"\r\n\r\n'
        body = b"".join([head, content, b"\r\n--edge--\r\n"])
        return server.admin(
            "PUT", f"{MODEL}/snapshots/{name}", body, {"Content-Type": "multipart/form-data; boundary=edge"}
        )

    def load(traffic: int = 1) -> None:
        upload()
        server.load(MODEL, name, traffic=traffic).ok()

    def on_snapshot(method: str, route: str = "", body: Any = None) -> Callable[[], Reply]:
        return lambda: server.admin(method, f"{MODEL}/snapshots/{name}{route}", body)

    def is_live(reply: Reply) -> bool:
        return _is_ok(reply) and _serves(server, weights)

    def holds(expected: Tensors, reply: Reply) -> bool:
        found = safetensors.numpy.load(reply.ok().body)
        return all(np.array_equal(found[key], array) for key, array in expected.items())

    yield Probe("upload", lambda: server.upload(MODEL, name, content), _is_ok, before=train)
    yield Probe("upload as a form", upload_form, _is_ok, before=train)
    yield Probe("download", on_snapshot("GET", "/file"), lambda reply: holds(weights, reply))
    yield Probe("download base", partial(server.admin, "GET", f"{MODEL}/snapshots/base/file"), partial(holds, make(0)))
    yield Probe("delete", on_snapshot("DELETE"), _is_ok, before=upload)
    yield Probe("unload", on_snapshot("POST", "/unload"), _is_ok, before=partial(load, 0))
    yield Probe("load", on_snapshot("POST", "/load"), is_live, before=upload)
    yield Probe("load ONNX", on_snapshot("POST", "/load"), is_live, before=partial(upload, as_onnx=True))
    live = weights
    yield Probe(
        "rollback", partial(server.rollback, MODEL), lambda it: _is_ok(it) and _serves(server, live), before=load
    )
    for form in ("safetensors", "oneflow"):
        yield Probe(f"save as {form}", on_snapshot("POST", "/save", {"format": form}), _is_ok, before=train)
    server.load(MODEL, "base").ok()


def _slice_probes(
    server: Server, weights: Tensors, what: str, text: str, values: Any, growth: float
) -> Iterator[Probe]:
    """`values` is the view of `weights` that `text` names."""
    route = f"{MODEL}/variables/{FIRST}?slice={text}"
    body = ""

    def holds(reply: Reply) -> bool:
        return np.array_equal(np.array(reply.ok().json()["data"], np.float32), values.ravel())

    def edit() -> None:
        nonlocal body
        values[:] = np.round(values + 1)  # short, to fit the limit on a body
        body = json.dumps({"datatype": "FP32", "shape": values.shape, "data": values.ravel().tolist()})

    def is_live(reply: Reply) -> bool:
        return _is_ok(reply) and _serves(server, weights)

    yield Probe(f"read {what}", partial(server.admin, "GET", route), holds, growth)
    yield Probe(f"assign {what}", lambda: server.admin("PUT", route, body), is_live, growth, edit)


def _variable_probes(server: Server, weights: Tensors, row_growth: float) -> Iterator[Probe]:
    table = weights[FIRST]
    listing = partial(server.admin, "GET", f"{MODEL}/variables")
    yield Probe("list variables", listing, lambda reply: FIRST.encode() in reply.ok().body)
    yield from _slice_probes(server, weights, "a row", "3:4,:", table[3:4], row_growth)
    yield from _slice_probes(server, weights, "a column", ":,3:4", table[:, 3:4], LINEAR)
    yield from _slice_probes(server, weights, "a table", ":,:", table, LINEAR)


def _command_probes(server: Server, weights: Tensors) -> Iterator[Probe]:
    folder = server.repository / MODEL
    yield Probe("inspect", command(server, "inspect", folder), prints(FIRST))
    yield Probe("inspect --json", command(server, "inspect", folder, "--json"), prints(FIRST))
    yield Probe("inspect --verify", command(server, "inspect", folder, "--verify"), prints(FIRST))
    yield Probe("bench --profile", command(server, "bench", folder, "--seconds=0", "--profile"), prints("median"))
    yield Probe("snapshot variables", command(server, "snapshot", "variables", MODEL), prints(FIRST))
    yield Probe("snapshot read", command(server, "snapshot", "read", MODEL, FIRST), prints("data"))
    with tempfile.TemporaryDirectory() as scratch:
        file, copy = Path(scratch, "sent.safetensors"), Path(scratch, "copy.safetensors")
        file.write_bytes(safetensors_bytes(weights))
        yield Probe("snapshot check", command(server, "snapshot", "check", folder, file), prints(""))
        upload, delete = (
            command(server, "snapshot", *it) for it in (["upload", MODEL, "sent", file], ["delete", MODEL, "sent"])
        )
        yield Probe("snapshot upload", upload, prints("sent"), before=delete)
        yield Probe(
            "snapshot download",
            command(server, "snapshot", "download", MODEL, "sent", copy),
            lambda _: copy.read_bytes() == file.read_bytes(),
            before=partial(copy.unlink, missing_ok=True),
        )


def _scene(name: str, size: int, make: Callable[[int, int], Tensors], row_growth: float) -> Scene:
    def fill(repository: Path, size: int) -> None:
        save_model(_model(make(size, 0)), repository / MODEL / "model.onnx")

    def probes(server: Server, size: int) -> Iterator[Probe]:
        base = make(size, 0)
        reload = partial(server.admin, "POST", f"/v2/repository/models/{MODEL}/load")
        unload = partial(server.admin, "POST", f"/v2/repository/models/{MODEL}/unload")
        yield Probe("infer", partial(_serves, server, base), bool, row_growth)
        yield Probe("V2's unload", unload, _is_ok, before=reload)
        yield Probe("V2's load", reload, lambda reply: _is_ok(reply) and _serves(server, base), before=unload)
        yield from _command_probes(server, base)
        yield from _snapshot_probes(server, partial(make, size))
        yield from _variable_probes(server, base, row_growth)

    return Scene(name, size, fill, probes)


SCENES = [
    _scene("A table of 10,000 rows", 10_000, lambda size, seed: _weights(size, 1, seed), FLAT),
    _scene("100 layers", 100, lambda size, seed: _weights(16, size, seed), LINEAR),
]
