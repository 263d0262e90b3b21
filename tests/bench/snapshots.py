"""What it costs to change weights while serving, and to keep many fine-tunes resident."""

import itertools
import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tests.bench.compare import (
    BASELINE,
    Case,
    Figures,
    Measure,
    Row,
    alternate,
    cost_row,
    gain_row,
    medians,
    milliseconds,
    quantity,
)
from tests.bench.examples import exports_of
from tests.bench.machine import CORES
from tests.bench.peer_engine import ONNX_RUNTIME, Setting
from tests.bench.peers import run_engine
from tests.bench.processes import Traffic, serve_repository
from tests.harness import Server, save_safetensors
from tests.models import zoo
from tests.models.families import Example
from tests.models.networks import NETWORKS, build, fine_tune, make_inputs, run_pytorch

HEAD = "classifier."
ROTATION = 3  # The live and the previous snapshot stay resident, so it takes three for each load to read its file.
BUDGET_MS = 10
REST_SECONDS = 4  # A virtual machine may return free memory to its host after two.
TRAFFIC_SECONDS = 3
FINE_TUNES = 50
SWAPS = 1000


class FineTunes:
    """A classifier in a repository, with its checkpoint beside it, and PyTorch's answer for each of its snapshots."""

    def __init__(self, repository: Path, name: str) -> None:
        self.name = name
        self.folder = zoo.link(f"{name}-dynamo", repository / name / "1")
        self._network = NETWORKS[name]
        self._model = build(self._network, pretrained=True)
        self.inputs = make_inputs(self._network.inputs, batch=1, length=32)
        self.examples: dict[str, list[Example]] = {}
        self._save("base", self.folder / "model.safetensors")

    def _save(self, snapshot: str, path: Path, prefix: str = "") -> None:
        weights = {name: tensor.numpy() for name, tensor in self._model.state_dict().items() if name.startswith(prefix)}
        save_safetensors(weights, path, {"format": "pt"})
        self.examples[snapshot] = [Example(self.inputs, run_pytorch(self._model, self._network, self.inputs))]

    def path(self, snapshot: str) -> Path:
        return self.folder / "snapshots" / f"{snapshot}.safetensors"

    def add(self, count: int, trained: str = "", saved: str = "") -> list[str]:
        """Trains the parameters with one prefix, and saves those with the other."""
        snapshots = [f"tuned-{len(self.examples) + number}" for number in range(count)]
        for snapshot in snapshots:
            fine_tune(self._model, len(self.examples), trained)
            self._save(snapshot, self.path(snapshot), saved)
        os.sync()  # Otherwise the server's first fsync would wait for these files.
        return snapshots

    def check(self, server: Server, snapshot: str, model: str | None = None, **options: Any) -> None:
        self.examples[snapshot][0].check(server.infer(model or self.name, self.inputs, **options))

    def traffic(self, connections: int) -> Traffic:
        return Traffic(self.name, self.examples, connections)


def _new_session(model: str) -> Figures:
    with run_engine(Setting(ONNX_RUNTIME, model), {}) as peer:
        return {"load_ms": peer.call("load_ms")}


