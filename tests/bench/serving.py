"""Whole servers under load."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import numpy as np

from tests.bench import trials
from tests.bench.compare import Case, Figures, Measure, Row, gain_row, race
from tests.bench.engine import tuned
from tests.bench.examples import exports_of, reference_examples
from tests.bench.machine import CORES
from tests.bench.peer_engine import ONNX_RUNTIME, OPENVINO, Setting
from tests.bench.peers import PeerServer, serve_fastapi, serve_triton
from tests.bench.processes import Traffic, serve_hearth
from tests.harness import Client, Server
from tests.models.families import Example

ROUNDS = 5
SECONDS = 2.5
TRIAL_SECONDS = 1.5
TRITON, FASTAPI = "Triton", "FastAPI"
LAYOUTS: list[trials.Change] = [
    {"workers": CORES, "greedy": False},
    {"workers": 1, "greedy": True},
    {"workers": 1, "greedy": False},
]
PADDING = 0.2
SENTENCE_LENGTHS = np.random.default_rng(0).permutation(np.linspace(5, 128, 32, dtype=int)).tolist()

# Name, model, each request's length, connections, and the target gain.
WORKLOADS = [
    ("Small MLP, 32 connections", "mlp-dynamo", [1] * 16, 32, 6.0),
    ("MiniLM, 16 clients, 5 to 128 tokens", "minilm-xenova", SENTENCE_LENGTHS, 16, 2.0),
    ("ResNet-50, 8 connections", "resnet50-legacy", [1] * 2, 8, 1.5),
]

Start = Callable[[], AbstractContextManager[Server | PeerServer]]


def serve_peer(server: str, setting: Setting, example: Example, name: str) -> AbstractContextManager[PeerServer]:
    return serve_triton(setting, example, name) if server == TRITON else serve_fastapi(setting, example.inputs)


def _traffic(model: str, lengths: list[int], connections: int) -> Traffic:
    return Traffic(model, {"base": reference_examples(model, [(1, length) for length in lengths])}, connections)


def _measure(traffic: Traffic, server: Client, seconds: float = SECONDS) -> Figures:
    figures = traffic.run_for(server, seconds)
    traffic.drain(server)
    return figures


def _race(traffic: Traffic, hearth: Start, peers: Mapping[str, Start]) -> dict[str, tuple[float, Figures]]:
    """The servers stay up from round to round, and sleep while another has its turn."""
    with ExitStack() as stack:

        def warm(start: Start) -> Measure:
            server = stack.enter_context(start())
            traffic.warm_up(server)
            return partial(_measure, traffic, server)

        return race(warm(hearth), {name: warm(start) for name, start in peers.items()}, ROUNDS)


def _tuned_server(server: str, traffic: Traffic, lengths: list[int], engines: list[Setting]) -> Setting:
    is_mixed = len(set(lengths)) > 1
    example = traffic.examples["base"][0]

    def cost(setting: Setting) -> float:
        with serve_peer(server, setting, example, traffic.model) as peer:
            traffic.warm_up(peer)
            return 1e3 / _measure(traffic, peer, TRIAL_SECONDS)["rate"]

    # A batch leaves clients for the other workers, or to be read while it runs.
    batch = max(traffic.connections // max(CORES, 2), 2) if server == TRITON else 0
    engine_choice: list[trials.Change] = [{"engine": engine.engine, "model": engine.model} for engine in engines]
    shape_choice: list[trials.Change] = (
        [{"max_batch": 0}, {"padding": PADDING if batch else 0}]
        if is_mixed
        else [{"max_batch": 0, "fixed_shape": True}]
    )
    start = Setting(engines[0].engine, engines[0].model, max_batch=batch, **LAYOUTS[0])
    choices = [engine_choice, LAYOUTS, shape_choice, engine_choice]
    return trials.best(f"{server} on {traffic.model}", start, choices, cost)


def _throughput(model: str, lengths: list[int], connections: int, target: float) -> list[Row]:
    traffic = _traffic(model, lengths, connections)
    longest = traffic.examples["base"][lengths.index(max(lengths))]
    engines = [tuned(engine, exports_of(model.rpartition("-")[0]), longest) for engine in (ONNX_RUNTIME, OPENVINO)]
    settings = {server: _tuned_server(server, traffic, lengths, engines) for server in (TRITON, FASTAPI)}
    peers = {server: partial(serve_peer, server, setting, longest, model) for server, setting in settings.items()}
    figures = _race(traffic, partial(serve_hearth, model), peers)
    return [
        gain_row("", "req/s", *figures["rate"], target, describe(settings)),
        gain_row("p99", "ms", *figures["p99_ms"], 1),
    ]


def describe(settings: Mapping[str, Setting]) -> str:
    return "; ".join(f"{server} with {setting}" for server, setting in settings.items())


def throughput_cases() -> list[Case]:
    return [
        Case(name, partial(_throughput, model, lengths, connections, target))
        for name, model, lengths, connections, target in WORKLOADS
    ]


def _replicas() -> list[Row]:
    traffic = _traffic("minilm-xenova", SENTENCE_LENGTHS, connections=16)
    two, one = (
        partial(serve_hearth, traffic.model, f"placement:\n  devices: [{devices}]\n")
        for devices in ("cpu:0, cpu:1", "cpu:0")
    )
    return [gain_row("", "req/s", *_race(traffic, two, {"One replica": one})["rate"], 1.8)]


def replica_cases() -> list[Case]:
    return [Case("MiniLM, JSON, 16 clients, two replicas", _replicas)]
