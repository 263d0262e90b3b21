"""Models that borrow another's job with `from`."""

import numpy as np
import pytest
from onnx import helper

from tests.e2e.scaled import refused, wait_for_reason, write
from tests.harness import Server, make_model, relative_error, safetensors_bytes, save_model, wait_until

WIDTH = 512
BODY = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
X = {"x": np.random.default_rng(1).standard_normal((2, WIDTH), np.float32)}


def variables(seed, labels):
    return {"body": BODY, "head": np.random.default_rng(seed).standard_normal((WIDTH, labels), np.float32)}


def check(server, name, seed, labels):
    assert (
        relative_error(server.infer(name, X)["y"], np.maximum(X["x"] @ BODY, 0) @ variables(seed, labels)["head"])
        < 1e-5
    )


def add_tenant(root, name, seed, labels, landlord="shared"):
    write(root / name / "model.yaml", f"from: {landlord}\n")
    write(root / name / "model.safetensors", safetensors_bytes(variables(seed, labels)))


def add_landlord(root, name="shared"):
    nodes = [
        helper.make_node("MatMul", ["x", "body"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "head"], ["y"]),
    ]
    inputs, outputs = {"x": (np.float32, ["batch", WIDTH])}, {"y": (np.float32, ["batch", 2])}
    save_model(make_model(nodes, inputs, outputs, variables(0, 2)), root / name / "model.onnx")


@pytest.fixture
def root(tmp_path):
    add_landlord(tmp_path / "models")
    return tmp_path / "models"


def test_tenants_share_the_body_and_have_their_own_outputs(root):
    for number in range(1, 6):
        add_tenant(root, f"customer-{number}", number, 1 + number)
    with Server(root) as server:
        for number in range(1, 6):
            check(server, f"customer-{number}", number, 1 + number)
        assert server.get("/v2/models/customer-4").json()["outputs"][0]["shape"] == [-1, 5]
        assert server.admin("GET", "/admin/models").json()["memory"]["host"] < 2 * BODY.nbytes


def test_a_tenant_has_snapshots_of_its_own(root):
    add_tenant(root, "customer", 1, 5)
    with Server(root) as server:
        server.upload("customer", "wrong", safetensors_bytes(variables(2, 2))).ok()
        refused(server.load("customer", "wrong"), 400)
        server.upload("customer", "next", safetensors_bytes(variables(3, 5))).ok()
        server.load("customer", "next").ok()
        server.restart(kill=True)
        check(server, "customer", 3, 5)
        check(server, "shared", 0, 2)
        server.admin("POST", "/v2/repository/models/shared/unload").ok()
        server.rollback("customer").ok()
        check(server, "customer", 1, 5)


def test_a_tenant_waits_for_its_model(root):
    add_tenant(root, "early", 1, 3, landlord="late")
    add_tenant(root, "one", 1, 3, landlord="two")
    add_tenant(root, "two", 1, 3, landlord="one")
    with Server(root, wait="live") as server:
        for name, words in [("early", "no model 'late'"), ("one", "from 'two'"), ("two", "from 'one'")]:
            assert wait_for_reason(server, f"{name}/1", words)["state"] == "UNAVAILABLE"
        add_landlord(root, "late")
        wait_until(lambda: server.answers("/v2/models/early/ready"))
        check(server, "early", 1, 3)


def test_loading_a_tenant_loads_its_model(root):
    add_tenant(root, "customer", 1, 3)
    with Server(root, "--model-control-mode", "explicit", "--load-model", "customer") as server:
        check(server, "customer", 1, 3)
