"""Real models, served with no configuration, give ONNX Runtime's answers to Triton's client."""

import json
from contextlib import closing
from pathlib import Path

import onnxruntime
import pytest
import tritonclient.http as triton
from huggingface_hub import hf_hub_download
from tritonclient.utils import np_to_triton_dtype

from tests.harness import Server, relative_error, run_hearth
from tests.models import zoo
from tests.models.networks import TOLERANCE, make_inputs

TEXT_SHAPES = [(1, 1), (1, 16), (3, 37), (8, 128), (2, 301), (1, 16)]  # The last finds its plan cached.
OTHER_SHAPES = [(1, 1), (2, 1), (5, 1), (1, 1)]


class Served:
    def __init__(self, name, path, client):
        self.name, self.path, self.client = name, path, client
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(path, options)
        self.input_names = [tensor.name for tensor in self.session.get_inputs()]
        self.output_names = [tensor.name for tensor in self.session.get_outputs()]

    def send(self, inputs, binary=True):
        tensors = []
        for name, array in inputs.items():
            tensors.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array, binary_data=binary)
        outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in self.output_names]
        return self.client.async_infer(self.name, tensors, outputs=outputs)

    def check(self, inputs, request):
        result = request.get_result()
        shape = inputs[self.input_names[0]].shape
        for name, expected in zip(self.output_names, self.session.run(None, inputs), strict=True):
            actual = result.as_numpy(name)
            assert actual.dtype == expected.dtype
            assert relative_error(actual, expected) < TOLERANCE, f"output {name} for input {shape}"


def connect(server):
    return closing(triton.InferenceServerClient(server.address, concurrency=8, network_timeout=300))


@pytest.fixture(scope="module", params=zoo.NAMES)
def model(request):
    with zoo.scratch_folder() as repository:
        folder = zoo.link(request.param, Path(repository, request.param))
        with Server(repository) as server, connect(server) as client:
            yield Served(request.param, folder / "model.onnx", client)


def test_metadata_has_a_free_batch(model):
    metadata = model.client.get_model_metadata(model.name)
    assert [tensor["name"] for tensor in metadata["inputs"]] == model.input_names
    assert [tensor["name"] for tensor in metadata["outputs"]] == model.output_names
    assert all(tensor["shape"][0] == -1 for tensor in metadata["inputs"] + metadata["outputs"])


def test_answers_match_at_several_shapes(model):
    for seed, (batch, length) in enumerate(TEXT_SHAPES if "input_ids" in model.input_names else OTHER_SHAPES):
        inputs = make_inputs(model.input_names, batch, length, seed)
        model.check(inputs, model.send(inputs))


def test_answers_match_in_json(model):
    inputs = make_inputs(model.input_names, batch=2, length=9)
    model.check(inputs, model.send(inputs, binary=False))


def test_concurrent_requests_each_get_their_own_answer(model):
    all_inputs = [make_inputs(model.input_names, 1 + seed % 2, (24, 24, 11)[seed % 3], seed) for seed in range(8)]
    requests = [model.send(inputs) for inputs in all_inputs]
    for inputs, request in zip(all_inputs, requests, strict=True):
        model.check(inputs, request)


def test_rows_are_proved_independent(model):
    inspected = run_hearth("inspect", model.path, "--json")
    assert inspected.returncode == 0, inspected.stderr
    report = json.loads(inspected.stdout)
    assert report["batches"], report["batching_obstacle"]


def test_fused_kernels_match_the_reference(model):
    verified = run_hearth("inspect", model.path, "--verify", timeout=900)
    assert verified.returncode == 0, verified.stdout[-4000:] + verified.stderr


def test_a_hugging_face_cache_folder_serves_as_it_is():
    path = Path(hf_hub_download(*zoo.DOWNLOADS["minilm-xenova"]))
    with Server(path.parents[1]) as server, connect(server) as client:
        [entry] = server.index()
        model = Served(entry["name"], path, client)
        inputs = make_inputs(model.input_names, batch=2)
        model.check(inputs, model.send(inputs))
