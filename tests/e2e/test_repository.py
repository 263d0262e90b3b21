"""Where models are found, and how changes to their folders are followed."""

import shutil
import time

import onnx
import pytest

from tests.e2e.scaled import (
    X,
    index,
    make_repository,
    model,
    refused,
    served,
    tensors,
    wait_for_reason,
    wait_to_serve,
    weights,
    write,
)
from tests.harness import Server, run_hearth, safetensors_bytes, save_model, wait_until

QUICK = ("--poll-seconds", 0.05)


def let_it_look(server):
    """Returns once the server has looked at everything, more than once, since now."""
    name = f"zz-{time.monotonic_ns()}"
    save_model(model(), server.repository / name / "model.onnx")
    wait_to_serve(server, ("base", 1), name)


@pytest.fixture
def server(tmp_path):
    with Server(make_repository(tmp_path, a=2), *QUICK) as running:
        yield running


def make_cache_entry(folder):
    """As huggingface_hub lays one out."""
    entry = folder / "models--someone--tiny"
    save_model(model(3), entry / "blobs/0123")
    write(entry / "refs/main", "abcd")
    write(entry / "snapshots/abcd/config.json", "{}")
    (entry / "snapshots/abcd/1_Pooling").mkdir()
    write(entry / "snapshots/abcd/onnx/model_quantized.onnx", "not this one")
    (entry / "snapshots/abcd/onnx/model.onnx").symlink_to("../../../blobs/0123")
    return entry


def test_layouts(tmp_path):
    root = tmp_path / "models"
    files = ["flat/model.onnx", "hub/onnx/model.onnx", "named/1/net.onnx", "nested/1/model.onnx/model.onnx"]
    for file in [*files, "with space é/model.onnx", "../elsewhere/1/model.onnx"]:
        save_model(model(3), root / file)
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    make_cache_entry(root)
    with Server(root) as server:
        for name in ["flat", "hub", "named", "nested", "with%20space%20%C3%A9", "linked", "tiny"]:
            assert served(server, f"{name}/versions/1") == ("base", 3)
        assert "passing over" not in server.log


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model.onnx", "7/model.onnx"])
def test_a_folder_that_is_itself_one_model(tmp_path, file):
    folder = save_model(model(3), tmp_path / "tiny" / file).parent
    write((tmp_path / "tiny" if "onnx/" in file else folder) / "snapshots/a/model.onnx", model(4).SerializeToString())
    with Server(f"{tmp_path}/tiny/") as server:
        assert [entry["name"] for entry in server.index()] == ["tiny"]
        server.load("tiny", "a").ok()
        assert served(server, "tiny") == ("a", 4)


@pytest.mark.parametrize("within", [".", "snapshots/abcd"])
def test_a_cache_entry_is_one_model(tmp_path, within):
    with Server(make_cache_entry(tmp_path) / within) as server:
        assert served(server, "tiny") == ("base", 3)


def test_odd_names_are_passed_over_with_one_warning_each(tmp_path):
    root = tmp_path / "models"
    odd = [f"m/{name}" for name in ["01", "-1", "2abc", "model", "9" * 30]] + ["m "]
    for name in [*odd, "m/.tmp", "padded/00000123"]:
        save_model(model(99), root / name / "model.onnx")
    for version in [9, 10]:
        save_model(model(version), root / f"m/{version}/model.onnx")
    for name in ["empty", "lost+found"]:
        (root / name).mkdir()
    with Server(root, *QUICK) as server:
        assert set(index(server)) == {"m/9", "m/10"}
        assert served(server) == ("base", 10)
        let_it_look(server)
        for name in [*odd, "empty", "lost+found"]:
            assert server.log.count(f"passing over '{root / name}'") == 1
        assert server.log.count("padded': its version folders have leading zeros") == 1
        assert server.log.count("model 'm' version 10 serves") == 1


def test_foreign_formats_are_named_and_the_others_serve(tmp_path):
    root = make_repository(tmp_path)
    expected = {
        "tf/1/saved_model.pb": "tf2onnx",
        "torch/1/model.pt": "torch.onnx.export",
        "hub/pytorch_model.bin": "optimum-cli",
        "flow/1/model/model.mlir": "OneFlow",
        "corrupt/1/model.onnx": "model.onnx",
    }
    for file in expected:
        write(root / file, "not a model")
    (root / "tf/1/variables").mkdir()
    with Server(root, wait="live") as server:
        for file, words in expected.items():
            name = file.split("/")[0]
            assert wait_for_reason(server, f"{name}/1", words)["state"] == "UNAVAILABLE"
            refused(server.try_infer(name, X), 503, words)
        wait_to_serve(server, ("base", 1))
        assert not server.answers("/v2/health/ready")
        assert [entry["name"] for entry in server.post("/v2/repository/index", {"ready": True}).json()] == ["m"]
    with Server(root, "--strict-readiness=false") as server:
        assert served(server) == ("base", 1)


