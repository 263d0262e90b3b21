"""Where things are on the machine with the GPU, and serving on it."""

import importlib.util
import os
import tempfile
import time
from pathlib import Path

from tests.harness import HEARTH, ROOT, Server, Tensors

NAMES = ("resnet50", "bert", "vit", "minilm", "mobilenetv2")
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
SHARDS = 6  # of the operators' cases, each with a process of its own
PROGRAMS = HEARTH.parent
ON_DOUBLE = PROGRAMS.name == "double"  # tests/cuda/double, which is far slower than a card
SEVERAL_GPUS = ON_DOUBLE or len(list(Path("/dev").glob("nvidia[0-9]*"))) > 1
MODELS = Path(os.environ.get("HEARTH_GPU_MODELS") or Path(tempfile.gettempdir(), f"hearth-gpu-models-{os.getuid()}"))


def _library_path() -> str:
    """The bundle's libraries, and NVIDIA's from the wheels that PyTorch uses, so that both sides have the same."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations or [] if wheels else []
    folders = [ROOT / "lib", *(folder for root in roots for folder in sorted(Path(root).glob("*/lib")))]
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


# For our own programs only: the bundle's libraries would displace Python's.
ENVIRONMENT = {"LD_LIBRARY_PATH": _library_path()}


def find_library(name: str) -> str:
    paths = [Path(folder, name) for folder in ENVIRONMENT["LD_LIBRARY_PATH"].split(os.pathsep)]
    return next((str(path) for path in paths if path.exists()), name)


def serve(repository: Path, precision: str, *flags: str, disable: str = "") -> Server:
    environment = {**ENVIRONMENT, "HEARTH_CUDA_DISABLE": disable}
    flags = ("--device=cuda:0", f"--precision={precision}", "--log-level=debug", *flags)
    return Server(repository, *flags, env=environment)


def await_tuning(server: Server, timeout: float = 200) -> None:
    """Returns once the log's last word on tuning is that it is done."""
    deadline = time.monotonic() + timeout
    while (log := server.log).rfind("plans are tuned") < log.rfind("awaits tuning"):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still tuning after {timeout} s")
        time.sleep(0.05)


def settle(server: Server, name: str, inputs: Tensors) -> None:
    """Makes these shapes busy, lets them be tuned, and has them recorded again."""
    for _ in range(2):
        for _ in range(10):
            server.infer(name, inputs, binary=True)
        time.sleep(0.2)
        await_tuning(server)
