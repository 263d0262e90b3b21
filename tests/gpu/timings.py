"""Times Hearth beside PyTorch in FP16: on the device alone, from host memory to host memory, and over HTTP."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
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
COMPILE_SECONDS = 330  # after which PyTorch is left out, so that the rest is still timed within ten minutes
MISSING = "failed"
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
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def hear(self, timeout: float = 60) -> Any:
        """Empty if it has failed. One that is late is stopped, since it would disturb the others' timings."""
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], max(timeout, 0))[0]:
            self.stop()
            return {}
        return json.loads(self.process.stdout.readline() or "{}")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def _cells(figures: Sequence[float | None], digits: int, ratio: tuple[int, int]) -> list[object]:
    """The figures, and then the ratio of two of them."""
    above, below = (figures[i] for i in ratio)
    cells: list[object] = [f"{figure:.{digits}f}" if figure else MISSING for figure in figures]
    return [*cells, f"{above / below:.2f}x" if above and below else MISSING]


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
        sides = hearth, theirs.get("compiled", {}), theirs.get("eager", {})
        row += _cells([side.get(key) for side in sides], 3, ratio=(1, 0))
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
    client, theirs = Client(free_port()), None
    peer.tell(client.port)
    try:
        wait_until(lambda: peer.process.poll() is not None or client.answers("/v2/health/ready"))
        theirs = _rate(client, name, example, HTTP_SECONDS)
    except Exception:
        traceback.print_exc(limit=-1)
    return [name, *_cells([hearth, theirs], 0, ratio=(0, 1))]


def _print_table(title: str, header: list[str], rows: list[Callable[[], list[object]]]) -> bool:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    complete = True
    for row in rows:
        try:
            cells = row()
            print(f"| {' | '.join(map(str, cells))} |")
            complete &= MISSING not in cells
        except Exception:
            traceback.print_exc(limit=-1)
            complete = False
    return complete


def main(logs: Path, only: str) -> bool:
    names, deadline = [name for name in NAMES if re.search(only, name)], time.monotonic() + COMPILE_SECONDS
    MODELS.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        log = stack.enter_context((logs / "pytorch.log").open("w"))
        exports = [subprocess.Popen([sys.executable, "-m", "tests.gpu.prepare", name], stderr=log) for name in names]
        peers = {(name, batch): Peer(name, batch, log) for name in names for batch in BATCHES}
        for peer in peers.values():
            stack.callback(peer.stop)
        for export in exports:
            export.wait()
        for (name, batch), peer in peers.items():
            if "compiled" not in peer.hear(deadline - time.monotonic()):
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
            [partial(_time_servers, name, peers[name, 1]) for name in names],
        )
    return bool(names) and engines and servers
