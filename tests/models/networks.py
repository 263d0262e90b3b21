"""Real architectures, their inputs, and their export to ONNX by both of PyTorch's exporters.

This module imports nothing else of the project, and needs no network unless `pretrained` is asked for.
"""

import warnings
from collections.abc import Callable, Iterable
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


def _measure_batch_norms(model: Any, network: Network) -> None:
    """With the default statistics, a random network's activations vanish or explode."""
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(*map(torch.from_numpy, make_inputs(network.inputs, batch=4).values()))


def build(network: Network, pretrained: bool = False) -> Any:
    """The PyTorch model, with its published weights if it has any and they are asked for, else with seeded ones."""
    torch.manual_seed(0)
    checkpoint = network.checkpoint if pretrained else None
    model = network.create(checkpoint)
    with torch.no_grad():
        # Fresh layers are full of zeros and ones, which training would part and exporters drop or merge.
        for parameter in model.parameters():
            if parameter.std() == 0:
                parameter.add_(0.05 * torch.randn_like(parameter))
        if not checkpoint:
            _measure_batch_norms(model, network)
    return model.eval()


def fine_tune(model: Any, seed: int, prefix: str = "") -> None:
    """Stands in for training: moves every parameter whose name starts with `prefix`, by about 5% of its spread."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.startswith(prefix):
                parameter.add_(0.05 * parameter.std() * torch.randn(parameter.shape, generator=generator))


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """Tensors in and tensors out, as the exporters need."""

    def __init__(self, model: Any, network: Network) -> None:
        super().__init__()
        self.model = model
        self.network = network

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        if not isinstance(self.model, transformers.PreTrainedModel):
            return (self.model(*inputs),)
        result = self.model(**dict(zip(self.network.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.network.outputs)


def run_pytorch(model: Any, network: Network, inputs: Tensors) -> Tensors:
    with torch.no_grad():
        outputs = _Positional(model, network)(*(torch.from_numpy(inputs[name]) for name in network.inputs))
    return {name: output.numpy() for name, output in zip(network.outputs, outputs, strict=True)}


def _free_axes(name: str) -> dict[int, str]:
    return {0: "batch", 1: "length"} if name in (*BERT_INPUTS, "last_hidden_state") else {0: "batch"}


def _check_export(model: Any, network: Network, path: Path) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for batch, length in (1, 7), (3, 21):
        inputs = make_inputs(network.inputs, batch, length, seed=1)
        for name, expected in run_pytorch(model, network, inputs).items():
            error = np.linalg.norm(session.run([name], inputs)[0] - expected) / np.linalg.norm(expected)
            if not error < TOLERANCE:
                raise RuntimeError(f"{path}: output '{name}' differs from PyTorch's by {error:.1e}")


def export(model: Any, network: Network, exporter: str, path: Path) -> None:
    """Writes `path` with free batch and length, and checks it against PyTorch. Dynamo also writes `path`.data."""
    example = tuple(map(torch.from_numpy, make_inputs(network.inputs, batch=2).values()))
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(map(_free_axes, network.inputs)),)}
    else:
        axes = {name: _free_axes(name) for name in network.inputs + network.outputs}
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Positional(model, network).eval(),
            example,
            str(path),
            input_names=network.inputs,
            output_names=network.outputs,
            verbose=False,
            **options,
        )
    _check_export(model, network, path)
