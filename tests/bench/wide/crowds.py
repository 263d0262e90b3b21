"""Many models, versions, inputs, snapshots and connections. Work on one of them must not grow with the rest."""

import http.client
import itertools
import json
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from tests.bench.processes import serve_repository
from tests.bench.wide.probe import FLAT, LINEAR, Probe, Scene
from tests.bench.wide.weights import command, prints
from tests.harness import Reply, Result, Server, encode_request, linear_model, make_model, safetensors_bytes, save_model
from tests.models.networks import Tensors

FEATURES = 8
QUEUED_ROWS = 10_000
INPUTS = {"x": np.zeros((1, FEATURES), np.float32)}


def _weights(number: int) -> Tensors:
    """The answer to INPUTS is `number`."""
    return {"weight": np.eye(FEATURES, dtype=np.float32), "bias": np.full(FEATURES, number, np.float32)}


def _fill(repository: Path, models: int) -> None:
    for number in range(models):
        save_model(linear_model(**_weights(number)), repository / f"m{number}" / "model.onnx")


def _answers(number: int) -> Callable[[Any], bool]:
    return lambda outputs: bool((outputs["y"] == number).all())


def _reading(server: Server, route: str, text: str, growth: float, method: str = "GET", name: str = "") -> Probe:
    run = partial(server.admin, method, route)
    return Probe(name or f"`{route}`", run, lambda reply: text.encode() in reply.ok().body, growth)


def _idling(server: Server) -> Probe:
    return Probe("an idle second", partial(time.sleep, 1), lambda _: server.answers("/v2/health/ready"))


def _change_probes(server: Server, model: str) -> Iterator[Probe]:
    numbers = itertools.count(10**6)
    number = 0

    def upload() -> Reply:
        nonlocal number
        number = next(numbers)
        return server.upload(model, f"s{number}", safetensors_bytes(_weights(number)))

    def is_live(reply: Reply) -> bool:
        return reply.status == 200 and _answers(number)(server.infer(model, INPUTS))

    yield Probe("upload", upload, Reply.ok, FLAT)
    yield Probe("load", lambda: server.load(model, f"s{number}"), is_live, FLAT, before=upload)


def _restart(server: Server, model: str) -> Result:
    with serve_repository(server.repository) as another:
        return another.infer(model, INPUTS)


def _model_probes(server: Server, models: int) -> Iterator[Probe]:
    last = f"m{models - 1}"
    yield Probe("start and stop", partial(_restart, server, last), _answers(models - 1))
    yield _idling(server)
    yield Probe("infer", partial(server.infer, last, INPUTS), _answers(models - 1), FLAT)
    # Enough rows that the run is handed over to the device's thread.
    queued = partial(server.infer, last, {"x": np.zeros((QUEUED_ROWS, FEATURES), np.float32)}, binary=True)
    yield Probe("infer through the queue", queued, _answers(models - 1), FLAT)
    yield Probe("an unknown model", partial(server.try_infer, "none", INPUTS), lambda it: it.status == 404, FLAT)
    for route, text in {"/": "alive", "/v2": "hearth", "/openapi.json": "paths"}.items():
        yield _reading(server, route, text, FLAT)
    for route in ("/v2/health/live", "/v2/health/ready"):  # Both say whether every model serves.
        yield _reading(server, route, "true", LINEAR)
    of_one = {
        "/v2/models/{}": "inputs",
        "/v2/models/{}/ready": "",
        "/v2/models/{}/config": "input",
        "/v2/models/{}/stats": "inference_count",
        "/v2/models/{}/jobs": "inputs",
        "/v1/models/{}": "AVAILABLE",
        "/v1/models/{}/metadata": "serving_default",
        "/admin/models/{}/snapshots": "base",
    }
    for route, text in of_one.items():
        yield _reading(server, route.format(last), text, FLAT, name=f"`{route.format('M')}`")
    for route in ("/v1/models", "/v2/models/stats", "/metrics", "/admin/models", "/status.json"):
        yield _reading(server, route, last, LINEAR)
    yield _reading(server, f"/status.json?model={last}", last, LINEAR, name="`/status.json?model=M`")
    yield _reading(server, "/v2/repository/index", last, LINEAR, "POST")
    yield Probe("snapshot models", command(server, "snapshot", "models"), prints(last))
    reload = partial(server.admin, "POST", f"/v2/repository/models/{last}/load")
    yield Probe("V2's load", reload, Reply.ok, FLAT)
    yield from _change_probes(server, last)


def _fill_versions(repository: Path, versions: int) -> None:
    for number in range(1, versions + 1):
        save_model(linear_model(**_weights(number)), repository / "m0" / str(number) / "model.onnx")


