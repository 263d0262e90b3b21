"""python -m tests.soak SECONDS: mixed traffic, changes and overload against one server on loopback.

It fails at the first wrong answer or lost change, and if memory, descriptors or threads keep growing.
"""

import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.e2e.scaled import clients
from tests.harness import SANITIZED, Server, wait_until
from tests.soak.actors import MAX_QUEUE, Crowd, make_models

SHORTEST_FOR_LEVELS = 120  # seconds; before that, caches are still filling
MEGABYTE = 1 << 20


def check_levels(samples: list[dict[str, int]]) -> None:
    """The last quarter against the second, since the first warms up."""
    quarter = len(samples) // 4
    for name, slack in {"resident": 8 * MEGABYTE, "descriptors": 8, "threads": 2}.items():
        level_of = min if name == "descriptors" else statistics.median  # A flood holds hundreds for a while.
        levels = [level_of(each[name] for each in samples[at * quarter :][:quarter]) for at in range(4)]
        unit = MEGABYTE if name == "resident" else 1
        print(f"{name}, by quarter:", ", ".join(f"{level / unit:.1f}" for level in levels), "MiB" * (unit > 1))
        assert levels[3] <= levels[1] + slack, f"{name} keeps growing"


def descriptors_at_rest(server: Server) -> int:
    """The fewest of several looks, since the watcher opens files too."""
    server.disconnect()
    counts = []
    for _ in range(20):
        time.sleep(0.02)
        counts.append(server.status()["descriptors"])
    return min(counts)


def soak(seconds: int, folder: Path) -> None:
    make_models(folder)
    with Server(folder, "--max-queue", MAX_QUEUE, "--poll-seconds", 0.1, "--threads", 3) as server:
        crowd, samples = Crowd(server), []
        wait_until(lambda: any(server.state.glob("replicas/*/content/status.json")))  # the last step of its start
        at_first = descriptors_at_rest(server)
        with clients(len(crowd.actors), crowd.act) as failures:
            while len(samples) < seconds and not failures:
                time.sleep(1)
                samples.append(server.status())
        crowd.check_all_acted()
        if seconds >= SHORTEST_FOR_LEVELS and not SANITIZED:
            check_levels(samples)
        crowd.check_changes()
        with suppress(TimeoutError):  # Other threads do the closing.
            wait_until(lambda: descriptors_at_rest(server) <= at_first)
        assert (at_last := descriptors_at_rest(server)) <= at_first, f"{at_last - at_first} descriptors are left open"
        server.restart(kill=True)
        crowd.check_changes()
    print("Passed:", ", ".join(f"{count} {what}" for what, count in sorted(crowd.counts.items())))


with tempfile.TemporaryDirectory(prefix="hearth-soak-") as scratch:
    soak(int(sys.argv[1]), Path(scratch))
