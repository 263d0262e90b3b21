"""The state folder: crashes, full disks, lost files and replicas."""

import http.client
import json
import random
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.scaled import (
    X,
    bytes_under,
    clients,
    index,
    listing,
    make_repository,
    model,
    negated_model,
    push,
    refused,
    resident,
    served,
    v2_tensor,
    wait_for_reason,
    wait_to_serve,
    weights,
    write,
)
from tests.harness import Server, save_model, wait_until


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path, a=2, b=3)


def test_everything_resident_comes_back(repository):
    with Server(repository) as server:
        push(server, "old", 4)
        push(server, "new", 5)
        server.load("m", "a", traffic=0).ok()
        server.load("m", "b", traffic=0.1).ok()
        before = server.admin("GET", "m/snapshots").json()
        server.restart(kill=True)
        assert server.admin("GET", "m/snapshots").json() == before
        assert resident(server) == {"base", "old", "new", "a", "b"}


class Operator:
    """Makes random changes until the server dies, and remembers what it was told."""

    def __init__(self, server):
        self.server = server
        self.random = random.Random(4)
        self.uploads = {}  # those answered 200, and not yet asked to go
        self.sent = {}  # all that were ever sent
        self.answers = {"base": server.infer("m", X)["y"]}
        self.changes = 0
        self.live = "base"

    def change(self):
        number = len(self.sent) + 10
        kind = self.random.choice(["upload", "load", "load", "assign", "assign", "rollback", "delete", "save"])
        name = self.random.choice(sorted(self.uploads) or ["a"])
        if kind == "upload":
            name = f"up-{number}"
            self.sent[name] = weights(number)
            reply = self.server.upload("m", name, self.sent[name]).ok()
            self.uploads[name] = self.sent[name]
        elif kind == "load":
            reply = self.server.load("m", name).ok()
        elif kind == "assign":
            value = v2_tensor(np.array([self.random.randrange(1000)]))
            reply = self.server.admin("PUT", "m/variables/bias?slice=0:1", value).ok()
        elif kind == "rollback":
            reply = self.server.rollback("m")
        elif kind == "save":
            reply = self.server.admin("POST", f"m/snapshots/saved-{self.changes}/save")
        else:
            self.uploads.pop(name, None)
            reply = self.server.admin("DELETE", f"m/snapshots/{name}")
        assert reply.status in (200, 409), reply.body
        if reply.status == 200:
            self.changes += 1
            self.live = reply.json()["live"]
            self.check_answer()

    def check_answer(self):
        result = self.server.infer("m", X)
        assert result.snapshot == self.live
        np.testing.assert_array_equal(result["y"], self.answers.setdefault(self.live, result["y"]))

    def check_after_restart(self):
        events = self.server.admin("GET", "m/history").ok().json()["history"]
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        # The change that was under way has happened wholly or not at all.
        assert len(events) in (self.changes, self.changes + 1)
        if len(events) > self.changes and events[-1]["action"] in ("load", "assign", "rollback"):
            self.live = events[-1]["snapshot"]
        self.changes = len(events)
        self.check_answer()
        assert "reason" not in index(self.server)["m/1"]
        present = listing(self.server)
        assert set(self.uploads) <= set(present)
        for name in set(self.sent) & set(present):
            assert self.server.admin("GET", f"m/snapshots/{name}/file").ok().body == self.sent[name]
        assert not list(self.server.state.glob("staging/[!.]*"))


def test_what_was_answered_survives_a_kill_at_any_point(repository):
    delays = random.Random(9)
    with Server(repository) as server:
        operator = Operator(server)
        for _ in range(25):
            killer = threading.Timer(delays.uniform(0, 0.08), server.process.kill)
            killer.start()
            with pytest.raises((ConnectionError, http.client.HTTPException)):
                while True:
                    operator.change()
            killer.join()
            server.restart(kill=True)
            operator.check_after_restart()
        assert operator.changes > 0


@pytest.mark.parametrize("damage", ["gone", "changed"])
def test_other_weights_are_never_served_in_silence(repository, damage):
    shutil.copytree(repository / "m/1", repository / "m/2")
    with Server(repository) as server:
        server.load("m", "a").ok()
        server.stop()
        file = repository / "m/2/snapshots/a.safetensors"
        file.unlink() if damage == "gone" else write(file, weights(7))
        server.wait = "live"
        server.start()
        assert wait_for_reason(server, "m/2", "waits for a load")["state"] == "UNAVAILABLE"
        wait_to_serve(server, ("base", 1), "m/versions/1")
        refused(server.try_infer("m", X), 503, "'a'", "changed" if damage == "changed" else "no snapshot")
        assert not server.answers("/v2/health/ready")
        server.load("m", "b").ok()
        assert served(server) == ("b", 3)
        wait_until(lambda: server.answers("/v2/health/ready"))
        assert server.rollback("m").ok().json()["live"] == "base"


