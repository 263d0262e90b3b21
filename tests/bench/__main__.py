"""Times Hearth beside its peers and prints Markdown tables. docs/performance.md describes the method."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable

from tests.bench import engine, first_request, machine, media, results, serving, snapshots, tensor_json, trials, wide
from tests.bench.compare import Case, Skipped
from tests.bench.results import HEADLINES, Outcome, Section

CASES: dict[str, Callable[[], list[Case]]] = {
    "http": serving.throughput_cases,
    "engine": engine.fp32_cases,
    "bf16": engine.bf16_cases,
    "quantised": engine.quantised_cases,
    "startup": first_request.startup_cases,
    "shapes": first_request.new_shape_cases,
    "json": tensor_json.cases,
    "mirrored": serving.replica_cases,
    "media": media.cases,
    "snapshots": snapshots.cases,
    "coverage": engine.coverage_cases,
    "layers": engine.layer_cases,
    "wide": wide.cases,
}


def run_case(case: Case) -> Outcome:
    """A wrong answer or a failed request voids the case's rows, and the others still run."""
    was_idle, start = machine.is_idle(), time.monotonic()
    try:
        rows = case.measure()
    except Exception:
        traceback.print_exc()
        rows = []
    summary = f"{rows[0].hearth} {rows[0].result}" if rows else "failed"
    print(f"  {case.name}: {summary} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
    return Outcome(rows, machine.describe(), was_idle)


def run_section(name: str, only: list[str]) -> Section:
    section = Section(name)
    try:
        cases = CASES[name]()
    except Skipped as reason:
        print(f"\n{results.TITLES[name]}: skipped, since {reason}.", flush=True)
        return section
    for case in cases:
        if not only or any(text.lower() in case.name.lower() for text in only):
            section.outcomes[case.name] = run_case(case)
            results.save(section, [case.name for case in cases])
    if section.outcomes:
        print(f"\n{results.markdown(section)}", flush=True)
    return section


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    others = [name for name in CASES if name not in HEADLINES]
    sections_help = f"default: {', '.join(HEADLINES)}; also {', '.join(others)}, or all"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=sections_help)
    parser.add_argument("--only", action="append", default=[], metavar="TEXT", help="the cases with this in their name")
    parser.add_argument("--new-trials", action="store_true", help=f"tune the peers again, forgetting {trials.FILE}")
    arguments = parser.parse_args()
    names = list(CASES) if arguments.sections == ["all"] else arguments.sections or list(HEADLINES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown section {', '.join(sorted(unknown))}")
    if arguments.new_trials:
        trials.FILE.unlink(missing_ok=True)

    start = time.monotonic()
    print(f"On {machine.describe()}.", flush=True)
    sections = [run_section(name, arguments.only) for name in names]
    print(f"\n{results.tally(sections)} It took {time.monotonic() - start:.0f} s.")
    outcomes = [outcome for section in sections for outcome in section.outcomes.values()]
    if arguments.only and not outcomes:
        parser.error("no case has that in its name")
    return 0 if all(outcome.rows for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
