"""The engines alone, with no HTTP."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from tests.bench.compare import Case, Figures, Row, alternate, exports_of, gain_row, reference_examples
from tests.bench.processes import serve_hearth
from tests.harness import HEARTH, ROOT
from tests.models import zoo
from tests.models.families import FAMILIES, TIMED_EXAMPLE, Example, load_examples
from tests.models.networks import NETWORKS, Tensors, make_inputs

ROUNDS = 3
SECONDS = 1
COVERAGE_ROUNDS = 2
COVERAGE_SECONDS = 0.2
COVERAGE_TARGET = 1 / 1.2  # at most 1.2 times the peer's latency

# Name, network, batch, length, and the target gain.
WORKLOADS = [
    ("MiniLM 1x16", "minilm", 1, 16, 1.8),
    ("MiniLM 1x128", "minilm", 1, 128, 1.6),
    ("MiniLM 32x128", "minilm", 32, 128, 1.5),
    ("BERT-base 1x128", "bert", 1, 128, 1.3),
    ("ViT-B/16, 1 image", "vit", 1, 1, 1.3),
    ("ResNet-50, 1 image", "resnet50", 1, 1, 1.15),
    ("ResNet-50, 8 images", "resnet50", 8, 1, 1.15),
    ("MobileNetV2, 1 image", "mobilenetv2", 1, 1, 1.15),
]


def _figures_from(*command: object) -> Figures:
    output = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return {key: value for key, value in json.loads(output).items() if key.endswith("_ms")}


def time_onnx_runtime(model: str, *arguments: object) -> Figures:
    return _figures_from(sys.executable, "-m", "tests.bench.peer_engine", zoo.fetch(model), *arguments)


def _time_hearth(model: str, *arguments: object) -> Figures:
    return _figures_from(HEARTH, "bench", zoo.fetch(model), *arguments, "--device=cpu", "--json")


def _arguments(inputs: Tensors, seconds: float) -> list[str]:
    shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in inputs.items()]
    return [*shapes, f"--seconds={seconds}"]


def _compare(model: str, example: Example, seconds: float, rounds: int) -> tuple[float, float]:
    with serve_hearth(model) as server:
        example.check(server.infer(model, example.inputs, binary=True))
    arguments = _arguments(example.inputs, seconds)
    hearth, peer = alternate(
        partial(_time_hearth, model, *arguments), partial(time_onnx_runtime, model, *arguments), rounds
    )
    return hearth["median_ms"], peer["median_ms"]


def _measure(network: str, batch: int, length: int, target: float) -> list[Row]:
    arguments = _arguments(make_inputs(NETWORKS[network].inputs, batch, length), SECONDS)
    # The fastest single run is the figure that other work on the machine disturbs least.
    model = min(exports_of(network), key=lambda export: time_onnx_runtime(export, *arguments)["min_ms"])
    [example] = reference_examples(model, [(batch, length)])
    return [gain_row("latency", "ms", *_compare(model, example, SECONDS, ROUNDS), target, model.rpartition("-")[2])]


def cases() -> Iterator[Case]:
    for name, network, batch, length, target in WORKLOADS:
        yield Case(name, partial(_measure, network, batch, length, target))


def _measure_family(model: str) -> list[Row]:
    example = list(load_examples(zoo.fetch(model)))[TIMED_EXAMPLE]
    shape = "x".join(map(str, next(iter(example.inputs.values())).shape))
    return [gain_row(shape, "ms", *_compare(model, example, COVERAGE_SECONDS, COVERAGE_ROUNDS), COVERAGE_TARGET)]


def coverage_cases() -> Iterator[Case]:
    for model in FAMILIES:
        yield Case(model, partial(_measure_family, model))
