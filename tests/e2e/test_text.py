"""The text routes, against the `tokenizers` package and NumPy."""

import base64
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, models

from tests.e2e.media import (
    HEAD,
    MAX_TOKENS,
    SPECIALS,
    TABLE,
    TYPE_TABLE,
    VOCABULARY,
    WIDTH,
    add_text_model,
    logits,
    make_tokenizer,
    token_states,
    write_json,
)
from tests.harness import Server, save_safetensors, wait_until

TOKENIZER = make_tokenizer()
SENTENCES = [" ".join(["the cat", "sat", "unbelievable!"][: 1 + i % 3] * (1 + i % 4)) + str(i) for i in range(150)]
CODES = [*range(0xD800), *range(0xE000, 0x20100), *range(0x2A600, 0x2FB00), *range(0xE0000, 0xE0200), 0x10FFFF]
POOLINGS = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "lasttoken": lambda states: states[-1],
}


def variants():
    added = make_tokenizer()
    added.add_tokens(["New York", "c++", AddedToken("<Ü>", normalized=False), AddedToken("<Ü>x", lstrip=True)])
    pieces = [*SPECIALS, *(prefix + chr(code) for prefix in ("", "##") for code in CODES[1:])]
    return {
        "uncased": TOKENIZER,
        "cased": make_tokenizer(lowercase=False),
        "accents": make_tokenizer(strip_accents=False, handle_chinese_chars=False),
        "unclean": make_tokenizer(clean_text=False, lowercase=False, strip_accents=True),
        "added": added,
        "listed": make_tokenizer(lowercase=False, longest_word=100),
        "every-character": make_tokenizer({piece: i for i, piece in enumerate(pieces)}),
    }


VARIANTS = variants()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    for name, tokenizer in VARIANTS.items():
        add_text_model(root / name, tokenizer=tokenizer)
    (root / "listed" / "tokenizer.json").unlink()
    (root / "listed" / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", "utf-8-sig", newline="\r\n")
    write_json(root / "listed" / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "do_lower_case": False})
    for mode in POOLINGS:
        write_json(add_text_model(root / mode) / "1_Pooling" / "config.json", {f"pooling_mode_{mode}": True})
    add_text_model(root / "fixed", length=39)
    add_text_model(root / "unmasked", masked=False)
    add_text_model(root / "ranker", ["relevance"])
    add_text_model(root / "moods", ["sad", 'a "calm" one', "glad"])
    add_text_model(root / "bpe", tokenizer=Tokenizer(models.BPE()))
    (add_text_model(root / "broken") / "tokenizer.json").write_text("{")
    write_json(add_text_model(root / "dense") / "modules.json", [{"type": "sentence_transformers.models.Dense"}])
    write_json(add_text_model(root / "asks") / "config_sentence_transformers.json", {"prompts": {"query": "cat: "}})
    (root / "asks" / "model.yaml").write_text("text: {truncate: true, max_tokens: 8}")
    with Server(root) as running:
        yield running


def unit(vector):
    return vector / np.linalg.norm(vector)


def embedding(text, tokenizer=TOKENIZER):
    return unit(token_states(tokenizer.encode(text)).mean(0))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same_ids(server, model, texts):
    replies = server.post("/tokenize", {"model": model, "inputs": texts}).ok().json()
    for text, tokens, expected in zip(texts, replies, VARIANTS[model].encode_batch(texts), strict=True):
        assert [token["id"] for token in tokens] == expected.ids, ascii(text)


@pytest.mark.parametrize("model", VARIANTS)
def test_random_text_gets_the_ids_of_the_tokenizers_package(server, model):
    generator = random.Random(model)
    pools = [
        ["the", "Cat", "unbelievable", "CAFÉ", "cafe\u0301", "İstanbul", "ΟΔΟΣ", "Straße", "x" * 19, "##ing", "ñ", "ǅ"],
        [" ", " ", "\t", "\r\n", "\xa0", "\u2028", "\u3000", "\x85", "\x0b"],
        ["中文", "日本語", "あカが", "한각", "\uf900", "\U00020000", "。", "，"],  # noqa: RUF001
        ["😀", "👩\u200d👩\u200d👧", "❤\ufe0f", "🇫🇷", "👍🏽"],
        ["\0", "\x01", "\x7f", "\u200b", "\ufeff", "\ufffd", "\xad", "\ue000", "\u0327\u0301", "\U0001d16d\U0001d165"],
        ["[SEP]", "[MASK]", "[mask]", "[CLS", "new york", "NEW YORK", "C++", "<Ü>", "<u>x", "$", "^", "«", "—", "'"],
    ]
    texts = ["".join(generator.choice(generator.choice(pools)) for _ in range(i % 24)) for i in range(1500)]
    assert_same_ids(server, model, texts)