@pytest.mark.parametrize(("other", "scale"), [(model(6), 6), (negated_model(1), -1)], ids=["weights", "graph"])
def test_a_base_that_was_made_live_is_checked_too(repository, other, scale):
    with Server(repository) as server:
        server.load("m", "a").ok()
        server.rollback("m").ok()
        server.stop()
        save_model(other, repository / "m/1/model.onnx")
        server.wait = "live"
        server.start()
        wait_for_reason(server, "m/1", "'base' has changed")
        server.admin("POST", "/v2/repository/models/m/load").ok()
        server.wait = "ready"
        server.restart(kill=True)
        assert served(server) == ("base", scale)


@pytest.mark.parametrize(("text", "words"), [('{"format": 2}', "format 2"), ('{"format": 1, "li', "damaged")])
def test_a_record_that_cannot_be_read_is_left_alone(repository, tmp_path, text, words):
    record = write(tmp_path / "state/models/m/1/state.json", text)
    with Server(repository, state=tmp_path / "state", wait="live") as server:
        assert wait_for_reason(server, "m/1", words)["state"] == "UNAVAILABLE"
        refused(server.load("m", "a"), 409, words)
        assert record.read_text() == text
        record.unlink()
        wait_to_serve(server, ("base", 1))
        server.load("m", "a").ok()
        assert json.loads(record.read_text())["format"] == 1


def test_a_state_folder_that_cannot_be_written(repository, tmp_path):
    with Server(repository, state=write(tmp_path / "file", "") / "state") as server:
        refused(server.load("m", "a"), 409, "--state")
        refused(server.upload("m", "up", weights(4)), 409, "--state")
        refused(server.admin("PUT", "m/variables/bias", v2_tensor(np.ones(3))), 409, "--state")
        refused(server.admin("POST", "/v2/repository/models/m/unload"), 409, "--state")
        assert served(server) == ("base", 1)
        assert set(listing(server)) == {"base", "a", "b"}


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 1 MiB, mounted where only a process of our own sees it."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot make a mount namespace")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def test_a_full_disk_leaves_nothing_half_written(repository, small_disk):
    with Server(repository, state=small_disk / "state") as server:
        push(server, "up", 4)
        server.upload("m", "ballast", bytes(300_000)).ok()
        before = bytes_under(server.state)
        assert "No space" in server.upload("m", "large", bytes(2 << 20)).error
        assert "No space" in server.admin("PUT", "m/snapshots/large", iter([bytes(1 << 20)])).error
        with pytest.raises(OSError, match="No space"):
            write(small_disk / "filler", bytes(1 << 20))
        for reply in [
            server.load("m", "a"),
            server.rollback("m"),
            server.admin("PUT", "m/variables/bias", v2_tensor(np.ones(3))),
            server.admin("POST", "m/snapshots/saved/save"),
        ]:
            assert "No space" in reply.error
        assert served(server) == ("up", 4)
        assert bytes_under(server.state) < before + 1000
        server.restart(kill=True)
        assert served(server) == ("up", 4)
        server.admin("DELETE", "m/snapshots/ballast").ok()
        server.load("m", "a").ok()
        events = server.admin("GET", "m/history").json()["history"]
        assert [event["action"] for event in events] == ["upload", "load", "upload", "delete", "load"]


def test_replicas_converge(repository, tmp_path):
    with Server(repository, state=tmp_path / "state") as one, Server(repository, state=tmp_path / "state") as two:
        push(one, "up", 4)
        refused(two.load("m", "a", if_live="base"), 409, "'up'")
        two.load("m", "a").ok()
        wait_to_serve(one, ("a", 2))
        one.rollback("m").ok()
        wait_to_serve(two, ("up", 4))

        counts = [0, 0]

        def count_up(number):
            value = v2_tensor(np.array([counts[number] + 1]))
            [one, two][number].admin("PUT", f"m/variables/bias?slice={number}:{number + 1}", value).ok()
            counts[number] += 1

        with clients(2, count_up):
            wait_until(lambda: sum(counts) > 80)
        for server in one, two:
            wait_until(lambda at=server: at.admin("GET", "m/variables/bias").json()["data"] == [*counts, 4])
        assert len(one.admin("GET", "m/history").json()["history"]) == 4 + sum(counts)
