"""Times Hearth beside PyTorch in FP16: on the device alone, from host memory to host memory, and over HTTP."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from tests.gpu.examples import Example, check_answer, examples_of
from tests.gpu.machine import ENVIRONMENT, MODELS, NAMES, PROGRAMS, await_tuning, serve
from tests.harness import Client, encode_request, free_port, run_hearth, wait_until

BATCHES = (1, 64)
LENGTH = 128
CONNECTIONS = 64
HTTP_SECONDS = 2
ON_GPU = ("--device", "cuda:0", "--precision", "fp16")


class Peer:
    """A process of tests/gpu/peer.py."""

    def __init__(self, name: str, batch: int, log: IO[str]) -> None:
        command = [sys.executable, "-m", "tests.gpu.peer", name, str(batch), str(LENGTH)]
        environment = {**os.environ, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
        )

    def tell(self, line: object) -> None:
        print(line, file=self.process.stdin, flush=True)

    def hear(self) -> Any:
        """None if it has failed."""
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or "null")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def _time_engines(name: str, batch: int, peer: Peer) -> list[object]:
    shapes = [
        f"--shape={key}={'x'.join(map(str, (batch, *array.shape[1:])))}"
        for key, array in examples_of(name)[0].inputs.items()
    ]
    bench = run_hearth(
        "bench", MODELS / name / "model.onnx", *ON_GPU, *shapes, "--seconds=0.5", "--json", env=ENVIRONMENT
    )
    if bench.returncode:
        raise RuntimeError(bench.stderr)
    hearth = json.loads(bench.stdout)
    peer.tell("time")
    theirs = peer.hear()
    row: list[object] = [name, batch]
    for key in "device_ms", "median_ms":
        row += [f"{side[key]:.3f}" for side in (hearth, theirs["compiled"], theirs["eager"])]
        row.append(f"{theirs['compiled'][key] / hearth[key]:.2f}x")
    return row


def _rate(server: Client, name: str, example: Example, seconds: int) -> float:
    """Checks an answer before and after, and that no request fails in between."""
    body, headers = encode_request(example.inputs, binary=True)
    check_answer(name, "fp16", server.infer(name, example.inputs, binary=True), example)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "body").write_bytes(body)
        Path(scratch, "post.lua").write_text(
            f'wrk.method = "POST"; wrk.body = io.open("{scratch}/body", "rb"):read("*a")'
        )
        wrk = shutil.which("wrk", path=PROGRAMS) or "wrk"
        command = [wrk, "-t4", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=10s", f"-s{scratch}/post.lua"]
        command += [f"-H{key}: {value}" for key, value in headers.items()]
        command.append(f"{server.url}/v2/models/{name}/infer")
        output = subprocess.run(
            command, env={**os.environ, **ENVIRONMENT}, capture_output=True, text=True, check=True
        ).stdout
    check_answer(name, "fp16", server.infer(name, example.inputs, binary=True), example)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", output)
    if not rate or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(output)
    return float(rate[1])


def _time_servers(name: str, peer: Peer) -> list[object]:
    example = examples_of(name)[0]
    with serve(MODELS / name, "fp16") as server:
        _rate(server, name, example, 1)
        await_tuning(server)
        hearth = _rate(server, name, example, HTTP_SECONDS)
    client = Client(free_port())
    peer.tell(client.port)
    wait_until(lambda: client.answers("/v2/health/ready"))
    theirs = _rate(client, name, example, HTTP_SECONDS)
    return [name, f"{hearth:.0f}", f"{theirs:.0f}", f"{hearth / theirs:.2f}x"]


def _print_table(title: str, header: list[str], rows: list[Callable[[], list[object]]]) -> bool:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    complete = True
    for row in rows:
        try:
            print(f"| {' | '.join(map(str, row()))} |")
        except Exception:
            traceback.print_exc(limit=-1)
            complete = False
    return complete


def main(logs: Path) -> bool:
    MODELS.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        log = stack.enter_context((logs / "pytorch.log").open("w"))
        exports = [subprocess.Popen([sys.executable, "-m", "tests.gpu.prepare", name], stderr=log) for name in NAMES]
        peers = {(name, batch): Peer(name, batch, log) for name in NAMES for batch in BATCHES}
        for peer in peers.values():
            stack.callback(peer.stop)
        for export in exports:
            export.wait()
        for (name, batch), peer in peers.items():
            if not peer.hear():
                print(f"PyTorch cannot compile {name} at batch {batch}: see {log.name}")

        sides = ["Hearth", "torch.compile", "eager", "gain"]
        engines = _print_table(
            "Milliseconds on the device alone, then from host memory to host memory",
            ["Model", "Batch", *sides, *sides],
            [partial(_time_engines, name, batch, peer) for (name, batch), peer in peers.items()],
        )
        servers = _print_table(
            f"Requests a second of one row each, over {CONNECTIONS} connections",
            ["Model", "Hearth", "Python", "gain"],
            [partial(_time_servers, name, peers[name, 1]) for name in NAMES],
        )
    return engines and servers
