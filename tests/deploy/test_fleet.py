"""Three replicas on one state folder, behind HAProxy."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.harness import (
    Client,
    Server,
    free_port,
    linear_model,
    safetensors_bytes,
    save_model,
    save_safetensors,
    wait_until,
)

PROXY = """
defaults
    mode http
    timeout connect 2s
    timeout client 60s
    timeout server 60s
    retries 3
    retry-on conn-failure empty-response 503
    option redispatch 1
    option http-server-close
    option http-buffer-request
listen hearth
    bind 127.0.0.1:{port}
    option httpchk GET /v2/health/ready
    default-server check inter 100ms fall 1 rise 1
"""
X = np.ones((1, 4), np.float32)


def weights(value):
    return {"weight": np.full((4, 2), value, np.float32), "bias": np.zeros(2, np.float32)}


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        replicas = []
        for number in range(3):
            save_model(linear_model(*weights(1).values()), tmp_path / f"models{number}/m/1/model.onnx")
            replicas.append(
                stack.enter_context(Server(tmp_path / f"models{number}", "--device", "cpu", state=tmp_path / "state"))
            )
        proxy = Client(free_port(), replicas[0].token)
        servers = "".join(f"    server r{replica.port} {replica.address}\n" for replica in replicas)
        (tmp_path / "haproxy.cfg").write_text(PROXY.format(port=proxy.port) + servers)
        process = stack.enter_context(
            subprocess.Popen(["/usr/sbin/haproxy", "-q", "-db", "-f", tmp_path / "haproxy.cfg"])
        )
        stack.callback(process.terminate)
        wait_until(lambda: proxy.answers("/v2/health/ready"))
        yield proxy, replicas


def serving(client):
    reply = client.infer("m", {"x": X})
    return reply.snapshot, reply["y"][0, 0] / 4


def roster(client):
    replicas = client.get("/admin/models", {"Authorization": f"Bearer {client.token}"}).ok().json()["replicas"]
    return {replica["pid"]: replica["models"][0] for replica in replicas if replica["models"]}


def test_a_load_through_any_reaches_all(fleet):
    proxy, replicas = fleet
    for value, entrance in enumerate([proxy, *replicas], 2):
        entrance.upload("m", f"s{value}", safetensors_bytes(weights(value))).ok()
        entrance.load("m", f"s{value}").ok()
        wait_until(lambda expected=(f"s{value}", value): all(serving(each) == expected for each in replicas), timeout=5)
    for replica in replicas:
        wait_until(lambda at=replica: [entry["live"] for entry in roster(at).values()] == ["s5"] * 3)


def test_any_says_why_another_cannot_follow_and_drops_the_dead(fleet):
    _, (first, second, lagging) = fleet
    for replica in first, second:
        save_safetensors(weights(2), replica.repository / "m/1/snapshots/new.safetensors")
    first.load("m", "new").ok()
    entry = wait_until(lambda: "reason" in roster(second)[lagging.process.pid] and roster(second)[lagging.process.pid])
    assert entry["live"] == "base"
    assert "'new'" in entry["reason"]
    lagging.kill()
    assert set(roster(first)) == {first.process.pid, second.process.pid}


def test_two_loads_at_once_have_one_winner(fleet):
    proxy, replicas = fleet
    for value in 2, 3:
        proxy.upload("m", f"s{value}", safetensors_bytes(weights(value))).ok()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(4):
            list(pool.map(lambda at: replicas[at].load("m", f"s{2 + at}").ok(), (0, 1)))
            winner = proxy.admin("GET", "m/history").json()["history"][-1]["snapshot"]
            wait_until(lambda name=winner: all(serving(each) == (name, int(name[1])) for each in replicas), timeout=5)


def test_a_rolling_restart_loses_no_request(fleet):
    proxy, replicas = fleet
    proxy.upload("m", "s2", safetensors_bytes(weights(2))).ok()
    proxy.load("m", "s2").ok()
    wait_until(lambda: all(serving(each) == ("s2", 2) for each in replicas))
    restarted = threading.Event()

    def ask():
        return [serving(proxy) for _ in range(20000) if not restarted.is_set()]

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            for replica in replicas:
                replica.restart()
                wait_until(
                    lambda at=replica: at.get("/v2/models/m/stats").json()["model_stats"][0]["inference_count"] > 50
                )
        finally:
            restarted.set()
    assert {answer for client in clients for answer in client.result()} == {("s2", 2)}
