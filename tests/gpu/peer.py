"""PyTorch on one network and batch size in FP16: python -m tests.gpu.peer NAME BATCH LENGTH

It compiles at once, and then obeys lines on standard input, so that many can compile together and be timed in turn.
The compiled side is as fast as we know how to make it: channels last, cuDNN's timed choices, frozen weights, and one
CUDA graph that is replayed with no guards.
"""

import asyncio
import fcntl
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from aiohttp import web

from tests.gpu.machine import MODELS
from tests.gpu.prepare import OnDevice
from tests.harness.client import DTYPES, JSON_LENGTH
from tests.models.networks import NETWORKS, build, make_inputs

SECONDS = 0.4


def _median_ms(measure: Callable[[], float]) -> float:
    samples, deadline = [], time.perf_counter() + SECONDS
    while time.perf_counter() < deadline or len(samples) < 10:
        samples.append(measure())
    return statistics.median(samples)


class Runner:
    """Runs on fixed tensors of the device, and from and to NumPy arrays through pinned memory."""

    def __init__(self, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> None:
        self.inputs, self.run = inputs, run
        self.pinned_inputs = [x.cpu().pin_memory() for x in inputs]
        self.pinned_outputs = [y.cpu().pin_memory() for y in run()]

    def call(self, arrays: Sequence[Any]) -> list[Any]:
        """The results are good until the next call."""
        for array, pinned, tensor in zip(arrays, self.pinned_inputs, self.inputs, strict=True):
            tensor.copy_(pinned.copy_(torch.from_numpy(array)), non_blocking=True)
        for pinned, tensor in zip(self.pinned_outputs, self.run(), strict=True):
            pinned.copy_(tensor, non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return [pinned.numpy() for pinned in self.pinned_outputs]

    def time(self, arrays: Sequence[Any]) -> dict[str, float]:
        begun, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

        def on_device() -> float:
            begun.record()
            self.run()
            ended.record()
            ended.synchronize()
            return float(begun.elapsed_time(ended))

        def whole() -> float:
            start = time.perf_counter()
            for output in self.call(arrays):
                torch.from_numpy(output).clone()  # Hearth's caller also gets memory of its own
            return (time.perf_counter() - start) * 1e3

        return {"device_ms": _median_ms(on_device), "median_ms": _median_ms(whole)}


def _compiled(model: Any, inputs: Sequence[Any]) -> Callable[[], Sequence[Any]]:
    function = torch.compile(model, fullgraph=True, dynamic=False)
    for _ in range(3):
        function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs: Sequence[Any] = function(*inputs)

    def replay() -> Sequence[Any]:
        graph.replay()
        return outputs

    return replay


def _serve(runner: Runner, names: Sequence[str], port: int) -> None:
    """V2 with tensors as bytes, which spares Python the JSON. It runs one request at a time, and checks nothing."""

    async def infer(request: web.Request) -> web.Response:
        body, offset = await request.read(), int(request.headers[JSON_LENGTH])
        arrays = []
        for tensor in json.loads(body[:offset])["inputs"]:
            count = int(np.prod(tensor["shape"]))
            arrays.append(np.frombuffer(body, DTYPES[tensor["datatype"]], count, offset).reshape(tensor["shape"]))
            offset += arrays[-1].nbytes
        outputs = runner.call(arrays)
        described = [
            {"name": name, "datatype": "FP32", "shape": y.shape, "parameters": {"binary_data_size": y.nbytes}}
            for name, y in zip(names, outputs, strict=True)
        ]
        text = json.dumps({"outputs": described}).encode()
        return web.Response(body=b"".join([text, *outputs]), headers={JSON_LENGTH: str(len(text))})

    async def ready(_: web.Request) -> web.Response:
        return web.Response()

    try:
        loop = __import__("uvloop").new_event_loop()
    except ImportError:
        loop = asyncio.new_event_loop()
    application = web.Application(client_max_size=1 << 30)
    application.add_routes([web.post("/v2/models/{model}/infer", infer), web.get("/v2/health/ready", ready)])
    web.run_app(application, host="127.0.0.1", port=port, access_log=None, print=None, loop=loop)


def main(name: str, batch: int, length: int) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no answer
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    network = NETWORKS[name]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    model = OnDevice(build(network), network, "fp16")
    arrays = list(make_inputs(network.inputs, batch, length).values())
    inputs = [torch.from_numpy(array).cuda() for array in arrays]
    with (MODELS / "lock").open("w") as lock:  # cuDNN times its choices on the first run
        fcntl.flock(lock, fcntl.LOCK_EX)
        runners = {"eager": Runner(inputs, lambda: model(*inputs))}
    try:
        runners["compiled"] = Runner(inputs, _compiled(model, inputs))
    except Exception:
        traceback.print_exc()  # eager can still be timed
    torch.set_num_threads(threads if batch > 1 else 1)
    print(json.dumps(list(runners)), file=answers, flush=True)
    for line in sys.stdin:
        if line.strip() == "time":
            print(json.dumps({side: runner.time(arrays) for side, runner in runners.items()}), file=answers, flush=True)
        else:
            _serve(runners["compiled"], network.outputs, port=int(line))


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
