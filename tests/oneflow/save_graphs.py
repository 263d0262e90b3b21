"""Runs under OneFlow 0.9.0: saves graphs, in both forms, beside the answers that OneFlow gives.

save_graphs.py FOLDER [NAME...]      writes FOLDER/<name>/{mlir,job}/ and FOLDER/<name>/answers.npz
save_graphs.py --read SNAPSHOT NPZ   copies what flow.load finds in SNAPSHOT to NPZ
"""

import os
import shutil
import sys
from pathlib import Path

import flowvision
import numpy as np
import oneflow as flow
from oneflow import nn
from oneflow.nn import functional

SAVED_ROWS, OTHER_ROWS = 2, 5


class Lambda(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


class BertLayer(nn.Module):
    def __init__(self, width=768, heads=12):
        super().__init__()
        self.heads = heads
        self.words, self.positions = nn.Embedding(1000, width), nn.Parameter(flow.randn(1, 64, width))
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps=1e-12) for _ in range(3))
        self.dropout = nn.Dropout(0.1)

    def forward(self, ids, mask):
        x = self.norms[0](self.words(ids) + self.positions[:, : ids.shape[1]])
        rows, length = ids.shape
        q, k, v = (
            part(x).view(rows, length, self.heads, -1).permute(0, 2, 1, 3)
            for part in (self.query, self.key, self.value)
        )
        scores = flow.matmul(q, k.transpose(-1, -2)) / 2 + (1.0 - mask[:, None, None, :].to(flow.float32)) * -10000.0
        mixed = flow.matmul(self.dropout(flow.softmax(scores, dim=-1)), v).permute(0, 2, 1, 3).reshape(x.shape)
        x = self.norms[1](x + self.dropout(self.merge(mixed)))
        return self.norms[2](x + self.narrow(functional.gelu(self.widen(x))))


def reals(*shape):
    return lambda random, rows: random.standard_normal((rows, *shape)).astype(np.float32)


def integers(end, *shape):
    return lambda random, rows: random.integers(0, end, (rows, *shape))


def each(*parts):
    """One output for each part, all from the same input."""
    return Lambda(lambda *given: tuple(part(given[-1]) for part in given[:-1]), *parts)


def small_network():
    return nn.Sequential(
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0)),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(6, 5, 1),
        nn.AvgPool2d(2, 1),
    )


def channels_last():
    os.environ["ONEFLOW_ENABLE_NHWC"] = "1"
    model = small_network()
    del os.environ["ONEFLOW_ENABLE_NHWC"]
    return model


def with_channels_first(model):
    """On a CPU, OneFlow's channels_last convolution disagrees with its own channels_first one, and with PyTorch's."""
    twin = small_network()
    twin.load_state_dict(
        {name: w.permute(0, 3, 1, 2).contiguous() if w.ndim == 4 else w for name, w in model.state_dict().items()}
    )
    return lambda x: twin(x.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)


def unary(x):
    names = "tanh exp erf erfc abs neg square sigmoid relu gelu silu selu mish softsign"
    names += " sin cos atan floor ceil round sign expm1"
    positive = x.abs() + 0.5
    return (
        *(getattr(flow, name)(x) for name in names.split()),
        *(getattr(flow, name)(positive) for name in ("sqrt", "rsqrt", "log", "log1p", "log2", "reciprocal")),
        *(getattr(functional, name)(x * 3) for name in ("hardswish", "hardsigmoid", "relu6", "logsigmoid")),
        functional.leaky_relu(x, 0.2),
        functional.elu(x, 0.7),
        *(flow.clamp(x, *bounds) for bounds in ((-0.5, 1), (None, 0.3), (0.1, None))),
    )


def arithmetic(x, y):
    return (
        *(x + y, x - y, x * y, x / (y.abs() + 1), flow.minimum(x, y), flow.maximum(x, y), (x.abs() + 1) ** y),
        *(x + x.exp(), x * x, x + 2, 2 - x, x * 0.3, x / 7, x**2, 2**x, x.abs() ** 0.5, flow.where(x > y, x, y)),
        *(x.masked_fill(y > 0, -3), (x > 0).to(flow.float32), ((x <= y) & (x != 1) | (y >= 1)).to(flow.int32)),
        *(
            (x * 9).to(flow.int64) * 3 + 1,
            x + flow.ones(4),
            x + flow.arange(4),
            x * flow.zeros_like(x) + flow.ones_like(x),
        ),
    )


def layout(x):
    return (
        *(x.flatten(1), x.reshape(x.shape[0], -1, 2), x.unsqueeze(2), x[:, :1].squeeze(1), x.permute(0, 3, 1, 2)),
        *(flow.cat([x, x * 2, x[:, :1]], 1), flow.stack([x, x + 1], 2), x[:, 1:, ::2, -3:], x.narrow(2, 1, 3), x[:, 1]),
        *(x[:, :1].expand(-1, 3, -1, -1), x.repeat(1, 2, 1, 3), *x.chunk(2, 1), *x.split([1, 5], 3), x.flip(2)),
        functional.pad(x, (1, 2, 0, 3), value=1.5),
        functional.pad(x, (1, 2, 0, 3), mode="reflect"),
        functional.pad(x, (1, 2, 0, 3), mode="replicate"),
        flow.roll(x, (1, -2), (2, 3)),
    )


