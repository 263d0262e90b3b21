"""How rivals are compared, and what the tables are made of."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

Figures = Mapping[str, float]
Measure = Callable[[], Figures]

BASELINE = "Compared with"


@dataclass(frozen=True)
class Row:
    what: str
    hearth: str
    peers: dict[str, str]  # by column
    result: str
    target: str
    met: bool
    gains: dict[str, float] = field(default_factory=dict)  # over each peer, for the chart
    note: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[], list[Row]]


class Skipped(Exception):
    """This machine or this build cannot run a section."""


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def gain_row(
    what: str, unit: str, hearth: float, peers: Figures, target: float | Sequence[float], note: str = ""
) -> Row:
    """The result is how many times better Hearth is: more of a rate, less of anything else.

    One target is held against the best peer, and several against each in turn.
    """
    gains = {name: hearth / peer if unit.endswith("/s") else peer / hearth for name, peer in peers.items()}
    if isinstance(target, Sequence):
        held = list(zip(gains.values(), target, strict=True))
    else:
        held = [(min(gains.values()), target)]
    return Row(
        what,
        quantity(hearth, unit),
        {name: quantity(peer, unit) for name, peer in peers.items()},
        ", ".join(f"{gain:.2f}x" for gain, _ in held),
        ", ".join(f"{least:.3g}x" for _, least in held),
        all(gain >= least for gain, least in held),
        gains,
        note,
    )


def cost_row(what: str, unit: str, value: float, baseline: float, limit: float, note: str) -> Row:
    """Compares Hearth with itself: the result is the growth over the baseline."""
    ratio = value / baseline
    peers = {BASELINE: f"{quantity(baseline, unit)} ({note})"}
    return Row(what, quantity(value, unit), peers, f"{ratio:.2f}x", f"under {limit:g}x", ratio < limit)


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def medians(samples: list[Figures]) -> Figures:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def alternate(*measures: Measure, rounds: int) -> list[Figures]:
    """Runs A B C, C B A and so on, so that a machine that drifts favours none. Returns each one's medians."""
    all_samples: list[list[Figures]] = [[] for _ in measures]
    turns = list(zip(measures, all_samples, strict=True))
    for _ in range(rounds):
        for measure, samples in turns:
            samples.append(measure())
        turns.reverse()
    return list(map(medians, all_samples))


def race(hearth: Measure, peers: Mapping[str, Measure], rounds: int) -> dict[str, tuple[float, Figures]]:
    """For each figure, Hearth's median and the peers'."""
    ours, *theirs = alternate(hearth, *peers.values(), rounds=rounds)
    named = dict(zip(peers, theirs, strict=True))
    return {key: (ours[key], {name: figures[key] for name, figures in named.items()}) for key in ours}
