"""Loading, canaries, rollback, residency and their refusals."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

from tests.e2e.scaled import (
    X,
    listing,
    make_repository,
    model,
    negated_model,
    push,
    refused,
    resident,
    served,
    tensors,
    wait_for_reason,
    wait_to_serve,
    weights,
    write,
)
from tests.harness import Server, safetensors_bytes, save_model, wait_until


@pytest.fixture
def server(tmp_path):
    with Server(make_repository(tmp_path, a=2, b=3, c=4, d=5)) as running:
        yield running


def choosing(name):
    return {"headers": {"Hearth-Snapshot": name}}


def test_a_load_is_live_when_it_is_answered(server):
    assert served(server) == ("base", 1)
    reply = server.load("m", "a").ok().json()
    assert (reply["live"], reply["previous"], reply["version"]) == ("a", "base", "1")
    assert served(server) == ("a", 2)
    server.load("m/versions/1", "b").ok()
    assert served(server) == ("b", 3)


def test_only_live_previous_and_base_stay_resident(server):
    for name in "abc":
        server.load("m", name).ok()
    assert resident(server) == {"base", "b", "c"}
    assert served(server, **choosing("b")) == ("b", 3)
    assert served(server, parameters={"snapshot": "base"}) == ("base", 1)
    refused(server.try_infer("m", X, **choosing("a")), 404, "'a'")


def test_no_traffic_keeps_it_resident_until_it_is_unloaded(server):
    server.load("m", "a", traffic=0).ok()
    assert served(server) == ("base", 1)
    for name in "bcd":
        server.load("m", name).ok()
    assert served(server, **choosing("a")) == ("a", 2)
    server.admin("POST", "m/snapshots/a/unload").ok()
    refused(server.try_infer("m", X, **choosing("a")), 404)


def test_a_trial_that_was_promoted_is_freed_like_any_other(server):
    server.load("m", "a", traffic=0).ok()
    for name in "abc":
        server.load("m", name).ok()
    assert "a" not in resident(server)


def test_rollback_never_goes_forward(server):
    for name in "abbc":
        server.load("m", name).ok()
    for expected in [("b", 3), ("a", 2), ("base", 1)]:
        assert server.rollback("m").ok().json()["live"] == expected[0]
        assert served(server) == expected
    refused(server.rollback("m"), 409, "no earlier")


def test_the_step_before_a_rollback_becomes_resident(server):
    for name in "abc":
        server.load("m", name).ok()
    server.rollback("m").ok()
    wait_until(lambda: resident(server) == {"base", "a", "b"})


def test_if_live(server):
    server.load("m", "a", if_live="base").ok()
    refused(server.load("m", "b", if_live="base"), 409, "'a'")
    refused(server.rollback("m", if_live="b"), 409, "'a'")
    assert served(server) == ("a", 2)
    server.rollback("m", if_live="a").ok()


def test_a_canary_gets_its_share_and_sticks_to_its_keys(server):
    def canary_keys():
        return {key for key in range(300) if served(server, headers={"Hearth-Routing-Key": f"user-{key}"})[0] == "a"}

    server.load("m", "a", traffic=0.25).ok()
    counts = Counter(served(server) for _ in range(200))
    assert set(counts) == {("base", 1), ("a", 2)}
    assert 45 <= counts["a", 2] <= 55
    entries = listing(server)
    assert (entries["a"]["traffic"], entries["base"]["traffic"]) == (0.25, 0.75)
    assert (entries["a"]["requests"], entries["base"]["requests"]) == (counts["a", 2], counts["base", 1])
    assert 'snapshot="a"' in server.get("/metrics").ok().body.decode()

    few = canary_keys()
    assert 50 < len(few) < 100
    server.restart(kill=True)
    assert canary_keys() == few
    server.load("m", "a", traffic=0.5).ok()
    assert canary_keys() > few


@pytest.mark.parametrize(
    ("action", "live"), [("rollback", "a"), ("snapshots/b/unload", "a"), ("snapshots/b/load", "b")]
)
def test_a_canary_ends(server, action, live):
    server.load("m", "a").ok()
    server.load("m", "b", traffic=0.5).ok()
    assert server.admin("POST", f"m/{action}").ok().json()["canary"] is None
    assert {served(server)[0] for _ in range(10)} == {live}


def test_a_partial_file_needs_over_and_names(server):
    server.upload("m", "head", safetensors_bytes({"bias": tensors(7)["bias"]})).ok()
    refused(server.load("m", "head"), 400, "'weight'", "over")
    refused(server.load("m", "head", over="a"), 400, "names")
    refused(server.load("m", "head", over="nothing", names="job"), 404, "nothing")
    server.load("m", "head", over="a", names="job").ok()
    expected = X["x"] @ tensors(2)["weight"] + 7
    np.testing.assert_array_equal(server.infer("m", X)["y"], expected)
    assert listing(server)["head"]["over"] == "a"
    refused(server.admin("POST", "m/snapshots/a/unload"), 409, "'head' depends")
    server.restart(kill=True)
    np.testing.assert_array_equal(server.infer("m", X)["y"], expected)


def test_a_failed_load_changes_nothing(server):
    server.load("m", "a").ok()
    history = server.admin("GET", "m/history").json()
    faults = {
        "nan": (safetensors_bytes({**tensors(1), "bias": np.array([1, np.nan, 1], np.float32)}), "'bias'"),
        "shape": (safetensors_bytes({**tensors(1), "weight": np.ones((5, 3), np.float32)}), "'weight'"),
        "type": (safetensors_bytes({**tensors(1), "bias": np.ones(3, np.int32)}), "'bias'"),
        "extra": (safetensors_bytes({**tensors(1), "stray": np.ones(1, np.float32)}), "'stray'"),
        "cut": (weights(9)[:-5], "cut"),
        "pickle": (b"PK\3\4" + bytes(100), "safetensors.torch.save_file"),
    }
    for name, (content, words) in faults.items():
        write(server.repository / f"m/1/snapshots/{name}.safetensors", content)
        refused(server.load("m", name), 400, "model 'm'", words)
    assert served(server) == ("a", 2)
    assert server.admin("GET", "m/history").json() == history


def test_an_explicit_load_serves_what_is_on_disk_now(server):
    server.load("m", "a").ok()
    write(server.repository / "m/1/snapshots/a.safetensors", weights(20))
    assert served(server) == ("a", 2)
    server.load("m", "a").ok()
    assert served(server) == ("a", 20)
    save_model(model(30), server.repository / "m/1/model.onnx")
    server.load("m", "base").ok()
    assert served(server) == ("base", 30)
    save_model(negated_model(30), server.repository / "m/1/model.onnx")
    server.load("m", "base").ok()
    assert served(server) == ("base", -30)
    server.rollback("m").ok()
    assert served(server) == ("base", 30)


def test_another_graph_is_switched_saved_and_restored(server):
    server.upload("m", "negated", negated_model(2).SerializeToString()).ok()
    server.load("m", "negated").ok()
    assert served(server) == ("negated", -2)
    server.admin("POST", "m/snapshots/kept/save").ok()
    server.load("m", "a").ok()
    server.load("m", "kept").ok()
    server.restart(kill=True)
    assert served(server) == ("kept", -2)


def test_a_download_remembers_its_graph(server):
    server.upload("m", "negated", negated_model(2).SerializeToString()).ok()
    server.load("m", "negated").ok()
    server.admin("POST", "m/snapshots/kept/save").ok()
    server.upload("m", "copy", server.admin("GET", "m/snapshots/kept/file").ok().body).ok()
    assert "a graph of its own" in server.load("m", "copy").error
    server.load("m", "copy", over="negated").ok()
    assert served(server) == ("copy", -2)
    server.admin("POST", "m/snapshots/folder/save", {"format": "oneflow"}).ok()
    server.load("m", "folder").ok()
    assert "a graph of its own" in server.load("m", "folder", over="base").error


def test_history_lists_every_change(server):
    push(server, "up", 6)
    server.rollback("m").ok()
    server.admin("DELETE", "m/snapshots/up").ok()
    server.restart(kill=True)
    events = server.admin("GET", "m/history").ok().json()["history"]
    assert [(event["sequence"], event["action"], event["snapshot"]) for event in events] == [
        (1, "upload", "up"),
        (2, "load", "up"),
        (3, "rollback", "base"),
        (4, "delete", "up"),
    ]
    assert events[1]["digest"] != events[2]["digest"]


def test_a_long_history_keeps_its_last_two_files(server):
    def sequences(**headers):
        reply = server.admin("GET", "m/history", headers=headers).ok()
        body = gzip.decompress(reply.body) if headers else reply.body
        return [event["sequence"] for event in json.loads(body)["history"]]

    def fill_the_newer_file():
        newer = server.state / "models/m/1/history.jsonl"
        write(newer, newer.read_text() + " " * (2 << 20))

    for kept in [1, 2, 3, 4], [1, 2, 3, 4, 5, 6, 7, 8], [4, 5, 6, 7, 8, 9, 10, 11, 12]:
        for name in "abab":
            server.load("m", name).ok()
        assert sequences() == sequences(**{"Accept-Encoding": "gzip"}) == kept
        fill_the_newer_file()


@pytest.mark.parametrize("damage", [bytes(100), b'\n{"sequence":2,"ti'], ids=["zeros", "cut short"])
def test_history_goes_on_past_what_a_crash_left(server, damage):
    for name in "abab":
        server.load("m", name).ok()
        with (server.state / "models/m/1/history.jsonl").open("ab") as file:
            file.write(damage)
    assert [event["sequence"] for event in server.admin("GET", "m/history").ok().json()["history"]] == [1, 2, 3, 4]


def test_the_list_of_models(server):
    server.load("m", "a").ok()
    served(server)
    reply = server.admin("GET", "/admin/models").ok().json()
    (entry,) = reply["models"]
    assert (entry["model"], entry["state"], entry["live"], entry["default"]) == ("m", "READY", "a", True)
    assert {snapshot["name"]: snapshot["requests"] for snapshot in entry["resident"]} == {"a": 1, "base": 0}
    assert 0 < entry["resident"][0]["memory"]["host"] <= reply["memory"]["host"]


def test_refusals(server):
    server.load("m", "a").ok()
    for body, words in [
        ({"trafic": 0.1}, "trafic"),
        ({"traffic": 1.5}, "0 to 1"),
        ({"traffic": "0.1"}, "0 to 1"),
        ({"names": "torch"}, "job"),
        ({"over": 3}, "string"),
        ({"over": "../b"}, "name"),
        ("{", "JSON"),
    ]:
        refused(server.admin("POST", "m/snapshots/b/load", body), 400, words)
    refused(server.load("m", "nothing"), 404, "nothing")
    refused(server.load("other", "a"), 404, "other")
    refused(server.load("m/versions/2", "a"), 404, "version 2")
    refused(server.load("m/versions/x", "a"), 400, "version")
    refused(server.load("m", "a", traffic=0.5), 409, "live")
    refused(server.admin("POST", "m/snapshots/a/unload"), 409, "live")
    refused(server.admin("POST", "m/snapshots/base/unload"), 409, "base")
    refused(server.admin("POST", "m/snapshots/nothing/unload"), 404)
    refused(server.admin("DELETE", "m/snapshots/b"), 409, "never writes")
    write(server.repository / "m/1/snapshots/b.onnx", model(3).SerializeToString())
    refused(server.load("m", "b"), 409, "b.onnx", "b.safetensors")
    assert served(server) == ("a", 2)


def test_a_declared_snapshot_needs_no_state_and_refuses_switches(tmp_path):
    repository = make_repository(tmp_path, a=2, b=3)
    write(repository / "m/model.yaml", "live: a\n")
    with Server(repository) as server:
        assert served(server) == ("a", 2)
        assert not (server.state / "models").exists()
        refused(server.load("m", "b"), 409, "model.yaml")
        refused(server.load("m", "b", traffic=0.1), 409, "model.yaml")
        refused(server.rollback("m"), 409, "model.yaml")
        write(repository / "m/model.yaml", "live: late\n")
        assert wait_for_reason(server, "m/1", "late")["state"] == "READY"
        assert served(server) == ("a", 2)
        write(repository / "m/1/snapshots/late.safetensors", weights(4))
        wait_to_serve(server, ("late", 4))


def test_an_option_in_the_wrong_place_switches_nothing(server):
    refused(server.admin("POST", "m/snapshots/a/load?traffic=0.1"), 400, "'traffic'", "JSON body")
    refused(
        server.admin("PUT", "m/variables/bias?iflive=a", {"datatype": "FP32", "shape": [3], "data": [0, 0, 0]}), 400
    )
    assert served(server) == ("base", 1)
