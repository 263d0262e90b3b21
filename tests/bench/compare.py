"""How two rivals are compared, and what the tables are made of."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tests.models import zoo
from tests.models.families import Example, run_onnx_runtime
from tests.models.networks import EXPORTERS, NETWORKS, make_inputs

Figures = Mapping[str, float]
Measure = Callable[[], Figures]


@dataclass(frozen=True)
class Row:
    what: str
    hearth: str
    peer: str
    result: str
    target: str
    met: bool


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[], list[Row]]


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:#.3g} {unit}"


def gain_row(what: str, unit: str, hearth: float, peer: float, target: float, note: str = "") -> Row:
    """The result is how many times better Hearth is: more of a rate, less of anything else."""
    gain = hearth / peer if unit.endswith("/s") else peer / hearth
    peer_text = quantity(peer, unit) + (f" ({note})" if note else "")
    return Row(what, quantity(hearth, unit), peer_text, f"{gain:.2f}x", f"{target:.3g}x", gain >= target)


def cost_row(what: str, unit: str, value: float, baseline: float, limit: float, note: str) -> Row:
    """Compares Hearth with itself: the result is the growth over the baseline."""
    ratio = value / baseline
    baseline_text = f"{quantity(baseline, unit)} ({note})"
    return Row(what, quantity(value, unit), baseline_text, f"{ratio:.2f}x", f"under {limit:g}x", ratio < limit)


def medians(samples: list[Figures]) -> Figures:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def alternate(first: Measure, second: Measure, rounds: int) -> tuple[Figures, Figures]:
    """Runs A B, B A, A B and so on, so that a machine that drifts favours neither. Returns each one's medians."""
    firsts: list[Figures] = []
    seconds: list[Figures] = []
    turns = [(first, firsts), (second, seconds)]
    for _ in range(rounds):
        for measure, samples in turns:
            samples.append(measure())
        turns.reverse()
    return medians(firsts), medians(seconds)


def exports_of(network: str) -> list[str]:
    return [name for name in zoo.NAMES if name in {f"{network}-{source}" for source in (*EXPORTERS, "xenova")}]


def reference_examples(model: str, shapes: Iterable[tuple[int, int]]) -> list[Example]:
    """Random inputs of each batch and length, with ONNX Runtime's answers."""
    names = NETWORKS[model.rpartition("-")[0]].inputs
    all_inputs = [make_inputs(names, batch, length, seed) for seed, (batch, length) in enumerate(shapes)]
    return list(map(Example, all_inputs, run_onnx_runtime(zoo.fetch(model), all_inputs)))
