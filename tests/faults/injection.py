"""A server under tests/faults/shim.c and LeakSanitizer, and the sweep over its faults."""

import ctypes
import http.client
import mmap
import os
import random
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from tests.e2e.serving import metric
from tests.harness import HEARTH, SANITIZED, Reply, Server, wait_until

SHIM = os.environ.get("FAULT_SHIM") or HEARTH.with_name("faults.so")
EVERY_FAULT = bool(os.environ.get("EVERY_FAULT"))
SAMPLE = 16
FOREVER = 1 << 62


class Kind(IntEnum):
    MEMORY = 1
    DISK = 2


class Orders(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("kind", "seen", "first", "last"))


@dataclass(frozen=True)
class Fault:
    kind: Kind
    position: int = FOREVER
    lasts: bool = False  # every later operation fails too


def faults_among(kind: Kind, count: int, most: int | None = None) -> list[Fault]:
    """Each of `count` operations fails alone, and with all that follow it; or a seeded sample of those cases."""
    faults = [Fault(kind, position, lasts) for position in range(1, count + 1) for lasts in (False, True)]
    size = (most or len(faults)) if EVERY_FAULT else min(SAMPLE, (most or FOREVER) // 50)
    return faults if size >= len(faults) else random.Random(count).sample(faults, size)


class FaultyServer(Server):
    """It exits with an error, which fails the test, if it has leaked. FAULT_TRACE=1 logs where each fault struck."""

    def __init__(self, repository: Path, *flags: object, wait="ready") -> None:
        file = repository.with_name("orders")
        file.write_bytes(bytes(ctypes.sizeof(Orders)))
        with file.open("r+b") as opened:
            self.orders = Orders.from_buffer(mmap.mmap(opened.fileno(), 0))
        leak_checker = "" if SANITIZED else subprocess.getoutput("cc -print-file-name=liblsan.so")
        env = {"LD_PRELOAD": f"{SHIM} {leak_checker}", "FAULT_ORDERS": str(file)}
        env["ASAN_OPTIONS"] = "verify_asan_link_order=0"
        super().__init__(repository, "--threads", 1, "--http-threads", 1, *flags, env=env, wait=wait, timeout=60)

    @contextmanager
    def suffering(self, fault: Fault) -> Iterator[None]:
        orders = self.orders
        orders.seen, orders.first, orders.last = 0, fault.position, FOREVER if fault.lasts else fault.position
        orders.kind = fault.kind
        try:
            yield
        except BaseException as failure:
            failure.add_note(f"under {fault}")
            raise
        finally:
            self.relieve()

    def relieve(self) -> None:
        self.orders.kind = 0

    def sweep(
        self,
        kind: Kind,
        action: Callable[[], Reply],
        check: Callable[[Reply | None], None],
    ) -> None:
        """Takes `action` under each fault. `check` gets its reply, or None if there was no memory even for a refusal;
        it judges what the server has become, and puts it back as it was."""

        misleading: dict[tuple[int, str], Fault] = {}

        def attempt(fault: Fault) -> None:
            with self.suffering(fault):
                try:
                    reply = action()
                except (ConnectionError, http.client.HTTPException):
                    assert kind == Kind.MEMORY
                    reply = None
                self.relieve()
                if reply and reply.status != 200:
                    assert self.orders.seen >= fault.position, reply.body
                    if not names_the_cause(kind, reply):
                        misleading.setdefault((reply.status, reply.error), fault)
                check(reply)

        wait_until(lambda: any(self.state.glob("replicas/*/content/status.json")))  # the last step of its start
        for _ in range(3):  # Caches fill and threads start.
            attempt(Fault(kind))
        count, before = self.orders.seen, self.holdings()
        assert count > 0
        print(f"{count} operations")
        for fault in faults_among(kind, count):
            attempt(fault)
            attempt(Fault(kind))  # Recovery takes operations of its own, which would shift the next fault.
        with suppress(TimeoutError):  # Other threads do the freeing.
            wait_until(lambda: not self.excess_over(before), timeout=10)
        assert not self.excess_over(before), self.excess_over(before)
        assert not misleading, "\n".join(map(str, misleading.items()))

    def holdings(self) -> dict[str, float]:
        """What can be lost without LeakSanitizer's knowing."""
        return {
            "weights": metric(self, "hearth_stash_bytes"),
            "descriptors": self.status()["descriptors"],
            "unfinished files": len([*self.state.glob("staging/[!.]*"), *self.state.glob("models/**/*.partial")]),
        }

    def excess_over(self, before: dict[str, float]) -> dict[str, float]:
        return {name: now - before[name] for name, now in self.holdings().items() if now > before[name]}


def names_the_cause(kind: Kind, reply: Reply) -> bool:
    if kind == Kind.MEMORY:
        return reply.status == 507 and "memory" in reply.error
    causes = ("No space left", "Input/output error", "Too many open files")
    return reply.status in (409, 500) and any(cause in reply.error for cause in causes)
