"""Runs the program under test: $HEARTH, or else build/hearth."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from tests.harness.client import Client

ROOT = Path(__file__).resolve().parents[2]
HEARTH = Path(os.environ.get("HEARTH") or ROOT / "build" / "hearth").resolve()
SANITIZED = HEARTH.parent.name in ("address", "thread")
TOKEN = "a-token-for-tests"

Environment = Mapping[str, str | None]  # added to this process's own; None removes a variable
Wait = Literal["ready", "live"] | None
T = TypeVar("T")


def _environment(changes: Environment | None) -> dict[str, str]:
    # Tolerances are for FP32, which is not the default on a GPU.
    wanted = {"HEARTH_DEVICE": "cpu", **os.environ, **(changes or {})}
    return {name: value for name, value in wanted.items() if value is not None}


def run_hearth(
    *arguments: object, env: Environment | None = None, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and captures its output, whatever its exit status."""
    command = [str(HEARTH), *map(str, arguments)]
    return subprocess.run(
        command, env=_environment(env), capture_output=True, text=True, errors="replace", timeout=timeout
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], T], timeout: float = 30, interval: float = 0.01) -> T:
    """Returns the condition's first true value, or raises TimeoutError."""
    waited, last = 0.0, time.monotonic()
    while not (value := condition()):
        waited += min(time.monotonic() - last, 5)  # A machine that stalls does not use up the wait.
        if waited > timeout:
            raise TimeoutError(f"still waiting after {timeout} s")
        last = time.monotonic()
        time.sleep(interval)
    return value


def process_status(pid: int) -> dict[str, int]:
    """`resident` bytes and their `peak`, `threads` and `descriptors`."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        "resident": int(fields["VmRSS"].split()[0]) * 1024,
        "peak": int(fields["VmHWM"].split()[0]) * 1024,
        "threads": int(fields["Threads"]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


class Server(Client):
    """`hearth serve` on a free port, and a client of it. Use it in a `with`, whose end fails if the server crashed.

    `flags` are added to the command line. `state` is a temporary folder unless given. With `token=None` the server
    makes its own. `wait="live"` is for a repository with a broken model, which never becomes ready. `launcher` is a
    command that execs the server, such as prlimit.
    """

    def __init__(
        self,
        repository: Path | str,
        *flags: object,
        state: Path | None = None,
        env: Environment | None = None,
        token: str | None = TOKEN,
        wait: Wait = "ready",
        timeout: float = 120,
        launcher: Sequence[object] = (),
    ) -> None:
        super().__init__(free_port(), token, timeout)
        self._scratch = tempfile.TemporaryDirectory(prefix="hearth-")
        self._log_file = Path(self._scratch.name, "log")
        self._process: subprocess.Popen[bytes] | None = None
        self.repository = Path(repository)
        self.state = state or Path(self._scratch.name, "state")
        self.flags = [str(flag) for flag in flags]
        self.env = {"HEARTH_ADMIN_TOKEN": token, **(env or {})}
        self.wait = wait
        self.launcher = launcher
        if "--admin-port" in self.flags:
            self.admin_port = int(self.flags[self.flags.index("--admin-port") + 1])

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            self._scratch.cleanup()
            raise

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure:
                print(self.log[-8000:], file=sys.stderr)
            self.stop()
        finally:
            self._scratch.cleanup()

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if not self._process:
            raise RuntimeError("the server is not running")
        return self._process

    @property
    def log(self) -> str:
        """Standard output and error so far, over all restarts."""
        return self._log_file.read_text(errors="replace")

    def _failure(self, what: str) -> AssertionError:
        return AssertionError(f"hearth {what}; its log ends:\n{self.log[-8000:]}")

    def _has_started(self) -> bool:
        if self.process.poll() is not None:
            raise self._failure(f"exited with status {self.process.returncode} as it started")
        if self.answers(f"/v2/health/{self.wait}"):
            return True
        if self.wait == "ready" and self.answers("/v2/health/live"):
            self._fail_if_loading_is_over()
        return False

    def _fail_if_loading_is_over(self) -> None:
        """Spares a test its whole timeout when a model is broken."""
        index = self.index()
        broken = [entry for entry in index if entry.get("state") == "UNAVAILABLE" and entry.get("reason")]
        settled = all(entry.get("state") in ("READY", "UNAVAILABLE") for entry in index)
        if broken and settled:
            try:
                wait_until(lambda: self.answers("/v2/health/ready"), timeout=2)
            except TimeoutError:
                raise self._failure(f"cannot load {broken}") from None

    def start(self) -> Self:
        """Also starts it again after `stop` or `kill`, with the same port and state."""
        command = [
            *self.launcher,
            HEARTH,
            "serve",
            self.repository,
            "--port",
            self.port,
            "--state",
            self.state,
            *self.flags,
        ]
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                list(map(str, command)), env=_environment(self.env), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        if self.wait:
            try:
                wait_until(self._has_started, self.timeout)
            except TimeoutError:
                raise self._failure(f"is not {self.wait} after {self.timeout} s") from None
        return self

    def _end(self, with_signal: signal.Signals) -> int | None:
        process, self._process = self._process, None
        if not process:
            return None
        process.send_signal(with_signal)
        try:
            return process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise self._failure(f"ignored {with_signal.name}") from None

    def stop(self) -> None:
        """SIGTERM, which must end it with status 0. Does nothing if it was stopped or killed already."""
        status = self._end(signal.SIGTERM)
        self.disconnect()
        if status:
            raise self._failure(f"exited with status {status}")

    def kill(self) -> None:
        """SIGKILL. Other threads may be in the middle of requests."""
        self._end(signal.SIGKILL)

    def restart(self, *, kill: bool = False) -> Self:
        if kill:
            self.kill()
        else:
            self.stop()
        return self.start()

    def status(self) -> dict[str, int]:
        """See process_status."""
        return process_status(self.process.pid)
