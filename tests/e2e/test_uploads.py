"""Uploading, saving, downloading, deleting and pruning."""

import io
import json
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from urllib.parse import quote

import numpy as np
import onnx
import pytest
import safetensors.numpy

from tests.e2e.scaled import listing, make_repository, model, multipart, push, refused, served, tensors, weights, write
from tests.harness import Server, safetensors_bytes, wait_until


def upload_files(server, name, files):
    return server.admin("PUT", f"m/snapshots/{name}", *multipart(files))


def staged(server):
    return list(server.state.glob("staging/*/content"))


@pytest.mark.parametrize("content", [weights(3), model(3).SerializeToString()], ids=["safetensors", "onnx"])
def test_one_file_comes_back_as_it_went(server, content):
    before = sorted(server.repository.rglob("*"))
    assert server.upload("m", "up", content).ok().json()["bytes"] == len(content)
    assert served(server) == ("base", 1)
    server.load("m", "up").ok()
    assert served(server) == ("up", 3)
    assert server.admin("GET", "m/snapshots/up/file").ok().body == content
    assert listing(server)["up"]["source"] == "upload"
    assert sorted(server.repository.rglob("*")) == before


def test_onnx_with_external_data(server, tmp_path):
    onnx.save(model(3), tmp_path / "x.onnx", save_as_external_data=True, location="x.onnx.data", size_threshold=0)
    upload_files(server, "up", {name: (tmp_path / name).read_bytes() for name in ["x.onnx", "x.onnx.data"]}).ok()
    server.load("m", "up").ok()
    assert served(server) == ("up", 3)


def test_shards_go_up_as_parts_and_come_down_as_an_archive(server):
    files = {f"{name * 30}.safetensors": safetensors_bytes({name: value}) for name, value in tensors(4).items()}
    places = dict(zip(tensors(4), files, strict=True))
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    upload_files(server, "up", files).ok()
    server.load("m", "up").ok()
    assert served(server) == ("up", 4)
    with tarfile.open(fileobj=io.BytesIO(server.admin("GET", "m/snapshots/up/file").ok().body)) as archive:
        assert {entry.name: archive.extractfile(entry).read() for entry in archive} == files


def test_oneflow_folders(server):
    upload_files(server, "up", {f"{name}/out": value.tobytes() for name, value in tensors(5).items()}).ok()
    server.load("m", "up").ok()
    assert served(server) == ("up", 5)


