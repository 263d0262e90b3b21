"""Triton's repository extension, control modes and version policies, through its own client."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from tritonclient.http import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.e2e.scaled import X, index, make_repository, model, refused, served, wait_for_reason, wait_to_serve, write
from tests.harness import Server, run_hearth, save_model, wait_until

EXPLICIT = ("--model-control-mode", "explicit")
CONFIG = json.dumps({"backend": "onnxruntime"})


@pytest.fixture
def repository(tmp_path):
    root = make_repository(tmp_path, a=2)
    save_model(model(5), root / "other/1/model.onnx")
    return root


def call(server, verb, name, **options):
    with InferenceServerClient(server.address) as client:
        getattr(client, f"{verb}_model")(name, headers={"Authorization": f"Bearer {server.token}"}, **options)


def test_explicit_mode(repository):
    with Server(repository, *EXPLICIT, "--load-model", "other") as server:
        assert server.index() == [{"name": "m"}, {"name": "other", "version": "1", "state": "READY"}]
        refused(server.try_infer("m", X), 503, "not loaded")
        call(server, "load", "m")
        assert served(server) == ("base", 1)
        call(server, "unload", "other")
        assert index(server)["other/1"] == {
            "name": "other",
            "version": "1",
            "state": "UNAVAILABLE",
            "reason": "unloaded",
        }
        assert server.answers("/v2/health/ready")
        save_model(model(6), repository / "new/1/model.onnx")
        call(server, "load", "new")
        assert served(server, "new") == ("base", 6)
        with pytest.raises(InferenceServerException, match="nothing"):
            call(server, "load", "nothing")
    with Server(repository, *EXPLICIT, "--load-model", "*") as server:
        assert {entry["state"] for entry in server.index()} == {"READY"}
    result = run_hearth("serve", repository, "--port", 0, *EXPLICIT, "--load-model", "nothing")
    assert result.returncode == 1 and "nothing" in result.stderr


def test_a_reload_takes_what_is_on_disk_and_a_failed_one_keeps_the_old(repository):
    with Server(repository) as server:
        save_model(model(7), repository / "m/1/model.onnx")
        call(server, "load", "m")
        assert served(server) == ("base", 7)
        write(repository / "m/1/model.onnx", "broken")
        with pytest.raises(InferenceServerException, match=r"model\.onnx"):
            call(server, "load", "m")
        assert served(server) == ("base", 7)


def test_an_unload_lasts_and_keeps_what_was_live(repository):
    with Server(repository) as server:
        server.load("m", "a").ok()
        call(server, "unload", "m")
        server.restart(kill=True)
        refused(server.try_infer("m", X), 503, "unloaded")
        call(server, "load", "m")
        server.restart(kill=True)
        assert served(server) == ("a", 2)


def test_overrides(repository):
    with Server(repository) as server:
        call(server, "load", "m", config=json.dumps({"max_batch_size": 3}))
        with pytest.raises(InferenceServerException):
            call(server, "load", "m", config="{")
        for name in ["other", "sent"]:
            call(server, "load", name, config=CONFIG, files={"file:4/model.onnx": model(8).SerializeToString()})
        with pytest.raises(InferenceServerException):
            call(server, "load", "sent", config=CONFIG, files={"file:4/model.onnx": b"broken"})
        server.restart(kill=True)
        wait_to_serve(server, ("base", 8), "sent")
        assert server.get("/v2/models/m/config").json()["max_batch_size"] == 3
        assert set(index(server)) == {"m/1", "other/4", "sent/4"}
        call(server, "unload", "sent")
        call(server, "load", "other")
        assert set(index(server)) == {"m/1", "other/1"}
        assert not list(server.state.rglob("*.onnx"))


def test_replicas_that_load_files_at_once_keep_those_of_the_last(repository, tmp_path):
    def send(server, scale):
        call(server, "load", "sent", config=CONFIG, files={"file:1/model.onnx": model(scale).SerializeToString()})

    state = tmp_path / "state"
    with Server(repository, state=state) as one, Server(repository, state=state) as two, ThreadPoolExecutor() as pool:
        for _ in range(20):
            list(pool.map(send, [one, two], [7, 8]))
            folder = json.loads((state / "controls/sent").read_text())["files"]
            assert list(state.rglob("*.onnx")) == [state / "overrides/sent" / folder / "1/model.onnx"]
        call(one, "unload", "sent")
        wait_until(lambda: two.try_infer("sent", X).status == 404)


def test_bad_loads(repository, tmp_path):
    save_model(model(9), tmp_path / "marker/1/model.onnx")
    with Server(repository) as server:
        for name in ["..%2Fmarker", "%2e%2e", "%20"]:
            refused(server.admin("POST", f"/v2/repository/models/{name}/load"), 400, "name")
        for parameters, words in [
            ({"config": CONFIG, "file:../escaped": "AAAA"}, "escaped"),
            ({"config": CONFIG, "file:1/model.onnx": "@@@"}, "base64"),
            ({"file:1/model.onnx": "AAAA"}, "config"),
            ({"config": json.dumps({"default_model_filename": "../../../marker/1/model.onnx"})}, "default_model"),
            ({"colour": "red"}, "colour"),
        ]:
            refused(server.admin("POST", "/v2/repository/models/m/load", {"parameters": parameters}), 400, words)
        assert not list(server.state.rglob("escaped"))
        assert served(server) == ("base", 1)


def test_mode_none_refuses_changes(repository):
    with Server(repository, "--model-control-mode", "none") as server:
        refused(server.admin("POST", "/v2/repository/models/m/unload"), 400, "model-control-mode")
        server.load("m", "a").ok()


def test_poll_mode_follows_changed_and_removed_files(repository):
    with Server(repository, "--model-control-mode", "poll", "--poll-seconds", 0.05) as server:
        save_model(model(7), repository / "m/1/model.onnx")
        shutil.rmtree(repository / "other")
        wait_to_serve(server, ("base", 7))
        wait_until(lambda: set(index(server)) == {"m/1"})
        assert server.answers("/v2/health/ready")


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", {3}),
        ("latest { num_versions: 2 }", {2, 3}),
        ("all { }", {1, 2, 3}),
        ("specific { versions: [1, 2] }", {1, 2}),
    ],
)
def test_version_policy(tmp_path, policy, expected):
    for version in [1, 2, 3]:
        save_model(model(version), tmp_path / f"models/m/{version}/net.onnx")
        write(tmp_path / f"models/m/{version}/decoy.onnx", "")
    text = 'default_model_filename: "net.onnx"\n' + (f"version_policy {{ {policy} }}" if policy else "")
    write(tmp_path / "models/m/config.pbtxt", text)
    with Server(tmp_path / "models") as server:
        assert set(index(server)) == {f"m/{version}" for version in expected}
        assert served(server) == ("base", max(expected))


def test_the_latest_version_leaves_only_for_one_that_works(repository):
    write(repository / "m/config.pbtxt", 'name: "m"')
    with Server(repository, "--poll-seconds", 0.05) as server:
        write(repository / "m/2/model.onnx", "broken")
        wait_for_reason(server, "m/2", "model.onnx")
        assert served(server) == ("base", 1)
        save_model(model(2), repository / "m/2/model.onnx")
        wait_until(lambda: "m/1" not in index(server))
        assert served(server) == ("base", 2)