def test_every_character_is_treated_as_the_tokenizers_package_does(server):
    words = [f"a{chr(code)}b" for code in CODES]
    assert_same_ids(server, "every-character", [" ".join(words[i : i + 100]) for i in range(0, len(words), 100)])


@pytest.mark.parametrize("model", ["uncased", "fixed", "unmasked"])
def test_mixed_lengths_come_back_in_order(server, model):
    reply = server.post("/embed", {"model": model, "inputs": SENTENCES}).ok()
    assert_close(reply.json(), [embedding(text) for text in SENTENCES])
    assert reply.headers["Hearth-Snapshot"] == "base"
    assert "Hearth-Truncated" not in reply.headers


def test_concurrent_requests_get_their_own_vectors_and_count_once(server):
    def ask(first):
        texts = SENTENCES[first : first + 20]
        vectors = server.post("/embed", {"model": "cased", "inputs": texts}).ok().json()
        assert_close(vectors, [embedding(text, VARIANTS["cased"]) for text in texts])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(40)))
    [statistics] = server.get("/v2/models/cased/stats").json()["model_stats"]
    assert (statistics["inference_stats"]["success"]["count"], statistics["inference_count"]) == (40, 800)


@pytest.mark.parametrize("mode", POOLINGS)
def test_pooling_follows_the_folder(server, mode):
    vectors = server.post("/embed", {"model": mode, "inputs": SENTENCES[:9], "normalize": False}).ok().json()
    assert_close(vectors, [POOLINGS[mode](token_states(TOKENIZER.encode(text))) for text in SENTENCES[:9]])


def test_openai_route(server):
    body = {"model": "someone/uncased", "input": ["the cat", "sat"], "dimensions": 5, "encoding_format": "base64"}
    reply = server.post("/v1/embeddings", body).ok().json()
    assert (reply["object"], reply["model"]) == ("list", "uncased")
    assert reply["usage"] == {"prompt_tokens": 7, "total_tokens": 7}
    for index, (item, text) in enumerate(zip(reply["data"], body["input"], strict=True)):
        assert (item["object"], item["index"]) == ("embedding", index)
        assert_close(np.frombuffer(base64.b64decode(item["embedding"]), "<f4"), unit(embedding(text)[:5]))
    error = server.post("/v1/embeddings", {"model": "uncased"}).json()["error"]
    assert (error["type"], error["message"][:15]) == ("invalid_request_error", "'input' must be")


@pytest.mark.parametrize("model", ["bpe", "broken"])
def test_a_model_without_a_usable_tokenizer_takes_ids(server, model):
    ids = TOKENIZER.encode("the cat").ids
    for given in (ids, [ids]):
        [item] = server.post("/v1/embeddings", {"model": model, "input": given}).ok().json()["data"]
        assert_close(item["embedding"], embedding("the cat"))


def test_rerank_finds_the_only_model_that_fits(server):
    texts = [*SENTENCES[:6], "é\0\"'"]
    scores = np.array([logits(TOKENIZER.encode("the cat", text))[0] for text in texts])
    ranked = server.post("/rerank", {"query": "the cat", "texts": texts, "return_text": True}).ok().json()
    assert [(item["index"], item["text"]) for item in ranked] == [(i, texts[i]) for i in np.argsort(-scores)]
    assert_close([item["score"] for item in ranked], 1 / (1 + np.exp(np.sort(-scores))))


def test_predict_takes_a_text_a_pair_and_a_batch(server):
    def expected(*texts):
        powers = np.exp(logits(TOKENIZER.encode(*texts)))
        scores = zip(["sad", 'a "calm" one', "glad"], powers / powers.sum(), range(3), strict=True)
        ranked = sorted(scores, key=lambda item: -item[1])
        return [{"label": label, "score": pytest.approx(score, rel=1e-4), "index": i} for label, score, i in ranked]

    def predict(inputs):
        return server.post("/predict", {"model": "moods", "inputs": inputs}).ok().json()

    assert predict("the cat") == expected("the cat")
    assert predict(["the", "cat"]) == expected("the", "cat")
    assert predict([["the cat sat"], ["a", "b"]]) == [expected("the cat sat"), expected("a", "b")]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("query_words", [3, 18, 19, 25, 60])
