"""Starts the rivals, each in processes of its own."""

import json
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tests.bench.compare import Figures
from tests.bench.machine import TRITON_PACKAGES
from tests.bench.peer_engine import Setting, Tensors
from tests.harness import ROOT, Client, free_port, process_status, wait_until
from tests.harness.client import DATATYPES
from tests.models import zoo
from tests.models.families import Example

Process = subprocess.Popen[bytes]


@contextmanager
def _start(
    command: Sequence[object],
    setting: Setting,
    inputs: Tensors,
    environment: dict[str, str] | None = None,
    **pipes: Any,
) -> Iterator[Process]:
    order = [str(zoo.fetch(setting.model)), asdict(setting), {name: array.shape for name, array in inputs.items()}]
    # NumPy's own threads would spin as it starts, and no peer uses them.
    environment = {**os.environ, "PEER": json.dumps(order), "OPENBLAS_NUM_THREADS": "1", **(environment or {})}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile its packages again.
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)


class PeerEngine:
    """Its process is stopped between calls, so that its threads take nothing from a rival."""

    def __init__(self, process: Process) -> None:
        self._process = process

    def call(self, *method_and_arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(method_and_arguments, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise ChildProcessError(f"the engine exited with status {self._process.wait()}") from None
        finally:
            self._process.send_signal(signal.SIGSTOP)

    def answer(self, inputs: Tensors) -> Tensors:
        return dict(self.call("answer", inputs))

    def time(self, inputs: Tensors, seconds: float) -> Figures:
        return dict(self.call("time", inputs, seconds))


@contextmanager
def run_engine(setting: Setting, inputs: Tensors) -> Iterator[PeerEngine]:
    command = [sys.executable, "-m", "tests.bench.peer_engine"]
    with _start(command, setting, inputs, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield PeerEngine(process)


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from _family(int(child))


class PeerServer(Client):
    def __init__(self, port: int, processes: list[Process]) -> None:
        super().__init__(port)
        self._processes = processes

    def status(self) -> dict[str, int]:
        pids = [pid for process in self._processes for pid in _family(process.pid)]
        return {"resident": sum(process_status(pid)["resident"] for pid in pids)}


@contextmanager
def serve_fastapi(setting: Setting, inputs: Tensors, module: str = "peer_server") -> Iterator[PeerServer]:
    port = free_port()
    command = [sys.executable, "-m", f"tests.bench.{module}", port]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_start(command, setting, inputs, stdout=subprocess.PIPE))
            for _ in range(setting.workers)
        ]
        if not all(worker.stdout and worker.stdout.readline() for worker in workers):
            raise ChildProcessError("a worker exited as it started")
        server = PeerServer(port, workers)
        stack.callback(server.disconnect)
        yield server


def _triton_config(setting: Setting, example: Example) -> str:
    def declare(kind: str, name: str, array: Any) -> str:
        dimensions = [-1] * (array.ndim - bool(setting.max_batch))
        ragged = " allow_ragged_batch: true" if kind == "input" and setting.max_batch else ""
        return f'{kind} {{ name: "{name}" data_type: TYPE_{DATATYPES[array.dtype]} dims: {dimensions}{ragged} }}'

    return "\n".join(
        [
            f'backend: "python" max_batch_size: {setting.max_batch}',
            f"instance_group {{ kind: KIND_CPU count: {setting.workers} }}",
            "dynamic_batching {}" if setting.max_batch else "",
            *(declare("input", name, array) for name, array in example.inputs.items()),
            *(declare("output", name, array) for name, array in example.outputs.items()),
        ]
    )


@contextmanager
def serve_triton(setting: Setting, example: Example, name: str) -> Iterator[PeerServer]:
    """The wheel's real server, without PyTriton's own proxy between it and the model."""
    home = TRITON_PACKAGES / "pytriton" / "tritonserver"
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    if not (TRITON_PACKAGES / "numpy").exists():
        raise ChildProcessError("Triton's Python back end needs NumPy 1, and so Python 3.11 or 3.12")
    # The back end's interpreter ignores PYTHONPATH, and takes its packages from the first python3 on the PATH.
    environment = {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    folders = [str(TRITON_PACKAGES), str(ROOT)]
    program = f"import sys\nsys.path[:0] = {folders}\nfrom tests.bench.peer_triton import TritonPythonModel\n"
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = scratch / "models" / name
        (folder / "1").mkdir(parents=True)
        backend = scratch / "backends" / "python"
        backend.mkdir(parents=True)
        for file in (stub, *(home / "backends" / "python").iterdir()):
            (backend / file.name).symlink_to(file)
        (folder / "config.pbtxt").write_text(_triton_config(setting, example))
        (folder / "1" / "model.py").write_text(program)
        port = free_port()
        flags = f"--http-address 127.0.0.1 --http-port {port} --allow-grpc false --allow-metrics false --log-info false"
        flags += " --disable-auto-complete-config --pinned-memory-pool-byte-size 0 --exit-timeout-secs 5"
        paths = ["--model-repository", folder.parent, "--backend-directory", backend.parent]
        log = stack.enter_context((scratch / "log").open("wb"))
        command = [home / "bin" / "tritonserver", *paths, *flags.split()]
        process = stack.enter_context(_start(command, setting, example.inputs, environment, stdout=log, stderr=log))
        server = PeerServer(port, [process])
        stack.callback(server.disconnect)
        wait_until(lambda: process.poll() is not None or server.answers("/v2/health/ready"), timeout=120)
        if process.returncode is not None:
            raise ChildProcessError(f"Triton exited as it started:\n{(scratch / 'log').read_text()[-3000:]}")
        yield server
