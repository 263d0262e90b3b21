"""Whole servers: throughput over HTTP, and the time and memory from a cold start."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from tests.bench.compare import Case, Figures, Row, alternate, exports_of, gain_row, reference_examples
from tests.bench.engine import time_onnx_runtime
from tests.bench.peer_engine import CORES
from tests.bench.processes import Peer, PeerSetting, Traffic, serve_hearth, serve_peer
from tests.harness import Result, Server

ROUNDS = 3
SECONDS = 2
PEER_SETTINGS = [PeerSetting(1, spin=True), PeerSetting(1, spin=False), PeerSetting(CORES, spin=False)]
SENTENCE_LENGTHS = np.random.default_rng(0).permutation(np.linspace(5, 128, 32, dtype=int)).tolist()

# Name, model, each request's length, connections, and the target gain.
WORKLOADS = [
    ("Small MLP, JSON, 32 connections", "mlp-dynamo", [1] * 16, 32, 6.0),
    ("MiniLM, JSON, 16 clients, 5 to 128 tokens", "minilm-xenova", SENTENCE_LENGTHS, 16, 2.0),
    ("ResNet-50, JSON, 4 connections", "resnet50-legacy", [1] * 2, 4, 1.5),
]

Start = Callable[[], AbstractContextManager[Server | Peer]]


def _traffic(model: str, lengths: list[int], connections: int) -> Traffic:
    return Traffic(model, {"base": reference_examples(model, [(1, length) for length in lengths])}, connections)


def _measure_traffic(traffic: Traffic, start: Start) -> Figures:
    with start() as server:
        traffic.warm_up(server)
        return traffic.run_for(server, SECONDS)


def _throughput(model: str, lengths: list[int], connections: int, target: float) -> list[Row]:
    measure = partial(_measure_traffic, _traffic(model, lengths, connections))
    setting = max(PEER_SETTINGS, key=lambda setting: measure(partial(serve_peer, model, setting))["rate"])
    hearth, peer = alternate(
        partial(measure, partial(serve_hearth, model)), partial(measure, partial(serve_peer, model, setting)), ROUNDS
    )
    return [
        gain_row("throughput", "req/s", hearth["rate"], peer["rate"], target, str(setting)),
        gain_row("p99", "ms", hearth["p99_ms"], peer["p99_ms"], 1),
    ]


def throughput_cases() -> Iterator[Case]:
    for name, model, lengths, connections, target in WORKLOADS:
        yield Case(name, partial(_throughput, model, lengths, connections, target))


def _replicas() -> list[Row]:
    traffic = _traffic("minilm-xenova", SENTENCE_LENGTHS, connections=16)

    def measure(devices: str) -> Figures:
        return _measure_traffic(traffic, partial(serve_hearth, traffic.model, f"placement:\n  devices: [{devices}]\n"))

    two, one = alternate(partial(measure, "cpu:0, cpu:1"), partial(measure, "cpu:0"), ROUNDS)
    return [gain_row("throughput", "req/s", two["rate"], one["rate"], 1.8, "one replica")]


def replica_cases() -> Iterator[Case]:
    yield Case("MiniLM, JSON, 16 clients, two replicas", _replicas)


def quickest_to_load(network: str) -> str:
    """The export that ONNX Runtime loads sooner. Trying each twice also puts them in the page cache."""
    return min(exports_of(network) * 2, key=lambda export: time_onnx_runtime(export)["load_ms"])


def _startup() -> list[Row]:
    model = quickest_to_load("bert")
    [example] = reference_examples(model, [(1, 16)])

    def measure(start: Start) -> Figures:
        started = time.perf_counter()
        with start() as server:
            reply = server.try_infer(model, example.inputs)
            figures = {"ms": (time.perf_counter() - started) * 1e3, "MB": server.status()["resident"] / 1e6}
        example.check(Result(reply))
        return figures

    hearth, peer = alternate(
        partial(measure, partial(serve_hearth, model)),
        partial(measure, partial(serve_peer, model, PEER_SETTINGS[0])),
        ROUNDS,
    )
    return [
        gain_row("process start to first answer", "ms", hearth["ms"], peer["ms"], 4, model.rpartition("-")[2]),
        gain_row("resident memory", "MB", hearth["MB"], peer["MB"], 1),
    ]


def startup_cases() -> Iterator[Case]:
    yield Case("BERT-base", _startup)