def _version_probes(server: Server, versions: int) -> Iterator[Probe]:
    yield Probe("start and stop", partial(_restart, server, "m0"), _answers(versions))
    yield _idling(server)
    yield Probe("infer", partial(server.infer, f"m0/versions/{versions}", INPUTS), _answers(versions), FLAT)
    for route in ("/v2/models/m0", "/v1/models/m0", "/v2/models/m0/stats", "/metrics", "/admin/models"):
        yield _reading(server, route, f'"{versions}"', LINEAR)
    yield Probe("V2's load", partial(server.admin, "POST", "/v2/repository/models/m0/load"), Reply.ok)
    yield from _change_probes(server, "m0")


def _fill_ports(repository: Path, ports: int) -> None:
    """A ranker's many features, each of which is given back."""
    kind: Any = np.float32, ["batch", 1]
    nodes = [helper.make_node("Neg", [f"x{number}"], [f"y{number}"]) for number in range(ports)]
    inputs, outputs = ({f"{side}{number}": kind for number in range(ports)} for side in "xy")
    save_model(make_model(nodes, inputs, outputs), repository / "m0" / "model.onnx")


def _port_probes(server: Server, ports: int) -> Iterator[Probe]:
    inputs = {f"x{number}": np.full((4, 1), number, np.float32) for number in range(ports)}
    expected = {f"y{number}": [-number] for number in range(ports)}

    def is_negated(reply: Reply) -> bool:
        return {name: array[-1].tolist() for name, array in Result(reply).items()} == expected

    forms: dict[str, dict[str, Any]] = {
        "JSON": {},
        "binary": {"binary": True},
        "naming the outputs": {"outputs": expected},
    }
    for form, options in forms.items():
        yield Probe(
            f"V2, {form}", partial(server.post, "/v2/models/m0/infer", *encode_request(inputs, **options)), is_negated
        )
    rows = json.dumps({"instances": [{name: array[0].tolist() for name, array in inputs.items()}] * 4})
    predict = partial(server.post, "/v1/models/m0:predict", rows)
    yield Probe("TF Serving, rows", predict, lambda reply: reply.ok().json()["predictions"] == [expected] * 4)
    for route in ("/v2/models/m0", "/v2/models/m0/config", "/v1/models/m0/metadata"):
        yield _reading(server, route, f"y{ports - 1}", LINEAR)
    yield Probe("inspect", command(server, "inspect", server.repository / "m0"), prints(f"y{ports - 1}"))


def _snapshot_probes(server: Server, snapshots: int) -> Iterator[Probe]:
    for number in range(snapshots):
        server.upload("m0", f"s{number}", safetensors_bytes(_weights(number))).ok()
        server.load("m0", f"s{number}", traffic=0).ok()
    last = f"s{snapshots - 1}"
    yield Probe("infer", partial(server.infer, "m0", INPUTS), _answers(0), FLAT)
    chosen = partial(server.infer, "m0", INPUTS, parameters={"snapshot": last})
    yield Probe("infer on the last", chosen, _answers(snapshots - 1), FLAT)
    for route in (
        "/admin/models/m0/snapshots",
        "/admin/models/m0/history",
        "/admin/models",
        "/metrics",
        "/status.json?model=m0",
    ):
        yield _reading(server, route, last, LINEAR)
    yield Probe("snapshot list", command(server, "snapshot", "list", "m0"), prints(last))
    yield Probe("snapshot history", command(server, "snapshot", "history", "m0"), prints(last))
    yield _idling(server)
    # Each change writes the list of resident snapshots.
    for probe in _change_probes(server, "m0"):
        yield Probe(probe.name, probe.run, probe.is_right, LINEAR, probe.before)


def _connection_probes(server: Server, count: int) -> Iterator[Probe]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    body, _ = encode_request(INPUTS)
    expected = server.post("/v2/models/m0/infer", body).ok().body

    with ExitStack() as stack:
        connections = [stack.enter_context(closing(http.client.HTTPConnection(server.address))) for _ in range(count)]

        def ask_on_all() -> set[bytes]:
            for connection in connections:
                connection.request("POST", "/v2/models/m0/infer", body)
            return {connection.getresponse().read() for connection in connections}

        def reconnect() -> set[bytes]:
            for connection in connections:
                connection.close()
            return ask_on_all()

        yield Probe("connect each, and infer", reconnect, {expected}.__eq__)
        yield Probe("infer on each", ask_on_all, {expected}.__eq__)
        yield Probe("infer while they are idle", partial(server.infer, "m0", INPUTS), _answers(0), FLAT)
        yield _idling(server)


SCENES = [
    Scene("500 models", 500, _fill, _model_probes),
    Scene("50 versions", 50, _fill_versions, _version_probes),
    Scene("100 inputs and outputs", 100, _fill_ports, _port_probes),
    Scene("100 resident snapshots", 100, lambda repository, _: _fill(repository, 1), _snapshot_probes),
    Scene("200 connections", 200, lambda repository, _: _fill(repository, 1), _connection_probes),
]