def test_an_upload_is_not_held_in_memory(server, tmp_path):
    size = 100 << 20
    with (tmp_path / "large").open("wb") as file:
        file.truncate(size)

    def peak():
        with open(f"/proc/{server.process.pid}/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))

    before = peak()
    assert server.upload("m", "large", tmp_path / "large").ok().json()["bytes"] == size
    assert peak() - before < size / 2


@pytest.mark.parametrize("form", ["safetensors", "oneflow"])
def test_what_is_saved_loads_again(server, form):
    server.load("m", "a").ok()
    server.admin("POST", "m/snapshots/kept/save", {"format": form}).ok()
    server.rollback("m").ok()
    server.load("m", "kept").ok()
    assert served(server) == ("kept", 2)
    refused(server.admin("POST", "m/snapshots/kept/save"), 409, "taken")
    refused(server.admin("POST", "m/snapshots/other/save", {"format": "pickle"}), 400, "pickle")


def test_base_downloads_as_safetensors(server):
    found = safetensors.numpy.load(server.admin("GET", "m/snapshots/base/file").ok().body)
    np.testing.assert_equal(found, tensors(1))
    refused(server.admin("GET", "m/snapshots/nothing/file"), 404, "nothing")
    assert not staged(server)


def test_a_taken_name_is_refused(server):
    server.upload("m", "up", weights(3)).ok()
    for name in ["up", "a", "base"]:
        refused(server.upload("m", name, weights(4)), 409, "taken")
    refused(server.upload("m", "empty", b""), 400, "empty")
    refused(server.upload("other", "up", weights(4)), 404, "other")


def test_a_broken_upload_leaves_nothing(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"PUT /admin/models/m/snapshots/up HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {server.token}\r\n"
        connection.sendall(f"{head}Content-Length: 9000000\r\n\r\n".encode() + bytes(3_000_000))
        wait_until(lambda: staged(server))
        assert "up" not in listing(server)
    wait_until(lambda: not staged(server))
    body, headers = multipart({"model.safetensors": weights(3)})
    refused(server.admin("PUT", "m/snapshots/up", body[:-20], headers), 400, "multipart")
    assert "up" not in listing(server)
    push(server, "up", 3)


def test_no_name_leads_out_of_its_folder(server, tmp_path):
    marker = write(tmp_path / "marker.safetensors", weights(9))
    for name in ["../../../../marker", str(tmp_path / "marker"), "..", ".hidden", "a\nb", "a\\b", "x" * 300]:
        path = f"m/snapshots/{quote(name, safe='').replace('.', '%2e')}"
        for method, tail in [("PUT", ""), ("DELETE", ""), ("GET", "/file")] + [
            ("POST", f"/{verb}") for verb in ["load", "unload", "save"]
        ]:
            refused(server.admin(method, path + tail, weights(3) if method == "PUT" else None), 400, "name")
        refused(server.load(quote(name, safe=""), "a"), 404)
    for name in ["../escaped", str(tmp_path / "escaped"), "a/../../escaped", "a//b"]:
        refused(upload_files(server, "up", {name: weights(3)}), 400, "name")
    assert not list(tmp_path.rglob("escaped")) and not list(server.state.rglob("escaped"))
    assert marker.read_bytes() == weights(9)
    assert served(server) == ("base", 1)


def test_delete(server):
    push(server, "one", 3)
    server.upload("m", "head", safetensors_bytes({"bias": tensors(3)["bias"]})).ok()
    refused(server.admin("DELETE", "m/snapshots/one"), 409, "live")
    server.load("m", "head", over="one", names="job").ok()
    refused(server.admin("DELETE", "m/snapshots/one"), 409, "'head' depends")
    server.load("m", "a").ok()
    for name in ["head", "one"]:
        server.admin("DELETE", f"m/snapshots/{name}").ok()
        refused(server.admin("DELETE", f"m/snapshots/{name}"), 404)
    assert set(listing(server)) == {"base", "a"}
    assert server.rollback("m").ok().json()["live"] == "base"
    push(server, "one", 6)
    assert served(server) == ("one", 6)


def test_keep_prunes_only_what_nothing_needs(tmp_path):
    repository = make_repository(tmp_path, a=2)
    write(repository / "m/model.yaml", "keep: {disk: 3}\n")
    with Server(repository) as server:
        push(server, "pinned", 50, traffic=0)
        for hour in range(10):
            push(server, f"hour-{hour}", hour + 10)
        assert set(listing(server)) == {"base", "a", "pinned", "hour-7", "hour-8", "hour-9"}
        assert [server.rollback("m").ok().json()["live"] for _ in range(3)] == ["hour-8", "hour-7", "base"]


def test_a_download_whose_folder_goes_is_whole_or_refused(server):
    """As when it is deleted meanwhile."""
    folder, names = server.repository / "m/1/snapshots/many", {f"part-{number}" for number in range(2000)}
    for name in names:
        write(folder / name, "x")
    with ThreadPoolExecutor() as pool:
        download = pool.submit(server.admin, "GET", "m/snapshots/many/file")
        wait_until(lambda: download.done() or glob(f"{server.state}/staging/*/content/copy"), interval=0)
        folder.rename(folder.with_name(".gone"))
    if download.result().status != 404:
        with tarfile.open(fileobj=io.BytesIO(download.result().ok().body)) as archive:
            assert set(archive.getnames()) == names
