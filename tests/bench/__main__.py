"""Times Hearth beside ONNX Runtime and prints Markdown tables. docs/performance.md describes the method."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import onnxruntime

from tests.bench import engine, media, serving, snapshots
from tests.bench.compare import Case
from tests.bench.peer_engine import CORES
from tests.harness import run_hearth

SECTIONS: dict[str, Callable[[], Iterator[Case]]] = {
    "engine": engine.cases,
    "http": serving.throughput_cases,
    "mirrored": serving.replica_cases,
    "media": media.cases,
    "startup": serving.startup_cases,
    "snapshots": snapshots.cases,
    "coverage": engine.coverage_cases,
}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "unknown processor")
    version = run_hearth("--version").stdout.strip()
    return f"{version} and ONNX Runtime {onnxruntime.__version__}, FP32, on {CORES} cores of {processor}."


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def run_case(case: Case) -> bool:
    """A wrong answer or a failed request voids the case's rows, and the others still run."""
    try:
        rows = case.measure()
    except Exception:
        traceback.print_exc()
        print_cells(case.name, "**failed**", "", "", "", "no")
        return False
    for row in rows:
        print_cells(
            f"{case.name}: {row.what}", row.hearth, row.peer, row.result, row.target, "yes" if row.met else "no"
        )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases with this text in their name")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {', '.join(sorted(unknown))}")

    start = time.monotonic()
    print(describe_machine())
    passed = []
    for section in arguments.sections or SECTIONS:
        if cases := [case for case in SECTIONS[section]() if arguments.only.lower() in case.name.lower()]:
            print()
            print_cells(section, "Hearth", "Compared with", "Result", "Target", "Met")
            print_cells(*["---"] * 6)
            passed += [run_case(case) for case in cases]
    print(f"\n{sum(passed)} of {len(passed)} cases gave right answers throughout, in {time.monotonic() - start:.0f} s.")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
