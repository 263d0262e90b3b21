"""BERT-base, sharded over two groups of cores as docs/placement.md shows."""

import json
from pathlib import Path

import pytest

from tests.harness import Server, run_hearth
from tests.models import zoo
from tests.models.families import Example, run_onnx_runtime
from tests.models.networks import BERT_INPUTS, make_inputs

SETTINGS = """
placement:
  devices: [cpu:0, cpu:1]
  view: consistent
  sbp:
    "*/query/MatMul": S(1)
    "*/intermediate/dense/MatMul": S(1)
"""
LAYERS = 12
LAYER_BYTES = LAYERS * 4 * (4 * 768 * 768 + 2 * 768 * 3072)


@pytest.fixture(scope="module")
def folder():
    with zoo.scratch_folder() as repository:
        folder = zoo.link("bert-legacy", Path(repository, "bert"))
        (folder / "model.yaml").write_text(SETTINGS)
        yield folder


def test_answers_match(folder):
    all_inputs = [make_inputs(BERT_INPUTS, batch, length) for batch, length in ((1, 16), (3, 37))]
    with Server(folder) as server:
        for example in map(Example, all_inputs, run_onnx_runtime(folder / "model.onnx", all_inputs)):
            example.check(server.infer("bert", example.inputs, binary=True))


def test_each_device_has_half_of_every_layer_and_two_all_reduces_for_it(folder):
    whole_bytes = (folder / "model.onnx").stat().st_size
    inspected = run_hearth("inspect", folder, "--json")
    assert inspected.returncode == 0, inspected.stderr
    report = json.loads(inspected.stdout)
    assert [device["name"] for device in report["devices"]] == ["cpu:0", "cpu:1"]
    for device in report["devices"]:
        kernels = [step["kernel"] for step in report["steps"] if step["device"] == device["name"]]
        assert kernels.count("all-reduce") == 2 * LAYERS
        # The embeddings and the pooler are whole on both.
        assert device["weight_bytes"] - (whole_bytes - LAYER_BYTES) == pytest.approx(LAYER_BYTES / 2, rel=0.02)
