"""The whole server on "cuda:0". $HEARTH is linked to the double, and $HEARTH_WITHOUT_DOUBLE is the real program."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx.helper import make_node

from tests.gpu.machine import await_tuning
from tests.harness import Server, free_port, make_model, relative_error, safetensors_bytes, save_model, wait_until

ROWS, WIDTH = 600, 32
IDS = np.array([[0, ROWS - 1, -1, 7]])


def make_weights(seed):
    random = np.random.default_rng(seed)
    shapes = {"table": (ROWS, WIDTH), "first": (WIDTH, WIDTH), "second": (WIDTH, 8)}
    return {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def ask(server, snapshots, ids=IDS):
    """Holds the reply to the snapshot that it names, and returns that name."""
    reply = server.infer("m", {"ids": ids})
    weights = snapshots[reply.snapshot]
    expected = np.tanh(weights["table"][ids] @ weights["first"]) @ weights["second"]
    assert relative_error(reply["y"], expected) < 3e-3
    return reply.snapshot


@pytest.fixture
def repository(tmp_path):
    nodes = [
        make_node("Gather", ["table", "ids"], ["rows"]),
        make_node("MatMul", ["rows", "first"], ["sums"]),
        make_node("Tanh", ["sums"], ["hidden"]),
        make_node("MatMul", ["hidden", "second"], ["y"]),
    ]
    model = make_model(nodes, {"ids": (np.int64, ["batch", 4])}, {"y": (np.float32, ["batch", 4, 8])}, make_weights(0))
    save_model(model, tmp_path / "models" / "m" / "model.onnx")
    return tmp_path / "models"


@pytest.fixture
def server(repository, tmp_path):
    """Files in tmp_path set the double's faults. It makes the exit status non-zero if anything leaks."""
    flags = ["--device=cuda:0", "--precision=fp16", "--log-level=debug"]
    with Server(repository, *flags, env={"DOUBLE_FAULTS": str(tmp_path)}) as running:
        yield running


def test_swaps_under_load_never_mix_snapshots(server):
    snapshots = {"base": make_weights(0), "a": make_weights(1), "b": make_weights(2), "c": make_weights(3)}
    stop, seen = threading.Event(), set()

    def keep_asking(seed):
        random = np.random.default_rng(seed)
        while not stop.is_set():
            seen.add(ask(server, snapshots, random.integers(0, ROWS, (random.integers(1, 4), 4))))

    for name in "abc":
        server.upload("m", name, safetensors_bytes(snapshots[name])).ok()
    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(keep_asking, seed) for seed in range(3)]
        try:
            wait_until(lambda: "recorded a graph" in server.log)
            for name in ["a", "b", "c", "base"] * 2:
                seen.discard(name)
                server.load("m", name).ok()
                wait_until(lambda name=name: name in seen or any(asker.done() for asker in askers))
        finally:
            stop.set()
        for asker in askers:
            asker.result()
    assert "without a CUDA graph" not in server.log


def test_running_out_of_memory_fails_that_load_alone(server, tmp_path):
    snapshots = {"base": make_weights(0), "a": make_weights(1)}
    server.upload("m", "a", safetensors_bytes(snapshots["a"])).ok()
    (tmp_path / "full").touch()
    assert "out of memory" in server.load("m", "a").error
    assert ask(server, snapshots) == "base"
    assert server.answers("/v2/health/ready")
    (tmp_path / "full").unlink()
    server.load("m", "a").ok()
    assert ask(server, snapshots) == "a"


def test_a_sticky_error_fails_health_and_ends_the_process(server, tmp_path):
    ask(server, {"base": make_weights(0)})
    await_tuning(server)  # Otherwise the tuner may be the one to meet the error.
    (tmp_path / "sticky").touch()
    reply = server.try_infer("m", {"ids": IDS})
    assert reply.status >= 500
    assert "illegal memory access" in reply.error
    assert not server.answers("/v2/health/ready")
    assert not server.answers("/v2/health/live")
    assert server.process.wait(30) == 1
    assert "a device has failed" in server.log
    server.kill()


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has NVIDIA's driver")
def test_asking_for_a_gpu_without_a_driver_is_a_clear_error(repository, tmp_path):
    command = [os.environ["HEARTH_WITHOUT_DOUBLE"], "serve", repository, "--device=cuda:0"]
    command += [f"--port={free_port()}", f"--state={tmp_path / 'state'}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "device 'cuda:0': no NVIDIA driver is installed" in result.stderr
