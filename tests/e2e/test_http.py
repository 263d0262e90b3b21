"""The HTTP layer: framing, compression, keys, TLS, ports, logs and shutdown."""

import gzip
import http.client
import json
import re
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.serving import BODY, ECHO, LINEAR, ROWS, add_model, begin, finish, linear, pending
from tests.harness import Server, encode_request, free_port, run_hearth, wait_until
from tests.harness.client import Reply, Result


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("library", [gzip, zlib])
def test_compression_both_ways(common, library, binary):
    coding = "gzip" if library is gzip else "deflate"
    x = np.random.default_rng(0).standard_normal(100_000, np.float32)
    body, headers = encode_request({"x": x}, binary=binary)
    headers |= {"Content-Encoding": coding, "Accept-Encoding": f"br, identity;q=0.1, {coding} ; q=0.5"}
    reply = common.post(ECHO, library.compress(body, 1), headers)
    assert reply.headers["Content-Encoding"] == coding
    assert Result(Reply(200, reply.headers, library.decompress(reply.body)))["y"].tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("coding", "body", "status"),
    [
        ("gzip", gzip.compress(BODY)[:-9], 400),
        ("gzip", BODY, 400),
        ("gzip", gzip.compress(BODY) + b"more", 400),
        ("gzip", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:]), 200),
        ("br", BODY, 415),
    ],
    ids=["cut", "plain", "trailing", "joined", "unknown"],
)
def test_compressed_bodies_are_checked(common, coding, body, status):
    assert common.post(LINEAR, body, {"Content-Encoding": coding}).status == status


@pytest.mark.parametrize(("count", "coding"), [(10, "gzip"), (10_000, None)])
def test_a_librarys_default_offer_compresses_only_small_replies(common, count, coding):
    reply = common.try_infer(
        "echo_FP32", {"x": np.ones(count, np.float32)}, headers={"Accept-Encoding": "gzip, deflate"}
    )
    assert reply.ok().headers["Content-Encoding"] == coding


def test_health_is_answered_while_a_large_body_is_read(models):
    body = gzip.compress(
        b'{"inputs":[{"name":"x","datatype":"FP64","shape":[30000001],"data":[' + b"1," * 30_000_000, 1
    )
    with Server(models, "--http-threads", 1) as server:
        connection = begin(server, ECHO, body, Content_Encoding="gzip")
        checks = 0
        while not select.select([connection], [], [], 0)[0]:
            checks += server.answers("/v2/health/live")
        assert (finish(connection).status, checks > 5) == (400, True)


def test_errors_are_never_compressed(common):
    assert "empty" in common.post(LINEAR, "", {"Accept-Encoding": "gzip"}).error


def test_chunked_bodies_expect_and_half_closed_clients(common):
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in BODY) + b"0\r\n\r\n"
    assert finish(begin(common, LINEAR, chunks, Content_Length=None, Transfer_Encoding="chunked")).status == 200
    assert finish(begin(common, LINEAR, chunks, Transfer_Encoding="chunked")).status == 400

    connection = begin(common, LINEAR, Content_Length=len(BODY), Expect="100-continue")
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    connection.sendall(BODY)
    connection.shutdown(socket.SHUT_WR)
    assert finish(connection).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"content_length": 0},
        {"Content_Length": None, "Transfer_Encoding": "gzip, chunked"},
        {"Content_Length": None, "Transfer_Encoding": "chunked", "transfer_encoding": "identity"},
    ],
    ids=["two lengths", "unknown framing", "two framings"],
)
def test_a_body_whose_end_is_in_doubt_is_refused_and_ends_its_connection(common, headers):
    with begin(common, LINEAR, BODY, **headers) as connection, connection.makefile("rb") as replies:
        text = replies.read()
    assert set(re.findall(rb"HTTP/1.1 (\d+)", text)) in ({b"400"}, {b"501"})  # libmicrohttpd 1.0 refuses them itself


def test_a_whole_url_and_spaces_after_a_header_are_taken(common):
    assert finish(begin(common, f"http://test:80{LINEAR}?a=b", BODY, Hearth_Snapshot="base \t")).status == 200


def test_pipelined_requests_are_answered_in_order(common):
    """The middle one is refused, and the others wait for a worker."""
    bodies = [gzip.compress(encode_request({"x": ROWS}, request_id=f"r{number}")[0]) for number in range(3)]
    head = "POST {} HTTP/1.1\r\nHost: test\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n"
    requests = [head.format(path, len(b)).encode() + b for path, b in zip([LINEAR, "/no", LINEAR], bodies, strict=True)]
    with begin(common, LINEAR, BODY) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"".join(requests) + b"GET /v2 HTTP/1.0\r\n\r\n")
        found = re.findall(rb'HTTP/1.1 (\d+)|"id":"(r\d)"', replies.read())
    assert b" ".join(map(b"".join, found)) == b"200 200 r0 404 200 r2 200"


def test_head_has_no_body(common):
    reply = common.request("HEAD", "/v2/health/live")
    assert (reply.status, reply.body) == (200, b"")


def test_clients_that_leave_at_any_point_leak_nothing(models):
    body, _ = encode_request({"x": np.full(400_000, 1 / 3, np.float32)})
    with Server(models) as server:
        before = server.status()["descriptors"]
        for _ in range(5):
            begin(server, ECHO, body[:100_000], Content_Length=len(body)).close()
            begin(server, ECHO, body).close()
            with begin(server, ECHO, body) as connection:
                connection.recv(100)
        wait_until(lambda: server.status()["descriptors"] <= before)


