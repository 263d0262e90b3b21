"""Runs every check on the GPU, many at once, and goes on past failures."""

import os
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

LIMIT_SECONDS = 450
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


def main(logs: Path) -> bool:
    deadline, printing = time.monotonic() + LIMIT_SECONDS, threading.Lock()

    def run(check: Check) -> bool:
        started = time.monotonic()
        command = ["timeout", "-k2", f"{max(deadline - started, 1):.0f}", *map(str, check.command)]
        environment = {**os.environ, **check.environment}
        result = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        ok = not result.returncode and b"Checks: 0," not in result.stdout  # as when a case has been renamed
        line = f"{'passed' if ok else 'FAILED'}  {check.name} ({time.monotonic() - started:.0f} s)"
        with printing:
            print(line)
            log.write(f"==== {line}\n".encode() + result.stdout)
        return ok

    with (logs / "check.log").open("wb", buffering=0) as log, ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = [ok for results in pool.map(lambda chain: list(map(run, chain)), _chains()) for ok in results]
        # These fill the device, so they run alone.
        passed.append(run(_program("a failed allocation", "gpu-layers", "memory")))
        passed.append(run(_pytest("a load that does not fit", "test_serving.py", "-k", "memory")))
    print(f"{sum(passed)} of {len(passed)} passed; the details are in {logs / 'check.log'}")
    return all(passed)