def reductions(x, label):
    return (
        *(x.sum(1), x.mean((1, 2), keepdim=True), x.amax(2), x.amin(1), x.prod(2), x.var(2), x.cumsum(1)),
        *(
            x.argmax(2),
            x.argmax(1),
            *x.topk(3, 2),
            flow.softmax(x, 1),
            flow.log_softmax(x, 2),
            functional.normalize(x, dim=2),
        ),
        flow.gather(x, 2, label[:, None, None].expand(-1, 4, 1)),
        functional.sparse_softmax_cross_entropy(label, x[:, 0]),
    )


def products(dense, x, y):
    return dense(x), dense(x[:, 0]), x @ y, flow.bmm(y.transpose(1, 2), x.transpose(1, 2)), x[:, None] @ y[:, None]


def upsampling():
    sizes = [{"scale_factor": 2}, {"scale_factor": (1.5, 0.6)}, {"size": (11, 5)}]
    modes = [
        {"mode": "nearest"},
        {"mode": "bilinear", "align_corners": False},
        {"mode": "bilinear", "align_corners": True},
    ]
    return each(*(nn.Upsample(**size, **mode) for size in sizes for mode in modes))


IMAGE = reals(4, 9, 10)
GRAPHS = {
    "resnet50": (flowvision.models.resnet50, reals(3, 224, 224)),
    "mobilenet_v2": (flowvision.models.mobilenet_v2, reals(3, 224, 224)),
    "bert_layer": (BertLayer, integers(1000, 32), integers(2, 32)),
    "convolutions": (
        lambda: each(
            nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2),
            nn.ConvTranspose2d(4, 6, 3, 2, 1, 1),
            nn.ConvTranspose2d(4, 6, (2, 3), (3, 1), groups=2, dilation=(1, 2)),
            nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, 2, 2)),
        ),
        IMAGE,
    ),
    "channels_last": (channels_last, reals(9, 10, 4)),
    "pools": (
        lambda: each(
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d(2, 2, 1, ceil_mode=True),
            nn.MaxPool2d(3, 2, dilation=2, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5),
            *(nn.AdaptiveAvgPool2d(size) for size in (1, (3, 5), (4, 7))),
        ),
        IMAGE,
    ),
    "norms": (
        lambda: each(
            nn.BatchNorm2d(4), nn.LayerNorm([9, 10]), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.PReLU(4), nn.PReLU()
        ),
        IMAGE,
    ),
    "upsampling": (upsampling, IMAGE),
    "unary": (lambda: Lambda(unary), reals(3, 4)),
    "arithmetic": (lambda: Lambda(arithmetic), reals(3, 4), reals(1, 4)),
    "layout": (lambda: Lambda(layout), reals(4, 5, 6)),
    "reductions": (lambda: Lambda(reductions), reals(4, 6), integers(6)),
    "products": (lambda: Lambda(products, nn.Linear(4, 5)), reals(3, 4), reals(4, 2)),
}


class Graph(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def build(self, *inputs):
        return self.model(*inputs)


def unsettle(model, random):
    """Fresh norms are all ones and zeros, which would hide a mix-up of their operands."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and tensor.dtype == flow.float32:
            low = 0.5 if name.endswith(("weight", "running_var")) else -0.5
            tensor.data.copy_(flow.tensor(random.uniform(low, low + 1, tensor.shape).astype(np.float32)))


def answers_of(prefix, run, inputs):
    outputs = run(*map(flow.tensor, inputs))
    return {
        **{f"{prefix}INPUT_{i}": array for i, array in enumerate(inputs)},
        **{
            f"{prefix}OUTPUT_{i}": y.numpy() for i, y in enumerate(outputs if isinstance(outputs, tuple) else [outputs])
        },
    }


def save(name, folder):
    flow.manual_seed(0)
    random = np.random.default_rng(0)
    make, *inputs = GRAPHS[name]
    model = make().eval()
    unsettle(model, random)
    graph = Graph(model)
    saved, other = ([draw(random, rows) for draw in inputs] for rows in (SAVED_ROWS, OTHER_ROWS))
    answers = answers_of("saved.", graph, saved)
    with flow.no_grad():
        if make is channels_last:
            model = with_channels_first(model)
            answers = answers_of("saved.", model, saved)
        answers |= answers_of("other.", model, other)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    flow.save(graph, str(folder / "mlir"))
    shutil.copytree(folder / "mlir", folder / "job", copy_function=os.link, ignore=shutil.ignore_patterns("*.mlir"))
    (folder / "job" / "model.pb").write_bytes(graph._graph_proto.SerializeToString())
    np.savez(folder / "answers.npz", **answers)


if __name__ == "__main__":
    if sys.argv[1] == "--read":
        np.savez(sys.argv[3], **{name: tensor.numpy() for name, tensor in flow.load(sys.argv[2]).items()})
    else:
        for wanted in sys.argv[2:] or GRAPHS:
            save(wanted, Path(sys.argv[1], wanted))
