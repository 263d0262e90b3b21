"""A wide sample of the models that people have, to show what Hearth runs and how fast.

Each is saved with examples beside it: inputs, ONNX Runtime's outputs, and the error allowed.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model
from torchvision import models as vision

from tests.harness import relative_error
from tests.models import architectures, networks
from tests.models.networks import BERT_INPUTS, MASKED_INPUTS, TOLERANCE, FreeAxes, Tensors

Inputs = Callable[[int], Tensors]  # the example of each number: 0 is traced, 1 is timed, and the batch is 2, 1, 3
Fetch = Callable[[str], Path]
Write = Callable[[Path, list[Tensors], Fetch], object]

EXAMPLES = 3
BATCHES = (2, 1, 3)
TIMED_EXAMPLE = 1


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    outputs: Tensors
    tolerance: float = TOLERANCE

    def check(self, actual: Tensors) -> None:
        for name, expected in self.outputs.items():
            if not (error := relative_error(actual[name], expected)) < self.tolerance:
                raise AssertionError(f"output '{name}' is wrong by {error:.1e}; {self.tolerance:.1e} is allowed")

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"input:{name}": array for name, array in self.inputs.items()}
        arrays |= {f"output:{name}": array for name, array in self.outputs.items()}
        np.savez(path, tolerance=self.tolerance, **arrays)


def load_examples(model: Path) -> Iterator[Example]:
    for number in range(EXAMPLES):
        with np.load(model.with_name(f"example-{number}.npz")) as file:
            inputs, outputs = (
                {key.removeprefix(kind): file[key] for key in file if key.startswith(kind)}
                for kind in ("input:", "output:")
            )
            yield Example(inputs, outputs, float(file["tolerance"]))


def run_onnx_runtime(model: Path, all_inputs: Sequence[Tensors]) -> list[Tensors]:
    """Its threads end before this returns."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its 8-bit products saturate on AVX2.
    session = onnxruntime.InferenceSession(model, options)
    names = [tensor.name for tensor in session.get_outputs()]
    return [dict(zip(names, session.run(names, inputs), strict=True)) for inputs in all_inputs]


@dataclass(frozen=True)
class Family:
    write: Write
    inputs: Inputs
    original: str | None = None  # the FP32 model in the zoo that this one approximates

    def make(self, path: Path, fetch: Fetch) -> None:
        all_inputs = [self.inputs(number) for number in range(EXAMPLES)]
        self.write(path, all_inputs, fetch)
        answers = run_onnx_runtime(path, all_inputs)
        exact = run_onnx_runtime(fetch(self.original), all_inputs) if self.original else answers
        for number, (inputs, answer, unrounded) in enumerate(zip(all_inputs, answers, exact, strict=True)):
            # A last bit can tip a quantised value, so two right engines drift apart, but by less than quantising cost.
            rounding = max(relative_error(answer[name], unrounded[name]) for name in answer)
            Example(inputs, answer, TOLERANCE + rounding).save(path.with_name(f"example-{number}.npz"))


def _normal(name: str, *shapes: tuple[int, ...], batched: bool = True) -> Inputs:
    """One shape for all examples, or one for each."""

    def make(number: int) -> Tensors:
        shape = (BATCHES[number],) * batched + shapes[number % len(shapes)]
        return {name: np.random.default_rng(number).standard_normal(shape, np.float32)}

    return make


def _text(names: Sequence[str]) -> Inputs:
    return lambda number: networks.make_inputs(names, BATCHES[number], (19, 64, 37)[number], seed=number)


def _ranker_inputs(number: int) -> Tensors:
    random, batch, ranker = np.random.default_rng(number), (2, 256, 33)[number], architectures.Ranker
    dense = random.standard_normal((batch, ranker.DENSE), np.float32)
    return {"dense": dense, "ids": random.integers(0, ranker.ROWS, (batch, ranker.TABLES, 4))}


