"""Runs every check on the GPU, many at once, and goes on past failures."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.gpu.machine import ENVIRONMENT, NAMES, PRECISIONS, PROGRAMS, SHARDS
from tests.harness import ROOT

TOGETHER_SECONDS, ALONE_SECONDS = 370, 100
KERNEL_CASES = (
    "maps copies bad_indices",
    "attentions",
    "masked_attentions",
    "odd_attentions",
    "spoiled_attentions",
    "placements",
    "nccl",
    "norms softmaxes",
    "depthwises pools",
    "gathers coordinate_gathers",
    "reductions scans sorts",
)
SANITIZER = ("compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no", "--launch-timeout=0")


@dataclass(frozen=True)
class Check:
    name: str
    command: Sequence[object]
    environment: Mapping[str, str] = field(default_factory=dict)


def _program(name: str, program: str, case: str, *wrapper: str, **environment: str) -> Check:
    return Check(
        name, [*wrapper, PROGRAMS / program], {**ENVIRONMENT, "CK_RUN_CASE": case, "CK_FORK": "no", **environment}
    )


def _pytest(name: str, file: str, *arguments: str) -> Check:
    return Check(
        name, [sys.executable, "-m", "pytest", "-s", "-p", "no:cacheprovider", f"tests/gpu/{file}", *arguments]
    )


def _chains() -> list[list[Check]]:
    """The checks of one chain run in order."""
    chains = [
        [
            Check(f"export {name}", [sys.executable, "-m", "tests.gpu.prepare", name]),
            _pytest(f"model {name}", "test_models.py", "-k", name),
        ]
        for name in NAMES
    ]
    chains += [[_program(f"layers in {name}", "gpu-layers", f"layers_{name}")] for name in PRECISIONS]
    chains.append([_program("a long batch", "gpu-layers", "long_batch")])
    chains += [[_program(case, "gpu-kernels", case) for case in cases.split()] for cases in KERNEL_CASES]
    chains.append([_pytest("serving", "test_serving.py", "-k", "not memory")])
    chains.append([_program("memcheck of layers", "gpu-layers", "layers_fp16", *SANITIZER, ROUNDS="4")])
    chains.append([_program("memcheck of attention", "gpu-kernels", "attentions", *SANITIZER)])
    chains.append([_program("racecheck of norms", "gpu-kernels", "norms", *SANITIZER, "--tool=racecheck")])
    chains += [
        [_pytest(f"operators {i + 1} of {SHARDS}", "test_operators.py", "-k", f"shard{i}")] for i in range(SHARDS)
    ]
    return chains


def _alone() -> list[list[Check]]:
    """These fill the device's memory, or watch it."""
    return [
        [_program("a failed allocation", "gpu-layers", "memory")],
        [_pytest("a load that does not fit", "test_serving.py", "-k", "out_of_memory")],
        [_pytest("memory over reloads", "test_serving.py", "-k", "memory_levels_off")],
    ]


def all_checks() -> list[Check]:
    return [check for chain in [*_chains(), *_alone()] for check in chain]


def main(logs: Path, only: str) -> bool:
    deadline, printing = time.monotonic(), threading.Lock()

    def run(check: Check) -> bool:
        started = time.monotonic()
        command = ["timeout", "-k2", f"{max(deadline - started, 1):.0f}", *map(str, check.command)]
        environment = {**os.environ, **check.environment}
        result = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        ok = not result.returncode and b"Checks: 0," not in result.stdout  # as when a case has been renamed
        verdict = "passed" if ok else "OUT OF TIME" if time.monotonic() >= deadline - 1 else "FAILED"
        line = f"{verdict}  {check.name} ({time.monotonic() - started:.0f} s)"
        with printing:
            print(line)
            log.write(f"==== {line}\n".encode() + result.stdout)
        return ok

    def run_chain(chain: list[Check]) -> list[bool]:
        return [run(check) for check in chain if re.search(only, check.name)]

    passed: list[bool] = []
    cores = len(os.sched_getaffinity(0))
    with (logs / "check.log").open("wb", buffering=0) as log:
        for chains, workers, seconds in (_chains(), cores, TOGETHER_SECONDS), (_alone(), 1, ALONE_SECONDS):
            deadline += seconds
            with ThreadPoolExecutor(workers) as pool:
                passed += [ok for results in pool.map(run_chain, chains) for ok in results]
    print(f"{sum(passed)} of {len(passed)} passed; the details are in {logs / 'check.log'}")
    return bool(passed) and all(passed)
