"""Real architectures, their inputs, and their export to ONNX by both of PyTorch's exporters.

This module imports nothing else of the project, and needs no network unless `pretrained` is asked for.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
FreeAxes = dict[str, dict[int, str]]

EXPORTERS = ("legacy", "dynamo")
TOLERANCE = 1e-4  # relative L2
BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
MASKED_INPUTS = BERT_INPUTS[:2]
IMAGE_INPUTS = ("pixel_values",)
ENCODER_OUTPUTS = ("last_hidden_state", "pooler_output")
MLP_FEATURES = 64


@dataclass(frozen=True)
class Network:
    create: Callable[[str | None], Any]  # from a checkpoint on the hub, or from its configuration given None
    checkpoint: str | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ("logits",)


def _transformers(class_name: str, attention: str | None = None, **config: Any) -> Callable[[str | None], Any]:
    def create(checkpoint: str | None) -> Any:
        model = getattr(transformers, class_name)
        if checkpoint:
            return model.from_pretrained(checkpoint, attn_implementation=attention)
        # At the usual range of 0.02, attention is so flat that a wrong one gives nearly the same answer.
        return model(model.config_class(initializer_range=0.04, attn_implementation=attention, **config))

    return create


def _mlp(_: str | None) -> Any:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    return torch.nn.Sequential(linear(MLP_FEATURES, 256), relu(), linear(256, 256), relu(), linear(256, 10))


_BERT = "google-bert/bert-base-uncased"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MINILM_CONFIG: dict[str, Any] = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_ROBERTA_CONFIG: dict[str, Any] = {"max_position_embeddings": 514, "type_vocab_size": 1}

NETWORKS = {
    "mlp": Network(_mlp, None, ("features",)),
    "minilm": Network(_transformers("BertModel", **_MINILM_CONFIG), _MINILM, BERT_INPUTS, ENCODER_OUTPUTS[:1]),
    "resnet50": Network(
        _transformers("ResNetForImageClassification", num_labels=1000), "microsoft/resnet-50", IMAGE_INPUTS
    ),
    "bert": Network(_transformers("BertModel"), _BERT, BERT_INPUTS, ENCODER_OUTPUTS),
    "mobilenetv2": Network(lambda _: torchvision.models.mobilenet_v2(), None, IMAGE_INPUTS),
    "vit": Network(
        _transformers("ViTForImageClassification", num_labels=1000), "google/vit-base-patch16-224", IMAGE_INPUTS
    ),
    "resnet18": Network(lambda _: torchvision.models.resnet18(), None, IMAGE_INPUTS),
    # Attention spelled out by the model's own code, not by scaled_dot_product_attention.
    "minilm-eager": Network(
        _transformers("BertModel", "eager", **_MINILM_CONFIG), _MINILM, BERT_INPUTS, ENCODER_OUTPUTS
    ),
    "distilbert": Network(
        _transformers("DistilBertForSequenceClassification"),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        MASKED_INPUTS,
    ),
    "roberta": Network(
        _transformers("RobertaModel", **_ROBERTA_CONFIG), "FacebookAI/roberta-base", MASKED_INPUTS, ENCODER_OUTPUTS[:1]
    ),
    "bert-classifier": Network(_transformers("BertForSequenceClassification"), _BERT, BERT_INPUTS),
    "minilm-classifier": Network(
        _transformers("BertForSequenceClassification", **_MINILM_CONFIG), _MINILM, BERT_INPUTS
    ),
    # Lays attention out as [197, batch * 12, 64], so the batch is not the leading axis.
    "vit-torchvision": Network(lambda _: torchvision.models.vit_b_16(), None, IMAGE_INPUTS),
}


def make_inputs(names: Iterable[str], batch: int, length: int = 16, seed: int = 0) -> Tensors:
    """Random inputs for any network here. A text's first row is full, and the others end in padding."""
    random = np.random.default_rng(seed)
    lengths = np.concatenate([[length], random.integers(1, length + 1, batch - 1)])[:, None]
    positions = np.arange(length)
    mask = (positions < lengths).astype(np.int64)
    makers: dict[str, Callable[[], NDArray[Any]]] = {
        "input_ids": lambda: random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": lambda: mask,
        "token_type_ids": lambda: (2 * positions > lengths) * mask,
        "pixel_values": lambda: random.standard_normal((batch, 3, 224, 224), np.float32),
        "features": lambda: random.standard_normal((batch, MLP_FEATURES), np.float32),
    }
    return {name: makers[name]() for name in names}


