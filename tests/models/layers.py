"""Single layers and idioms at the sizes that real models have, where a slow path cannot hide behind a large product."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional

from tests.models.families import Family, Fetch
from tests.models.networks import Tensors

Shape = tuple[int, ...]


class _Applied(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def _module(create: Callable[[], Any], *shapes: Shape, dtype: type = np.float32) -> Family:
    def inputs(number: int) -> Tensors:
        random = np.random.default_rng(number)
        return {f"x{i}": random.uniform(-1, 1, shape).astype(dtype) for i, shape in enumerate(shapes)}

    def write(path: Path, examples: list[Tensors], _: Fetch) -> None:
        torch.manual_seed(0)
        traced = tuple(map(torch.from_numpy, examples[0].values()))
        torch.onnx.export(create().eval(), traced, path, input_names=list(examples[0]), dynamo=False, opset_version=18)

    return Family(write, inputs)


def _function(function: Callable[..., Any], *shapes: Shape, dtype: type = np.float32) -> Family:
    return _module(partial(_Applied, function), *shapes, dtype=dtype)


def _indices(bound: int, *shape: int) -> torch.Tensor:
    """Part of the model, since `hearth bench` would make up equal ones."""
    return torch.from_numpy(np.random.default_rng(bound).integers(0, bound, shape))


def _boxes(count: int) -> torch.Tensor:
    corners = np.random.default_rng(0).uniform(5, 300, (2, count, 2)).astype(np.float32)
    return torch.from_numpy(np.hstack([corners[0], corners[0] + corners[1] / 3]))


def _resized(mode: str, size: Shape, shape: Shape) -> Family:
    return _function(partial(functional.interpolate, size=size, mode=mode), shape)


def _assign_slice(cache: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
    cache = cache.clone()
    cache[:, :, 100:116] = update
    return cache


def _pass_messages(x: torch.Tensor) -> torch.Tensor:
    sources, targets = _indices(len(x), 2, 20000)
    return torch.zeros_like(x).scatter_add(0, targets[:, None].expand(-1, x.shape[1]), x[sources])


def _intersections(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).clamp(min=0).prod(-1)


_SAMPLE = partial(functional.grid_sample, align_corners=False)

# fmt: off
LAYERS = {f"layer-{name}": family for name, family in {
    "top-10": _function(lambda x: x.topk(10)[0], (32, 100000)),
    "top-1000": _function(lambda x: x.topk(1000)[0], (1, 500000)),
    "top-2-of-16": _function(lambda x: x.topk(2), (8192, 16)),
    "sort": _function(lambda x: x.sort()[0], (64, 4096)),
    "cumsum-last": _function(lambda x: x.cumsum(-1), (256, 4096)),
    "cumsum-middle": _function(lambda x: x.cumsum(1), (8, 512, 256)),
    "argmax-last": _function(lambda x: x.argmax(-1), (128, 30522)),
    "argmax-channels": _function(lambda x: x.argmax(1), (1, 21, 256, 256)),
    "softmax-channels": _function(lambda x: x.softmax(1), (1, 21, 256, 256)),
    "softmax-pairs": _function(lambda x: x.softmax(-1), (100000, 2)),
    "log-softmax": _function(lambda x: x.log_softmax(-1), (64, 30522)),
    "sum-of-3": _function(lambda x: x.sum(-1), (300000, 3)),
    "cosine": _function(functional.cosine_similarity, (4096, 256), (4096, 256)),
    "intersections": _function(_intersections, (500, 4), (500, 4)),
    "suppression": _function(lambda x: torchvision.ops.nms(_boxes(3000), x, 0.5), (3000,)),

    "gather-elements": _function(lambda x: x.gather(1, _indices(4096, 64, 4096)), (64, 4096)),
    "bags": _function(lambda x: x[_indices(20000, 512, 50)].sum(1), (20000, 64)),
    "messages": _function(_pass_messages, (5000, 64)),
    "assign-slice": _function(_assign_slice, (1, 12, 1024, 64), (1, 12, 16, 64)),
    "mask-rows": _function(lambda x: x[x[:, 0] > 0], (50000, 32)),
    "nonzero": _function(lambda x: (x > 0.9).nonzero(), (512, 1024)),
    "triangle": _function(torch.tril, (8, 512, 512)),
    "repeat": _function(lambda x: x.repeat(1, 4, 2), (4, 128, 256)),
    "pad-reflect": _module(partial(nn.ReflectionPad2d, 1), (1, 128, 64, 64)),
    "pixel-shuffle": _module(partial(nn.PixelShuffle, 4), (1, 48, 180, 320)),
    "unfold": _module(partial(nn.Unfold, 3, padding=1), (1, 32, 56, 56)),
    "fold": _module(partial(nn.Fold, (56, 56), 3, padding=1), (1, 288, 3136)),

    "nearest-2x": _resized("nearest", (128, 128), (1, 64, 64, 64)),
    "bilinear-2x": _resized("bilinear", (128, 128), (1, 64, 64, 64)),
    "bilinear-8x": _resized("bilinear", (256, 256), (1, 21, 32, 32)),
    "bilinear-down": _resized("bilinear", (224, 224), (1, 3, 720, 1280)),
    "bicubic-2x": _resized("bicubic", (128, 128), (1, 16, 64, 64)),
    "grid-sample": _function(_SAMPLE, (1, 64, 96, 96), (1, 96, 96, 2)),
    "warp-image": _function(_SAMPLE, (1, 3, 256, 256), (1, 256, 256, 2)),

    "conv-3-filters": _module(partial(nn.Conv2d, 64, 3, 3, padding=1), (1, 64, 128, 128)),
    "conv-9x9": _module(partial(nn.Conv2d, 3, 32, 9, padding=4), (1, 3, 128, 128)),
    "conv-1-channel": _module(partial(nn.Conv2d, 1, 8, 3, padding=1), (32, 1, 28, 28)),
    "conv-1d-dilated": _module(partial(nn.Conv1d, 128, 128, 7, padding=15, dilation=5), (1, 128, 3200)),
    "conv-3d": _module(partial(nn.Conv3d, 32, 32, 3, padding=1), (1, 32, 16, 32, 32)),
    "transposed-2x2": _module(partial(nn.ConvTranspose2d, 128, 64, 2, 2), (1, 128, 64, 64)),
    "transposed-4x4": _module(partial(nn.ConvTranspose2d, 128, 64, 4, 2, 1), (1, 128, 64, 64)),
    "max-pool-1-channel": _module(partial(nn.MaxPool2d, 9, 1, 4), (1, 1, 480, 640)),
    "max-pool-13x13": _module(partial(nn.MaxPool2d, 13, 1, 6), (1, 512, 20, 20)),
    "group-norm": _module(partial(nn.GroupNorm, 32, 320), (2, 320, 32, 32)),
    "pair-products": _function(lambda x: x @ x.transpose(1, 2), (1024, 27, 64)),

    "sines": _function(lambda x: torch.cat([x.sin(), x.cos()], -1), (4096, 128)),
    "power": _function(lambda x: x.abs() ** 2.4, (3, 512, 512)),
    "mish": _module(nn.Mish, (64, 128, 128)),
    "fp64-chain": _function(lambda x: (x * 2 + 1).exp().sum(-1), (512, 1024), dtype=np.float64),
    "fp64-linear": _module(lambda: nn.Linear(256, 256).double(), (256, 256), dtype=np.float64),
}.items()}
# fmt: on
