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

from tests.bench.compare import Case, Figures, Row, alternate, gain_row
from tests.bench.peer_engine import CORES
from tests.bench.processes import serve_peer, serve_repository
from tests.bench.serving import PEER_SETTINGS, ROUNDS
from tests.harness import Client, Server
from tests.models import hub, zoo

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
            hearth, peer = alternate(partial(measure, ask, size), partial(measure, model.encode, size), ROUNDS)
            note = "sentence-transformers"
            rows.append(gain_row(f"{size} a call", "sentences/s", hearth["rate"], peer["rate"], 2, note))
    return rows


def _labels() -> list[Row]:
    files = hub.photographs()
    with ExitStack() as stack:
        clients = stack.enter_context(ThreadPoolExecutor(CONNECTIONS))
        hearth = stack.enter_context(_serve(hub.RESNET))
        peers = {
            setting: stack.enter_context(serve_peer(hub.EXPORTS[hub.RESNET], setting, "peer_images"))
            for setting in PEER_SETTINGS
        }

        def best_class(server: Client, file: bytes) -> int:
            return int(server.post("/v1/models/resnet-50:classify", file).ok().json()[0]["index"])

        expected = [best_class(peers[PEER_SETTINGS[0]], file) for file in files]

        def measure(server: Client, count: int = IMAGES) -> Figures:
            def work(_: int) -> None:
                # A new connection each time lets whichever of the peer's workers is free take it.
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
        ours, theirs = alternate(partial(measure, hearth), partial(measure, peers[setting]), ROUNDS)
    return [gain_row("throughput", "images/s", ours["rate"], theirs["rate"], 1.5, f"FastAPI and Pillow, {setting}")]


def cases() -> Iterator[Case]:
    yield Case("MiniLM, OpenAI's client, 3 to 100 words", _embeddings)
    yield Case(f"ResNet-50, 640 x 427 JPEG to label, {CONNECTIONS} clients", _labels)