def test_pairs_are_truncated_as_by_the_tokenizers_package(server, side, query_words):
    cutting = make_tokenizer()
    cutting.enable_truncation(MAX_TOKENS, direction=side)
    query, *texts = (" ".join("abcdefg"[i % 7] for i in range(n)) for n in (query_words, 1, 18, 19, 25, 30, 70))
    body = {"query": query, "texts": texts, "raw_scores": True, "truncate": True, "truncation_direction": side.title()}
    reply = server.post("/rerank", body).ok()
    scores = [item["score"] for item in sorted(reply.json(), key=lambda item: item["index"])]
    assert_close(scores, [logits(cutting.encode(query, text))[0] for text in texts])
    assert int(reply.headers["Hearth-Truncated"]) == sum(len(TOKENIZER.encode(query, t)) > MAX_TOKENS for t in texts)


def test_prompts_and_truncation_from_settings(server):
    reply = server.post("/embed", {"model": "asks", "inputs": "a b c d e f", "prompt_name": "query"}).ok()
    assert_close(reply.json(), [embedding("cat: a b c d")])
    assert reply.headers["Hearth-Truncated"] == "1"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/embed", {"model": "uncased", "inputs": ["a", "a " * 39]}, 400, "input 1 has 41 tokens, but the model takes"),
        ("/embed", {"model": "fixed", "inputs": "a " * 38}, 400, "the model takes 39"),
        ("/embed", {"model": "bpe", "inputs": "a"}, 400, "the tokenizer is BPE"),
        ("/embed", {"model": "broken", "inputs": "a"}, 400, "tokenizer.json:1"),
        ("/embed", {"model": "dense", "inputs": "a"}, 400, "a Dense module"),
        ("/embed", {"model": "ranker", "inputs": "a"}, 400, "model 'ranker': it cannot embed text"),
        ("/embed", {"model": "asks", "inputs": "a", "prompt_name": "x"}, 400, "no prompt 'x'; it has query"),
        ("/embed", {"model": "uncased", "inputs": "a", "dimensions": WIDTH + 1}, 400, "its vectors have 12"),
        ("/embed", {"model": "uncased", "inputs": [[1], [10**6] * 30]}, 400, "model 'uncased'"),
        ("/embed", {"model": "uncased", "inputs": [1, -1]}, 400, "item 1 is not a token id"),
        ("/embed", {"model": "uncased", "inputs": [[]]}, 400, "no tokens"),
        ("/embed", {"model": "nothing", "inputs": "a"}, 404, "nothing"),
        ("/embed", {"inputs": "a"}, 400, "several models can embed text"),
        ("/embed", {"inputs": []}, 400, "'inputs' is empty"),
        ("/embed", {"inputs": ["a"] * 2049}, 413, "at most 2048"),
        ("/embed", b'{"inputs": "\xff"}', 400, "invalid JSON"),
        ("/rerank", {"model": "moods", "query": "a", "texts": ["b"]}, 400, "3 scores for a pair"),
        ("/rerank", {"query": "a", "texts": [1]}, 400, "a list of strings"),
        ("/predict", {"model": "moods", "inputs": ["a", "b", "c"]}, 400, "a pair"),
    ],
)
def test_refusals_name_their_cause(server, path, body, status, cause):
    reply = server.post(path, body)
    assert (reply.status, cause in reply.error) == (status, True), reply.error


def test_versions_have_their_own_tokenizers_and_tenants_borrow_one(tmp_path):
    root = tmp_path / "models"
    add_text_model(root / "base" / "1", ["no", "yes"])
    tables = {"table": TABLE, "type_table": TYPE_TABLE}
    save_safetensors({**tables, "head": -HEAD[:, :2]}, root / "tenant" / "model.safetensors")
    write_json(root / "tenant" / "config.json", {"id2label": {"0": "non", "1": "oui"}})
    (root / "tenant" / "model.yaml").write_text("from: base")

    def scores(server, model):
        reply = server.post("/predict", {"model": model, "inputs": "The CAT", "raw_scores": True}).ok().json()
        return {item["label"]: item["score"] for item in reply}

    with Server(root, "--poll-seconds", 0.05) as server:
        no, yes, _ = logits(TOKENIZER.encode("The CAT"))
        assert scores(server, "base") == pytest.approx({"no": no, "yes": yes}, rel=1e-4)
        assert scores(server, "tenant") == pytest.approx({"non": -no, "oui": -yes}, rel=1e-4)
        shutil.move(add_text_model(tmp_path / "2", ["nein", "ja"], VARIANTS["cased"]), root / "base")
        wait_until(lambda: server.answers("/v2/models/base/versions/2/ready"))
        no, yes, _ = logits(VARIANTS["cased"].encode("The CAT"))
        assert scores(server, "base") == pytest.approx({"nein": no, "ja": yes}, rel=1e-4)
