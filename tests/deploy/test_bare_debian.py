"""The README's two commands, in a clone of what is committed, on a system that has only git and make."""

import os
import signal
import subprocess

import pytest

from tests.deploy.containers import RUN, container, debian_image, server_under
from tests.deploy.example import check_swap, connect
from tests.harness import ROOT, TOKEN, free_port

PREPARE = """
apt-get update -qq && apt-get install -qq --no-install-recommends git make sudo && rm -r /var/lib/apt/lists/*
useradd --create-home user && echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
git config --system safe.directory '*'
"""


@pytest.fixture(scope="module", params=["bookworm-root", "bookworm-user", "trixie-root", "trixie-user"])
def shell(request):
    suite, user = request.param.split("-")
    with container(debian_image(suite)) as name:
        subprocess.run([*RUN, name, "--", "sh", "-ec", PREPARE], check=True)
        as_user = [*RUN, "-v", f"{ROOT}:/origin:ro", name, "--", "su", "--login", user, "-c"]
        subprocess.run([*as_user, "git clone --quiet file:///origin hearth"], check=True)
        yield as_user


def test_make_run(shell):
    port = free_port()
    process = subprocess.Popen([*shell, f"cd hearth && HEARTH_PORT={port} HEARTH_ADMIN_TOKEN={TOKEN} make run"])
    try:
        check_swap(connect(port, process, timeout=1800))
    finally:
        if server := server_under(process.pid):
            os.kill(server, signal.SIGTERM)
        status = process.wait(30)
    assert status == 0


def test_make_test(shell):
    assert subprocess.run([*shell, "cd hearth && make test"], check=False).returncode == 0
