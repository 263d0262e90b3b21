"""The whole server on a GPU that fails. $HEARTH is linked to the double; $HEARTH_WITHOUT_DOUBLE is the real one."""

import os
import subprocess

import pytest

from tests.gpu.lookup import IDS, ask, make_weights, save_lookup
from tests.gpu.machine import await_tuning, serve
from tests.harness import free_port, safetensors_bytes


@pytest.fixture
def repository(tmp_path):
    return save_lookup(tmp_path / "models", make_weights(0))


@pytest.fixture
def server(repository, tmp_path, monkeypatch):
    """Files in tmp_path set the double's faults. It makes the exit status non-zero if anything leaks."""
    monkeypatch.setenv("DOUBLE_FAULTS", str(tmp_path))
    with serve(repository, "fp16") as running:
        yield running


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