def part_equal_weights(model: Any) -> None:
    """Fresh layers are full of zeros and ones, which training would part and exporters drop or merge."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.numel() > 1 and parameter.std() == 0:
                parameter.add_(0.05 * torch.randn_like(parameter))


def measure_batch_norms(model: Any, inputs: Tensors) -> None:
    """With the default statistics, a random network's activations vanish or explode."""
    norms = [module for module in model.eval().modules() if isinstance(module, torch.nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.train().momentum = 1.0
        with torch.no_grad():
            model(*map(torch.from_numpy, inputs.values()))
        model.eval()


def build(network: Network, pretrained: bool = False) -> Any:
    """The PyTorch model, with its published weights if it has any and they are asked for, else with seeded ones."""
    torch.manual_seed(0)
    checkpoint = network.checkpoint if pretrained else None
    model = network.create(checkpoint)
    part_equal_weights(model)
    if not checkpoint:
        measure_batch_norms(model, make_inputs(network.inputs, batch=4))
    return model.eval()


def fine_tune(model: Any, seed: int, prefix: str = "") -> None:
    """Stands in for training: moves every parameter whose name starts with `prefix`, by about 5% of its spread."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.startswith(prefix):
                parameter.add_(0.05 * parameter.std() * torch.randn(parameter.shape, generator=generator))


class Positional(torch.nn.Module):
    """Tensors in and a tuple of tensors out, as the exporters need."""

    def __init__(self, model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.eval()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        if isinstance(self.model, transformers.PreTrainedModel):
            result = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        else:
            result = self.model(*inputs)
        return (result,) if isinstance(result, torch.Tensor) else tuple(result[name] for name in self.outputs)

    def run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            outputs = self(*(torch.from_numpy(inputs[name]) for name in self.inputs))
        return {name: output.numpy() for name, output in zip(self.outputs, outputs, strict=True)}


def run_pytorch(model: Any, network: Network, inputs: Tensors) -> Tensors:
    return Positional(model, network.inputs, network.outputs).run(inputs)


def write_onnx(module: Positional, exporter: str, path: Path, examples: Sequence[Tensors], axes: FreeAxes) -> None:
    """Traces the first example, and checks the file against PyTorch on the others. Dynamo also writes `path`.data."""
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes[name] for name in module.inputs),)}
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    traced = tuple(torch.from_numpy(examples[0][name]) for name in module.inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, traced, str(path), input_names=module.inputs, output_names=module.outputs, verbose=False, **options
        )

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for inputs in examples[1:]:
        for (name, expected), actual in zip(module.run(inputs).items(), session.run(None, inputs), strict=True):
            error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            if not error < TOLERANCE:
                raise RuntimeError(f"{path}: output '{name}' differs from PyTorch's by {error:.1e}")


def export(model: Any, network: Network, exporter: str, path: Path) -> None:
    """Writes `path` with a free batch and length, and checks it against PyTorch."""
    axes = {
        name: {0: "batch", 1: "length"} if name in (*BERT_INPUTS, "last_hidden_state") else {0: "batch"}
        for name in network.inputs + network.outputs
    }
    examples = [make_inputs(network.inputs, batch, length, seed=batch) for batch, length in ((2, 16), (1, 7), (3, 21))]
    write_onnx(Positional(model, network.inputs, network.outputs), exporter, path, examples, axes)
