"""Swaps, reloads, bad requests and a full device. These run over the test double too."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tests.gpu.lookup import ROWS, ask, make_weights, random_ids, save_lookup
from tests.gpu.machine import ENVIRONMENT, ON_DOUBLE, SEVERAL_GPUS, await_tuning, find_library, serve
from tests.harness import run_hearth, safetensors_bytes, wait_until

BASE = {"base": make_weights(0)}


@pytest.fixture
def repository(tmp_path):
    return save_lookup(tmp_path, BASE["base"])


@pytest.mark.parametrize("view", [None, "mirrored", "consistent, sbp: {first: S(1)}"])
def test_under_load_every_reply_comes_from_the_snapshot_that_it_names(repository, view):
    if view:
        second = "cuda:1" if SEVERAL_GPUS else "cuda:0"
        (repository / "m" / "model.yaml").write_text(f"placement: {{devices: [cuda:0, {second}], view: {view}}}\n")
    snapshots = {**{f"s{seed}": make_weights(seed) for seed in range(1, 4)}, **BASE}
    clients, rounds = (3, 2) if ON_DOUBLE else (8, 12)
    stop, seen = threading.Event(), set()

    def keep_asking(seed):
        random = np.random.default_rng(seed)
        while not stop.is_set():
            seen.add(ask(server, snapshots, random_ids(random)))

    with serve(repository, "fp16") as server, ThreadPoolExecutor(clients) as pool:
        askers = [pool.submit(keep_asking, seed) for seed in range(clients)]
        try:
            for name in snapshots.keys() - BASE.keys():
                server.upload("m", name, safetensors_bytes(snapshots[name])).ok()
            wait_until(lambda: "recorded a graph" in server.log)
            for name in list(snapshots) * rounds:
                seen.discard(name)
                server.load("m", name).ok()
                wait_until(lambda name=name: name in seen or any(asker.done() for asker in askers))
        finally:
            stop.set()
        for asker in askers:
            asker.result()
        assert "without a CUDA graph" not in server.log


def test_an_index_outside_the_table_fails_only_its_request(repository):
    with serve(repository, "tf32") as server:
        for bad in [ROWS, -ROWS - 1, 1 << 40] * 4:  # often enough to be replayed from a graph
            reply = server.try_infer("m", {"ids": np.array([[1, bad, 2, 3]])})
            assert reply.status == 400
            assert str(bad) in reply.error
            ask(server, BASE)
        assert server.answers("/v2/health/ready")


def test_a_gpu_that_is_not_there_is_named(repository):
    result = run_hearth("inspect", repository / "m" / "model.onnx", "--device=cuda:99", env=ENVIRONMENT)
    assert result.returncode != 0
    assert "there is no GPU 99" in result.stderr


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
    random = np.random.default_rng(0)
    with serve(repository, "tf32") as server:
        for _ in range(10 if ON_DOUBLE else 50):
            ask(server, BASE, random_ids(random))


def used_bytes(server):
    """On every GPU, by any process."""
    lines = server.get("/metrics").ok().body.decode().splitlines()
    used = sum(float(line.split()[-1]) for line in lines if line.startswith("nv_gpu_memory_used_bytes"))
    assert used > 0
    return used


def test_memory_levels_off_over_reloads(repository):
    """Each turn brings new weights, and records graphs for them. The double counts 64 kB for any object that leaks."""
    turns, allowance = (20, 1 << 20) if ON_DOUBLE else (200, 64 << 20)
    seeds = iter(range(1, 1000))

    def control(verb):
        return server.admin("POST", f"/v2/repository/models/m/{verb}")

    def reload():
        weights = make_weights(next(seeds))
        save_lookup(repository, weights)
        control("load").ok()
        ask(server, {"base": weights})

    def unload_and_load():
        control("unload").ok()
        reload()

    with serve(repository, "fp16", "--model-control-mode=explicit") as server:
        for turn in reload, unload_and_load:
            for _ in range(3):
                turn()
            await_tuning(server)
            before = used_bytes(server)
            for _ in range(turns):
                turn()
            try:
                wait_until(lambda before=before: used_bytes(server) <= before + allowance)
            finally:
                print(f"{turn.__name__}: {before / 1e6:.1f} MB, then {used_bytes(server) / 1e6:.1f}")
        assert server.log.count("recorded a graph") > 2 * turns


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


@pytest.mark.skipif(ON_DOUBLE, reason="another process cannot take the double's memory")
def test_running_out_of_memory_fails_that_load_alone_and_frees_what_it_took(repository):
    runtime = ctypes.CDLL(find_library("libcudart.so.13"))
    snapshots = {**BASE, "large": make_weights(1, rows=300_000)}
    with serve(repository, "tf32", disable="tuning") as server:
        server.upload("m", "large", safetensors_bytes(snapshots["large"])).ok()
        with all_but(runtime, 128 << 20):
            before = free_bytes(runtime)
            reply = server.load("m", "large")
            assert reply.status == 507
            assert "cuda:0" in reply.error
            assert free_bytes(runtime) >= before
            assert ask(server, snapshots) == "base"
        server.load("m", "large").ok()
        assert ask(server, snapshots) == "large"
