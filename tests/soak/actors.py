"""The clients of the soak test. Each repeats one step on a thread of its own, and checks every answer exactly."""

import base64
import gzip
import itertools
import random
import shutil
import socket
import struct
import threading
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np

from tests.e2e.scaled import X, listing, model, resident, scale_of, served, table_model, v2_tensor, wait_to_serve, write
from tests.e2e.serving import add_model, begin, finish, work
from tests.harness import Reply, Result, Server, encode_request, linear_model, safetensors_bytes, save_model, wait_until

MAX_QUEUE = 16
OVERLOAD = 10
WIDE = "/v2/models/wide/infer"
SLOW = "/v2/models/slow/infer"
# Small integers, so that every sum is exact in any order.
WEIGHT = np.random.default_rng(0).integers(-3, 4, (512, 512)).astype(np.float32)
BIAS = np.ones(512, np.float32)
TABLE_ROWS, TABLE_WIDTH = 40_000, 32
EDITED = np.arange(0, TABLE_ROWS, 997)
SLOW_SECONDS = 0.05  # for one run, so that a single client can offer ten times as many


def make_models(folder: Path) -> None:
    save_model(linear_model(WEIGHT, BIAS), folder / "wide/1/model.onnx")
    write(folder / "wide/model.yaml", "keep: {disk: 4}")
    save_model(table_model(np.zeros((TABLE_ROWS, TABLE_WIDTH), np.float32)), folder / "table/1/model.onnx")
    save_model(model(1), folder / "m/1/model.onnx")
    add_model(folder, "slow")


def scale_named(snapshot: str) -> int:
    """Each upload's name gives its weights, as a multiple of the model's own."""
    return 1 if snapshot == "base" else int(snapshot.rpartition("x")[2])


def check_wide(x, reply: Reply) -> str:
    result = Result(reply)
    np.testing.assert_array_equal(result["y"], scale_named(result.snapshot) * (x @ WEIGHT + BIAS))
    return result.snapshot