def _touch_huge_pages(size: int) -> Figures:
    """On every core at once. No load can have its memory sooner."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory, ThreadPoolExecutor(CORES) as threads:
        memory.madvise(mmap.MADV_HUGEPAGE)
        parts = np.array_split(np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE], CORES)
        elapsed = milliseconds(partial(list, threads.map(lambda part: part.fill(1), parts)))
        del parts
    return {"load_ms": elapsed}


def _swap_times(server: Server, bert: FineTunes, rotation: Iterator[str]) -> list[Row]:
    (unused,) = bert.add(1, trained=HEAD, saved=HEAD)

    def swap() -> Figures:
        snapshot = next(rotation)
        elapsed = milliseconds(lambda: server.load(bert.name, snapshot).ok())
        bert.check(server, snapshot)
        return {"load_ms": elapsed}

    def late_in_a_series(measure: Measure) -> Figures:
        return medians([measure() for _ in range(2 * ROTATION + 1)][-ROTATION:])

    def with_no_spare_memory(measure: Measure, rest: float = 0) -> Figures:
        # An unload gives the spare memory back, as half a minute's wait would.
        server.admin("POST", f"{bert.name}/snapshots/{unused}/unload").ok()
        time.sleep(rest)
        return measure()

    schedules: dict[str, Callable[[Measure], Figures]] = {
        "in a series": late_in_a_series,
        "into fresh pages": lambda measure: late_in_a_series(partial(with_no_spare_memory, measure)),
        "after a rest": partial(with_no_spare_memory, rest=REST_SECONDS),
    }
    # Trying each export twice also puts them in the page cache.
    session = partial(_new_session, min(exports_of("bert") * 2, key=lambda model: _new_session(model)["load_ms"]))
    touch = partial(_touch_huge_pages, (bert.folder / "model.safetensors").stat().st_size)
    rows = []
    for when, schedule in schedules.items():
        ours, theirs, pages = (
            figures["load_ms"]
            for figures in alternate(*(partial(schedule, measure) for measure in (swap, session, touch)), rounds=5)
        )
        rows.append(gain_row(f"time {when}, against a new ONNX Runtime session", "ms", ours, {BASELINE: theirs}, 4))
    floor = {BASELINE: quantity(pages, "ms")}
    return [*rows, Row("time after a rest, against only touching its pages", quantity(ours, "ms"), floor, "", "", True)]


def _tail_latency(what: str, server: Server, traffic: Traffic, swap: Callable[[], object]) -> Row:
    swaps = []

    def swap_back_to_back() -> None:
        end = time.monotonic() + TRAFFIC_SECONDS
        while time.monotonic() < end:
            swaps.append(milliseconds(swap))

    traffic.warm_up(server)
    swapping, steady = alternate(
        partial(traffic.run_during, server, swap_back_to_back),
        partial(traffic.run_for, server, TRAFFIC_SECONDS),
        rounds=2,
    )
    what = f"p99 on {what} during {len(swaps)} swaps of {quantity(statistics.median(swaps), 'ms')}"
    return cost_row(what, "ms", swapping["p99_ms"], steady["p99_ms"], 2, "steady")


def _full_swaps(repository: Path) -> list[Row]:
    bert, other = FineTunes(repository, "bert-classifier"), FineTunes(repository, "minilm-classifier")
    rotation = itertools.cycle(bert.add(ROTATION))
    with serve_repository(repository) as server:

        def swap() -> None:
            server.load(bert.name, next(rotation)).ok()

        return [
            *_swap_times(server, bert, rotation),
            _tail_latency("it", server, bert.traffic(connections=2), swap),
            _tail_latency("MiniLM", server, other.traffic(connections=2), swap),
        ]


def _budget_row(what: str, samples: list[float], run: float = 0) -> Row:
    elapsed = statistics.median(samples)
    one_run, target = ({BASELINE: f"{quantity(run, 'ms')} (one request)"}, " plus one run") if run else ({}, "")
    return Row(what, quantity(elapsed, "ms"), one_run, "", f"{BUDGET_MS} ms{target}", elapsed <= BUDGET_MS + run)


def _head_swaps(repository: Path) -> list[Row]:
    bert = FineTunes(repository, "bert-classifier")
    heads = bert.add(15, trained=HEAD, saved=HEAD)
    loads, runs, rollbacks = [], [], []
    with serve_repository(repository) as server:

        def load(head: str) -> None:
            server.load(bert.name, head, over="base").ok()

        for head in heads:
            loads.append(milliseconds(partial(load, head)))
            bert.check(server, head)
            runs.append(milliseconds(partial(server.infer, bert.name, bert.inputs)))
            rollbacks.append(milliseconds(lambda: server.rollback(bert.name).ok()))
            bert.check(server, "base")
    return [_budget_row("swap", loads, statistics.median(runs)), _budget_row("rollback", rollbacks)]


def _many_fine_tunes(repository: Path) -> list[Row]:
    minilm = FineTunes(repository, "minilm-classifier")
    snapshots = minilm.add(FINE_TUNES, trained=HEAD)
    with serve_repository(repository) as server:
        minilm.check(server, "base")
        one = server.status()["resident"] / 1e6
        for snapshot in snapshots:
            server.load(minilm.name, snapshot, traffic=0).ok()
        for snapshot in snapshots:
            minilm.check(server, snapshot, parameters={"snapshot": snapshot})
        as_snapshots = server.status()["resident"] / 1e6

    for snapshot in snapshots:
        (repository / snapshot).mkdir()
        (repository / snapshot / "model.yaml").write_text(f"from: {minilm.name}\n")
        minilm.path(snapshot).rename(repository / snapshot / "model.safetensors")
    with serve_repository(repository) as server:
        for snapshot in snapshots:
            minilm.check(server, snapshot, model=snapshot)
        as_tenants = server.status()["resident"] / 1e6
    return [
        cost_row("memory as snapshots", "MB", as_snapshots, one, 1.2, "one"),
        cost_row("memory as tenants", "MB", as_tenants, one, 1.2, "one"),
    ]


def _many_swaps(repository: Path) -> list[Row]:
    minilm = FineTunes(repository, "minilm-classifier")
    rotation = itertools.cycle(minilm.add(ROTATION, trained=HEAD, saved=HEAD))
    statuses = []
    with serve_repository(repository) as server:

        def swap_all() -> None:
            for snapshot in itertools.islice(rotation, SWAPS):
                server.load(minilm.name, snapshot, over="base").ok()
                statuses.append(server.status())

        requests = minilm.traffic(connections=8).run_during(server, swap_all)["requests"]

    # Medians over the second and the last tenth: the first fills the caches.
    tenth = SWAPS // 10
    early, late = (
        {key: statistics.median_high(status[key] for status in part) for key in part[0]}
        for part in (statuses[tenth : 2 * tenth], statuses[-tenth:])
    )
    return [
        Row("failed or mixed replies", f"0 of {requests:,}", {}, "", "0", True),  # Any would have raised.
        cost_row("memory at the end", "MB", late["resident"] / 1e6, early["resident"] / 1e6, 1.05, "early"),
        *(
            Row(
                f"{key} at the end",
                str(late[key]),
                {BASELINE: f"{early[key]} (early)"},
                "",
                "level",
                late[key] <= early[key],
            )
            for key in ("descriptors", "threads")
        ),
    ]


def _in_new_repository(measure: Callable[[Path], list[Row]]) -> list[Row]:
    with zoo.scratch_folder() as repository:
        return measure(Path(repository))


def cases() -> list[Case]:
    return [
        Case("Full swap of BERT-base", partial(_in_new_repository, _full_swaps)),
        Case("Classifier head of BERT-base", partial(_in_new_repository, _head_swaps)),
        Case(f"{FINE_TUNES} head-only fine-tunes of MiniLM", partial(_in_new_repository, _many_fine_tunes)),
        Case(f"{SWAPS:,} swaps of MiniLM's head under 8 clients", partial(_in_new_repository, _many_swaps)),
    ]
