"""Prints the tables of the saved results, and draws the README's chart from them."""

import sys

from tests.bench import chart, results

CHART = results.ROOT / "docs" / "speed.svg"


def main() -> None:
    sections = [section for section in map(results.load, results.TITLES) if section.outcomes]
    if not sections:
        sys.exit(f"There are no results in {results.FOLDER}: run `make bench` first.")
    machines = {outcome.machine: None for section in sections for outcome in section.outcomes.values()}
    print(*(f"On {machine}." for machine in machines), *map(results.markdown, sections), sep="\n\n")
    CHART.write_text(chart.draw(sections))
    print(f"\n{results.tally(sections)} The chart is {CHART.relative_to(results.ROOT)}.")


if __name__ == "__main__":
    main()
