"""Finds each peer's best setting, and remembers it beside the zoo."""

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tests.bench import machine
from tests.bench.peer_engine import Setting
from tests.models.zoo import ZOO

FILE = ZOO.with_name(f"{ZOO.name}-trials.json")

Change = Mapping[str, Any]


def _search(
    name: str, start: Setting, choices: Sequence[Sequence[Change]], cost: Callable[[Setting], float]
) -> Setting:
    costs: dict[Setting, float] = {}
    print(f"  Trial of {name}", file=sys.stderr)

    def try_once(setting: Setting) -> float:
        try:
            found = cost(setting)
        except (AssertionError, ChildProcessError) as failure:
            print(f"    {setting}: left out, since {failure}", file=sys.stderr)
            return math.inf
        print(f"    {setting}: {found:.4g} ms", file=sys.stderr)
        return found

    def cost_of(setting: Setting) -> float:
        if setting not in costs:
            costs[setting] = try_once(setting)
        return costs[setting]

    best = start
    for changes in choices:
        best = min([best, *(replace(best, **change) for change in changes)], key=cost_of)
    if cost_of(best) == math.inf:
        raise ChildProcessError(f"no setting of {name} works")
    # One unlucky run must not handicap a peer, so the best two meet again.
    return min(sorted(costs, key=cost_of)[:2], key=lambda setting: min(costs[setting], try_once(setting)))


def _remembered() -> dict[str, Any]:
    return dict(json.loads(FILE.read_text())) if FILE.exists() else {}


def best(name: str, start: Setting, choices: Sequence[Sequence[Change]], cost: Callable[[Setting], float]) -> Setting:
    """Settles each choice in turn, for the lowest cost in milliseconds. Only an idle machine's outcome is kept."""
    if found := _remembered().get(machine.describe(), {}).get(name):
        return Setting(**found)
    was_idle = machine.is_idle()
    setting = _search(name, start, choices, cost)
    if was_idle and machine.is_idle():
        outcomes = _remembered()
        outcomes.setdefault(machine.describe(), {})[name] = asdict(setting)
        FILE.write_text(json.dumps(outcomes, indent=1))
    return setting
