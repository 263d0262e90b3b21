"""Builds each image, serves from it, swaps, restarts and finds the swap still live."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.deploy.containers import RUN, buildah, container, debian_image, server_under
from tests.deploy.example import check_swap, connect, read_digit
from tests.harness import ROOT, TOKEN, free_port


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def image(request):
    name = f"localhost/hearth:{request.param}"
    options = ["--isolation", "chroot", "--pull-never", "--layers", "--format", "docker", "--target", request.param]
    buildah(
        "build",
        *options,
        "--build-arg",
        f"BASE={debian_image('bookworm')}",
        "-f",
        ROOT / "docker/Dockerfile",
        "-t",
        name,
        ROOT,
    )
    return name


def configuration(image):
    return json.loads(buildah("inspect", "--type", "image", image))["Docker"]["config"]


@contextmanager
def running(image, state, *options):
    """Starts it as an engine would, and ends by checking that it drains on SIGTERM."""
    config, port = configuration(image), free_port()
    with container(image) as name:
        buildah("config", "--volume", "/state-", name)  # buildah would mount its own over ours
        root = buildah("mount", name)
        command = [
            *RUN,
            "-v",
            f"{state}:/state",
            *options,
            "-e",
            f"HEARTH_PORT={port}",
            "-e",
            f"HEARTH_ADMIN_TOKEN={TOKEN}",
            name,
            "--",
        ]
        health = [*command, *config["Healthcheck"]["Test"][1:]]
        assert subprocess.run(health, check=False).returncode == 1
        started = state / "started"
        started.touch()
        log = state / "log"
        with log.open("wb") as output:
            process = subprocess.Popen([*command, *config["Entrypoint"], *config["Cmd"]], stderr=output)
        try:
            client = connect(port, process)
            assert subprocess.run(health, check=False).returncode == 0
            assert Path(f"/proc/{server_under(process.pid)}").stat().st_uid == 10001
            yield client, log.read_text()
        finally:
            if server := server_under(process.pid):
                os.kill(server, signal.SIGTERM)
            status = process.wait(30)
        assert status == 0
        assert subprocess.check_output(["find", root, "-xdev", "-uid", "10001", "-newer", started], text=True) == ""


@pytest.fixture
def state(tmp_path):
    os.chown(tmp_path, 10001, 0)
    return tmp_path


def test_a_swap_outlives_the_container(image, state):
    # With no driver, the plug-in is loaded only if it is named.
    with running(image, state, "-e", "HEARTH_CUDA_PLUGIN=/usr/lib/hearth/hearth-cuda.so") as (client, log):
        assert "0.0.0.0" in log
        # The CUDA image must find all its libraries, and get as far as asking for a driver.
        assert ("cannot load the CUDA plug-in" in log) == image.endswith("cpu")
        check_swap(client)
    with running(image, state, "-v", f"{ROOT / 'models'}:/models:ro") as (client, _):
        assert read_digit(client) == ("trained-longer", 8)


def test_the_image_is_small(image):
    layers = json.loads(json.loads(buildah("inspect", "--type", "image", image))["Manifest"])["layers"]
    megabytes = sum(layer["size"] for layer in layers) / 1e6
    print(f"{image}: {megabytes:.0f} MB, unpacked")
    assert megabytes < (200 if image.endswith("cpu") else 2000)