def test_a_missing_repository_is_an_error(tmp_path):
    result = run_hearth("serve", tmp_path / "nothing", "--port", 0, "--state", tmp_path / "state")
    assert result.returncode == 1 and "nothing" in result.stderr
    result = run_hearth(
        "serve", save_model(model(), tmp_path / "model.onnx"), "--port", 0, "--state", tmp_path / "state"
    )
    assert result.returncode == 1 and "name the folder" in result.stderr


def test_a_half_copied_version_never_displaces_a_working_one(server, tmp_path):
    onnx.save(model(5), tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    folder, data = server.repository / "m/2", (tmp_path / "data").read_bytes()
    write(folder / "model.onnx", (tmp_path / "model.onnx").read_bytes())
    first = wait_for_reason(server, "m/2", "data")["reason"]
    assert served(server) == ("base", 1)
    write(folder / "data", data[:-4])
    wait_until(lambda: index(server)["m/2"].get("reason", first) != first)
    let_it_look(server)
    assert served(server) == ("base", 1)
    assert server.log.count("version 2 is unavailable") == 2
    assert server.answers("/v2/health/ready")
    write(folder / "data", data)
    wait_to_serve(server, ("base", 5))
    assert served(server, "m/versions/1") == ("base", 1)

    shutil.rmtree(server.repository / "m/1")
    wait_until(lambda: "m/1" not in index(server))


def test_a_broken_model_is_tried_again_once_it_is_repaired(tmp_path):
    file = write(tmp_path / "models/m/1/model.onnx", "broken")
    with Server(tmp_path / "models", *QUICK, wait="live") as server:
        wait_for_reason(server, "m/1", "model.onnx")
        save_model(model(4), file)
        wait_to_serve(server, ("base", 4))
        let_it_look(server)
        assert server.answers("/v2/health/ready")


def test_changing_or_deleting_loaded_files_disturbs_nothing(server):
    server.load("m", "a").ok()
    write(server.repository / "m/1/model.onnx", model(7).SerializeToString())
    write(server.repository / "m/1/snapshots/a.safetensors", b"")
    let_it_look(server)
    assert served(server) == ("a", 2)
    shutil.rmtree(server.repository / "m")
    let_it_look(server)
    assert served(server) == ("a", 2)
    server.rollback("m").ok()
    assert served(server) == ("base", 1)
    server.upload("m", "up", weights(5)).ok()
    server.load("m", "up").ok()


def test_settings_are_watched(server):
    settings = server.repository / "m/model.yaml"
    save_model(model(5), server.repository / "m/2/model.onnx")
    wait_to_serve(server, ("base", 5))
    write(settings, "version: 1\n")
    wait_to_serve(server, ("base", 1))
    write(settings, "version: 1\nversoin: 2\n")
    assert wait_for_reason(server, "m/1", "versoin")["state"] == "READY"
    write(settings, "version: 3\n")
    wait_for_reason(server, "m/1", "pins version 3")
    assert served(server) == ("base", 1)
    settings.unlink()
    wait_to_serve(server, ("base", 5))


def test_versions_with_the_same_weights_share_them(server):
    def memory():
        return server.admin("GET", "/admin/models").ok().json()["memory"]["host"]

    before = memory()
    shutil.copytree(server.repository / "m/1", server.repository / "m/2")
    wait_to_serve(server, ("base", 1), "m/versions/2")
    assert memory() == before


def test_a_checkpoint_that_arrives_late_and_slowly_is_learnt(server):
    def checkpoint(scale):
        return safetensors_bytes({"fc.weight": tensors(scale)["weight"].T, "fc.bias": tensors(scale)["bias"]})

    server.upload("m", "tuned", checkpoint(6)).ok()
    write(server.repository / "m/1/model.safetensors", checkpoint(1)[:-8])
    let_it_look(server)
    refused(server.load("m", "tuned"), 400)
    write(server.repository / "m/1/model.safetensors", checkpoint(1))
    wait_until(lambda: server.load("m", "tuned").status == 200)
    assert served(server) == ("tuned", 6)


def test_another_file_does_not_stand_in_for_a_deleted_one(server):
    save_model(model(8), server.repository / "m/1/model_quantized.onnx")
    (server.repository / "m/1/model.onnx").unlink()
    let_it_look(server)
    assert served(server) == ("base", 1)
