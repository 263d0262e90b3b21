"""The limits of docs/limits.md. Past each, a server under a cap on memory refuses with the cause, and goes on."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.media import add_colour_model, add_text_model, encode, photograph
from tests.e2e.scaled import refused, seeing_cgroup
from tests.e2e.serving import BODY, ECHO, LINEAR, add_model, begin, finish, tensor, work
from tests.harness import SANITIZED, Server, wait_until

MIB = 1 << 20
CLASSIFY = "/v1/models/colours:classify"


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """With the default limits. Should it try to hold what a request announces, the answer would be 507."""
    root = tmp_path_factory.mktemp("capped")
    for name in ("linear", "echo_FP32", "slow"):
        add_model(root, name)
    add_text_model(root / "encoder")
    add_colour_model(root / "colours")
    cap = [] if SANITIZED else ["prlimit", f"--data={1024 * MIB}"]
    with Server(root, "--threads", 1, "--http-threads", 1, launcher=cap) as server:
        yield server


def claiming(side):
    """A small JPEG whose header gives this width and height."""
    file = encode(photograph(8, 8))
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + 2 * side.to_bytes(2) + file[at + 4 :]


def images(count):
    return {"instances": [{"b64": "AAAA"}] * count}


def raw(path, body=b"", method="POST", **headers):
    return lambda server: finish(begin(server, path, body, method, Authorization=f"Bearer {server.token}", **headers))


def post(path, make_body, headers=None):
    return lambda server: server.post(path, make_body(), headers)


GZIPPED = {"Content-Encoding": "gzip"}
# How to go past each limit, the status, and words of the refusal.
BEYOND = {
    "body": (raw(LINEAR, Content_Length=256 * MIB + 1), 413, "max_body_bytes"),
    "body past 2 GiB": (raw(LINEAR, Content_Length=3 << 30), 413, "max_body_bytes"),
    "inflated": (post(LINEAR, lambda: gzip.compress(bytes(MIB)) * 4096, GZIPPED), 413, "once inflated"),
    "upload": (raw("/admin/models/linear/snapshots/s", b"", "PUT", Content_Length=1 << 40), 413, "max_upload_bytes"),
    "other JSON": (post(LINEAR, lambda: {"other": [[]] * 400_000}), 413, "not tensor data"),
    "other body": (post("/v2/repository/index", lambda: {"other": [[]] * 400_000}), 413, "at most 1048576"),
    "nesting": (post(LINEAR, lambda: '{"other":' + "[" * 2049), 400, "depth"),
    "nested data": (post("/v1/models/linear:predict", lambda: '{"inputs":' + "[" * 10 * MIB), 400, "nested"),
    "rank": (post(ECHO, lambda: {"inputs": [tensor([1], [1] * 9)]}), 400, "8"),
    "elements": (post(ECHO, lambda: {"inputs": [tensor([1], [2**40 + 1])]}), 400, "too many elements"),
    "announced elements": (post(ECHO, lambda: {"inputs": [tensor([1], [2**33])]}), 400, "the data has 1"),
    "working memory": (lambda server: server.try_infer("slow", work(1_000_000), binary=True), 413, "MB to run"),
    "list": (
        post(ECHO, lambda: {"parameters": {"tensor_list": True}, "inputs": [tensor([1], [1])] * 1025}),
        413,
        "1024 items",
    ),
    "pixels": (post(CLASSIFY, lambda: claiming(60_000)), 413, "max_pixels"),
    "images": (post("/v1/models/colours:predict", lambda: images(1025)), 413, "1024 images"),
    "tokens": (post("/embed", lambda: {"inputs": "a " * 2 * MIB}), 400, "tokens"),
    "texts": (post("/embed", lambda: {"inputs": ["a"] * 2049}), 413, "2048"),
    "text body": (post("/embed", lambda: {"inputs": "a" * 16 * MIB}), 413, "at most 16777216"),
}


@pytest.mark.parametrize("limit", BEYOND)
def test_past_a_limit(capped, limit):
    send, status, words = BEYOND[limit]
    refused(send(capped), status, words)
    capped.post(LINEAR, BODY).ok()


def test_headers_have_a_limit(capped):
    assert finish(begin(capped, LINEAR, BODY, Other="o" * 40_000)).status == 431
    assert finish(begin(capped, f"{LINEAR}?{'q' * 40_000}", BODY)).status == 414


def test_what_users_really_send_fits(capped):
    """Large headers from a gateway, a batch of 128 images of 224 by 224, and a full batch of documents."""
    batch = np.zeros(128 * 3 * 224 * 224, np.float32)
    headers = {"Cookie": "c" * 8000, "X-Forwarded-Client-Cert": "c" * 8000}
    assert capped.infer("echo_FP32", {"x": batch}, binary=True, headers=headers)["y"].size == batch.size
    documents = {"inputs": ["中文 " * 256] * 2048, "truncate": True}
    assert len(capped.post("/embed", documents).ok().json()) == 2048


def test_a_client_that_sends_it_all_anyway_still_reads_the_refusal(models):
    with Server(models, "--max-body-bytes", "1kB") as server:
        assert server.post(LINEAR, bytes(20 << 20)).status == 413
        chunked = b"1000\r\n" + bytes(0x1000) + b"\r\n0\r\n\r\n"
        assert finish(begin(server, LINEAR, chunked, Content_Length=None, Transfer_Encoding="chunked")).status == 413
        assert server.post(LINEAR, BODY.ljust(1000)).status == 200


def test_requests_share_a_memory_limit_that_small_ones_escape(models):
    padded = BODY.ljust(600_000)
    with Server(models, "--max-request-memory", "1MB") as server:
        assert server.post(LINEAR, BODY.ljust(1_100_000)).status == 413

        def is_crowded_out():
            """Either of the two may be the one that is refused, so it can take several tries."""
            with begin(server, LINEAR, padded[:-1], Content_Length=len(padded)):
                before, reply, after = (server.post(LINEAR, body) for body in (BODY, padded, BODY))
            assert before.status == after.status == 200
            return reply.status == 503 and reply

        reply = wait_until(is_crowded_out)
        assert (reply.headers["Retry-After"], "max_request_memory" in reply.error) == ("1", True)
        wait_until(lambda: server.post(LINEAR, padded).status == 200)


def test_connections_are_limited_and_idle_ones_closed(models):
    with Server(models, "--max-connections", 3, "--idle-seconds", 1) as server:
        idle = [begin(server, LINEAR, Content_Length=5) for _ in range(3)]
        reply = finish(begin(server, LINEAR, BODY))
        assert (reply.status, "max_connections" in reply.error) == (503, True)
        for connection in idle:
            with connection:
                connection.recv(1000)
        wait_until(lambda: finish(begin(server, LINEAR, BODY)).status == 200)


def check_threads_for_one_core(server):
    server.infer("echo_FP32", {"x": np.zeros(4_000_000, np.float32)}, binary=True)
    names = [file.read_text().strip() for file in Path(f"/proc/{server.process.pid}/task").glob("*/comm")]
    assert [names.count(f"hearth-{kind}") for kind in ("http", "codec", "lane")] == [1, 1, 1]
    assert "1 thread\n" in server.log


def test_threads_follow_the_cores_that_are_allowed(models):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with Server(models, "--device", "cpu") as server:
            check_threads_for_one_core(server)
    finally:
        os.sched_setaffinity(0, allowed)


def test_threads_and_memory_follow_a_containers_quota(models, tmp_path):
    add_model(models, "slow")
    container = seeing_cgroup(tmp_path, {"cpu.max": "150000 100000", "memory.max": str(400 * MIB)})
    with Server(models, launcher=container) as server:
        check_threads_for_one_core(server)
        refused(finish(begin(server, LINEAR, Content_Length=101 * MIB)), 413, f"max_request_memory is {100 * MIB}")
        refused(server.try_infer("slow", work(10_000)), 413, "MB to run")
