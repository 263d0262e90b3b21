"""Runs containers with buildah and chroot, which needs no engine. They share this machine's network."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RUN = ["buildah", "run", "--isolation", "chroot"]


def buildah(*arguments: object) -> str:
    return subprocess.run(
        ["buildah", *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def debian_image(suite: str) -> str:
    """Uses debian:SUITE-slim if it has been pulled. Otherwise makes its like from the archive, with no registry."""
    name = f"debian:{suite}-slim"
    if (
        subprocess.run(["buildah", "inspect", "--type", "image", name], capture_output=True, check=False).returncode
        == 0
    ):
        return name
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "base.tar")
        slim = [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "man", "locale", "info")]
        slim.append('--aptopt=Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache ""; Acquire::Languages "none"')
        slim.append("--hook-dir=/usr/share/mmdebstrap/hooks/maybe-merged-usr")
        # Behind a proxy, pip must trust what this machine does.
        slim.append("--customize-hook=copy-in /usr/local/share/ca-certificates /usr/local/share")
        subprocess.run(["mmdebstrap", "--quiet", "--variant=minbase", *slim, suite, archive], check=True)
        with container("scratch") as empty:
            buildah("add", empty, archive, "/")
            buildah("config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", empty)
            buildah("commit", "--quiet", empty, name)
    return name


@contextmanager
def container(image: str) -> Iterator[str]:
    name = buildah("from", "--pull-never", image)
    try:
        yield name
    finally:
        buildah("rm", name)


def server_under(pid: int) -> int | None:
    """The `hearth` process among the descendants of `pid`."""
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            found = child if Path(f"/proc/{child}/comm").read_text() == "hearth\n" else server_under(child)
            if found:
                return found
    return None
