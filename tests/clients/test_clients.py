"""Clients that need an environment of their own: KServe's, schemathesis and perf_analyzer."""

import asyncio
import re
import shutil
import subprocess

import numpy as np
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

from tests.e2e.serving import ROWS, add_model, linear
from tests.harness import Server


@pytest.fixture
def server(tmp_path):
    add_model(tmp_path / "models", "linear")
    with Server(tmp_path / "models") as server:
        yield server


def ask_kserve(server, protocol, request):
    async def ask():
        client = InferenceRESTClient(RESTConfig(protocol=protocol))
        assert await client.is_server_live(server.url)
        assert await client.is_model_ready(server.url, "linear")
        if protocol == "v2":
            assert await client.is_server_ready(server.url)
        reply = await client.infer(server.url, request, model_name="linear")
        await client.close()
        return reply

    return asyncio.run(ask())


def test_kserve_v1(server):
    np.testing.assert_allclose(ask_kserve(server, "v1", {"instances": ROWS.tolist()})["predictions"], linear(ROWS))


@pytest.mark.parametrize("binary", [False, True])
def test_kserve_v2(server, binary):
    x = InferInput("x", list(ROWS.shape), "FP32")
    x.set_data_from_numpy(ROWS, binary_data=binary)
    request = InferRequest("linear", [x], request_id="1", parameters={"binary_data_output": binary})
    np.testing.assert_allclose(ask_kserve(server, "v2", request).outputs[0].as_numpy(), linear(ROWS))


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="perf_analyzer is not installed")
@pytest.mark.parametrize("flags", ["", "--async -b 4", "--input-tensor-format json --output-tensor-format json"])
def test_perf_analyzer(server, flags):
    command = f"perf_analyzer -m linear -u {server.address} --concurrency-range 2 -p 200 -s 999 {flags}"
    result = subprocess.run(command.split(), capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"Successful request count: [1-9]", result.stdout), result.stdout


# With a real model in the path, generated bodies reach the readers. Unloading that one would make 503 the right answer.
@pytest.mark.parametrize(
    ("parameters", "choice"),
    [('model = "linear"\nversion = "1"\njob = "default"', "--exclude-path-regex"), ("", "--include-path-regex")],
    ids=["real model", "load and unload"],
)
def test_schemathesis_finds_no_server_error(server, tmp_path, parameters, choice):
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{parameters}\n")
    command = [
        *("schemathesis", "run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {server.token}"),
        *("--checks", "not_a_server_error", "--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing"),
        *(choice, "^/v2/repository/models/.*load$"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout[-6000:]
    assert re.search(r"[1-9]\d+ generated", result.stdout), result.stdout[-6000:]
