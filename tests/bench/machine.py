"""What the figures depend on."""

import os
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
TRITON_PACKAGES = Path(sys.prefix, "triton")
PEER_PACKAGES = {
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "PyTriton": "nvidia-pytriton",
    "FastAPI": "fastapi",
}


def processor(field: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith(field)), "unknown")


def _version(package: str) -> str:
    return next((it.version for it in distributions(name=package, path=[*sys.path, str(TRITON_PACKAGES)])), "missing")


def describe() -> str:
    peers = ", ".join(f"{name} {_version(package)}" for name, package in PEER_PACKAGES.items())
    return f"{CORES} cores of {processor('model name')}; {peers}"


def _busy_seconds() -> float:
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(int(ticks) for name, *times in rows if name in ours for ticks in times[:3]) / os.sysconf("SC_CLK_TCK")


def is_idle() -> bool:
    """Whether our cores come to rest within a second."""
    for _ in range(5):
        before = _busy_seconds()
        time.sleep(0.2)
        if _busy_seconds() - before < 0.035:
            return True
    return False