class Crowd:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.actors = [self.call] * 3 + [self.look_up, self.call_the_unsteady, self.observe]
        self.actors += [self.swap, self.edit, self.reload, self.pass_through, self.leave, self.trickle, self.flood]
        self.randoms = [random.Random(seed) for seed in range(len(self.actors))]
        self.counts: Counter[str] = Counter()
        self.counting = threading.Lock()
        self.flood_ratios: list[float] = []
        self.numbers = itertools.count(2)
        self.live, self.uploads, self.edits, self.version = "base", deque(maxlen=3), 0, 1
        self.slow_length = 100
        while (seconds := min(self.time_slow_model() for _ in range(5))) < SLOW_SECONDS:
            self.slow_length += self.slow_length // 5
        self.slow_seconds = seconds

    def time_slow_model(self) -> float:
        started = time.monotonic()
        self.server.infer("slow", work(self.slow_length), binary=True)
        return time.monotonic() - started

    def act(self, number: int) -> None:
        self.actors[number](self.randoms[number])

    def count(self, what: str) -> None:
        with self.counting:
            self.counts[what] += 1

    @staticmethod
    def rows(chance: random.Random, count: int):
        return np.random.default_rng(chance.getrandbits(32)).integers(-3, 4, (count, 512)).astype(np.float32)

    def call(self, chance: random.Random) -> None:
        """One row runs on the HTTP thread, a few share a batch, and many are read on a worker and take a spare lane."""
        x = self.rows(chance, chance.choice([1, 1, 2, 3, 5, 8, chance.randrange(1, 200)]))
        body, headers = encode_request({"x": x}, binary=chance.random() < 0.7)
        if chance.random() < 0.1:
            body, headers = gzip.compress(body, 1), headers | {"Content-Encoding": "gzip"}
        check_wide(x, self.server.post(WIDE, body, headers))
        self.count("answers")

    def swap(self, chance: random.Random) -> None:
        action = chance.choice(["upload", "load", "canary", "rollback", "save"]) if self.uploads else "upload"
        scale = scale_named(self.live) if action == "save" else chance.randrange(2, 50)
        name = f"s{next(self.numbers)}x{scale}"
        if action == "upload":
            reply = self.server.upload(
                "wide", name, safetensors_bytes({"weight": scale * WEIGHT, "bias": scale * BIAS})
            )
        elif action == "save":
            reply = self.server.admin("POST", f"wide/snapshots/{name}/save")
        elif action == "rollback":
            reply = self.server.rollback("wide")
            if reply.status == 409 and "no earlier snapshot" in reply.error:
                return
        else:
            name = chance.choice(self.uploads)
            reply = self.server.load("wide", name, traffic=0.3 if action == "canary" and name != self.live else 1)
        standing = reply.ok().json()
        if action in ("upload", "save"):
            self.uploads.append(name)
        self.live, x = standing["live"], self.rows(chance, 1)
        canary = standing["canary"] and standing["canary"]["snapshot"]
        assert check_wide(x, self.server.try_infer("wide", {"x": x}, binary=True)) in (self.live, canary)
        self.count("snapshot changes")
        time.sleep(0.02)

    def edit(self, _: random.Random) -> None:
        """Edit number n writes n in the next of the edited rows."""
        number = self.edits + 1
        row, value = EDITED[number % len(EDITED)], np.full((1, TABLE_WIDTH), number)
        self.server.admin("PUT", f"table/variables/table?slice={row}:{row + 1},:", v2_tensor(value)).ok()
        self.edits = number
        self.count("assignments")
        time.sleep(0.02)

    def look_up(self, _: object = None) -> None:
        """The table is exactly as some edit left it, and no earlier one than was last answered."""
        answered = self.edits
        rows = self.server.infer("table", {"ids": EDITED}, binary=True)["rows"]
        last = int(rows.max())
        assert answered <= last <= self.edits + 1
        expected = np.maximum(last - (last - np.arange(len(EDITED))) % len(EDITED), 0)
        np.testing.assert_array_equal(rows, np.repeat(expected[:, None], TABLE_WIDTH, 1))
        self.count("answers")

    def reload(self, chance: random.Random) -> None:
        """Model `m` is unloaded, loaded, and replaced on disk by later versions, whose numbers are their scales."""
        for verb in chance.choice([["unload", "load"], ["load"]]):
            self.server.admin("POST", f"/v2/repository/models/m/{verb}").ok()
            self.count("model loads and unloads")
        if chance.random() < 0.2:
            self.version += 1
            save_model(model(self.version), self.server.repository / f"m/{self.version}/model.onnx")
            wait_to_serve(self.server, ("base", self.version))
            shutil.rmtree(self.server.repository / f"m/{self.version - 1}")
            self.count("new versions")
        time.sleep(0.05)

    def pass_through(self, chance: random.Random) -> None:
        """A model comes and goes, in a folder or as files that are sent, under a name that is never used again."""
        name, content = f"passing{next(self.numbers)}", model(3).SerializeToString()
        folder, control = self.server.repository / name, f"/v2/repository/models/{name}"
        if chance.random() < 0.5:
            write(folder / "model.onnx", content)
            self.server.admin("POST", f"{control}/load").ok()
            shutil.rmtree(folder)
        else:
            files = {"config": "{}", "file:1/model.onnx": base64.b64encode(content).decode()}
            self.server.admin("POST", f"{control}/load", {"parameters": files}).ok()
        assert served(self.server, name) == ("base", 3)
        self.server.admin("POST", f"{control}/unload").ok()
        assert self.server.try_infer(name, X).status == 404
        self.count("passing models")
        time.sleep(0.03)

    def call_the_unsteady(self, _: random.Random) -> None:
        reply = self.server.try_infer("m", X)
        if reply.status == 503:
            assert "load" in reply.error
        else:
            result = Result(reply)
            assert scale_of(result) == int(result.json["model_version"])
            self.count("answers")
        time.sleep(0.002)

    def observe(self, chance: random.Random) -> None:
        paths = ["/metrics", "/status.json?model=wide", "/v2/models/stats", "/v2/health/live", "/admin/models"]
        paths += ["wide/snapshots", "table/variables/table?slice=0:2,:", "wide/snapshots/base/file", "table/history"]
        self.server.admin("GET", chance.choice(paths)).ok()
        self.count("listings")
        time.sleep(0.1)

    def leave(self, chance: random.Random) -> None:
        """In the middle of a request, while it waits, in the middle of its reply, or in the middle of an upload."""
        body, _ = encode_request({"x": self.rows(chance, 200)})
        moment = chance.choice(["sending", "waiting", "reading", "uploading"])
        if moment == "uploading":
            token = f"Bearer {self.server.token}"
            path = f"/admin/models/wide/snapshots/left{next(self.numbers)}"
            connection = begin(self.server, path, bytes(3 << 20), "PUT", Content_Length=5 << 20, Authorization=token)
        else:
            sent = body[: chance.randrange(len(body))] if moment == "sending" else body
            connection = begin(self.server, WIDE, sent, Content_Length=len(body))
        with connection:
            if moment == "reading":
                connection.recv(100)
            if chance.random() < 0.5:  # with a reset
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.count("disconnects")
        time.sleep(0.2)

    def trickle(self, chance: random.Random) -> None:
        """Sends slowly, and leaves its reply unread while snapshots come and go."""
        x = self.rows(chance, 1500)
        body, headers = encode_request({"x": x}, binary=True)
        connection = begin(self.server, WIDE, Content_Length=len(body), **headers)
        for start in range(0, len(body), step := len(body) // 20):
            connection.sendall(body[start : start + step])
            time.sleep(0.05)
        time.sleep(1)
        check_wide(x, finish(connection))
        self.count("slow clients")

    def flood(self, _: random.Random) -> None:
        """Offers one model ten times what it could serve with the machine to itself, without waiting for replies."""
        body, headers = encode_request(work(self.slow_length), binary=True)
        connections = [begin(self.server, SLOW, body[:-1], Content_Length=len(body), **headers) for _ in range(200)]
        started = time.monotonic()
        for number, connection in enumerate(connections, 1):
            if (early := started + number * self.slow_seconds / OVERLOAD - time.monotonic()) > 0:
                time.sleep(early)
            connection.sendall(body[-1:])
        self.flood_ratios.append(len(connections) * self.slow_seconds / (time.monotonic() - started))
        for reply in map(finish, connections):
            if reply.status == 503:
                assert "queue size" in reply.error and reply.headers["Retry-After"]
            else:
                assert Result(reply)["y"] == 4 * self.slow_length
            self.count("refusals in overload" if reply.status == 503 else "answers in overload")
        time.sleep(3)

    def check_all_acted(self) -> None:
        assert len(self.counts) >= 10 and self.counts["refusals in overload"], self.counts
        print(f"overload: a median of {np.median(self.flood_ratios):.1f} times what the model can serve")

    def check_changes(self) -> None:
        """Every change that was answered is there, and nothing of those that were abandoned."""
        self.look_up()
        snapshots = listing(self.server, "wide")
        assert snapshots[self.live]["live"] and set(self.uploads) <= set(snapshots)
        assert not any(name.startswith("left") for name in snapshots)
        x = WEIGHT[:1]
        for name in resident(self.server, "wide"):
            assert check_wide(x, self.server.try_infer("wide", {"x": x}, parameters={"snapshot": name})) == name
        assert served(self.server) == ("base", self.version)
        wait_until(lambda: not list(self.server.state.glob("staging/[!.]*")))
