"""Swaps and reloads while clients call."""

import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tests.e2e.scaled import (
    X,
    clients,
    make_repository,
    model,
    refused,
    scale_of,
    seeing_cgroup,
    served,
    table_model,
    wait_to_serve,
)
from tests.harness import (
    SANITIZED,
    Server,
    encode_request,
    linear_model,
    make_model,
    relative_error,
    safetensors_bytes,
    save_model,
    save_safetensors,
    wait_until,
)
from tests.harness.client import Result

SCALES = {"base": 1, "a": 2, "b": 3, "c": 4}


@pytest.fixture
def server(tmp_path):
    with Server(make_repository(tmp_path, a=2, b=3, c=4)) as running:
        yield running


def test_no_request_fails_or_mixes_two_snapshots(server):
    seen = set()

    def call(number):
        name, scale = served(server, binary=number % 2 == 0)
        assert scale == SCALES[name]
        seen.add(name)

    with clients(8, call):
        for swap in range(100):
            (server.rollback("m") if swap % 5 == 4 else server.load("m", "abc"[swap % 3])).ok()
    assert seen >= {"a", "b", "c"}


def test_a_new_version_disturbs_neither_pinned_nor_default_clients(server):
    def call(number):
        scale = served(server, "m/versions/1" if number % 2 else "m")[1]
        assert scale == 1 or (scale == 9 and number % 2 == 0)

    with clients(4, call):
        save_model(model(9), server.repository / "m/2/model.onnx")
        wait_to_serve(server, ("base", 9))
        for _ in range(10):
            server.admin("POST", "/v2/repository/models/m/load").ok()