def test_exactly_as_many_clients_as_one_poll_returns_are_all_served(models):
    with Server(models, "--http-threads", 1) as server:
        connections = [begin(server, LINEAR, BODY[:-1], Content_Length=len(BODY)) for _ in range(128)]
        server.get("/v2/health/live")
        server.process.send_signal(signal.SIGSTOP)
        for connection in connections:
            connection.sendall(BODY[-1:])
        server.process.send_signal(signal.SIGCONT)
        assert {finish(connection).status for connection in connections} == {200}


def test_an_idle_server_sleeps(models):
    def time_on_cpu():
        tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    with Server(models, "--model-control-mode", "none") as server:
        server.infer("echo_FP32", {"x": np.zeros(4_000_000, np.float32)}, binary=True)

        def is_quiet():
            before = time_on_cpu()
            time.sleep(0.3)
            return time_on_cpu() == before

        wait_until(is_quiet, timeout=10)


def test_an_api_key_guards_all_but_health(models):
    with Server(models, env={"HEARTH_API_KEY": "open sesame"}) as server:
        for headers in ({}, {"Authorization": "Bearer open"}, {"X-API-Key": "open sesamE"}):
            reply = server.post(LINEAR, BODY, headers)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert server.get("/metrics").status == server.post("/v2/repository/index").status == 401
        for headers in ({"Authorization": "Bearer open sesame"}, {"X-API-Key": "open sesame"}):
            assert server.post(LINEAR, BODY, headers).status == 200
            assert server.get("/admin/models", headers).status == 401


def test_admin_and_metrics_ports(models):
    metrics_port = free_port()
    with Server(models, "--admin-port", free_port(), "--metrics-port", metrics_port) as server:
        assert server.admin("GET", "/admin/models").status == 200
        token = {"Authorization": f"Bearer {server.token}"}
        assert server.get("/admin/models", token).status == 404
        assert server.request("GET", "/metrics", port=metrics_port).status == 200
        assert server.request("GET", "/admin/models", None, token, port=metrics_port).status == 404
        assert server.request("POST", LINEAR, BODY, port=metrics_port).status == 404


def test_tls(models, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    x = np.arange(500_000, dtype=np.float32)
    with Server(models, "--tls-certificate", certificate, "--tls-key", key, wait=None) as server:
        wait_until(lambda: "'echo_FP32' version 1" in server.log)
        context = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection("localhost", server.port, context=context, timeout=30)
        for binary in (False, True):
            connection.request("POST", ECHO, *encode_request({"x": x}, binary=binary))
            response = connection.getresponse()
            np.testing.assert_array_equal(Result(Reply(response.status, response.headers, response.read()))["y"], x)
        connection.close()
    result = run_hearth("serve", models, "--tls-certificate", key, "--tls-key", key, "--port", 0)
    assert (result.returncode, "PEM certificate" in result.stderr) == (1, True)


def test_json_access_log_has_ids_and_cannot_be_forged(models):
    with Server(models, "--log-format", "json", "--access-log") as server:
        assert server.post(LINEAR, BODY, {"X-Request-Id": "mine-1"}).headers["X-Request-Id"] == "mine-1"
        made = server.get('/v2/models/a%0a"b', {"X-Request-Id": "a status=200"}).headers["X-Request-Id"]
        server.stop()
        messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert any("id=mine-1 " in line and f"path={LINEAR} status=200" in line for line in messages)
    assert any(f"id={made} " in line and "status=404" in line and "status=200" not in line for line in messages)


def test_shutdown_finishes_accepted_work_and_refuses_late_work(models):
    add_model(models, "held", "linear", yaml="batching: {max_delay_us: 1000000}")
    with Server(models) as server:
        statuses = []

        def keep_asking():
            try:
                while True:
                    statuses.append(server.post(LINEAR, BODY).status)
            except ConnectionError:
                pass

        client = threading.Thread(target=keep_asking)
        client.start()
        half_sent = begin(server, LINEAR, BODY[:20], Content_Length=len(BODY))
        stalled = begin(server, LINEAR, BODY[:20], Content_Length=len(BODY))
        queued = begin(server, "/v2/models/held/infer", BODY)
        wait_until(lambda: pending(server, "held") and statuses)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/v2/health/ready").status == 503)
        wait_until(lambda: "shutting down" in server.post(LINEAR, BODY).body.decode())
        half_sent.sendall(BODY[20:])
        for connection in (half_sent, queued):
            np.testing.assert_allclose(Result(finish(connection))["y"], linear(ROWS))
        assert server.process.wait(20) == 0
        client.join()
        stalled.close()
        assert set(statuses) == {200, 503}
        assert "unfinished" not in server.log


def test_a_client_that_was_already_silent_still_gets_its_two_seconds_at_shutdown(models):
    with Server(models) as server:
        half_sent = begin(server, LINEAR, BODY[:20], Content_Length=len(BODY))
        time.sleep(2.2)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/v2/health/ready").status == 503)
        half_sent.sendall(BODY[20:])
        assert finish(half_sent).status == 200
        assert server.process.wait(20) == 0


def test_a_taken_port_or_a_wrong_device_stops_the_start(common, models, tmp_path):
    for flags, cause in [(["--port", common.port], "Address already in use"), (["--port=0", "--device=abc"], "abc")]:
        result = run_hearth("serve", models, "--state", tmp_path / "state", *flags)
        assert (result.returncode, cause in result.stderr) == (1, True)
