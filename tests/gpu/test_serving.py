"""Swaps, bad requests and a full device, on a small model with a table and two products."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from onnx.helper import make_node

from tests.gpu.machine import ENVIRONMENT, find_library, serve
from tests.harness import make_model, relative_error, run_hearth, safetensors_bytes, save_model

WIDTH = 256


def make_weights(seed, rows=8192):
    random = np.random.default_rng(seed)
    return {
        "table": random.standard_normal((rows, WIDTH), np.float32),
        "first": random.standard_normal((WIDTH, WIDTH), np.float32) / 16,
        "second": random.standard_normal((WIDTH, 16), np.float32) / 16,
    }


def expected(weights, ids):
    return np.maximum(weights["table"][ids] @ weights["first"], 0) @ weights["second"]


@pytest.fixture
def repository(tmp_path):
    nodes = [
        make_node("Gather", ["table", "ids"], ["rows"]),
        make_node("MatMul", ["rows", "first"], ["sums"]),
        make_node("Relu", ["sums"], ["hidden"]),
        make_node("MatMul", ["hidden", "second"], ["y"]),
    ]
    model = make_model(nodes, {"ids": (np.int64, ["batch", 4])}, {"y": (np.float32, ["batch", 4, 16])}, make_weights(0))
    save_model(model, tmp_path / "m" / "model.onnx")
    return tmp_path


def test_under_load_every_reply_comes_from_the_snapshot_that_it_names(repository):
    snapshots = {"base": make_weights(0), **{f"s{seed}": make_weights(seed) for seed in range(1, 5)}}
    stop = threading.Event()

    def ask(seed):
        random, seen = np.random.default_rng(seed), []
        while not stop.is_set():
            ids = random.integers(0, 8192, (random.integers(1, 4), 4))
            reply = server.infer("m", {"ids": ids}, binary=True)
            assert relative_error(reply["y"], expected(snapshots[reply.snapshot], ids)) < 3e-3
            seen.append(reply.snapshot)
        return seen

    with serve(repository, "fp16") as server, ThreadPoolExecutor(8) as pool:
        askers = [pool.submit(ask, seed) for seed in range(8)]
        try:
            for name in list(snapshots)[1:]:
                server.upload("m", name, safetensors_bytes(snapshots[name])).ok()
            for name in list(snapshots) * 10:
                server.load("m", name).ok()
        finally:
            stop.set()
        seen = [name for asker in askers for name in asker.result()]
        assert len(set(seen)) > 2
        assert "without a CUDA graph" not in server.log
    print(f"{len(seen)} replies over 50 swaps")


def test_an_index_outside_the_table_fails_only_its_request(repository):
    good = np.array([[0, 8191, -1, -8192]])
    with serve(repository, "tf32") as server:
        for bad in [8192, -8193, 1 << 40] * 4:  # often enough to be replayed from a graph
            reply = server.try_infer("m", {"ids": np.array([[1, bad, 2, 3]])})
            assert reply.status == 400
            assert str(bad) in reply.error
            assert relative_error(server.infer("m", {"ids": good})["y"], expected(make_weights(0), good)) < 3e-3
        assert server.answers("/v2/health/ready")


def test_a_gpu_that_is_not_there_is_named(repository):
    result = run_hearth("inspect", repository / "m" / "model.onnx", "--device=cuda:99", env=ENVIRONMENT)
    assert result.returncode != 0
    assert "there is no GPU 99" in result.stderr


def free_bytes(runtime):
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value


@contextmanager
def all_but(runtime, spare):
    taken = ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(taken), ctypes.c_size_t(free_bytes(runtime) - spare)) == 0
    try:
        yield
    finally:
        runtime.cudaFree(taken)


def test_running_out_of_memory_fails_that_load_alone_and_frees_what_it_took(repository):
    runtime, large = ctypes.CDLL(find_library("libcudart.so.13")), make_weights(1, rows=300_000)
    ids = np.array([[5, 6, 7, 8]])
    with serve(repository, "tf32", disable="tuning") as server:
        server.upload("m", "large", safetensors_bytes(large)).ok()
        with all_but(runtime, 128 << 20):
            before = free_bytes(runtime)
            reply = server.load("m", "large")
            assert reply.status == 507
            assert "cuda:0" in reply.error
            assert free_bytes(runtime) >= before
            assert relative_error(server.infer("m", {"ids": ids})["y"], expected(make_weights(0), ids)) < 3e-3
        server.load("m", "large").ok()
        assert relative_error(server.infer("m", {"ids": ids})["y"], expected(large, ids)) < 3e-3


@pytest.mark.parametrize(
    "placement",
    [
        "{devices: [cuda:0, cuda:0]}",
        "{devices: [cuda:0, cuda:0], view: consistent, sbp: {first: S(1)}}",
        "{devices: [cuda:0, cuda:0], view: consistent, sbp: {table: S(0)}}",
        "{devices: [cuda:0], parts: {table: cpu}}",
    ],
)
def test_placements_on_logical_devices(repository, placement):
    (repository / "m" / "model.yaml").write_text(f"placement: {placement}\n")
    random, weights = np.random.default_rng(0), make_weights(0)
    with serve(repository, "tf32") as server:
        for _ in range(50):
            ids = random.integers(0, 8192, (random.integers(1, 4), 4))
            assert relative_error(server.infer("m", {"ids": ids})["y"], expected(weights, ids)) < 3e-3


def test_metrics_report_the_gpu(repository):
    with serve(repository, "tf32") as server:
        lines = [line for line in server.get("/metrics").ok().body.decode().splitlines() if line.startswith("nv_gpu")]
    print(*lines, sep="\n")
    assert any(line.startswith("nv_gpu_memory_used_bytes") and float(line.split()[-1]) > 0 for line in lines)
