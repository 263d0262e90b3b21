"""Which tensor of a checkpoint goes where, against an exporter that does to weights what real ones do."""

import itertools
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

from tests.harness import Server, make_model, relative_error, safetensors_bytes, save_model, save_safetensors

WIDTH = 48
UPLOADS = itertools.count()
IDS = np.array([0, 3, 49, 17])
ONEFLOW_SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "oneflow"


def checkpoint(seed, rows=50, labels=3):
    shapes = {
        "net.embed.weight": (rows, WIDTH),
        "net.first.weight": (WIDTH, WIDTH),
        "net.first.bias": (WIDTH,),
        "net.second.weight": (WIDTH, WIDTH),
        "net.second.bias": (WIDTH,),
        "net.norm.weight": (WIDTH,),
        "net.norm.bias": (WIDTH,),
        "net.out.weight": (labels, WIDTH),
        "net.pooler.weight": (WIDTH, WIDTH),
        "net.pooler.bias": (WIDTH,),
        "cls.weight": (7, WIDTH),
        "cls.bias": (7,),
    }
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def forward(state):
    w = {name.removeprefix("net."): array.astype(np.float64) for name, array in state.items()}
    x = np.tanh(w["embed.weight"][IDS] @ w["first.weight"].T + w["first.bias"])
    x = (x @ w["second.weight"].T + w["second.bias"]) * w["norm.weight"] + w["norm.bias"]
    return np.tanh(x) @ w["out.weight"].T


def export(state, fold=False, rename=True):
    """Transposes matrices, merges equal tensors, drops zero biases and, if asked, folds the norm into its layer."""
    state, weights, nodes = dict(state), {}, []
    if fold:
        scale = state.pop("net.norm.weight")
        state["net.second.weight"] = state["net.second.weight"] * scale[:, None]
        state["net.second.bias"] = state["net.second.bias"] * scale + state.pop("net.norm.bias")

    def store(name, value):
        name = next((other for other, held in weights.items() if np.array_equal(held, value)), name)
        weights[name] = value
        return name

    def apply(op, *inputs):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"]))
        return nodes[-1].output[0]

    def add_bias(x, layer):
        bias = state.get(f"net.{layer}.bias")
        return apply("Add", x, store(f"model.net.{layer}.bias", bias)) if bias is not None and bias.any() else x

    def linear(x, layer):
        name = f"onnx::MatMul_{len(nodes)}" if rename else f"model.net.{layer}.weight"
        return add_bias(apply("MatMul", x, store(name, state[f"net.{layer}.weight"].T)), layer)

    x = apply("Gather", store("model.net.embed.weight", state["net.embed.weight"]), "ids")
    x = linear(apply("Tanh", linear(x, "first")), "second")
    if not fold:
        x = add_bias(apply("Mul", x, store("model.net.norm.weight", state["net.norm.weight"])), "norm")
    nodes.append(helper.make_node("Identity", [linear(apply("Tanh", x), "out")], ["y"]))
    return make_model(nodes, {"ids": (np.int64, ["batch"])}, {"y": (np.float32, None)}, weights)


def without(state, *prefixes):
    return {name: array for name, array in state.items() if not name.startswith(prefixes)}


def only(state, *prefixes):
    return {name: array for name, array in state.items() if name.startswith(prefixes)}


def halved(model):
    """The model with its weights kept in FP16."""
    for tensor in model.graph.initializer:
        cast = helper.make_node("Cast", [f"{tensor.name}.half"], [tensor.name], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
        array = onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, cast.input[0]))
    return model


