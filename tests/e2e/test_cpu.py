"""What a CPU does by itself or on request: runs side by side, and BF16."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

from tests.harness import Server, make_model, relative_error, run_hearth, save_model

WEIGHT = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16


@pytest.fixture
def repository(tmp_path):
    port = (np.float32, ["batch", "length", 256])
    nodes = [make_node("MatMul", ["x", "w"], ["hidden"]), make_node("MatMul", ["hidden", "w"], ["y"])]
    save_model(make_model(nodes, {"x": port}, {"y": port}, {"w": WEIGHT}), tmp_path / "m/model.onnx")
    return tmp_path


def test_requests_of_mixed_lengths_get_the_same_bits_under_load_as_alone(repository):
    random = np.random.default_rng(1)
    inputs = [random.standard_normal((1, length, 256), np.float32) for length in random.integers(1, 900, 24)]
    with Server(repository, "--device", "cpu", "--threads", 4) as server, ThreadPoolExecutor(8) as pool:

        def ask(x):
            return server.infer("m", {"x": x}, binary=True)["y"]

        alone = [ask(x) for x in inputs]
        for x, expected, actual in zip(inputs * 5, alone * 5, pool.map(ask, inputs * 5), strict=True):
            assert relative_error(expected, x @ WEIGHT @ WEIGHT) < 1e-5
            np.testing.assert_array_equal(actual, expected)


def test_bf16_rounds_where_the_processor_has_it_and_keeps_the_variables_whole(repository):
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    flags = ("--device", "cpu", "--precision", "bf16")
    report = run_hearth("inspect", repository / "m/model.onnx", *flags, "--verify", "--json")
    assert (report.returncode, json.loads(report.stdout)["precision"]) == (0, "bf16" if has_bf16 else "fp32")
    x = np.random.default_rng(1).standard_normal((2, 9, 256), np.float32)
    with Server(repository, *flags) as server:
        error = relative_error(server.infer("m", {"x": x})["y"], x @ WEIGHT @ WEIGHT)
        assert 1e-4 < error < 5e-3 if has_bf16 else error < 1e-5
        stored = server.admin("GET", "/admin/models/m/variables/w").ok().json()
        np.testing.assert_array_equal(np.float32(stored["data"]), WEIGHT.ravel())


def test_a_run_that_threads_share_can_be_profiled(repository):
    flags = ("--device=cpu", "--threads=2", "--shape=x=1x512x256", "--seconds=0.05", "--profile")
    result = run_hearth("bench", repository / "m/model.onnx", *flags)
    assert (result.returncode, "linear x 2" in result.stdout) == (0, True)
