"""Starts the rival servers and the load generator."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from tests.bench.compare import Figures
from tests.bench.peer_engine import CORES
from tests.harness import ROOT, Client, Server, encode_request, free_port, process_status, wait_until
from tests.models import zoo
from tests.models.families import Example

WARM_UP_SECONDS = 0.4
LONGEST_LOAD = "300s"


@dataclass(frozen=True)
class PeerSetting:
    workers: int
    spin: bool

    def __str__(self) -> str:
        return f"{self.workers} workers" if self.workers > 1 else f"1 worker{', spinning' if self.spin else ''}"


class Peer(Client):
    def __init__(self, model: str, setting: PeerSetting, module: str) -> None:
        super().__init__(free_port())
        environment = {
            **os.environ,
            "PEER_MODEL": str(zoo.fetch(model)),
            "PEER_THREADS": str(CORES // setting.workers),
            "PEER_SPIN": str(int(setting.spin)),
        }
        flags = f"--port {self.port} --workers {setting.workers} --loop uvloop --http httptools --log-level warning"
        flags += " --no-access-log --no-proxy-headers --no-server-header"
        command = [sys.executable, "-m", "uvicorn", f"tests.bench.{module}:app", *flags.split()]
        self.process = subprocess.Popen(command, cwd=ROOT, env=environment)

    def status(self) -> dict[str, int]:
        return process_status(self.process.pid)


@contextmanager
def serve_peer(model: str, setting: PeerSetting, module: str = "peer_server") -> Iterator[Peer]:
    peer = Peer(model, setting, module)
    try:
        wait_until(lambda: peer.answers("/v2/health/ready"))
        if setting.workers > 1:
            time.sleep(0.5)  # for the slower workers
        yield peer
    finally:
        peer.disconnect()
        peer.process.terminate()
        peer.process.wait()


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


@dataclass(frozen=True)
class Traffic:
    """JSON requests sent by wrk. `examples` holds the same inputs for each snapshot that may answer."""

    model: str
    examples: Mapping[str, Sequence[Example]]
    connections: int

    def _check(self, text: bytes) -> None:
        reply = orjson.loads(text)
        snapshot = reply.get("parameters", {}).get("snapshot", "base")
        outputs = {tensor["name"]: np.reshape(tensor["data"], tensor["shape"]) for tensor in reply["outputs"]}
        self.examples[snapshot][int(reply["id"])].check(outputs)

    def run_during(self, server: Client, activity: Callable[[], object]) -> Figures:
        """Returns `rate`, `requests` and `p99_ms`, or raises if any request failed or any reply was wrong."""
        with tempfile.TemporaryDirectory() as scratch:
            requests, replies = Path(scratch, "requests"), Path(scratch, "replies")
            with requests.open("wb") as file:
                for number, example in enumerate(next(iter(self.examples.values()))):
                    file.write(encode_request(example.inputs, request_id=str(number))[0] + b"\n")
            url = f"{server.url}/v2/models/{self.model}/infer"
            flags = f"--threads 1 --connections {self.connections} --duration {LONGEST_LOAD} --timeout 10s".split()
            script = str(Path(__file__).with_name("traffic.lua"))
            command = ["wrk", *flags, "--script", script, url, "--", str(requests), str(replies)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as wrk:
                try:
                    activity()
                finally:
                    wrk.send_signal(signal.SIGINT)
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
        if not figures["requests"]:
            raise AssertionError(f"no request was answered in {seconds} s")
        return figures

    def warm_up(self, server: Client) -> None:
        self.run_during(server, partial(time.sleep, WARM_UP_SECONDS))
        # This waits out the requests that were left behind, which would otherwise take from the measured time.
        server.infer(self.model, self.examples["base"][0].inputs)
