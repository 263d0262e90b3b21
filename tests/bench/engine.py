"""The engines alone, with no HTTP."""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tests.bench import machine, trials
from tests.bench.compare import Case, Figures, Row, Skipped, gain_row, race
from tests.bench.examples import exports_of, quantised_example, real_batches, reference_examples
from tests.bench.peer_engine import ONNX_RUNTIME, OPENVINO, Setting
from tests.bench.peers import PeerEngine, run_engine
from tests.bench.processes import serve_hearth
from tests.harness import HEARTH, relative_error
from tests.models import zoo
from tests.models.families import FAMILIES, TIMED_EXAMPLE, Example, load_examples
from tests.models.layers import LAYERS
from tests.models.networks import NETWORKS, Tensors

ROUNDS = 5
SECONDS = 0.5
TRIAL_SECONDS = 0.3
COVERAGE_ROUNDS = 2
COVERAGE_SECONDS = 0.2
COVERAGE_TARGET = 1 / 1.2  # at most 1.2 times the peer's latency
ACCURACY_ROWS = 32
BF16_TOLERANCE = 0.05  # relative L2, with trained weights


@dataclass(frozen=True)
class Workload:
    name: str
    network: str
    batch: int
    length: int
    fp32_target: float  # Both are gains over ONNX Runtime's FP32.
    bf16_target: float


WORKLOADS = [
    Workload("MiniLM 1x16", "minilm", 1, 16, 1.8, 2.3),
    Workload("MiniLM 1x128", "minilm", 1, 128, 1.6, 2.3),
    Workload("MiniLM 32x128", "minilm", 32, 128, 1.5, 2.3),
    Workload("BERT-base 1x128", "bert", 1, 128, 1.3, 2.3),
    Workload("ViT-B/16, 1 image", "vit", 1, 1, 1.3, 2.3),
    Workload("ResNet-50, 1 image", "resnet50", 1, 1, 1.15, 1.8),
    Workload("ResNet-50, 8 images", "resnet50", 8, 1, 1.15, 1.8),
    Workload("MobileNetV2, 1 image", "mobilenetv2", 1, 1, 1.15, 1.8),
]
# Name, model, length, and the target gain.
QUANTISED = [
    ("ResNet-50, 1 image", "resnet50-qdq", 1, 1.1),
    ("MiniLM 1x128", "minilm-int8", 128, 1.5),
    ("BERT-base 1x128", "bert-int8", 128, 1.5),
]


def _bench(model: str, *flags: str) -> dict[str, float | str]:
    command = [str(HEARTH), "bench", str(zoo.fetch(model)), *flags, "--device=cpu", "--json"]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def _time_hearth(model: str, precision: str, inputs: Tensors, seconds: float) -> Figures:
    shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in inputs.items()]
    return {"median_ms": float(_bench(model, *shapes, f"--precision={precision}", f"--seconds={seconds}")["median_ms"])}


def _hearth_answers(model: str, precision: str, all_inputs: Sequence[Tensors]) -> list[Tensors]:
    with serve_hearth(model, f"precision: {precision}\n") as server:
        return [server.infer(model, inputs, binary=True) for inputs in all_inputs]


def tuned(engine: str, models: Sequence[str], example: Example) -> Setting:
    """The file that an engine runs fastest on these inputs, and whether it gains from knowing their shape."""

    def cost(setting: Setting) -> float:
        with run_engine(setting, example.inputs) as peer:
            example.check(peer.answer(example.inputs))
            # The fastest single run is the figure that other work on the machine disturbs least.
            return peer.time(example.inputs, TRIAL_SECONDS)["min_ms"]

    # Only ONNX Runtime is given what its own optimiser wrote.
    files = [{"model": model} for model in models if engine == ONNX_RUNTIME or not model.endswith("optimised")]
    name = f"{engine} on {models[0]} {_shape(example)}"
    return trials.best(name, Setting(engine, models[0], fixed_shape=True), [files, [{"fixed_shape": False}]], cost)


def _shape(example: Example) -> str:
    return "x".join(map(str, next(iter(example.inputs.values())).shape))


@contextmanager
def _engines(settings: Sequence[Setting], inputs: Tensors) -> Iterator[dict[str, PeerEngine]]:
    with ExitStack() as stack:
        yield {setting.engine: stack.enter_context(run_engine(setting, inputs)) for setting in settings}


def _latencies(
    model: str,
    precision: str,
    peers: Mapping[str, PeerEngine],
    inputs: Tensors,
    seconds: float = SECONDS,
    rounds: int = ROUNDS,
) -> tuple[float, Figures]:
    measures = {name: partial(peer.time, inputs, seconds) for name, peer in peers.items()}
    return race(partial(_time_hearth, model, precision, inputs, seconds), measures, rounds)["median_ms"]


