"""The routes that take sentences and image files."""

import base64
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from onnx import helper
from PIL import Image

from tests.bench.wide.probe import Probe, Scene
from tests.harness import Reply, Server, make_model, save_model
from tests.models import hub

SIDE = 224


def _fill_texts(repository: Path, _: int) -> None:
    for checkpoint in (hub.EMBEDDER, hub.RERANKER, hub.SENTIMENT):
        hub.add(checkpoint, repository)


def _text_probes(server: Server, count: int) -> Iterator[Probe]:
    def post(route: str, model: str, **body: Any) -> Callable[[], Reply]:
        return partial(server.post, route, json.dumps({"model": model, **body}))

    # Each answer in a long request must be the one that its text gets in a short one.
    texts = hub.sentences(10) * (count // 10)
    vectors = np.tile(post("/embed", hub.EMBEDDER, inputs=texts[:10])().ok().json(), (count // 10, 1))

    def embeds(found: Any) -> bool:
        return bool(np.allclose(found, vectors, atol=1e-4))

    def repeats(scores: list[float]) -> bool:
        return bool(np.allclose(scores, scores[:10] * (count // 10), atol=1e-4))

    def decode(item: Any) -> Any:
        return np.frombuffer(base64.b64decode(item["embedding"]), np.float32)

    yield Probe("`/embed`", post("/embed", hub.EMBEDDER, inputs=texts), lambda reply: embeds(reply.ok().json()))
    yield Probe(
        "`/v1/embeddings`, base64",
        post("/v1/embeddings", hub.EMBEDDER, input=texts, encoding_format="base64"),
        lambda reply: embeds(list(map(decode, reply.ok().json()["data"]))),
    )
    yield Probe(
        "`/rerank`",
        post("/rerank", hub.RERANKER, query="How many samples are there?", texts=texts),
        lambda reply: repeats([it["score"] for it in sorted(reply.ok().json(), key=lambda it: it["index"])]),
    )
    yield Probe(
        "`/predict`",
        post("/predict", hub.SENTIMENT, inputs=[[text] for text in texts]),
        lambda reply: repeats([labels[0]["score"] for labels in reply.ok().json()]),
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.EMBEDDER)
    long_text = " ".join(texts * 50)
    for what, inputs in {"10 times the texts": texts * 10, "50 times the texts as one": [long_text]}.items():
        ids = [[{"id": token} for token in row] for row in tokenizer(inputs)["input_ids"]]
        yield Probe(f"`/tokenize`, {what}", post("/tokenize", hub.EMBEDDER, inputs=inputs), partial(_gives, ids))
    truncated = post("/embed", hub.EMBEDDER, inputs=" ".join(texts[:10] * 5), truncate=True)().ok().json()
    yield Probe(
        "`/embed`, that one truncated",
        post("/embed", hub.EMBEDDER, inputs=long_text, truncate=True),
        partial(_gives, truncated),
    )


def _gives(expected: Any, reply: Reply) -> bool:
    return bool(reply.ok().json() == expected)


def _fill_images(repository: Path, _: int) -> None:
    """A model that gives the mean of each colour."""
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    model = make_model([node], {"x": (np.float32, ["batch", 3, SIDE, SIDE])}, {"y": (np.float32, ["batch", 3])})
    save_model(model, repository / "m" / "model.onnx")
    (repository / "m" / "model.yaml").write_text(f"scores: raw\nimage: {{resize: {SIDE}x{SIDE}, mean: 0}}\n")


def _image_probes(server: Server, scale: int) -> Iterator[Probe]:
    file = hub.photographs()[0]
    photograph = Image.open(io.BytesIO(file))
    means = np.asarray(photograph).mean((0, 1)) / 255

    def has_colours(count: int, found: Any) -> bool:
        return bool(np.allclose(np.reshape(found, (count, 3)), means, atol=0.01))

    def is_classified(reply: Reply) -> bool:
        return has_colours(1, [it["score"] for it in sorted(reply.ok().json(), key=lambda it: it["index"])])

    enlarged = photograph.resize((round(photograph.width * scale**0.5), round(photograph.height * scale**0.5)))
    forms: dict[str, dict[str, Any]] = {
        "JPEG": {"format": "JPEG"},
        "progressive JPEG": {"format": "JPEG", "progressive": True},
        "PNG": {"format": "PNG"},
    }
    for form, options in forms.items():
        enlarged.save(content := io.BytesIO(), **options)
        yield Probe(
            f"classify a {form}", partial(server.post, "/v1/models/m:classify", content.getvalue()), is_classified
        )

    files = [base64.b64encode(file).decode()] * scale
    v2 = json.dumps({"inputs": [{"name": "x", "datatype": "BYTES", "shape": [scale], "data": files}]})
    v1 = json.dumps({"instances": [{"b64": text} for text in files]})
    yield Probe(
        "V2, files in base64",
        partial(server.post, "/v2/models/m/infer", v2),
        lambda reply: has_colours(scale, reply.ok().json()["outputs"][0]["data"]),
    )
    yield Probe(
        "TF Serving, files in base64",
        partial(server.post, "/v1/models/m:predict", v1),
        lambda reply: has_colours(scale, reply.ok().json()["predictions"]),
    )


SCENES = [
    Scene("20 texts", 20, _fill_texts, _text_probes),
    Scene("The pixels of 4 photographs", 4, _fill_images, _image_probes),
]