def _free_axes(examples: Sequence[Tensors]) -> FreeAxes:
    """Those on which the examples differ. Axes that always have the same size share a name."""
    names: dict[tuple[int, ...], str] = {}
    axes: FreeAxes = {}
    for name in examples[0]:
        sizes = zip(*(example[name].shape for example in examples), strict=True)
        axes[name] = {
            axis: names.setdefault(size, f"size{len(names)}") for axis, size in enumerate(sizes) if len(set(size)) > 1
        }
    return axes


def _exported(
    exporter: str, create: Callable[[], Any], inputs: Inputs, *outputs: str, pretrained: bool = False
) -> Family:
    def write(path: Path, examples: list[Tensors], _: Fetch) -> None:
        torch.manual_seed(0)
        module = networks.Positional(create(), list(examples[0]), outputs or ["logits"])
        if not pretrained:
            networks.part_equal_weights(module)
            networks.measure_batch_norms(module, examples[2])
        answers = [inputs | module.run(inputs) for inputs in examples]
        axes = _free_axes(answers) | {name: {0: "found"} for name in outputs if name in _DETECTIONS}
        networks.write_onnx(module, exporter, path, examples, axes)

    return Family(write, inputs)


def _from_hub(exporter: str, class_name: str, checkpoint: str, inputs: Inputs, *outputs: str, **options: Any) -> Family:
    def create() -> Any:
        model = getattr(transformers, class_name).from_pretrained(checkpoint, **options)
        return model.get_encoder() if class_name == "WhisperModel" else model

    return _exported(exporter, create, inputs, *outputs, pretrained=True)


def _from_config(exporter: str, class_name: str, inputs: Inputs, *outputs: str, **config: Any) -> Family:
    def create() -> Any:
        model = getattr(transformers, class_name)
        return model(model.config_class(**config))

    return _exported(exporter, create, inputs, *outputs)


def _download_quantised_minilm(path: Path, *_: object) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


def _halve_minilm(path: Path, _: object, fetch: Fetch) -> None:
    model = OnnxModel(onnx.load(fetch("minilm-xenova")))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def _light(name: str, input_name: str) -> Family:
    source = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / f"light_{name}.onnx"
    return Family(lambda path, *_: shutil.copyfile(source, path), _normal(input_name, (1, *_IMAGE), batched=False))


def _quantised_statically(original: str, form: Any) -> Family:
    def write(path: Path, examples: list[Tensors], fetch: Fetch) -> None:
        reader = SimpleNamespace(get_next=partial(next, iter(examples), None))
        quantization.quantize_static(
            onnx.load(fetch(original)),
            path,
            reader,
            form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return Family(write, _PICTURES, original)


def _quantise_dynamically(path: Path, _: object, fetch: Fetch) -> None:
    quantization.quantize_dynamic(onnx.load(fetch("bert-legacy")), path, per_channel=True)


def _optimise_for_onnx_runtime(path: Path, _: object, fetch: Fetch) -> None:
    optimize_model(onnx.load(fetch("minilm-xenova")), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))


