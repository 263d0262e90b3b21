"""Sentences to vectors, and JPEGs to labels, as their users would otherwise do it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openai
import torch

from tests.bench.compare import Case, Figures, Row, gain_row, race
from tests.bench.machine import CORES
from tests.bench.peer_engine import ONNX_RUNTIME, Setting
from tests.bench.peers import serve_fastapi
from tests.bench.processes import serve_repository
from tests.bench.serving import LAYOUTS
from tests.harness import Client, Server
from tests.models import hub, zoo

ROUNDS = 3
SENTENCES = 256
SENTENCES_A_CALL = (32, SENTENCES)
MOST_CALLS = 3
IMAGES = 16 * CORES
CONNECTIONS = 2 * CORES


@contextmanager
def _serve(checkpoint: str) -> Iterator[Server]:
    with zoo.scratch_folder() as repository:
        hub.add(checkpoint, Path(repository))
        with serve_repository(Path(repository)) as server:
            yield server


def _embeddings() -> list[Row]:
    from sentence_transformers import SentenceTransformer  # It takes seconds to import.

    torch.set_num_threads(CORES)
    model = SentenceTransformer(hub.EMBEDDER, device="cpu")
    texts = hub.sentences(SENTENCES)
    expected = model.encode(texts)

    def measure(encode: Callable[[list[str]], Any], size: int) -> Figures:
        count = min(MOST_CALLS * size, SENTENCES)
        started = time.perf_counter()
        vectors = [encode(texts[first : first + size]) for first in range(0, count, size)]
        rate = count / (time.perf_counter() - started)
        if not (lowest := (np.concatenate(vectors) * expected[:count]).sum(1).min()) > 0.9999:
            raise AssertionError(f"a vector has a cosine of {lowest} with sentence-transformers'")
        return {"rate": rate}

    rows = []
    with _serve(hub.EMBEDDER) as server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:

        def ask(some: list[str]) -> list[list[float]]:
            return [item.embedding for item in client.embeddings.create(model=hub.EMBEDDER, input=some).data]

        ask(texts)
        for size in SENTENCES_A_CALL:
            peers = {"sentence-transformers": partial(measure, model.encode, size)}
            rates = race(partial(measure, ask, size), peers, ROUNDS)["rate"]
            rows.append(gain_row(f"{size} a call", "sentences/s", *rates, 2))
    return rows


def _labels() -> list[Row]:
    files = hub.photographs()
    with ExitStack() as stack:
        clients = stack.enter_context(ThreadPoolExecutor(CONNECTIONS))
        hearth = stack.enter_context(_serve(hub.RESNET))
        settings = [Setting(ONNX_RUNTIME, hub.EXPORTS[hub.RESNET], **layout) for layout in LAYOUTS]
        peers = {setting: stack.enter_context(serve_fastapi(setting, {}, "peer_images")) for setting in settings}

        def best_class(server: Client, file: bytes) -> int:
            return int(server.post("/v1/models/resnet-50:classify", file).ok().json()[0]["index"])

        expected = [best_class(peers[settings[0]], file) for file in files]

        def measure(server: Client, count: int = IMAGES) -> Figures:
            def work(_: int) -> None:
                # A new connection each time spreads the work over the peer's workers.
                client = Client(server.port)
                if [best_class(client, file) for file in files] != expected:
                    raise AssertionError("the servers disagree on a label")
                client.disconnect()

            started = time.perf_counter()
            list(clients.map(work, range(count // len(files))))
            return {"rate": count / (time.perf_counter() - started)}

        for server in (hearth, *peers.values()):
            measure(server, 2 * CONNECTIONS)
        setting = max(peers, key=lambda setting: measure(peers[setting])["rate"])
        rates = race(partial(measure, hearth), {"FastAPI and Pillow": partial(measure, peers[setting])}, ROUNDS)["rate"]
    return [gain_row("", "images/s", *rates, 1.5, str(setting))]


def cases() -> list[Case]:
    return [
        Case("MiniLM, OpenAI's client, 3 to 100 words", _embeddings),
        Case(f"ResNet-50, 640 x 427 JPEG to label, {CONNECTIONS} clients", _labels),
    ]
