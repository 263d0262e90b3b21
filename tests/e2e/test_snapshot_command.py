"""`hearth snapshot`."""

import json
import os
import pty
import subprocess

import numpy as np
import onnx

from tests.e2e.scaled import WEIGHT, make_repository, model, served, tensors, v2_tensor, weights, write
from tests.harness import free_port, run_hearth, safetensors_bytes
from tests.harness.server import HEARTH


def environment(server):
    return {"HEARTH_URL": server.url, "HEARTH_ADMIN_TOKEN": server.token}


def snapshot(server, *arguments):
    result = run_hearth("snapshot", *arguments, env=environment(server))
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout or "null")


def test_every_action(server, tmp_path):
    file = write(tmp_path / "new.safetensors", weights(3))
    snapshot(server, "upload", "m", "one & two", file)
    assert snapshot(server, "load", "m", "one & two", "--traffic", "0.5", "--version", 1)["canary"]["traffic"] == 0.5
    snapshot(server, "unload", "m", "one & two")
    snapshot(server, "download", "m", "one & two", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == weights(3)
    snapshot(server, "delete", "m", "one & two")
    snapshot(server, "load", "m", "new", file, "--if-live", "base")
    assert served(server) == ("new", 3)
    snapshot(server, "save", "m", "kept", "--format", "oneflow")
    assert {entry["name"] for entry in snapshot(server, "list", "m")["snapshots"]} == {"base", "a", "new", "kept"}
    assert snapshot(server, "rollback", "m")["live"] == snapshot(server, "models")["models"][0]["live"] == "base"
    assert len(snapshot(server, "variables", "m")["variables"]) == 2
    row = write(tmp_path / "row.json", json.dumps(v2_tensor(np.zeros((1, 3)))))
    snapshot(server, "assign", "m", "weight", row, "--slice", "0:1,:", "--if-live", "base")
    assert snapshot(server, "read", "m", "weight", "--slice", ":2")["data"] == [0, 0, 0, *WEIGHT[1]]
    assert snapshot(server, "history", "m")["history"][-1]["action"] == "assign"


def test_folders_and_external_data_go_up_whole(server, tmp_path):
    for name, value in tensors(4).items():
        write(tmp_path / "flow" / name / "out", value.tobytes())
    snapshot(server, "load", "m", "flow", tmp_path / "flow")
    assert served(server) == ("flow", 4)
    onnx.save(model(5), tmp_path / "x.onnx", save_as_external_data=True, location="x.onnx.data", size_threshold=0)
    snapshot(server, "load", "m", "export", tmp_path / "x.onnx")
    assert served(server) == ("export", 5)


def test_an_upload_shows_its_progress_on_a_terminal(server, tmp_path):
    command = [HEARTH, "snapshot", "upload", "m", "up", write(tmp_path / "file", bytes(3 << 20))]
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run(command, env={**os.environ, **environment(server)}, stderr=stderr, check=True, timeout=60)
        stderr.write(b"end\n")
        stderr.flush()
        text = b""
        while b"end" not in text:
            text += shown.read(4096)
    assert b"#] 100%" in text


def test_failures_name_their_cause(server, tmp_path):
    kept = write(tmp_path / "kept", "mine")
    for arguments, words in [
        (["load", "m", "nothing"], "no snapshot 'nothing'"),
        (["load", "m"], "usage"),
        (["rollback", "m", "--traffic", "0"], "does not take"),
        (["promote"], "unknown action"),
        (["upload", "m", "up", tmp_path / "absent"], "absent"),
        (["upload", "m", "a", write(tmp_path / "large", bytes(5 << 20))], "taken"),
        (["download", "m", "a", kept], "exists"),
        (["download", "m", "nothing", tmp_path / "out"], "404"),
        (["models", "--admin-token", "wrong"], "401"),
        (["models", "--url", f"http://127.0.0.1:{free_port()}"], "connect"),
    ]:
        result = run_hearth("snapshot", *arguments, env=environment(server))
        assert result.returncode == 1 and words in result.stderr, result.stderr
    assert kept.read_text() == "mine" and not (tmp_path / "out").exists()


def test_check_needs_no_server(tmp_path):
    folder = make_repository(tmp_path, a=2) / "m"
    for path in [folder, folder / "1", folder / "1/model.onnx"]:
        result = run_hearth("snapshot", "check", path, folder / "1/snapshots/a.safetensors")
        assert result.returncode == 0 and "would load" in result.stdout
    head = write(tmp_path / "head.safetensors", safetensors_bytes({"bias": tensors(2)["bias"]}))
    result = run_hearth("snapshot", "check", folder, head)
    assert result.returncode == 1 and "'weight' is missing" in result.stderr
    run_hearth("snapshot", "check", folder, head, "--over", "base", "--names", "job").check_returncode()


def test_it_says_what_it_has_left_behind(server, tmp_path):
    def run(*arguments):
        return run_hearth("snapshot", *arguments, env=environment(server)).stderr

    file = write(tmp_path / "new.safetensors", weights(3))
    assert "from 0 to 1" in run("load", "m", "new", file, "--traffic", 10)
    assert "was uploaded" in run("load", "m", "new", file, "--traffic", ".1", "--if-live", "a")
    snapshot(server, "upload", "m", "two", file, write(tmp_path / "other", "more"))
    assert "tar archive" in run("download", "m", "two", tmp_path / "two.safetensors")