BASE, TUNED = checkpoint(1), checkpoint(2)
ZEROS = np.zeros(WIDTH, np.float32)
CHECKPOINTS = {
    "plain": BASE,
    "same-names": BASE,
    "folded": BASE,
    "half": BASE,
    "tied": BASE | {"net.second.weight": BASE["net.first.weight"]},
    "dropped": BASE | {"net.first.bias": ZEROS, "net.pooler.bias": ZEROS},
    "ones": BASE | {"net.norm.weight": ZEROS + 1},
    "symmetric": BASE | {"net.first.weight": BASE["net.first.weight"] + BASE["net.first.weight"].T},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name, state in CHECKPOINTS.items():
        model = export(state, fold=name == "folded", rename=name != "same-names")
        save_model(halved(model) if name == "half" else model, repository / name / "model.onnx")
        save_safetensors(state, repository / name / "model.safetensors")
    for name in "bare", "fresh-head", "unreadable":
        save_model(export(BASE), repository / name / "model.onnx")
    save_safetensors(without(BASE, "net.out"), repository / "fresh-head" / "model.safetensors")
    (repository / "unreadable" / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with Server(repository, "--threads", 1) as running:
        yield running


def send(server, model, content, **options):
    content = safetensors_bytes(content) if isinstance(content, dict) else content.SerializeToString()
    name = f"upload-{next(UPLOADS)}"
    server.upload(model, name, content).ok()
    return server.load(model, name, **options)


def assert_serves(server, model, state):
    assert relative_error(server.infer(model, {"ids": IDS})["y"], forward(state)) < 1e-5


def renamed(state, old, new):
    return {name.replace(old, new, 1): array for name, array in state.items()}


def rounded(state, dtype):
    return {name: array.astype(dtype) for name, array in state.items()}


TIED = TUNED | {"net.second.weight": TUNED["net.first.weight"]}
UNFOLDED = TUNED | only(BASE, "net.second", "net.norm", "net.pooler", "cls")
GROWN = checkpoint(2, rows=60)
ACCEPTED = {
    "whole": ("plain", TUNED, TUNED),
    "transposed under the same name": ("same-names", renamed(TUNED, "", "model."), TUNED),
    "prefix dropped": ("plain", renamed(only(TUNED, "net."), "net.", ""), TUNED),
    "prefix added": ("plain", renamed(TUNED, "", "module."), TUNED),
    "gamma and beta": ("plain", renamed(renamed(TUNED, "norm.weight", "norm.gamma"), "norm.bias", "norm.beta"), TUNED),
    "unused modules left out": ("plain", without(TUNED, "cls", "net.pooler"), TUNED),
    "another head": ("plain", renamed(TUNED, "cls.", "classifier."), TUNED),
    "an integer buffer": ("plain", TUNED | {"net.embed.position_ids": np.arange(9)}, TUNED),
    "fp16": ("plain", rounded(TUNED, np.float16), rounded(TUNED, np.float16)),
    "bf16": ("plain", rounded(TUNED, ml_dtypes.bfloat16), rounded(TUNED, ml_dtypes.bfloat16)),
    "rounded as the export was": ("half", TUNED, rounded(TUNED, np.float16)),
    "a larger table": ("plain", GROWN, GROWN),
    "still tied": ("tied", TIED, TIED),
    "folded ones unchanged": ("folded", UNFOLDED, UNFOLDED),
    "dropped bias still zero": ("dropped", TUNED | {"net.first.bias": ZEROS}, TUNED | {"net.first.bias": ZEROS}),
    "ones found by name": ("ones", TUNED, TUNED),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_checkpoint_gives_its_own_answers(server, case):
    model, content, meaning = ACCEPTED[case]
    send(server, model, content).ok()
    assert_serves(server, model, meaning)


REFUSED = {
    "folded": ("folded", UNFOLDED | only(TUNED, "net.norm.bias"), "changes 'net.norm.bias'"),
    "folded under its own name": ("folded", UNFOLDED | only(TUNED, "net.second.bias"), "changes 'net.second.bias'"),
    "dropped": ("dropped", TUNED, "changes 'net.first.bias'"),
    "parted": ("tied", TUNED, "parts 'net.first.weight' from 'net.second.weight'"),
    "no longer symmetric": ("symmetric", TUNED, "'net.first.weight' was symmetric"),
    "an adapter": ("plain", TUNED | {"net.first.lora_A": ZEROS}, "'net.first.lora_A' is not in the checkpoint"),
    "a head that the model has": ("fresh-head", renamed(TUNED, "net.out", "out"), "'out.weight' is not in"),
    "missing": ("plain", without(TUNED, "net.first.bias"), "'net.first.bias' is missing"),
    "two models": ("plain", renamed(TUNED, "", "student.") | renamed(BASE, "", "teacher."), "twice"),
    "other outputs": ("plain", checkpoint(2, labels=4), "output 'y' would change"),
    "integers": ("plain", TUNED | {"net.first.bias": ZEROS.astype(np.int32)}, "'net.first.bias' has type INT32"),
    "no checkpoint beside the model": ("bare", TUNED, "send the ONNX export"),
    "a broken checkpoint beside the model": ("unreadable", TUNED, "git lfs pull"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_mapped_exactly_is_refused(server, case):
    model, content, cause = REFUSED[case]
    before = server.infer(model, {"ids": IDS})
    reply = send(server, model, content)
    assert reply.status == 400
    assert cause in reply.error
    after = server.infer(model, {"ids": IDS})
    assert after.snapshot == before.snapshot
    np.testing.assert_array_equal(after["y"], before["y"])


def test_part_of_a_checkpoint_loads_over_base(server):
    head = only(TUNED, "net.out")
    send(server, "folded", head, over="base").ok()
    assert_serves(server, "folded", BASE | head)
    assert "parts" in send(server, "tied", only(TUNED, "net.second.weight"), over="base").error


@pytest.mark.parametrize("model", ["plain", "bare", "unreadable"])
def test_the_jobs_own_names_load_with_or_without_a_checkpoint(server, model):
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in export(TUNED).graph.initializer}
    send(server, model, weights, **({"names": "job"} if model == "unreadable" else {})).ok()
    assert_serves(server, model, TUNED)


@pytest.mark.parametrize(("model", "options"), [("folded", {"fold": True}), ("tied", {}), ("bare", {"rename": False})])
def test_the_onnx_export_always_loads(server, model, options):
    send(server, model, export(TUNED, **options)).ok()
    assert_serves(server, model, TUNED)


def test_equal_weights_in_another_graph_are_another_snapshot(server):
    model = export(BASE)
    same = send(server, "bare", model).ok().json()["digest"]
    assert send(server, "bare", export(BASE, rename=False)).ok().json()["digest"] == same
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    assert send(server, "bare", model).ok().json()["digest"] != same
    assert relative_error(server.infer("bare", {"ids": IDS})["y"], forward(BASE)) > 0.1


def test_a_scalar_that_was_compiled_in_can_change(tmp_path):
    nodes = [helper.make_node("Pow", ["x", "power"], ["p"]), helper.make_node("Gather", ["p", "order"], ["y"], axis=1)]
    weights = {"power": np.float32(2), "order": np.array([0, 1, 2])}
    signature = (np.float32, ["batch", 3])
    save_model(make_model(nodes, {"x": signature}, {"y": signature}, weights), tmp_path / "models/m/model.onnx")
    x = np.array([[1, 2, 3]], np.float32)
    with Server(tmp_path / "models") as server:
        send(server, "m", {"power": np.float32(3), "order": np.array([2, 0, 1])}).ok()
        np.testing.assert_allclose(server.infer("m", {"x": x})["y"], [[27, 1, 8]], rtol=1e-6)
        send(server, "m", {"power": np.float32(2)}).ok()
        np.testing.assert_allclose(server.infer("m", {"x": x})["y"], [[1, 4, 9]], rtol=1e-6)


def test_a_table_of_indices_that_was_compiled_in_can_change(tmp_path):
    order = np.arange(200)
    signature = (np.float32, ["batch", 200])
    nodes = [helper.make_node("Gather", ["x", "val_1"], ["y"], axis=1)]
    save_model(
        make_model(nodes, {"x": signature}, {"y": signature}, {"val_1": order}), tmp_path / "models/m/model.onnx"
    )
    x = order[None].astype(np.float32)
    with Server(tmp_path / "models") as server:
        value = {"name": "val_1", "datatype": "INT64", "shape": [2], "data": [7, 9]}
        server.admin("PUT", "m/variables/val_1?slice=100:102", value).ok()
        server.restart(kill=True)
        np.testing.assert_array_equal(server.infer("m", {"x": x})["y"][0], np.r_[order[:100], 7, 9, order[102:]])
        for values in order[::-1], order:
            send(server, "m", {"val_1": values}).ok()
            np.testing.assert_array_equal(server.infer("m", {"x": x})["y"][0], values)


@pytest.mark.skipif(not ONEFLOW_SAMPLES.exists(), reason="the public OneFlow samples are not beside the project")
@pytest.mark.parametrize(
    ("sample", "folders"),
    [
        ("conv2d-pickle/3x3_i3o3_conv2d_params", {"weight": "tensor_5", "bias": "tensor_6"}),
        ("mnist-mlp-savedmodel/models/1", {f"dense{i}-{kind}": "" for i in (1, 2) for kind in ("weight", "bias")}),
    ],
)
def test_files_that_oneflow_wrote_load(tmp_path, sample, folders):
    expected = {}
    for name, folder in folders.items():
        path = ONEFLOW_SAMPLES / sample / (folder or f"variables/{name}")
        shape = [int(line.split()[1]) for line in (path / "meta").read_text().splitlines() if "dim" in line]
        expected[name] = np.fromfile(path / "out", np.float32).reshape(shape)
    nodes = [helper.make_node("Mul", ["x", name], [f"y-{name}"]) for name in expected]
    outputs = {f"y-{name}": (np.float32, None) for name in expected}
    weights = {name: np.full_like(array, 7) for name, array in expected.items()}
    save_model(make_model(nodes, {"x": (np.float32, [1])}, outputs, weights), tmp_path / "models/m/model.onnx")
    (tmp_path / "models/m/snapshots").mkdir()
    (tmp_path / "models/m/snapshots/flow").symlink_to(ONEFLOW_SAMPLES / sample)
    with Server(tmp_path / "models") as server:
        server.load("m", "flow").ok()
        result = server.infer("m", {"x": np.ones(1, np.float32)}, binary=True)
    for name, array in expected.items():
        np.testing.assert_array_equal(result[f"y-{name}"], array)


@pytest.mark.parametrize(
    ("config", "fits"),
    [
        ({"hidden_act": "gelu", "num_attention_heads": 4.0, "transformers_version": "5"}, True),
        ({"hidden_act": None}, True),
        ({"hidden_act": "relu"}, False),
        ({"num_attention_heads": 2}, False),
    ],
)
def test_a_checkpoint_of_another_architecture_is_refused(config, fits, tmp_path):
    exported = {"hidden_act": "gelu", "num_attention_heads": 4, "transformers_version": "4"}
    save_model(export(BASE), tmp_path / "m" / "model.onnx")
    for folder, state, settings in (("m", BASE, exported), ("m/snapshots/tuned", TUNED, config)):
        save_safetensors(state, tmp_path / folder / "model.safetensors")
        (tmp_path / folder / "config.json").write_text(json.dumps(settings))
    with Server(tmp_path) as running:
        reply = running.load("m", "tuned")
        assert fits or f"another '{next(iter(config))}'" in reply.error
        assert_serves(running, "m", TUNED if fits else BASE)
