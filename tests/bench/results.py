"""Each section's rows, saved so that sections can be run apart, and their Markdown."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tests.bench.compare import Row

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "bench"

HEADLINES = {
    "http": "Over HTTP, JSON, FP32",
    "engine": "Engine, FP32",
    "bf16": "Engine, BF16",
    "quantised": "Engine, quantised",
    "startup": "Start-up",
    "shapes": "First request with a new shape",
    "json": "Tensor JSON",
}
TITLES = {
    **HEADLINES,
    "mirrored": "Replicas",
    "media": "Text and images",
    "snapshots": "Snapshots",
    "coverage": "Coverage",
    "layers": "Single layers",
    "wide": "Routes and commands",
}


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]  # none if an answer was wrong or a request failed
    machine: str
    was_idle: bool


@dataclass(frozen=True)
class Section:
    name: str
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by case


def load(name: str) -> Section:
    path = FOLDER / f"{name}.json"
    saved = json.loads(path.read_text()) if path.exists() else {}
    outcomes = {case: Outcome(**it | {"rows": [Row(**row) for row in it["rows"]]}) for case, it in saved.items()}
    return Section(name, outcomes)


def save(section: Section, order: list[str]) -> None:
    """Cases that were not run keep their earlier outcome."""
    outcomes = load(section.name).outcomes | section.outcomes
    FOLDER.mkdir(parents=True, exist_ok=True)
    kept = {case: asdict(outcomes[case]) for case in order if case in outcomes}
    (FOLDER / f"{section.name}.json").write_text(json.dumps(kept, indent=1))


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(section: Section) -> str:
    outcomes = section.outcomes
    peers = list({peer: None for outcome in outcomes.values() for row in outcome.rows for peer in row.peers})
    lines = [
        _line(TITLES[section.name], "Hearth", *peers, "Result", "Target", "Met"),
        _line(*["---"] * (len(peers) + 5)),
    ]
    notes = []
    for case, outcome in outcomes.items():
        for row in outcome.rows or [Row("", "**failed**", {}, "", "right answers", False)]:
            verdict = ("yes" if row.met else "**no**") if row.target else ""
            cells = row.hearth, *(row.peers.get(peer, "") for peer in peers), row.result, row.target, verdict
            lines.append(_line(f"{case}: {row.what}" if row.what else case, *cells))
            notes += [f"- {case}: {row.note}."] if row.note else []
    if busy := [case for case, outcome in outcomes.items() if not outcome.was_idle]:
        notes.append(f"- **The machine was busy, so these figures mean little:** {'; '.join(busy)}.")
    return "\n".join([*lines, *([""] if notes else []), *notes])


def tally(sections: list[Section]) -> str:
    outcomes = [outcome for section in sections for outcome in section.outcomes.values()]
    verdicts = [row.met for outcome in outcomes for row in outcome.rows if row.target]
    right = sum(bool(outcome.rows) for outcome in outcomes)
    return f"{right} of {len(outcomes)} cases gave right answers. {sum(verdicts)} of {len(verdicts)} targets are met."
