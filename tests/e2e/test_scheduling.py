"""Batching, queues and fairness. A long max_delay_us holds requests in their queue, so few tests rest on timing."""

import json
import select

import numpy as np
import pytest

from tests.e2e.serving import BIAS, ROWS, WEIGHT, add_model, begin, finish, linear, metric, pending, work
from tests.harness import Server, encode_request, linear_model, save_model, wait_until
from tests.harness.client import Result

UNTIL_FULL = "batching: {max_rows: 4, max_delay_us: 50000000}"


def send(server, model, inputs, **parameters):
    return begin(server, f"/v2/models/{model}/infer", encode_request(inputs, parameters=parameters)[0])


def runs(server, model):
    statistics = server.get(f"/v2/models/{model}/stats").json()["model_stats"][0]
    return {batch["batch_size"]: batch["compute_infer"]["count"] for batch in statistics["batch_stats"]}


@pytest.fixture
def server(tmp_path):
    for kind in ("linear", "lookup", "centred"):
        add_model(tmp_path, kind, yaml=UNTIL_FULL)
    save_model(linear_model(2 * WEIGHT, 2 * BIAS), tmp_path / "linear/1/snapshots/twice.onnx")
    add_model(tmp_path, "slow")
    add_model(tmp_path, "other", "slow")
    add_model(tmp_path, "short", "linear", pbtxt=SHORT_QUEUE)
    with Server(tmp_path, "--device", "cpu", "--threads", 1) as server:
        yield server


SHORT_QUEUE = """max_batch_size: 4
dynamic_batching { max_queue_delay_microseconds: 50000000 default_queue_policy { max_queue_size: 2 } }"""


def test_requests_share_a_run_and_get_their_own_rows(server):
    inputs = [ROWS[:1], 3 * ROWS, -ROWS[1:]]
    for x, connection in [(x, send(server, "linear", {"x": x})) for x in inputs]:
        np.testing.assert_allclose(Result(finish(connection))["y"], linear(x))
    assert runs(server, "linear") == {4: 1}


def test_a_request_larger_than_a_batch_is_served(server):
    x = np.tile(ROWS, (5, 1))
    np.testing.assert_allclose(server.infer("linear", {"x": x})["y"], linear(x))


def test_a_bad_index_fails_no_other_request_of_its_batch(server):
    connections = [send(server, "lookup", {"ids": np.array([[1, index]])}) for index in (0, 99, 2, 3)]
    replies = [finish(connection) for connection in connections]
    assert [reply.status for reply in replies] == [200, 400, 200, 200]
    np.testing.assert_array_equal(Result(replies[2])["y"], WEIGHT[[[1, 2]]])


def test_coupled_rows_are_neither_batched_nor_delayed(server):
    for x, connection in [(x, send(server, "centred", {"x": x})) for x in (ROWS, 5 * ROWS)]:
        np.testing.assert_allclose(Result(finish(connection))["y"], x - x.mean(0))
    assert sum(runs(server, "centred").values()) == 2


def test_no_batch_mixes_snapshots(server):
    server.load("linear", "twice", traffic=0).ok()
    connections = [(name, send(server, "linear", {"x": ROWS}, snapshot=name)) for name in ["base", "twice"] * 2]
    for name, connection in connections:
        result = Result(finish(connection))
        assert result.snapshot == name
        np.testing.assert_allclose(result["y"], linear(ROWS) * (2 if name == "twice" else 1))


def test_a_full_queue_says_to_retry_and_abandoned_requests_leave_it_unrun(server):
    waiting = [send(server, "short", {"x": ROWS[:1]}) for _ in range(2)]
    wait_until(lambda: pending(server, "short") == 2)
    reply = server.try_infer("short", {"x": ROWS[:1]})
    assert (reply.status, reply.headers["Retry-After"], "queue size" in reply.error) == (503, "1", True)
    for connection in waiting:
        connection.close()
    wait_until(lambda: metric(server, "nv_inference_request_failure", model="short", reason="CANCELED") == 2)
    assert (pending(server, "short"), runs(server, "short")) == (0, {})


def test_an_expired_request_leaves_the_queue_unrun(server):
    reply = server.try_infer("linear", {"x": ROWS}, parameters={"timeout": 20_000})
    assert (reply.status, "timeout expired" in reply.error, runs(server, "linear")) == (503, True, {})


def test_urgent_requests_and_other_models_overtake_a_long_queue(server):
    backlog = [send(server, "slow", work(1500)) for _ in range(100)]
    wait_until(lambda: pending(server, "slow") > 50)
    server.infer("slow", work(1500), parameters={"priority": 1})
    server.infer("other", work(1500))
    server.get("/v2/health/ready").ok()
    assert len(select.select(backlog, [], [], 0)[0]) < 50
    for connection in backlog:
        connection.close()
    wait_until(lambda: metric(server, "nv_inference_request_failure", model="slow", reason="CANCELED") > 25)


def test_requests_gather_behind_a_busy_device_with_no_configuration(tmp_path):
    weight = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    save_model(linear_model(weight, weight[0]), tmp_path / "wide/model.onnx")
    add_model(tmp_path, "slow")
    with Server(tmp_path, "--device", "cpu", "--threads", 1) as server:
        bodies = [encode_request({"x": weight[row : row + 1]})[0] for row in range(16)]
        blockers = [send(server, "slow", work(2500)) for _ in range(2)]
        wait_until(lambda: pending(server, "slow") == 1)
        connections = [begin(server, "/v2/models/wide/infer", body) for body in bodies]
        rows = [json.loads(finish(connection).body)["outputs"][0]["data"] for connection in connections]
        np.testing.assert_allclose(rows, weight[:16] @ weight + weight[0], atol=1e-3)
        assert max(runs(server, "wide")) > 1
        for connection in blockers:
            finish(connection).ok()