def test_nothing_waits_for_a_load(tmp_path):
    """A swap stops at a lock in the state folder, which the test holds, and a reload stops behind it."""
    root = make_repository(tmp_path, a=2)
    save_model(model(5), root / "other/1/model.onnx")
    with Server(root) as server, ThreadPoolExecutor() as pool:
        server.load("m", "a").ok()
        with (server.state / "models/m/1/.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            swap = pool.submit(server.load, "m", "base")
            wait_until(lambda: f"-> FLOCK  ADVISORY  WRITE {server.process.pid} " in Path("/proc/locks").read_text())
            reload = pool.submit(server.admin, "POST", "/v2/repository/models/m/load")
            for _ in range(20):
                assert (served(server), served(server, "other")) == (("a", 2), ("base", 5))
                for path in ("/v2/health/ready", "/metrics", "/admin/models", "m/snapshots"):
                    server.admin("GET", path).ok()
            server.admin("POST", "/v2/repository/models/other/load").ok()
            assert not swap.done() and not reload.done()
        assert swap.result().status == reload.result().status == 200


def test_loads_unloads_and_requests_race(server):
    def act(number):
        if number < 2:
            server.admin("POST", f"/v2/repository/models/m/{['load', 'unload'][number]}").ok()
            return
        reply = server.load("m", "a") if number == 2 else server.post("/v2/models/m/infer", *encode_request(X))
        assert reply.status in (200, 404, 503), reply.body
        if reply.status != 200:
            assert reply.error
        elif number > 2:
            assert scale_of(Result(reply)) == SCALES[Result(reply).snapshot]

    with clients(6, act):
        time.sleep(1.5)
    server.admin("POST", "/v2/repository/models/m/load").ok()
    assert served(server) in SCALES.items()


@pytest.mark.skipif(SANITIZED, reason="sanitizers hold on to freed memory")
def test_memory_descriptors_and_threads_level_off(tmp_path):
    tables = np.random.default_rng(0).standard_normal((4, 8000, 32), np.float32)
    save_model(table_model(tables[0]), tmp_path / "models/m/1/model.onnx")
    with Server(tmp_path / "models") as server:
        for number in range(1, 4):
            server.upload("m", f"s{number}", safetensors_bytes({"table": tables[number]})).ok()

        def churn(rounds):
            for number in range(rounds):
                server.load("m", f"s{number % 3 + 1}").ok()
                server.infer("m", {"ids": np.arange(3)})
                for verb in ["load", "unload", "load"] if number % 3 == 0 else []:
                    server.admin("POST", f"/v2/repository/models/m/{verb}").ok()
            return server.status()

        before, after = churn(30), churn(150)
        assert after["resident"] < before["resident"] + 16 * tables[0].nbytes
        assert after["descriptors"] <= before["descriptors"] + 2
        assert after["threads"] <= before["threads"] + 2


@pytest.mark.skipif(SANITIZED, reason="sanitizers hold on to freed memory")
@pytest.mark.parametrize("scarce", [False, True])
def test_swaps_keep_one_snapshots_worth_of_spare_memory_and_an_unload_none(tmp_path, scarce):
    matrices = np.random.default_rng(0).standard_normal((4, 2048, 2048), np.float32)
    size, bias, x = matrices[0].nbytes, np.zeros(2048, np.float32), np.eye(1, 2048, 5, np.float32)
    save_model(linear_model(matrices[0], bias), tmp_path / "models/m/1/model.onnx")
    launcher = seeing_cgroup(tmp_path, {"memory.max": str(size * 15 // 4)}) if scarce else []
    with Server(tmp_path / "models", launcher=launcher) as server:
        for number in range(1, 4):
            save_safetensors(
                {"weight": matrices[number], "bias": bias}, tmp_path / f"models/m/1/snapshots/s{number}.safetensors"
            )
        alone = server.status()["resident"]
        for number in [1, 2, 3] * 3:
            server.load("m", f"s{number}").ok()
            np.testing.assert_array_equal(server.infer("m", {"x": x})["y"][0], matrices[number, 5])
            assert server.status()["resident"] < alone + 3.5 * size
        if scarce:  # Well before the ten seconds that it would otherwise be kept.
            wait_until(lambda: server.status()["resident"] < alone + 2.5 * size, timeout=5)
        server.admin("POST", "m/snapshots/s2/unload").ok()
        assert server.status()["resident"] < alone + 1.5 * size


def test_an_idle_server_uses_next_to_no_cpu(server):
    def seconds_used():
        with open(f"/proc/{server.process.pid}/stat") as stat:
            fields = stat.read().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    server.load("m", "a").ok()
    before = seconds_used()
    time.sleep(2)
    assert seconds_used() - before <= 0.04


def test_a_large_load_is_the_same_on_several_cores_and_under_traffic(tmp_path):
    def make_weights(seed):
        random = np.random.default_rng(seed)
        return {f"w{number}": random.standard_normal((640, 640), np.float32) / 25 for number in range(6)}

    def check(values):
        expected = np.linalg.multi_dot([x, *(values[name] for name in order)])
        assert relative_error(server.infer("m", {"h0": x})["h7"], expected) < 1e-5

    order, x = ["w0", "w1", "w2", "w3", "w4", "w5", "w1"], np.ones((1, 640), np.float32)
    nodes = [helper.make_node("MatMul", [f"h{at}", name], [f"h{at + 1}"]) for at, name in enumerate(order)]
    port = (np.float32, ["batch", 640])
    save_model(make_model(nodes, {"h0": port}, {"h7": port}, make_weights(0)), tmp_path / "m/model.onnx")
    faulty = make_weights(3)
    faulty["w2"][-1, -1] = faulty["w3"][0, 0] = np.nan
    for name, values in {"quiet": make_weights(1), "busy": make_weights(2), "faulty": faulty}.items():
        save_safetensors(values, tmp_path / f"m/snapshots/{name}.safetensors")
    with Server(tmp_path / "m") as server:
        refused(server.load("m", "faulty"), 400, "'w2'")
        server.load("m", "quiet").ok()
        check(make_weights(1))
        with clients(4, lambda _: server.infer("m", {"h0": x}, binary=True)):
            server.load("m", "busy").ok()
        check(make_weights(2))
