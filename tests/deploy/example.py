"""The example model, as the README uses it, on a server that was started some other way than from build/."""

import json
import subprocess

from tests.harness import ROOT, TOKEN, Client, wait_until

REQUEST = json.loads((ROOT / "models/digits/request.json").read_text())


def connect(port: int, process: subprocess.Popen[bytes], timeout: float = 60) -> Client:
    client = Client(port, TOKEN)
    wait_until(lambda: process.poll() is not None or client.answers("/v2/health/ready"), timeout, 0.2)
    assert process.poll() is None, f"it exited with status {process.returncode}"
    return client


def read_digit(client: Client) -> tuple[str, int]:
    reply = client.post("/v2/models/digits/infer", REQUEST).ok().json()
    return reply["parameters"]["snapshot"], reply["outputs"][0]["data"][0]


def check_swap(client: Client) -> None:
    assert read_digit(client) == ("base", 1)
    client.load("digits", "trained-longer").ok()
    assert read_digit(client) == ("trained-longer", 8)