_IMAGE = (3, 224, 224)
_PICTURES = _normal("pixel_values", _IMAGE)
_ANY_SIZE = _normal("pixel_values", (3, 96, 128), (3, 256, 256), (3, 160, 192))
_AUDIO = _normal("input_values", (8000,), (32000,), (12345,))
_MASKED = _text(MASKED_INPUTS)
_HIDDEN = "last_hidden_state"
_DETECTIONS = ("boxes", "labels", "scores")
_SMALL: dict[str, Any] = {
    "hidden_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "intermediate_size": 1536,
    "initializer_range": 0.04,
}
_DEBERTA_V3: dict[str, Any] = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "position_biased_input": False,
    "share_att_key": True,
    "vocab_size": 30000,
}
_LIGHT_INPUTS = {
    **dict.fromkeys(["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "squeezenet", "vgg19"], "data_0"),
    **dict.fromkeys(["resnet50", "shufflenet", "zfnet512"], "gpu_0/data_0"),
}

# fmt: off
FAMILIES = {
    "cross-encoder": _from_hub(
        "dynamo", "BertForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2", _text(BERT_INPUTS)),
    "detr": _from_hub("legacy", "DetrForObjectDetection", "facebook/detr-resnet-50", _ANY_SIZE, "logits", "pred_boxes"),
    "dinov2": _from_hub("legacy", "Dinov2Model", "facebook/dinov2-small", _ANY_SIZE, _HIDDEN),
    "distilgpt2": _from_hub("dynamo", "GPT2LMHeadModel", "distilbert/distilgpt2", _MASKED, use_cache=False),
    "t5-encoder": _from_hub("legacy", "T5EncoderModel", "google-t5/t5-small", _MASKED, _HIDDEN),
    "wav2vec2": _from_hub("legacy", "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", _AUDIO),
    "whisper-encoder": _from_hub(
        "dynamo", "WhisperModel", "openai/whisper-tiny", _normal("input_features", (80, 3000)), _HIDDEN),

    "minilm-int8": Family(_download_quantised_minilm, _text(BERT_INPUTS), "minilm-xenova"),
    "minilm-fp16": Family(_halve_minilm, _text(BERT_INPUTS), "minilm-xenova"),
    "minilm-optimised": Family(_optimise_for_onnx_runtime, _text(BERT_INPUTS)),
    "bert-int8": Family(_quantise_dynamically, _text(BERT_INPUTS), "bert-legacy"),
    "resnet50-qdq": _quantised_statically("resnet50-legacy", quantization.QuantFormat.QDQ),
    "resnet18-qlinear": _quantised_statically("resnet18-legacy", quantization.QuantFormat.QOperator),

    "faster-rcnn": _exported(
        "legacy", architectures.FasterRcnn, _normal("image", (3, 320, 400), batched=False), *_DETECTIONS),
    "unet": _exported("dynamo", architectures.UNet, _normal("pixel_values", (3, 128, 128))),
    "ranker": _exported("dynamo", architectures.Ranker, _ranker_inputs, "click"),
    "grid-detector": _exported("legacy", architectures.GridDetector, _ANY_SIZE, "cells"),
    "lstm-tagger": _exported("legacy", partial(architectures.Tagger, torch.nn.LSTM), _text(["input_ids"])),
    "gru-tagger": _exported("legacy", partial(architectures.Tagger, torch.nn.GRU), _text(["input_ids"])),

    "convnext": _exported("dynamo", vision.convnext_tiny, _PICTURES),
    "densenet": _exported("legacy", vision.densenet121, _PICTURES),
    "efficientnet": _exported("legacy", vision.efficientnet_b0, _PICTURES),
    "mobilenetv3": _exported("dynamo", vision.mobilenet_v3_large, _PICTURES),
    "regnet": _exported("legacy", vision.regnet_y_400mf, _PICTURES),
    "deeplabv3": _exported(
        "legacy", partial(vision.segmentation.deeplabv3_mobilenet_v3_large, weights_backbone=None), _ANY_SIZE, "out"),

    "clip-text": _from_config(
        "dynamo", "CLIPTextModelWithProjection", _MASKED, "text_embeds", eos_token_id=2, **_SMALL),
    "clip-vision": _from_config("legacy", "CLIPVisionModelWithProjection", _PICTURES, "image_embeds", **_SMALL),
    "deberta": _from_config("legacy", "DebertaV2Model", _MASKED, _HIDDEN, **_SMALL, **_DEBERTA_V3),
    "llama": _from_config("dynamo", "LlamaModel", _MASKED, _HIDDEN, num_key_value_heads=2, use_cache=False, **_SMALL),
    "mpnet": _from_config("legacy", "MPNetModel", _MASKED, _HIDDEN, **_SMALL),
    "segformer": _from_config("legacy", "SegformerForSemanticSegmentation", _ANY_SIZE, num_labels=19),
    "swin": _from_config("legacy", "SwinForImageClassification", _PICTURES, num_labels=1000),

    **{f"light-{name.replace('_', '-')}": _light(name, input_name) for name, input_name in _LIGHT_INPUTS.items()},
}
# fmt: on