def _compare(
    settings: Sequence[Setting], example: Example, seconds: float = SECONDS, rounds: int = ROUNDS
) -> tuple[float, Figures]:
    """Hearth gets the first peer's file."""
    model = settings[0].model
    example.check(*_hearth_answers(model, "fp32", [example.inputs]))
    with _engines(settings, example.inputs) as peers:
        for peer in peers.values():
            example.check(peer.answer(example.inputs))
        return _latencies(model, "fp32", peers, example.inputs, seconds, rounds)


def _prepare(workload: Workload) -> tuple[Example, list[Setting]]:
    models = exports_of(workload.network)
    [example] = reference_examples(models[0], [(workload.batch, workload.length)])
    return example, [tuned(engine, models, example) for engine in (ONNX_RUNTIME, OPENVINO)]


def _note(settings: Sequence[Setting]) -> str:
    return "; ".join(map(str, settings))


def _measure_fp32(workload: Workload) -> list[Row]:
    example, settings = _prepare(workload)
    return [gain_row("", "ms", *_compare(settings, example), (workload.fp32_target, 1), _note(settings))]


def _accuracy(answers: Sequence[Tensors], exact: Sequence[Tensors]) -> tuple[float, str]:
    """The first output's relative L2 error; and that in words, with what it means to a user."""
    name = next(iter(exact[0]))
    actual, expected = (np.concatenate([tensors[name] for tensors in side]) for side in (answers, exact))
    error = relative_error(actual, expected)
    if name == "logits":
        return error, f"L2 {error:.1e}, top-1 {(actual.argmax(1) == expected.argmax(1)).sum()} of {len(actual)}"
    ours, theirs = (states.mean(1, np.float64) for states in (actual, expected))
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    return error, f"L2 {error:.1e}, cosine {cosines.min():.5f}"


def _measure_bf16(workload: Workload) -> list[Row]:
    example, (onnx_runtime, openvino) = _prepare(workload)
    settings = [onnx_runtime, replace(openvino, precision="bf16")]
    batches = real_batches(workload.network, ACCURACY_ROWS, workload.batch, workload.length)
    answers = _hearth_answers(onnx_runtime.model, "bf16", batches)
    with _engines(settings, example.inputs) as peers:
        exact, rounded = (list(map(peer.answer, batches)) for peer in peers.values())
        (error, ours), (peer_error, theirs) = _accuracy(answers, exact), _accuracy(rounded, exact)
        # Random weights amplify rounding, so there only the peer can say what BF16 costs.
        is_trained = bool(NETWORKS[workload.network].checkpoint)
        limit = BF16_TOLERANCE if is_trained else max(BF16_TOLERANCE, 2 * peer_error)
        if not error < limit:
            raise AssertionError(f"the answer is wrong by {error:.1e}; {limit:.1e} is allowed")
        latencies = _latencies(onnx_runtime.model, "bf16", peers, example.inputs)
    return [
        gain_row("", "ms", *latencies, (workload.bf16_target, 1), _note(settings)),
        Row("accuracy" if is_trained else "accuracy, random weights", ours, {OPENVINO: theirs}, "", "", True),
    ]


def _cases(measure: Callable[[Workload], list[Row]]) -> list[Case]:
    return [Case(workload.name, partial(measure, workload)) for workload in WORKLOADS]


def fp32_cases() -> list[Case]:
    return _cases(_measure_fp32)


def bf16_cases() -> list[Case]:
    if "avx512_bf16" not in machine.processor("flags").split():
        raise Skipped("this processor has no BF16 instructions")
    if _bench("mlp-dynamo", "--precision=bf16", "--seconds=0")["precision"] != "bf16":
        raise Skipped("Hearth does not compute in BF16 on this processor")
    return _cases(_measure_bf16)


def _measure_quantised(model: str, length: int, target: float) -> list[Row]:
    example = quantised_example(model, 1, length)
    settings = [tuned(ONNX_RUNTIME, [model], example)]
    return [gain_row("", "ms", *_compare(settings, example), target, _note(settings))]


def quantised_cases() -> list[Case]:
    return [Case(name, partial(_measure_quantised, model, length, target)) for name, model, length, target in QUANTISED]


def _measure_family(model: str) -> list[Row]:
    example = list(load_examples(zoo.fetch(model)))[TIMED_EXAMPLE]
    latencies = _compare([Setting(ONNX_RUNTIME, model)], example, COVERAGE_SECONDS, COVERAGE_ROUNDS)
    return [gain_row(_shape(example), "ms", *latencies, COVERAGE_TARGET)]


def coverage_cases() -> list[Case]:
    return [Case(model, partial(_measure_family, model)) for model in FAMILIES]


def layer_cases() -> list[Case]:
    return [Case(name.removeprefix("layer-"), partial(_measure_family, name)) for name in LAYERS]
