"""The inputs that are sent, and the answers that they must get."""

import io
from collections.abc import Iterable
from functools import cache

import numpy as np
import transformers
from PIL import Image

from tests.harness import relative_error
from tests.models import hub, zoo
from tests.models.families import FAMILIES, Example, run_onnx_runtime
from tests.models.networks import BERT_INPUTS, EXPORTERS, NETWORKS, TOLERANCE, Tensors, make_inputs

SIDE = 224
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def exports_of(network: str) -> list[str]:
    sources = (*EXPORTERS, "xenova", "optimised")
    return [name for name in (*zoo.NAMES, *FAMILIES) if name in {f"{network}-{source}" for source in sources}]


def _network_of(model: str) -> str:
    return model.rpartition("-")[0]


def reference_examples(model: str, shapes: Iterable[tuple[int, int]]) -> list[Example]:
    """Random inputs of each batch and length, with ONNX Runtime's answers."""
    names = NETWORKS[_network_of(model)].inputs
    all_inputs = [make_inputs(names, batch, length, seed) for seed, (batch, length) in enumerate(shapes)]
    return list(map(Example, all_inputs, run_onnx_runtime(zoo.fetch(model), all_inputs)))


def quantised_example(model: str, batch: int, length: int) -> Example:
    """An answer must be nearer to ONNX Runtime's than that is to the FP32 original's."""
    [exact] = reference_examples(str(FAMILIES[model].original), [(batch, length)])
    [answer] = run_onnx_runtime(zoo.fetch(model), [exact.inputs])
    rounding = max(relative_error(answer[name], exact.outputs[name]) for name in answer)
    return Example(exact.inputs, answer, TOLERANCE + rounding)


def _english(checkpoint: str, rows: int, length: int) -> Tensors:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    texts = [" ".join(hub.sentences(length, seed)) for seed in range(rows)]
    tokens = tokenizer(texts, truncation=True, max_length=length, return_token_type_ids=True, return_tensors="np")
    return {name: tokens[name] for name in BERT_INPUTS}


@cache
def _crops(rows: int) -> Tensors:
    random = np.random.default_rng(0)
    photographs = [Image.open(io.BytesIO(file)) for file in hub.photographs()]
    crops = []
    for row in range(rows):
        photograph = photographs[row % len(photographs)]
        side = int(random.integers(SIDE, min(photograph.size)))
        left, top = (int(random.integers(size - side)) for size in photograph.size)
        crops.append(np.asarray(photograph.resize((SIDE, SIDE), box=(left, top, left + side, top + side))))
    pixels = (np.stack(crops) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def real_batches(network: str, rows: int, batch: int, length: int) -> list[Tensors]:
    """English text, or crops of photographs."""
    is_text = NETWORKS[network].inputs == BERT_INPUTS
    inputs = _english(str(NETWORKS[network].checkpoint), rows, length) if is_text else _crops(rows)
    return [{name: array[first : first + batch] for name, array in inputs.items()} for first in range(0, rows, batch)]
