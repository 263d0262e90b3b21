"""Times one operation at a usual size and at ten times that, by the processor time that Hearth spends on it."""

import resource
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.compare import Figures, Row, quantity
from tests.bench.processes import serve_repository
from tests.harness import Server
from tests.models import zoo

SCALE = 10
LINEAR, FLAT = 1.5 * SCALE, 2  # the growth allowed
NOISE_MS = 0.2
SECONDS = 0.15
FEWEST_RUNS = 3


@dataclass(frozen=True)
class Probe:
    name: str
    run: Callable[[], Any]
    is_right: Callable[[Any], object]  # given what `run` returned, after the clock has stopped
    growth: float = LINEAR
    before: Callable[[], object] = lambda: None  # untimed, ahead of each run


@dataclass(frozen=True)
class Scene:
    name: str
    size: int
    fill: Callable[[Path, int], object]  # writes the repository
    probes: Callable[[Server, int], Iterator[Probe]]  # Each is measured before the next is asked for.


def _processor_seconds(server: Server) -> float:
    """The server's, and that of the commands that have ended."""
    time.sleep(0.001)  # A thread's time is booked when it goes to sleep.
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    clock = ~server.process.pid << 3 | 2  # as from clock_getcpuclockid, which Python lacks
    return time.clock_gettime(clock) + commands.ru_utime + commands.ru_stime


def _measure(server: Server, probe: Probe) -> Figures:
    processor, elapsed = list[float](), list[float]()
    end = time.monotonic() + SECONDS
    while len(elapsed) < FEWEST_RUNS or time.monotonic() < end:
        probe.before()
        spent, started = _processor_seconds(server), time.perf_counter()
        result = probe.run()
        elapsed.append(time.perf_counter() - started)
        processor.append(_processor_seconds(server) - spent)
        if not probe.is_right(result):
            raise AssertionError(f"{probe.name} gave {str(result)[:500]}")
    return {"processor": statistics.median(processor) * 1e3, "elapsed": statistics.median(elapsed) * 1e3}


def _visit(scene: Scene, size: int) -> list[tuple[Probe, Figures]]:
    with zoo.scratch_folder() as repository:
        scene.fill(Path(repository), size)
        with serve_repository(Path(repository)) as server:
            return [(probe, _measure(server, probe)) for probe in scene.probes(server, size)]


def measure_growth(scene: Scene) -> list[Row]:
    rows = []
    for (probe, usual), (_, large) in zip(_visit(scene, scene.size), _visit(scene, SCALE * scene.size), strict=True):
        more = {f"At {SCALE}x": large["processor"], f"Elapsed at {SCALE}x": large["elapsed"]}
        row = Row(
            probe.name,
            quantity(usual["processor"], "ms"),
            {column: quantity(value, "ms") for column, value in more.items()},
            f"{large['processor'] / usual['processor']:.1f}x" if usual["processor"] else "",
            f"under {probe.growth:g}x",
            large["processor"] < probe.growth * usual["processor"] + NOISE_MS,
        )
        rows.append(row)
    return rows
