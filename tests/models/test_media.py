"""Text and images through published models, against their own libraries."""

import base64
import io
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from tests.e2e.media import add_image_model, add_text_model, encode, write_json
from tests.harness import Result, Server
from tests.models import hub, zoo

AWKWARD = ["", "Café naïve, İSTANBUL ΟΔΟΣ", "東京タワー 한국어 😀👍🏽", "a\0b\u200b\tc\r\n[SEP] d", "x" * 101]
PROCESSORS = {
    "resnet": hub.RESNET,
    "vit": "google/vit-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
    "convnext-384": {"image_processor_type": "ConvNextImageProcessor"},
    "clip": {"feature_extractor_type": "CLIPFeatureExtractor", "size": 224, "crop_size": 224},
    **{
        name: {"image_processor_type": f"{name}ImageProcessor"}
        for name in ("DeiT", "Beit", "Siglip", "DINOv3ViT", "Bit", "MobileNetV1", "MobileNetV2")
    },
}


@pytest.fixture(scope="module")
def server():
    with zoo.scratch_folder() as repository:
        for checkpoint in (hub.EMBEDDER, hub.RERANKER, hub.SENTIMENT, hub.RESNET):
            hub.add(checkpoint, Path(repository))
        with Server(repository) as running:
            yield running


def test_the_openai_client_gets_sentence_transformers_vectors(server):
    texts = [*hub.sentences(100), *AWKWARD]
    too_long = " ".join(texts)
    model = SentenceTransformer(hub.EMBEDDER, device="cpu")
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        items = client.embeddings.create(model=hub.EMBEDDER, input=texts).data
        with pytest.raises(openai.BadRequestError, match="the model takes 256"):
            client.embeddings.create(model=hub.EMBEDDER, input=too_long)
        items += client.embeddings.create(model=hub.EMBEDDER, input=too_long, extra_body={"truncate": True}).data
    cosines = (np.array([item.embedding for item in items]) * model.encode([*texts, too_long])).sum(1)
    print(f"lowest cosine {cosines.min():.7f}")
    assert 0.9999 < cosines.min() <= cosines.max() < 1.0001


def test_the_reranker_agrees_with_transformers(server):
    query, texts = "How many classes of iris plant are there?", [*hub.sentences(24), *AWKWARD[1:], "plant " * 600]
    tokens = transformers.AutoTokenizer.from_pretrained(hub.RERANKER)(
        [query] * len(texts), texts, padding=True, truncation=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModelForSequenceClassification.from_pretrained(hub.RERANKER)(**tokens).logits[:, 0]
    ranked = server.post("/rerank", {"query": query, "texts": texts, "raw_scores": True, "truncate": True}).ok().json()
    assert [item["index"] for item in ranked] == expected.argsort(descending=True).tolist()
    np.testing.assert_allclose([item["score"] for item in ranked], expected.sort(descending=True).values, atol=1e-4)


def assert_same_scores(actual, expected):
    assert [item["label"] for item in actual] == [item["label"] for item in expected]
    np.testing.assert_allclose([item["score"] for item in actual], [item["score"] for item in expected], atol=1e-4)


def test_a_text_classifier_agrees_with_transformers(server):
    classify = transformers.pipeline("text-classification", hub.SENTIMENT, device="cpu")
    for text in ("A warm, funny film.", "Two hours that I will not get back."):
        reply = server.post("/predict", {"model": hub.SENTIMENT, "inputs": text}).ok().json()
        assert_same_scores(reply, classify(text, top_k=None))


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def test_resnet_50_agrees_with_transformers(server):
    classify = transformers.pipeline("image-classification", hub.RESNET, device="cpu")
    for file in [*hub.photographs(), encode(upright(hub.photographs()[0]), orientation=6, progressive=True)]:
        assert_same_scores(server.post("/v1/models/resnet-50:classify", file).ok().json(), classify(upright(file)))


@pytest.mark.parametrize("name", PROCESSORS)
def test_tensors_are_within_a_grey_level_of_transformers(name, tmp_path):
    source, path = PROCESSORS[name], add_image_model(tmp_path / name, [3, "h", "w"]) / "preprocessor_config.json"
    if isinstance(source, str):
        for file in (path.name, "config.json"):
            path.with_name(file).symlink_to(hf_hub_download(source, file))
    else:
        write_json(path, source)
    processor = transformers.AutoImageProcessor.from_pretrained(path.parent)
    china, flower = map(upright, hub.photographs())
    files = [
        *hub.photographs(),
        encode(china.resize((2011, 1508)), orientation=8),
        encode(flower.resize((61, 97)), "PNG"),
        encode(china.convert("CMYK")),
    ]
    tensor = {"name": "pixel_values", "datatype": "BYTES", "shape": [len(files)]}
    body = {"inputs": [{**tensor, "data": [base64.b64encode(file).decode() for file in files]}]}
    with Server(tmp_path) as server:
        actual = Result(server.post(f"/v2/models/{name}/infer", {**body, "parameters": {"binary_data_output": True}}))
    expected = processor([*map(upright, files)], return_tensors="pt")["pixel_values"].numpy()
    levels = np.abs(actual["seen"] - expected) * np.reshape(processor.image_std, (3, 1, 1)) * 255
    print(f"{name}: at most {levels.max():.3f} levels")
    assert levels.max() < 1.001


@pytest.mark.parametrize(
    ("checkpoint", "refusal"),
    [
        ("google-bert/bert-base-uncased", None),
        ("google-bert/bert-base-multilingual-cased", None),
        ("sentence-transformers/all-mpnet-base-v2", None),
        ("FacebookAI/roberta-base", "the tokenizer is BPE"),
        ("google-t5/t5-small", "the tokenizer is Unigram"),
    ],
)
def test_published_tokenizers(checkpoint, refusal, tmp_path):
    path = add_text_model(tmp_path / "m") / "tokenizer.json"
    path.write_bytes(Path(hf_hub_download(checkpoint, path.name)).read_bytes())
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = [*hub.sentences(300), *AWKWARD]
    with Server(tmp_path) as server:
        reply = server.post("/tokenize", {"inputs": texts})
    if refusal:
        assert refusal in reply.error
    else:
        assert [[token["id"] for token in row] for row in reply.json()] == [tokenizer.encode(t).ids for t in texts]
