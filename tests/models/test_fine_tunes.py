"""A user fine-tunes BERT, uploads the model.safetensors that transformers wrote, and gets PyTorch's answers."""

from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from tests.harness import Server, relative_error, save_safetensors
from tests.models import zoo
from tests.models.networks import (
    EXPORTERS,
    IMAGE_INPUTS,
    MASKED_INPUTS,
    MLP_FEATURES,
    NETWORKS,
    TOLERANCE,
    Network,
    build,
    export,
    fine_tune,
    make_inputs,
    run_pytorch,
)


@pytest.fixture
def scratch():
    with zoo.scratch_folder() as folder:
        yield Path(folder)


def assert_serves(server, model, network, snapshot):
    inputs = make_inputs(network.inputs, batch=3, length=29)
    result = server.infer("m", inputs, binary=True)
    assert result.snapshot == snapshot
    for name, expected in run_pytorch(model, network, inputs).items():
        assert relative_error(result[name], expected) < TOLERANCE, name
    return result


def upload_fine_tune(server, model, scratch):
    fine_tune(model, seed=1)
    model.save_pretrained(scratch / "tuned")
    server.upload("m", "tuned", scratch / "tuned" / "model.safetensors").ok()


def place_with_checkpoint(name, exporter, scratch, from_hub=False):
    network = NETWORKS[name]
    model = build(network, pretrained=True)
    folder = zoo.link(f"{name}-{exporter}", scratch / "models" / "m" / "1")
    if from_hub:
        (folder / "model.safetensors").symlink_to(hf_hub_download(network.checkpoint, "model.safetensors"))
    else:
        model.save_pretrained(folder)
    return model, network


# The hub's own file has a `bert.` prefix, says gamma and beta, and holds pre-training heads that the graph lacks.
@pytest.mark.parametrize(("name", "from_hub"), [("bert-classifier", False), ("bert", True), ("distilbert", True)])
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_fine_tuned_checkpoint_gives_pytorchs_answers(name, from_hub, exporter, scratch):
    model, network = place_with_checkpoint(name, exporter, scratch, from_hub)
    with Server(scratch / "models") as server:
        before = assert_serves(server, model, network, "base")
        upload_fine_tune(server, model, scratch)
        server.load("m", "tuned").ok()
        after = assert_serves(server, model, network, "tuned")
        assert all(relative_error(after[name], before[name]) > 100 * TOLERANCE for name in before)
        server.restart(kill=True)
        assert_serves(server, model, network, "tuned")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_checkpoint_whose_batch_norms_were_folded_is_refused(exporter, scratch):
    model, network = place_with_checkpoint("resnet50", exporter, scratch)
    with Server(scratch / "models") as server:
        upload_fine_tune(server, model, scratch)
        reply = server.load("m", "tuned")
        assert 400 <= reply.status < 500
        assert "ONNX" in reply.error
        assert_serves(server, build(network, pretrained=True), network, "base")


def load_fine_tune(network, exporter, optimised, scratch, prefix=""):
    """Returns the refusal, or None if the fine-tune loads and gives PyTorch's answers."""
    model, path = build(network), scratch / "models" / "m" / "model.onnx"

    def save(path):
        return save_safetensors({name: tensor.numpy() for name, tensor in model.state_dict().items()}, path)

    save(path.with_suffix(".safetensors"))
    export(model, network, exporter, scratch / "model.onnx" if optimised else path)
    if optimised:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(scratch / "optimised.onnx")
        onnxruntime.InferenceSession(scratch / "model.onnx", options)
        onnx.save(onnx.load(options.optimized_model_filepath), path)
    fine_tune(model, seed=1, prefix=prefix)
    with Server(scratch / "models") as server:
        server.upload("m", "tuned", save(scratch / "tuned.safetensors")).ok()
        reply = server.load("m", "tuned")
        if reply.status != 200:
            return reply.error
        assert_serves(server, model, network, "tuned")
    return None


class Reusing(torch.nn.Module):
    """A layer that also uses some function of its own weights."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.layer = torch.nn.Linear(MLP_FEATURES, MLP_FEATURES)
        self.head = torch.nn.Linear(MLP_FEATURES, 10)

    def forward(self, x):
        return self.head(self.layer(x) * self.function(self.layer.weight, self.layer.bias))


FUNCTIONS = {
    "largest": lambda w, _: w.abs().max(),
    "norm": lambda w, _: w.norm(),
    "element": lambda w, _: w[2, 3],
    "product": lambda w, b: w @ b,
    "row by bias": lambda w, b: w[1] * b,
    "exponential": lambda _, b: b.exp(),
    "mask": lambda _, b: b > 0,
    "item": lambda _, b: b.mean().item(),
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_constant_made_from_a_weight_never_goes_stale(function, optimised, exporter, scratch):
    network = Network(lambda _: Reusing(FUNCTIONS[function]), None, ("features",))
    refusal = load_fine_tune(network, exporter, optimised, scratch)
    # The TorchScript exporter leaves most of these in the graph.
    assert "computed the constant" in refusal if refusal else (exporter, optimised) == ("legacy", False)


def test_the_default_exporters_notes_leave_other_weights_free(scratch):
    network = Network(lambda _: Reusing(FUNCTIONS["largest"]), None, ("features",))
    assert load_fine_tune(network, "dynamo", False, scratch, prefix="head") is None


def small(class_name, inputs, output="last_hidden_state", **config):
    model = getattr(transformers, class_name)
    return Network(lambda _: model(model.config_class(**config)), None, inputs, (output,))


LAYERS = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 80}
# Each has constants of its own: buckets' logarithms, rotary frequencies, ALiBi's slopes, folded BatchNorms, and
# positions that were projected or resized.
WITH_CONSTANTS = {
    "mpnet": (small("MPNetModel", MASKED_INPUTS, vocab_size=30000, **LAYERS), ""),
    "llama": (small("LlamaModel", MASKED_INPUTS, use_cache=False, **LAYERS), ""),
    "bloom": (small("BloomModel", MASKED_INPUTS, vocab_size=30000, hidden_size=48, n_head=12, use_cache=False), ""),
    "resnet's head": (
        small("ResNetForImageClassification", IMAGE_INPUTS, "logits", hidden_sizes=[32, 64], depths=[1, 1]),
        "classifier",
    ),
    "deberta's head": (
        small(
            "DebertaV2ForTokenClassification",
            MASKED_INPUTS,
            "logits",
            vocab_size=30000,
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
            share_att_key=True,
            **LAYERS,
        ),
        "classifier",
    ),
    "dino's head": (
        small("Dinov2ForImageClassification", IMAGE_INPUTS, "logits", image_size=70, **LAYERS),
        "classifier",
    ),
}


@pytest.mark.parametrize("name", WITH_CONSTANTS)
@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_architectures_own_constants_let_fine_tunes_load(name, optimised, exporter, scratch):
    network, prefix = WITH_CONSTANTS[name]
    assert load_fine_tune(network, exporter, optimised, scratch, prefix) is None
