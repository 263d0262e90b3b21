"""Starts Hearth and the load generator."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import orjson

from tests.bench.compare import Figures
from tests.harness import Client, Server, encode_request
from tests.models import zoo
from tests.models.families import Example

WARM_UP_SECONDS = 0.7
LONGEST_LOAD = "300s"


@contextmanager
def serve_repository(repository: Path) -> Iterator[Server]:
    """On the CPU, and with the state on a real disk, so that each change pays for its fsync."""
    with zoo.scratch_folder() as state, Server(repository, "--device", "cpu", state=Path(state)) as server:
        yield server


@contextmanager
def serve_hearth(model: str, settings: str | None = None) -> Iterator[Server]:
    with zoo.scratch_folder() as repository:
        folder = zoo.link(model, Path(repository, model))
        if settings:
            (folder / "model.yaml").write_text(settings)
        with serve_repository(Path(repository)) as server:
            yield server


def _interrupt(wrk: subprocess.Popen[bytes]) -> None:
    """A signal that reaches another of its threads does not wake the main one."""
    while wrk.poll() is None:
        wrk.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            wrk.wait(0.5)


@dataclass(frozen=True)
class Traffic:
    """JSON requests sent by wrk. `examples` holds the same inputs for each snapshot that may answer."""

    model: str
    examples: Mapping[str, Sequence[Example]]
    connections: int

    @cached_property
    def _bodies(self) -> list[bytes]:
        examples = next(iter(self.examples.values()))
        return [encode_request(example.inputs, request_id=str(number))[0] for number, example in enumerate(examples)]

    def _check(self, text: bytes) -> None:
        reply = orjson.loads(text)
        snapshot = reply.get("parameters", {}).get("snapshot", "base")
        outputs = {tensor["name"]: np.reshape(tensor["data"], tensor["shape"]) for tensor in reply["outputs"]}
        self.examples[snapshot][int(reply["id"])].check(outputs)

    def run_during(self, server: Client, activity: Callable[[], object]) -> Figures:
        """Returns `rate`, `requests` and `p99_ms`, or raises if any request failed or any reply was wrong."""
        with tempfile.TemporaryDirectory() as scratch:
            requests, replies = Path(scratch, "requests"), Path(scratch, "replies")
            requests.write_bytes(b"\n".join(self._bodies))
            url = f"{server.url}/v2/models/{self.model}/infer"
            flags = f"--threads 1 --connections {self.connections} --duration {LONGEST_LOAD} --timeout 10s".split()
            script = str(Path(__file__).with_name("traffic.lua"))
            command = ["wrk", *flags, "--script", script, url, "--", str(requests), str(replies)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as wrk:
                try:
                    activity()
                finally:
                    _interrupt(wrk)
                figures: Figures = json.loads(wrk.communicate()[0].splitlines()[-1])
            distinct = replies.read_bytes().split(b"\0")[:-1]
        if figures["failures"]:
            errors = [text for text in distinct if b'"outputs"' not in text]
            raise AssertionError(f"{figures['failures']} of {figures['requests']} requests failed: {errors[:3]}")
        for text in distinct:
            self._check(text)
        return figures

    def run_for(self, server: Client, seconds: float) -> Figures:
        figures = self.run_during(server, partial(time.sleep, seconds))
        if not figures["rate"]:
            raise AssertionError(f"no request was answered in {seconds} s")
        return figures

    def warm_up(self, server: Client) -> None:
        self.run_during(server, partial(time.sleep, WARM_UP_SECONDS))
        self.drain(server)

    def drain(self, server: Client) -> None:
        """Waits out the requests that were left behind, which would otherwise take from the next measured time."""
        self._check(server.post(f"/v2/models/{self.model}/infer", self._bodies[0]).ok().body)
