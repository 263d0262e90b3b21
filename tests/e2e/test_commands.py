"""hearth --help, --version, inspect and bench."""

import json
import re

import pytest

from tests.e2e.serving import add_model
from tests.harness import run_hearth


def output_of(*arguments):
    result = run_hearth(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_and_version():
    assert re.fullmatch(r"hearth \d+\.\d+\.\d+\n", output_of("--version"))
    for command in ("serve", "inspect", "bench", "snapshot"):
        assert command in output_of("--help")
        assert f"hearth {command}" in output_of(command, "--help")
    result = run_hearth("serv")
    assert (result.returncode, "no command 'serv'" in result.stderr) == (2, True)


def test_inspect_takes_a_folder_or_a_file(tmp_path):
    folder = add_model(tmp_path, "linear")
    for path in (folder, f"{folder}/", folder / "1/model.onnx"):
        found = json.loads(output_of("inspect", path, "--json", "--verify", "--shape", "x=5x4"))
        assert (found["batches"], found["batching_obstacle"], found["shapes"]) == (True, None, {"x": [5, 4]})
        assert {variable["name"] for variable in found["variables"]} == {"weight", "bias"}
        assert found["steps"]
        assert all(step["ok"] for step in found["steps"])
    assert all(word in output_of("inspect", folder) for word in ("Inputs", "Outputs", "Variables", "Plan", "Memory"))


def test_inspect_names_what_forbids_batching(tmp_path):
    folder = add_model(tmp_path, "centred")
    found = json.loads(output_of("inspect", folder, "--json"))
    assert not found["batches"]
    assert "reduce" in found["batching_obstacle"].lower()
    assert found["batching_obstacle"] in output_of("inspect", folder)


def test_bench(tmp_path):
    arguments = [
        "bench",
        add_model(tmp_path, "pair"),
        "--shape=a=7x3",
        "--shape",
        "b=7x3",
        "--seconds",
        0.01,
        "--profile",
    ]
    timing = json.loads(output_of(*arguments, "--json", "--threads", 1))
    assert 0 < timing["min_ms"] <= timing["median_ms"] <= timing["p99_ms"]
    assert timing["runs"] >= 3
    assert timing["steps"][0]["kernel"] in output_of(*arguments)


@pytest.mark.parametrize("command", ["inspect", "bench"])
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--shape=z=1x4", "the inputs are: 'x'"),
        ("--shape=x=1x5", "'x'"),
        ("--shape=x=1x", "1x128"),
        ("--jsn", "--json"),
    ],
)
def test_mistakes_are_explained(tmp_path, command, flag, cause):
    result = run_hearth(command, add_model(tmp_path, "linear"), flag)
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
