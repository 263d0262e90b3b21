"""Reading and assigning variables, and what a long run of changes costs."""

import json

import numpy as np
import pytest
import safetensors.numpy

from tests.e2e.scaled import (
    WEIGHT,
    X,
    bytes_under,
    listing,
    refused,
    served,
    table_model,
    v2_tensor,
    write,
)
from tests.harness import Server, safetensors_bytes, save_model

ROWS, WIDTH = 60_000, 32


@pytest.fixture
def table(tmp_path):
    values = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    save_model(table_model(values), tmp_path / "models/m/1/model.onnx")
    return values


def all_rows(server, count=ROWS):
    return server.infer("m", {"ids": np.arange(count)}, binary=True)["rows"]


def layers(server):
    return json.loads((server.state / "models/m/1/state.json").read_text())["layers"]


def test_list_and_read(server):
    variables = server.admin("GET", "m/variables").ok().json()["variables"]
    assert {"name": "weight", "datatype": "FP32", "shape": [4, 3]} in variables
    server.load("m", "a", traffic=0.99).ok()
    whole = server.admin("GET", "m/variables/weight").ok().json()
    assert whole == {"name": "weight", **v2_tensor(WEIGHT)}
    part = server.admin("GET", "m/variables/weight?slice=1:3,:2", headers={"Hearth-Snapshot": "a"}).ok().json()
    assert part == {"name": "weight", **v2_tensor(2 * WEIGHT[1:3, :2])}


def test_slices_across_the_pages_of_a_table(tmp_path, table):
    with Server(tmp_path / "models") as server:
        for text, index in {
            ":,3": np.s_[:, 3],
            "::-1,30:": np.s_[::-1, 30:],
            "5:59000:7,::-16": np.s_[5:59000:7, ::-16],
            "50000:100:-3,1:2": np.s_[50000:100:-3, 1:2],
            "2040:4100": np.s_[2040:4100],
            "9:9": np.s_[9:9],
            ":,4:4": np.s_[:, 4:4],
        }.items():
            read = server.admin("GET", f"m/variables/table?slice={text}").ok().json()
            np.testing.assert_array_equal(np.float32(read["data"]).reshape(read["shape"]), table[index], strict=True)


def test_an_assignment_is_a_snapshot_like_any_other(server):
    name = server.admin("PUT", "m/variables/weight?slice=0:1,:", v2_tensor(np.zeros((1, 3)))).ok().json()["live"]
    edited = np.vstack([np.zeros((1, 3)), WEIGHT[1:]])
    server.restart(kill=True)
    result = server.infer("m", X)
    assert result.snapshot == name
    np.testing.assert_array_equal(result["y"], X["x"] @ edited + 1)
    assert listing(server)[name]["source"] == "edit"
    file = server.admin("GET", f"m/snapshots/{name}/file").ok().body
    np.testing.assert_array_equal(safetensors.numpy.load(file)["weight"], edited)
    server.load("m", "a").ok()
    assert server.load("m", name).ok().json()["live"] == name
    for _ in range(3):
        server.rollback("m").ok()
    assert served(server) == ("base", 1)


def test_refusals(server):
    bias = v2_tensor(np.ones(3))
    refused(server.admin("GET", "m/variables/no/such"), 404, "no/such")
    refused(server.admin("GET", "m/variables/bias?slice=x"), 400, "slice")
    refused(server.admin("PUT", "m/variables/nothing", bias), 404, "nothing")
    refused(server.admin("PUT", "m/variables/bias?slice=0:2", bias), 400, "bias")
    refused(server.admin("PUT", "m/variables/bias", v2_tensor(np.array([1, np.inf, 1]))), 400, "bias")
    refused(server.admin("PUT", "m/variables/bias", {"shape": [3]}), 400)
    refused(server.admin("PUT", "m/variables/bias?if_live=a", bias), 409, "if_live")
    refused(server.admin("PUT", "m/variables/bias", bias | {"if_live": "a"}), 400, "unknown key 'if_live'")
    refused(server.admin("POST", "m/snapshots/a/unload", {"if_live": "a"}), 400, "unknown key 'if_live'")
    refused(server.admin("DELETE", "m/snapshots/a", {"if_live": "a"}), 400, "unknown key 'if_live'")
    assert served(server) == ("base", 1)
    assert server.admin("GET", "m/history").ok().json()["history"] == []


def test_a_long_run_of_assignments_stays_bounded(tmp_path, table):
    random = np.random.default_rng(1)
    with Server(tmp_path / "models") as server:
        earlier = []
        for step in range(300):
            row = int(random.integers(ROWS - 2))
            earlier.append((row, table[row : row + 2].copy()))
            table[row : row + 2] = step
            server.admin("PUT", f"m/variables/table?slice={row}:{row + 2},:", v2_tensor(table[row : row + 2])).ok()
            if step == 0:
                assert bytes_under(server.state) < 4096
        assert bytes_under(server.state) < table.nbytes / 10
        assert len(layers(server)) < 100
        assert server.admin("GET", "/admin/models").json()["memory"]["host"] < 2.5 * table.nbytes
        server.restart(kill=True)
        np.testing.assert_array_equal(all_rows(server), table)
        for row, values in earlier[:-4:-1]:
            server.rollback("m").ok()
            table[row : row + 2] = values
        np.testing.assert_array_equal(all_rows(server), table)


def test_a_table_that_grows_with_each_load_over_the_last_stays_bounded(tmp_path, table):
    write(tmp_path / "models/m/model.yaml", "keep: {disk: 2}\n")
    with Server(tmp_path / "models") as server:
        live = "base"
        for hour in range(20):
            table = np.vstack([table, np.full((10, WIDTH), hour, np.float32)])
            server.upload("m", f"hour-{hour}", safetensors_bytes({"table": table})).ok()
            live = server.load("m", f"hour-{hour}", over=live).ok().json()["live"]
            assert bytes_under(server.state) < 10 * table.nbytes
        server.restart(kill=True)
        np.testing.assert_array_equal(all_rows(server, len(table)), table)
