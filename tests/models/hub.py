"""Hugging Face downloads with an ONNX file beside them, and inputs for them."""

from pathlib import Path

import numpy as np
import sklearn.datasets
from huggingface_hub import snapshot_download

from tests.models import zoo
from tests.models.networks import NETWORKS, export

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"
# What stands in where a download has no onnx/model.onnx of its own.
EXPORTS = {EMBEDDER: "minilm-xenova", SENTIMENT: "distilbert-legacy", RESNET: "resnet50-legacy"}


def add(checkpoint: str, repository: Path) -> str:
    """Links the download's files, unchanged, into a repository on the zoo's disk. Returns the model's name."""
    wanted = ["*.json", "*.txt", "model.safetensors", "onnx/model.onnx"]
    download = Path(snapshot_download(checkpoint, allow_patterns=wanted))
    folder = repository / checkpoint.rpartition("/")[2]
    for file in filter(Path.is_file, download.rglob("*")):
        link = folder / file.relative_to(download)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    graph = folder / "onnx" / "model.onnx"
    if not graph.exists():
        graph.parent.mkdir(exist_ok=True)
        if checkpoint in EXPORTS:
            graph.symlink_to(zoo.fetch(EXPORTS[checkpoint]))
        else:
            network = NETWORKS["minilm-classifier"]
            export(network.create(checkpoint).eval(), network, "legacy", graph)
    return folder.name


def sentences(count: int, seed: int = 0) -> list[str]:
    """Stretches of English of 3 to 100 words, mostly short, from the descriptions of scikit-learn's data sets."""
    files = sorted(Path(sklearn.datasets.__file__).parent.glob("descr/*.rst"))
    words = [word for file in files for word in file.read_text().split() if word.rstrip(".,").isalpha()]
    random = np.random.default_rng(seed)
    lengths = np.geomspace(3, 100, count).astype(int)[random.permutation(count)]
    starts = random.integers(0, len(words) - 100, count)
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def photographs() -> list[bytes]:
    """scikit-learn's two sample JPEGs, of 640 x 427 pixels."""
    return [file.read_bytes() for file in sorted(Path(sklearn.datasets.__file__).parent.glob("images/*.jpg"))]
