"""Triton's own Python client, on each extension that /v2 lists."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException

from tests.e2e.serving import BIAS, ROWS, WEIGHT, add_model, linear
from tests.harness import Server, linear_model


@pytest.fixture
def client(common):
    with triton.InferenceServerClient(common.address, concurrency=4) as client:
        yield client


def inputs(x=ROWS, binary=True):
    return [triton.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x, binary_data=binary)]


def test_health_metadata_and_config(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("linear", "1")
    assert not client.is_model_ready("absent")
    assert set(client.get_server_metadata()["extensions"]) == {
        *("binary_tensor_data", "classification", "model_configuration", "model_repository"),
        *("parameters", "schedule_policy", "statistics"),
    }
    assert client.get_model_metadata("linear")["inputs"][0]["shape"] == [-1, 4]
    config = client.get_model_config("linear")
    assert (config["max_batch_size"], config["input"][0]["dims"], "dynamic_batching" in config) == (64, [4], True)
    config = client.get_model_config("centred")
    assert (config["max_batch_size"], config["input"][0]["dims"], "dynamic_batching" in config) == (0, [-1, 4], False)


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [False, True])
def test_infer(client, binary, coding):
    result = client.infer(
        "linear",
        inputs(binary=binary),
        outputs=[triton.InferRequestedOutput("y", binary_data=binary)],
        request_id="7",
        priority=1,
        timeout=10_000_000,
        parameters={"snapshot": "base", "mine": 1.5},
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    np.testing.assert_allclose(result.as_numpy("y"), linear(ROWS))
    assert result.get_response()["id"] == "7"


def test_errors_reach_the_caller(client):
    with pytest.raises(InferenceServerException, match=r"400.*'x'"):
        client.infer("linear", inputs(ROWS[:, :3].copy()))


def test_async_infer(client):
    requests = [client.async_infer("linear", inputs(ROWS * factor)) for factor in range(8)]
    for factor, request in enumerate(requests):
        np.testing.assert_allclose(request.get_result().as_numpy("y"), linear(ROWS * factor))


def test_aio(common):
    async def use():
        async with triton_aio.InferenceServerClient(common.address) as client:
            assert await client.is_server_ready()
            assert await client.is_model_ready("linear")
            assert (await client.get_model_metadata("linear"))["name"] == "linear"
            assert (await client.get_model_config("linear"))["name"] == "linear"
            assert (await client.get_inference_statistics("linear"))["model_stats"]
            assert await client.get_model_repository_index()
            calls = [
                client.infer("linear", inputs(), response_compression_algorithm=c) for c in (None, "gzip", "deflate")
            ]
            return await asyncio.gather(*calls)

    for result in asyncio.run(use()):
        np.testing.assert_allclose(result.as_numpy("y"), linear(ROWS))


@pytest.mark.parametrize("binary", [False, True])
def test_classification_with_labels(client, binary):
    outputs = [triton.InferRequestedOutput("y", binary_data=binary, class_count=2)]
    classes = client.infer("linear", inputs(), outputs=outputs).as_numpy("y")
    assert [[each.decode() if binary else each for each in row] for row in classes] == [
        ["32.000000:2:sea lion", "19.000000:1:dog"],
        ["-5.000000:0:cat", "-8.500000:2:sea lion"],
    ]


def test_statistics(client):
    def counts():
        model = client.get_inference_statistics("linear", "1")["model_stats"][0]
        stages = model["inference_stats"]
        assert stages["queue"]["count"] == stages["compute_infer"]["count"] == stages["success"]["count"]
        return np.array(
            [model["inference_count"], model["execution_count"], *(stages[s]["count"] for s in ("success", "fail"))]
        )

    before = counts()
    client.infer("linear", inputs())
    with pytest.raises(InferenceServerException):
        client.infer("linear", inputs(ROWS[0]))
    assert (counts() - before).tolist() == [2, 1, 1, 1]
    assert {"linear", "pair"} <= {model["name"] for model in client.get_inference_statistics()["model_stats"]}


def test_load_unload_and_overrides(tmp_path):
    add_model(tmp_path, "a model", "linear")
    with (
        Server(tmp_path, "--model-control-mode=explicit") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        token = {"Authorization": f"Bearer {server.token}"}
        with pytest.raises(InferenceServerException, match="401"):
            client.load_model("a model")
        client.load_model("a model", token, config=json.dumps({"max_batch_size": 1}))
        with pytest.raises(InferenceServerException, match="max_batch_size is 1"):
            client.infer("a model", inputs())
        files = {"file:1/model.onnx": linear_model(-WEIGHT, -BIAS).SerializeToString()}
        client.load_model("sent", token, config="{}", files=files)
        np.testing.assert_allclose(client.infer("sent", inputs()).as_numpy("y"), -linear(ROWS))
        client.unload_model("a model", token)
        assert not client.is_model_ready("a model")
        assert {entry["name"]: entry["state"] for entry in client.get_model_repository_index()} == {
            "a model": "UNAVAILABLE",
            "sent": "READY",
        }
