"""A model whose answers tell which weights made them: with weights of scale k, y = k * (x @ WEIGHT + 1), exactly."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tests.harness import Server, linear_model, make_model, safetensors_bytes, save_model, wait_until

WEIGHT = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
X = {"x": np.array([[1, 2, 3, 4]], np.float32)}
UNIT = X["x"] @ WEIGHT + 1


def tensors(scale):
    return {"weight": WEIGHT * scale, "bias": np.full(3, scale, np.float32)}


def weights(scale) -> bytes:
    return safetensors_bytes(tensors(scale))


def model(scale=1):
    return linear_model(**tensors(scale))


def negated_model(scale=1):
    """Another graph, with the same variables and signature."""
    nodes = [
        helper.make_node("MatMul", ["x", "weight"], ["xw"]),
        helper.make_node("Add", ["xw", "bias"], ["sum"]),
        helper.make_node("Neg", ["sum"], ["y"]),
    ]
    return make_model(nodes, {"x": (np.float32, ["batch", 4])}, {"y": (np.float32, ["batch", 3])}, tensors(scale))


def table_model(table):
    node = helper.make_node("Gather", ["table", "ids"], ["rows"])
    outputs = {"rows": (np.float32, ["batch", table.shape[1]])}
    return make_model([node], {"ids": (np.int64, ["batch"])}, outputs, {"table": table})


def write(path: Path, content: bytes | str) -> Path:
    """In place, as a careless user would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_repository(folder: Path, **snapshots) -> Path:
    """Holds the model `m`, with snapshots of the given names and scales."""
    root = folder / "models"
    save_model(model(), root / "m/1/model.onnx")
    for name, scale in snapshots.items():
        write(root / f"m/1/snapshots/{name}.safetensors", weights(scale))
    return root


def scale_of(result) -> int:
    """Fails for a reply that mixes two snapshots."""
    scale = round(float(result["y"][0, 0] / UNIT[0, 0]))
    np.testing.assert_array_equal(result["y"], UNIT * scale)
    return scale


def served(server: Server, name="m", **options) -> tuple[str, int]:
    result = server.infer(name, X, **options)
    return result.snapshot, scale_of(result)


def wait_to_serve(server: Server, expected: tuple[str, int], name="m") -> None:
    wait_until(lambda: server.try_infer(name, X).status == 200 and served(server, name) == expected)


def push(server: Server, name: str, scale, **options):
    server.upload("m", name, weights(scale)).ok()
    return server.load("m", name, **options).ok().json()


def listing(server: Server, name="m") -> dict[str, dict]:
    return {entry["name"]: entry for entry in server.admin("GET", f"{name}/snapshots").ok().json()["snapshots"]}


def resident(server: Server, name="m") -> set[str]:
    return {snapshot for snapshot, entry in listing(server, name).items() if entry["resident"]}


def index(server: Server) -> dict[str, dict]:
    """By "model/version", or by "model" for one that has none."""
    return {"/".join(filter(None, [entry["name"], entry.get("version")])): entry for entry in server.index()}


def wait_for_reason(server: Server, key: str, text: str) -> dict:
    wait_until(lambda: text in index(server).get(key, {}).get("reason", ""))
    return index(server)[key]


def refused(reply, status: int, *words: str) -> None:
    assert reply.status == status, reply.body
    for word in words:
        assert word in reply.error, reply.error


def v2_tensor(array) -> dict:
    return {"datatype": "FP32", "shape": list(array.shape), "data": array.ravel().tolist()}


def multipart(files: dict[str, bytes]) -> tuple[bytes, dict[str, str]]:
    head = '--fence-1\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    parts = [head.format(name).encode() + content + b"\r\n" for name, content in files.items()]
    return b"".join(parts) + b"--fence-1--\r\n", {"Content-Type": "multipart/form-data; boundary=fence-1"}


def bytes_under(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextmanager
def clients(count: int, step: Callable[[int], None]) -> Iterator[list[BaseException]]:
    """Calls `step` over and over on each of `count` threads, and raises the first failure at the end.
    It yields the failures so far."""
    stop, failures, rounds = threading.Event(), [], [0] * count

    def run(number):
        try:
            while not stop.is_set():
                step(number)
                rounds[number] += 1
        except BaseException as failure:
            failures.append(failure)

    threads = [threading.Thread(target=run, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: all(rounds) or failures, timeout=240)
        yield failures
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]


def seeing_cgroup(folder, files):
    """A launcher whose process alone sees these files in place of its cgroup."""
    for name, text in files.items():
        write(folder / "cgroup" / name, text + "\n")
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    container = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder / "cgroup"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")
    return container
