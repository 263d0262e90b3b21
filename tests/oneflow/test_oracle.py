"""Holds Hearth to OneFlow 0.9.0 itself, on graphs that it saves. ONEFLOW_VENV has it, and GRAPHS keeps its files."""

import json
import os
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

from tests.harness import Server, relative_error, run_hearth

SCRIPT = Path(__file__).with_name("save_graphs.py")
MODELS = ["resnet50", "mobilenet_v2", "bert_layer"]
OPS = [
    "convolutions",
    "channels_last",
    "pools",
    "norms",
    "upsampling",
    "unary",
    "arithmetic",
    "layout",
    "reductions",
    "products",
]


def oneflow(*arguments):
    home = Path(os.environ["ONEFLOW_VENV"]).absolute()
    libraries = ":".join(map(str, home.glob("lib/*/site-packages/nvidia/*/lib")))
    environment = os.environ | {"LD_LIBRARY_PATH": libraries}
    subprocess.run([home / "bin/python", SCRIPT, *arguments], env=environment, check=True, timeout=600)


def saved(name):
    folder = Path(os.environ["GRAPHS"], name)
    if not (folder / "answers.npz").exists():
        oneflow(folder.parent, name)
    return folder


def tensors(folder, prefix, side):
    answers = np.load(folder / "answers.npz")
    return {key.split(".")[1]: answers[key] for key in answers if key.startswith(f"{prefix}.{side}")}


@pytest.mark.parametrize("form", ["mlir", "job"])
@pytest.mark.parametrize("name", MODELS + OPS)
def test_answers_are_oneflows_at_the_saved_batch_and_another(name, form):
    folder = saved(name)
    with Server(folder / form) as server:
        for batch in ("saved", "other"):
            result = server.infer(form, tensors(folder, batch, "INPUT"), binary=True)
            expected = tensors(folder, batch, "OUTPUT")
            assert {key: (y.dtype, y.shape) for key, y in result.items()} == {
                key: (y.dtype, y.shape) for key, y in expected.items()
            }
            errors = {key: relative_error(result[key], expected[key]) for key in expected}
            assert {key: error for key, error in errors.items() if not error < 1e-5} == {}


@pytest.mark.parametrize(
    ("name", "most_steps"), [("resnet50", 58), ("mobilenet_v2", 56), ("bert_layer", 14), ("channels_last", 6)]
)
def test_networks_fuse_and_batch(name, most_steps):
    report = json.loads(run_hearth("inspect", saved(name) / "mlir", "--json").stdout)
    assert report["batches"]
    assert len(report["steps"]) <= most_steps, [step["detail"] for step in report["steps"]]


def test_oneflow_reads_a_snapshot_that_hearth_saved(tmp_path):
    folder = saved("bert_layer") / "mlir"
    bias = np.linspace(-1, 1, 768, dtype=np.float32)
    with Server(folder) as server:
        tensor = {"datatype": "FP32", "shape": [768], "data": bias.tolist()}
        server.admin("PUT", "mlir/variables/model.merge.bias", tensor).ok()
        server.admin("POST", "mlir/snapshots/kept/save", {"format": "oneflow"}).ok()
        archive = server.admin("GET", "mlir/snapshots/kept/file").ok().body
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(tmp_path / "kept")
    oneflow("--read", next(tmp_path.rglob("snapshot_done")).parent, tmp_path / "read.npz")
    read = np.load(tmp_path / "read.npz")
    assert sorted(read) == sorted(path.parent.name for path in folder.glob("*/out"))
    for name in read:
        expected = bias if name == "model.merge.bias" else np.fromfile(folder / name / "out", np.float32)
        np.testing.assert_array_equal(read[name].ravel(), expected)
    assert read["model.widen.weight"].shape == (3072, 768)
