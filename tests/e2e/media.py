"""Small text and image models in Hugging Face's layout, whose right answers NumPy can give."""

import io
import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.harness import make_model, save_model

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = [*string.ascii_letters, *string.digits, *"éñüßøıσςж한각中文日本語あカ😀\u0307\u0301"]
WORDS = [
    "the",
    "cat",
    "sat",
    "cafe",
    "Café",
    "un",
    "##believ",
    "##able",
    "##ing",
    "istanbul",
    *string.punctuation,
    "。",
]
VOCABULARY = {token: i for i, token in enumerate([*SPECIALS, *WORDS, *LETTERS, *(f"##{c}" for c in LETTERS)])}
MAX_TOKENS = 40
WIDTH = 12

_random = np.random.default_rng(0)
TABLE = _random.standard_normal((len(VOCABULARY), WIDTH), np.float32)
TYPE_TABLE = _random.standard_normal((2, WIDTH), np.float32)
HEAD = _random.standard_normal((WIDTH, 3), np.float32) / 8


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def make_tokenizer(vocabulary: dict[str, int] = VOCABULARY, longest_word: int = 20, **normalizer: Any) -> Any:
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]", max_input_chars_per_word=longest_word))
    tokenizer.normalizer = normalizers.BertNormalizer(**normalizer)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.add_special_tokens(SPECIALS)
    return tokenizer


def add_text_model(
    folder: Path, labels: Sequence[str] = (), tokenizer: Any = None, length: int | str = "length", masked: bool = True
) -> Path:
    """Each token's state holds the sum of all unmasked tokens, so padding that is not masked shows. With labels, it
    is a classifier."""
    node = helper.make_node
    nodes = [
        node("Gather", ["table", "input_ids"], ["words"]),
        node("Gather", ["type_table", "token_type_ids"], ["types"]),
        node("Mul", ["words", "types"], ["tokens"]),
        node("Cast", ["attention_mask"], ["real_mask"], to=1),
        node("Unsqueeze", ["real_mask", "two"], ["mask"]),
        node("Mul", ["tokens", "mask"], ["kept"]),
    ]
    nodes = nodes if masked else [*nodes[:3], node("Identity", ["tokens"], ["kept"])]
    nodes.append(node("ReduceSum", ["kept", "one"], ["sum"], keepdims=int(not labels)))
    nodes.append(node("MatMul", ["sum", "head"], ["logits"]) if labels else node("Add", ["tokens", "sum"], ["states"]))
    names = ["input_ids", "token_type_ids", *(["attention_mask"] if masked else [])]
    shape: list[int | str] = ["batch", len(labels)] if labels else ["batch", length, WIDTH]
    weights = {"table": TABLE, "type_table": TYPE_TABLE, "head": HEAD[:, : len(labels) or 1]}
    model = make_model(
        nodes,
        dict.fromkeys(names, (np.int64, ["batch", length])),
        {"logits" if labels else "states": (np.float32, shape)},
        {**weights, "one": np.array([1]), "two": np.array([2])},
    )
    write_json(folder / "config.json", {"max_position_embeddings": MAX_TOKENS, "id2label": dict(enumerate(labels))})
    (tokenizer or make_tokenizer()).save(str(folder / "tokenizer.json"))
    save_model(model, folder / "onnx" / "model.onnx")
    return folder


def token_states(encoding: Any) -> NDArray[Any]:
    tokens = TABLE[encoding.ids] * TYPE_TABLE[encoding.type_ids]
    return np.asarray(tokens + tokens.sum(0))


def logits(encoding: Any) -> NDArray[Any]:
    return np.asarray((TABLE[encoding.ids] * TYPE_TABLE[encoding.type_ids]).sum(0) @ HEAD)


def add_image_model(folder: Path, shape: Sequence[int | str], dtype: Any = np.float32) -> Path:
    """Gives its input back."""
    signature = dtype, ["batch", *shape]
    nodes = [helper.make_node("Identity", ["pixel_values"], ["seen"])]
    save_model(make_model(nodes, {"pixel_values": signature}, {"seen": signature}), folder / "model.onnx")
    return folder


def add_colour_model(folder: Path) -> Path:
    """Scores red, green and blue by the means of their channels."""
    nodes = [helper.make_node("ReduceMean", ["pixel_values"], ["logits"], axes=[2, 3], keepdims=0)]
    model = make_model(nodes, {"pixel_values": (np.float32, ["n", 3, 8, 8])}, {"logits": (np.float32, ["n", 3])})
    write_json(folder / "config.json", {"model_type": "vit", "id2label": {"0": "red", "1": "green", "2": "blue"}})
    write_json(folder / "preprocessor_config.json", {"size": 8})
    save_model(model, folder / "model.onnx")
    return folder


def photograph(width: int, height: int, seed: int = 0) -> Image.Image:
    """Patches of colour under grain, with no symmetry."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8)).resize((width, height))
    grain = random.integers(-12, 13, (height, width, 3), np.int16)
    return Image.fromarray(np.clip(np.asarray(patches) + grain, 0, 255).astype(np.uint8))


def encode(image: Image.Image, kind: str = "JPEG", orientation: int | None = None, **options: Any) -> bytes:
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
