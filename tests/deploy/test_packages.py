"""Each package, unpacked outside the checkout, serves a model and finds its CUDA plug-in."""

import subprocess

import pytest

from tests.deploy.example import check_swap, connect
from tests.harness import ROOT, TOKEN, free_port


def make(*arguments):
    subprocess.run(["make", "-s", "-C", ROOT, *arguments], check=True)


@pytest.fixture(scope="module", params=["install", "tarball", "deb"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    package = tmp_path_factory.mktemp("package") / "hearth"
    if request.param == "install":
        make("install", f"DESTDIR={folder}", "PREFIX=/opt/here")
        return folder / "opt/here"
    if request.param == "tarball":
        make("tarball", f"TARBALL={package}")
        subprocess.run(["tar", "-xzf", package, "-C", folder], check=True)
        libraries = subprocess.check_output(["ldd", folder / "hearth/lib/hearth/hearth"], text=True)
        assert all(
            f"{folder}/hearth/lib/hearth/{name}" in libraries for name in ("libdnnl", "libmicrohttpd", "libnettle")
        )
        return folder / "hearth"
    make("deb", f"DEB={package}")
    assert "libmicrohttpd" in subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    return folder / "usr"


def test_it_serves(prefix, tmp_path):
    port, program = free_port(), prefix / "bin/hearth"
    command = [program, "serve", prefix / "share/hearth/models", "--port", str(port), "--state", tmp_path]
    with subprocess.Popen(command, cwd="/", env={"HEARTH_ADMIN_TOKEN": TOKEN}, stderr=subprocess.PIPE) as process:
        try:
            check_swap(connect(port, process))
            assert subprocess.run([program, "health", "--port", str(port)], check=False).returncode == 0
        finally:
            process.terminate()
        log = process.communicate()[1].decode()
    assert ("cannot load the CUDA plug-in" in log) != (ROOT / "build/hearth-cuda.so").exists()


def test_the_manual_page_has_every_command(prefix):
    page = subprocess.run(
        ["man", "--warnings", "-l", prefix / "share/man/man1/hearth.1"], capture_output=True, text=True, check=True
    )
    usage = subprocess.check_output([prefix / "bin/hearth", "--help"], text=True)
    commands = [line.split()[0] for line in usage.splitlines() if line.startswith("  ")]
    assert not page.stderr
    assert commands
    assert all(f"\n       {command}" in page.stdout for command in commands)
    assert "@" not in page.stdout + (prefix / "lib/systemd/system/hearth.service").read_text()
