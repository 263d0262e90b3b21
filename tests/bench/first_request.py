"""What comes before a warm request: a cold start, and a shape that is new to the server."""

import statistics
import time
from functools import partial

from tests.bench import trials
from tests.bench.compare import Case, Figures, Row, gain_row, medians, quantity, race
from tests.bench.examples import exports_of, reference_examples
from tests.bench.peer_engine import ONNX_RUNTIME, OPENVINO, Setting
from tests.bench.processes import serve_hearth
from tests.bench.serving import FASTAPI, TRITON, Start, describe, serve_peer
from tests.harness import Client, Result, encode_request
from tests.models.families import Example

STARTS = 5
ROUNDS = 3
WARM_REQUESTS = 3
SLACK_MS = 2

# Name, model, and each request's batch and length. The first only wakes the server.
NEW_SHAPES = [
    ("MiniLM", "minilm-xenova", [(1, 8), (1, 5), (1, 23), (1, 77), (3, 40), (1, 200)]),
    ("BERT-base", "bert-dynamo", [(1, 8), (1, 5), (1, 23), (2, 51)]),
    ("ResNet-50", "resnet50-legacy", [(1, 1), (2, 1), (5, 1)]),
    ("MobileNetV2", "mobilenetv2-dynamo", [(1, 1), (2, 1), (3, 1), (7, 1)]),
]


def _cold_start(model: str, example: Example, start: Start) -> Figures:
    started = time.perf_counter()
    with start() as server:
        reply = server.try_infer(model, example.inputs)
        figures = {"ms": (time.perf_counter() - started) * 1e3, "MB": server.status()["resident"] / 1e6}
    example.check(Result(reply))
    return figures


def _startup() -> list[Row]:
    models = exports_of("bert")
    [example] = reference_examples(models[0], [(1, 16)])

    def measure(server: str, setting: Setting) -> Figures:
        return _cold_start("bert", example, partial(serve_peer, server, setting, example, "bert"))

    def quickest(server: str) -> Setting:
        def cost(setting: Setting) -> float:
            return min(measure(server, setting)["ms"] for _ in range(2))  # The first may find its files uncached.

        choices = [[{"model": model} for model in models], [{"engine": OPENVINO}]]
        return trials.best(f"{server}'s start on BERT", Setting(ONNX_RUNTIME, models[0]), choices, cost)

    settings = {server: quickest(server) for server in (TRITON, FASTAPI)}
    model = settings[FASTAPI].model
    hearth = partial(_cold_start, model, example, partial(serve_hearth, model))
    peers = {server: partial(measure, server, setting) for server, setting in settings.items()}
    for start in (hearth, *peers.values()):
        start()  # Puts its files in the page cache.
    figures = race(hearth, peers, STARTS)
    return [
        gain_row("", "ms", *figures["ms"], 4, describe(settings)),
        gain_row("resident memory", "MB", *figures["MB"], 1),
    ]


def startup_cases() -> list[Case]:
    return [Case("BERT-base, start to first answer", _startup)]


def _first_and_warm(server: Client, model: str, example: Example) -> Figures:
    request = encode_request(example.inputs, binary=True)
    times, replies = [], []
    for _ in range(1 + WARM_REQUESTS):
        started = time.perf_counter()
        replies.append(server.post(f"/v2/models/{model}/infer", *request))
        times.append((time.perf_counter() - started) * 1e3)
    for reply in replies:
        example.check(Result(reply))
    return {"first": times[0], "warm": statistics.median(times[1:])}


def _new_shapes(model: str, shapes: list[tuple[int, int]]) -> list[Row]:
    examples = reference_examples(model, shapes)
    samples: list[list[Figures]] = [[] for _ in examples]
    for _ in range(ROUNDS):
        with serve_hearth(model) as server:
            for example, its_samples in zip(examples, samples, strict=True):
                its_samples.append(_first_and_warm(server, model, example))

    def share_of_budget(figures: Figures) -> float:
        return figures["first"] / (2 * figures["warm"] + SLACK_MS)

    worst = max(map(medians, samples[1:]), key=share_of_budget)
    return [
        Row(
            f"the worst of {len(shapes) - 1} shapes",
            quantity(worst["first"], "ms"),
            {"Warm": quantity(worst["warm"], "ms")},
            f"{worst['first'] / worst['warm']:.2f}x",
            f"under 2x plus {SLACK_MS} ms",
            share_of_budget(worst) <= 1,
        )
    ]


def new_shape_cases() -> list[Case]:
    return [Case(name, partial(_new_shapes, model, shapes)) for name, model, shapes in NEW_SHAPES]
