"""Small models with free dimensions and unusual attributes, which ONNX's own cases leave out."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from tests.onnx.cases import Tensors

# Each model runs at both sizes.
SIZES = [{"b": 2, "h": 7, "w": 6, "d": 5, "s": 5, "t": 3}, {"b": 1, "h": 10, "w": 9, "d": 4, "s": 8, "t": 4}]
MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
END = 2**63 - 1
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Fed:
    """A graph input. Letters in `shape` are free dimensions."""

    shape: str
    dtype: type = np.float32
    low: float = -1
    high: float = 1
    missing: float = 0  # the share of NaNs, among whole numbers

    def make(self, sizes: dict[str, int], random: np.random.Generator) -> np.ndarray:
        shape = [int(sizes.get(dim, dim)) for dim in self.shape.split()]
        values = random.uniform(self.low, self.high, shape)
        if self.missing:
            values = np.where(random.random(shape) < self.missing, np.nan, np.round(values))
        return np.asarray(values if np.dtype(self.dtype).kind == "f" else np.floor(values)).astype(self.dtype)

    def declare(self, name: str) -> onnx.ValueInfoProto:
        shape = [int(dim) if dim.isdigit() else dim for dim in self.shape.split()]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), shape)


@dataclass(frozen=True)
class Variant:
    label: str
    model: onnx.ModelProto
    fed: dict[str, Fed]

    def feeds(self) -> list[Tensors]:
        random = np.random.default_rng(zlib.crc32(self.label.encode()))
        return [{name: fed.make(sizes, random) for name, fed in self.fed.items()} for sizes in SIZES]


def weight(*shape: int) -> np.ndarray:
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def reals(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def one(op: str, *operands: Any, opset: int = 21, outputs: int | list[str] = 1, **attributes: Any) -> Variant:
    """A model of one node. An operand is Fed, a constant, or None."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    fed = {name: operand for name, operand in zip(names, operands, strict=True) if isinstance(operand, Fed)}
    stored = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name and name not in fed}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [operand.declare(name) for name, operand in fed.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(array, name) for name, array in stored.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid(ML, 4)]
    shown = [x.tolist() if x.size < 9 else x.shape for x in stored.values()]
    label = f"{op}-{opset} {[x.shape for x in fed.values()]} {shown} {attributes}"
    return Variant(label, helper.make_model(graph, opset_imports=opsets, ir_version=10), fed)


def written(label: str, body: str, functions: str = "", opset: int = 18, **fed: Fed) -> Variant:
    """A model in ONNX's text form, whose output is y."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} main () => (y) {{ {body} }} {functions}")
    model.graph.input.extend(operand.declare(name) for name, operand in fed.items())
    return Variant(label, model, fed)


IMAGE = Fed("b 4 h w")
POOLS = ("MaxPool", "AveragePool", "LpPool")


def layouts() -> Iterator[Variant]:
    bounds = (-END, -20, -3, -1, 0, 1, 6, END)
    for start, end, step in itertools.product(bounds, bounds, (-1, -2, 1, 3)):
        yield one("Slice", Fed("2 s"), [start], [end], [1], [step])
    yield one("Slice", IMAGE, opset=9, starts=[1, -4], ends=[3, 1000], axes=[1, 2])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield one("Pad", IMAGE, [0, 0, 2, 1, 0, 1, 3, 4], mode=mode)
    yield one("Pad", IMAGE, [0, -1, 2, -2, 0, 1, -3, 1], np.float32(3))
    yield one("Pad", IMAGE, opset=10, pads=[0, 0, 1, 1, 0, 0, 2, 0], value=1.5)
    yield one("Tile", IMAGE, [2, 1, 3, 2])
    yield one("Reshape", IMAGE, [0, 2, -1, 0])
    yield one("Split", IMAGE, outputs=2, axis=2, num_outputs=2)
    yield one("Split", IMAGE, opset=11, outputs=2, axis=1, split=[1, 3])
    yield one("Split", Fed("b 140"), [1, 3] * 35, outputs=70, axis=1)
    yield one("Split", Fed("b 140"), opset=11, outputs=70, axis=1, split=[1, 3] * 35)
    yield one("DepthToSpace", IMAGE, blocksize=2, mode="CRD")
    yield one("Trilu", IMAGE, np.int64(-1), upper=0)
    yield one("OneHot", Fed("b s", np.int64, -4, 4), np.int64(4), reals(2, 5), axis=1)
    yield one("GatherElements", IMAGE, Fed("b 3 t w", np.int64, -5, 5), axis=2)
    yield one("ScatterElements", IMAGE, Fed("b 3 t w", np.int64, -5, 5), Fed("b 3 t w"), axis=2, reduction="add")
    yield one("ScatterND", Fed("6 b"), Fed("s 1", np.int64, 0, 6), Fed("s b"), reduction="max")
    yield one("TopK", Fed("b h w", np.int32, 0, 4), [3], outputs=2, axis=1)
    yield one("TopK", IMAGE, opset=9, outputs=2, k=6)
    yield one("ReverseSequence", Fed("s b 2"), Fed("b", np.int64, 1, 5))
    yield one("Softmax", IMAGE, opset=11, axis=2)
    yield one("Clip", IMAGE, opset=9, min=-0.25)
    for equation, shapes in {
        "bsd,btd->bst": ("b s d", "b t d"),
        "bhsd,std->bhst": ("b h s d", "s t d"),
        "...s,...t": ("b h s", "1 h t"),
        "bs,bs,st->tb": ("b s", "1 s", "s t"),
        "sst,d->dt": ("s s t", "d"),
    }.items():
        yield one("Einsum", *map(Fed, shapes), equation=equation)


def windows() -> Iterator[Variant]:
    for padding in ({"pads": [1, 0, 2, 1]}, *({"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER"))):
        for strides in ([1, 1], [2, 3]):
            yield one("Conv", IMAGE, weight(6, 2, 3, 2), weight(6), group=2, strides=strides, **padding)
            yield one("ConvTranspose", IMAGE, weight(4, 3, 3, 4), weight(6), group=2, strides=strides, **padding)
            for op in POOLS:
                yield one(op, IMAGE, kernel_shape=[3, 3], strides=strides, **padding)
    ceiled = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    yield one("AveragePool", IMAGE, count_include_pad=1, **ceiled)
    yield one("LpPool", IMAGE, p=3, **ceiled)
    for order in (0, 1):
        yield one("MaxPool", IMAGE, outputs=2, storage_order=order, dilations=[2, 1], **ceiled)
    yield one("ConvTranspose", IMAGE, weight(4, 2, 2, 3), strides=[3, 2], dilations=[2, 3], output_padding=[2, 1])
    yield one("ConvTranspose", IMAGE, weight(4, 2, 1, 2), strides=[3, 3])
    yield one("ConvTranspose", Fed("b 2 s"), weight(2, 3, 16), strides=[8], pads=[4, 4])
    yield one("ConvTranspose", Fed("b 2 d t s"), weight(2, 3, 2, 3, 4), strides=[2, 2, 2], pads=[0, 1, 1] * 2)
    yield one("GlobalLpPool", IMAGE, p=3)
    yield one("LRN", IMAGE, size=3, alpha=0.5)
    yield one("InstanceNormalization", IMAGE, weight(4), weight(4))
    yield one("GroupNormalization", IMAGE, weight(4), weight(4), num_groups=2)
    yield one("BatchNormalization", Fed("b 4"), weight(4), weight(4), weight(4), weight(4) + 2, opset=9)


def resizes() -> Iterator[Variant]:
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    modes = [{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": rounding} for rounding in roundings)]
    for transform, mode in itertools.product(transforms, modes):
        how = {"coordinate_transformation_mode": transform, **mode}
        yield one("Resize", IMAGE, None, reals(1, 1, 2, 3), **how)
        yield one("Resize", IMAGE, None, None, [11, 4], axes=[2, 3], **how)
        if transform != "align_corners":
            yield one("Resize", IMAGE, None, reals(1, 1, 0.5, 1.25), **how)
        if "mode" in mode:
            yield one("Resize", IMAGE, None, None, [1, 3], axes=[2, 3], **how)
    yield one("Resize", Fed("b 2 12 9"), None, None, [5, 4], axes=[2, 3], mode="cubic", antialias=1, exclude_outside=1)
    yield one("Resize", IMAGE, None, None, [12, 12], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger")
    for mode in ("nearest", "linear"):
        yield one("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        yield one("Resize", IMAGE, reals(1, 1, 0.75, 2.5), opset=10, mode=mode)
    for mode, border, corners in itertools.product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        grid = Fed("b s t 2", low=-1.6, high=1.6)
        yield one("GridSample", IMAGE, grid, opset=20, mode=mode, padding_mode=border, align_corners=corners)


def recurrences() -> Iterator[Variant]:
    for (op, gates), (direction, passes) in itertools.product(
        {"RNN": 1, "GRU": 3, "LSTM": 4}.items(), {"forward": 1, "reverse": 1, "bidirectional": 2}.items()
    ):
        given = Fed("s b 3"), weight(passes, gates * 5, 3), weight(passes, gates * 5, 5), weight(passes, gates * 10)
        states = [Fed(f"{passes} b 5")] * (2 if op == "LSTM" else 1)
        how = {"outputs": 1 + len(states), "direction": direction, "hidden_size": 5}
        yield one(op, *given, **how)
        if op == "GRU":
            how["linear_before_reset"] = 1
        peepholes = [weight(passes, 15)] if op == "LSTM" else []
        yield one(op, *given, Fed("b", np.int32, 1, 5), *states, *peepholes, clip=1.5, **how)


def attentions() -> Iterator[Variant]:
    tokens, mask, lengths = Fed("b s 8"), Fed("b s", np.int32, 0.7, 2), Fed("b", np.int32, 1, 5)
    heads = {"domain": MICROSOFT, "num_heads": 2}
    split = Fed("b 2 s 4", low=-3, high=3)
    yield one("Attention", split, split, split, Fed("s s", low=-30, high=0), opset=23, softcap=2.0)
    for padding, causal in itertools.product((None, mask, lengths, Fed("b s s", np.int32, 0.9, 2)), (0, 1)):
        yield one("Attention", tokens, weight(8, 24), weight(24), padding, unidirectional=causal, **heads)
    yield one(
        "Attention", tokens, weight(8, 20), weight(20), None, None, Fed("1 2 s s"), qkv_hidden_sizes=[4, 4, 12], **heads
    )
    yield one(
        "Attention", tokens, weight(8, 24), weight(24), None, Fed("2 b 2 t 4"), outputs=2, unidirectional=1, **heads
    )
    yield one("MultiHeadAttention", Fed("b t 8"), tokens, tokens, weight(24), mask, Fed("b 2 t s"), scale=0.3, **heads)
    yield one(
        "MultiHeadAttention",
        tokens,
        tokens,
        tokens,
        None,
        None,
        None,
        *[Fed("b 2 t 4")] * 2,
        outputs=3,
        unidirectional=1,
        **heads,
    )
    yield one("MultiHeadAttention", tokens, Fed("b 2 t 4"), Fed("b 2 t 4"), weight(24), **heads)
    for at, interleaved in itertools.product((Fed("b s", np.int64, 0, 16), [3]), (0, 1)):
        yield one(
            "RotaryEmbedding", tokens, at, weight(16, 2), weight(16, 2), domain=MICROSOFT, interleaved=interleaved
        )
    yield one("Attention", Fed("b 4 s 6"), Fed("b 2 s 6"), Fed("b 2 s 3"), opset=23, is_causal=1, softcap=0.5)
    yield one("Attention", Fed("b 4 t 6"), Fed("b 4 s 6"), Fed("b 4 s 3"), Fed("b 1 t s", np.bool_, 0.7, 2), opset=23)


def fusions() -> Iterator[Variant]:
    def fused(op: str, *operands: Any, **attributes: Any) -> Variant:
        return one(op, *operands, domain=MICROSOFT, **attributes)

    tokens, ids = Fed("b s 8"), Fed("b s", np.int32, 0, 2)
    yield fused("BiasGelu", tokens, weight(8))
    yield fused("FastGelu", tokens, weight(8))
    yield fused("QuickGelu", tokens)
    yield fused("SkipLayerNormalization", tokens, tokens, weight(8), weight(8), weight(8), outputs=["y", "", "", "sum"])
    yield fused("SkipSimplifiedLayerNormalization", tokens, tokens, weight(8), weight(8))
    tables = weight(5, 8), weight(16, 8), weight(2, 8), weight(8), weight(8)
    yield fused("EmbedLayerNormalization", ids, ids, *tables, ids, outputs=3)
    yield fused("FusedMatMul", Fed("b s d"), Fed("b t d"), transB=1, alpha=0.5)
    yield fused("FusedMatMul", Fed("d b s"), Fed("b d t"), transA=1, transBatchA=1)
    yield fused("FusedConv", IMAGE, weight(3, 4, 3, 3), weight(3), activation="Clip", activation_params=[0.0, 1.0])
    yield fused("FusedGemm", Fed("b 4"), weight(4, 3), weight(3), activation="LeakyRelu", activation_alpha=0.3)

    # Scales that are powers of two leave the last bit of a sum nothing to tip over.
    byte, step, half = np.uint8(120), np.float32(2**-5), np.float32(2**-4)
    matrix = RANDOM.integers(-60, 60, (8, 6), np.int8)
    activations, image = (Fed("b 8", np.uint8, 0, 256), step, byte), (Fed("b 4 h w", np.uint8, 0, 256), step, byte)
    yield fused("DynamicQuantizeMatMul", tokens, matrix, weight(6), np.zeros(6, np.int8), weight(6))
    yield fused("MatMulIntegerToFloat", activations[0], matrix, step, weight(6), byte, None, weight(6))
    yield fused("QGemm", *activations, matrix, step, np.int8(0), np.arange(6, dtype=np.int32))
    yield fused("QLinearAdd", *activations, *activations, step, byte)
    yield fused("QLinearWhere", Fed("b 8", np.bool_, 0, 2), *activations, *activations, half, byte)
    yield one("Resize", image[0], None, reals(1, 1, 2, 2), mode="linear")
    yield fused("QLinearSigmoid", *activations, np.float32(2**-8), np.uint8(0))
    yield fused("QLinearConcat", step, byte, *activations, activations[0], half, byte, axis=1)
    yield fused("QLinearGlobalAveragePool", Fed("b 4 3 3", np.uint8, 0, 256), step, byte, step, byte)
    filters = RANDOM.integers(-60, 60, (3, 4, 3, 3), np.int8), reals(2**-6, 2**-7, 2**-8), np.zeros(3, np.int8)
    yield one("QLinearConv", *image, *filters, half, byte, np.arange(3, dtype=np.int32), pads=[1] * 4)
    projection = RANDOM.integers(-20, 20, (8, 24), np.int8)
    yield fused(
        "QAttention", Fed("b s 8", np.uint8, 100, 140), projection, weight(24), step, step, None, byte, num_heads=2
    )
    tables = [RANDOM.integers(0, 256, shape, np.uint8) for shape in ((5, 8), (16, 8), (2, 8), 8, 8)]
    yield fused("QEmbedLayerNormalization", ids, ids, *tables, ids, *reals(1, 2, 3, 4, 5) / 99, *[byte] * 5, outputs=2)
    packed = RANDOM.integers(0, 256, (6, 3, 8), np.uint8)
    for zeros in (None, RANDOM.integers(0, 256, (6, 2), np.uint8)):
        yield fused("MatMulNBits", Fed("b s 40"), packed, weight(6, 3), zeros, K=40, N=6, bits=4, block_size=16)


def programs() -> Iterator[Variant]:
    size = "shape = Shape(x) real = Cast<to=1>(shape)"
    yield written(
        "sizes worked out in floating point",
        f"""{size} k = Constant<value_floats=[1.0, 1.0, 1.5, 0.5]>() grown = Mul(real, k) whole = Floor(grown)
        sizes = Cast<to=7>(whole) y = Resize<mode="linear">(x, "", "", sizes)""",
        x=IMAGE,
    )
    yield written(
        "scales worked out from shapes",
        f"""{size} other = Shape(z) wanted = Cast<to=1>(other) k = Div(wanted, real)
        y = Resize<mode="linear">(x, "", k)""",
        x=Fed("b 4 4 2"),
        z=IMAGE,
    )
    yield written(
        "a range of reals up to a length",
        f"""{size} a = Constant<value_float=1.0>() d = Constant<value_float=0.5>() i = Constant<value_int=1>()
        n = Gather(real, i) y = Range(a, n, d)""",
        x=Fed("b s"),
    )
    yield written(
        "a size over a rounded number, which falls short of a whole one",
        f"{size} k = Constant<value_floats=[0.3]>() ratio = Div(real, k) y = Cast<to=7>(ratio)",
        x=Fed("b w"),
    )
    length = "n = Size(z) zero = Constant<value_int=0>() one = Constant<value_int=1>()"
    yield written(
        "a gather by an empty range that starts past the end",
        f"{length} far = Constant<value_int=6>() at = Range(far, n, one) y = Gather(z, at)",
        z=Fed("s"),
    )
    yield written(
        "windows that overlap the rows that they were flattened from",
        f"""{length} all = Constant<value_ints=[-1]>() flat = Reshape(x, all) taps = Range(zero, n, one)
        starts = Constant<value=int64[3, 1] {{0, 2, 4}}>() at = Add(starts, taps) y = Gather(flat, at)""",
        x=Fed("s 2"),
        z=Fed("t"),
    )
    yield written(
        "a hash of positions, which wraps",
        f"""{length} k = Constant<value_int=1103515245>() at = Range(zero, n, one) p = Mul(at, k) q = Mul(p, k)
        y = Mul(q, k)""",
        z=Fed("s"),
    )
    for second in ("Where(later, low, first)", "Add(first, bias)"):
        yield written(
            f"attention whose rows are masked all over, by a fill and then {second}",
            f"""k = Transpose<perm=[0, 2, 1]>(x) raw = MatMul(x, k) lowest = Constant<value_float=-1e10>()
            low = Constant<value_float=-1e9>() first = Where(padded, {"lowest" if "Where" in second else "low"}, raw)
            zero = Constant<value_float=0.0>() bias = Where(later, low, zero) scores = {second}
            weights = Softmax(scores) y = MatMul(weights, x)""",
            x=Fed("b s d"),
            padded=Fed("b 1 s", np.bool_, 1, 2),
            later=Fed("s s", np.bool_, 0, 2),
        )
    sloppy = written("one name for two sides of an image", "y = Relu(x)", x=IMAGE)
    sloppy.model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "h"
    yield sloppy
    yield written(
        "a range as old exporters spell it",
        "n = Shape(x) ones = ConstantOfShape<value=int64[1] {1}>(n) y = NonZero(ones)",
        x=Fed("s"),
    )
    yield written(
        "functions that call functions, with attributes and defaults",
        "a = local.outer<slope=0.25>(x) y = local.inner(a)",
        """<domain: "local", opset_import: ["": 18]> inner<k: float = 0.5> (p) => (q) {
            two = Constant<value=float {2}>() r = LeakyRelu<alpha: float = @k>(p) q = Mul(r, two) }
        <domain: "local", opset_import: ["": 18, "local": 1]> outer<slope> (p) => (q) {
            q = local.inner<k: float = @slope>(p) }""",
        x=IMAGE,
    )
    yield written(
        "a branch on a fixed dimension, among unsorted nodes",
        """y = If<then_branch=t () => (a) { a = Neg(late) }, else_branch=e () => (b) { b = Abs(x) }>(c)
        c = Equal(n, four) n = Shape<start=1, end=2>(x) four = Constant<value_ints=[4]>() late = Exp(x)""",
        x=IMAGE,
    )
    yield written(
        "a loop that ends by its condition",
        """go = Constant<value=bool {1}>()
        last, y = Loop<body=b (int64 i, bool c, v) => (more, w, seen) {
            two = Constant<value_int=2>() more = Less(i, two) w = Mul(v, x) seen = Neg(v) }>("", go, x)""",
        x=Fed("b s"),
    )
    yield written(
        "half precision, with an explicit rounding",
        """w = Constant<value=float16[2] {15872, 16384}>() p = Mul(x, w) q = Cast<to=1>(p)
        k = Constant<value_float=1000.1>() r = CastLike(k, x) wide = Cast<to=1>(r) y = Add(q, wide)""",
        x=Fed("b 2", np.float16),
    )


def selections() -> Iterator[Variant]:
    """Shapes that depend on the elements of a request."""
    few, boxes = Fed("b h w", np.int64, 0, 3), Fed("b 40 4", low=0.1, high=1)
    for x in (few, Fed("s", np.bool_, 0, 1), Fed("b s", np.bool_, 0, 2)):
        yield one("NonZero", x)
    yield one("Compress", IMAGE, Fed("t", np.bool_, 0.5, 2), axis=2)
    for order in (0, 1):
        yield one("Unique", few, outputs=4, sorted=order)
        yield one("Unique", Fed("2 h", np.int64, 0, 2), outputs=4, sorted=order, axis=1)
    for centered, most, floor in itertools.product((0, 1), (0, 5, END), (None, reals(0.3), reals(2))):
        yield one("NonMaxSuppression", boxes, Fed("b 3 40"), [most], reals(0.4), floor, center_point_box=centered)
    regions = reals(-2, 1, 9, 14, 3.3, 2, 4, 2.5, 0, 0, 30, 8).reshape(3, 4), Fed("3", np.int64, 0, 1)
    for opset, samples in itertools.product((10, 16), (0, 2)):
        how = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": samples}
        yield one("RoiAlign", IMAGE, *regions, opset=opset, **how)
    bound, axis = Fed("1", np.int64, -9, 9), Fed("1", np.int64, -4, 4)
    for step in ([1], [-2], Fed("1", np.int64, 1, 3), Fed("1", np.int64, -3, 0)):
        yield one("Slice", IMAGE, bound, Fed("1", np.int64, -3, 3), axis, step)
    yield one("Pad", IMAGE, Fed("2", np.int64, 0, 3), None, axis, mode="edge")
    yield one("Unsqueeze", IMAGE, axis)
    yield one("CumSum", IMAGE, Fed("", np.int64, -4, 4))
    yield one("ReduceLogSumExp", IMAGE, axis, keepdims=0)
    yield one("TopK", IMAGE, Fed("1", np.int64, 1, 6), outputs=2)
    yield one("Range", Fed("", np.int64, 2**40, 2**40 + 5), np.int64(2**40 + 20), Fed("", np.int64, 1, 4))
    yield one("Resize", IMAGE, None, Fed("2", low=0.6, high=2), axes=[2, 3], mode="linear")
    turn = "int64 i, bool c"
    yield written(
        "a branch on the data, whose sides share a term and differ in shape",
        """top = ReduceMax<keepdims=0>(x) high = Constant<value_float=0.8>() c = Less(top, high)
        z = If<then_branch=t () => (a) { a = Exp(x) },
            else_branch=e () => (b) { p = Exp(x) b = Concat<axis=0>(p, x) }>(c)
        q = Exp(x) y = Concat<axis=0>(z, q)""",
        x=Fed("b s"),
    )
    yield written(
        "a branch on a free dimension",
        """n = Shape<end=1>(x) two = Constant<value_ints=[2]>() c = Equal(n, two)
        y = If<then_branch=t () => (a) { a = Exp(x) }, else_branch=e () => (b) { b = Neg(x) }>(c)""",
        x=Fed("b s"),
    )
    yield written(
        "a loop whose state grows until its sum is large",
        f"""go = Constant<value=bool {{1}}>() y = Loop<body=b ({turn}, v) => (more, w) {{
            w = Concat<axis=1>(v, x) sum = ReduceL1<keepdims=0>(w) most = Constant<value_float=30.0>()
            more = Less(sum, most) }}>("", go, x)""",
        x=Fed("b s"),
    )
    yield written(
        "a loop that builds a sequence, as PyTorch exports EmbeddingBag",
        f"""go = Constant<value=bool {{1}}>() none = SequenceEmpty() n = Size(ends)
        bags = Loop<body=b ({turn}, before) => (more, after) {{
            zero = Constant<value_ints=[0]>() at = Unsqueeze(i, zero) end = Gather(ends, at) rows = Slice(x, zero, end)
            bag = ReduceSum(rows, zero) after = SequenceInsert(before, bag) more = Identity(c) }}>(n, go, none)
        y = ConcatFromSequence<axis=0>(bags)""",
        x=Fed("s d"),
        ends=Fed("t", np.int64, 0, 6),
    )
    yield written(
        "a scan along a free dimension",
        """zero = ReduceMin<axes=[1], keepdims=0>(x) last, y = Scan<num_scan_inputs=1, scan_input_axes=[1],
            scan_input_directions=[1], scan_output_axes=[-1],
            body=b (v, item) => (w, seen) { w = Add(v, item) seen = Neg(w) }>(zero, x)""",
        opset=17,
        x=Fed("b s d"),
    )
    yield written(
        "sequences of fixed and of free length",
        """two = Constant<value_int=2>() last = Constant<value_int=-1>() parts = SplitToSequence<axis=1>(x, two)
        tail = SequenceAt(parts, last) fewer = SequenceErase(parts) more = SequenceInsert(fewer, tail, last)
        joined = ConcatFromSequence<axis=1>(more) rows = SplitToSequence<axis=2, keepdims=0>(joined)
        n = SequenceLength(rows) at = Sub(n, two) y = SequenceAt(rows, at)""",
        x=Fed("b 5 s"),
    )


def edges() -> Iterator[Variant]:
    """Axes with no elements, or with too few for a window."""
    yield one("ReduceMean", Fed("b 0 s"), [1])
    yield one("ReduceMean", Fed("b 0 s", np.float64), [1])
    yield one("Hardmax", Fed("b 0"))
    yield one("ArgMax", Fed("0 0 s"), axis=1)
    for op, ceil, (size, stride) in itertools.product(POOLS, (0, 1), [(7, 1), (7, 2), (8, 2), (8, 5), (11, 4)]):
        window = {"kernel_shape": [2, size], "strides": [1, stride], "ceil_mode": ceil}
        yield one(op, IMAGE, **window)
        yield one(op, Fed("b 4 3 6"), **window)
    yield one("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 8], strides=[1, 3])
    yield one("AveragePool", IMAGE, kernel_shape=[2, 9], strides=[1, 4], pads=[0, 1, 0, 0], count_include_pad=1)


def forest(prefix: str, targets: int, least_vote: float = -1) -> dict[str, Any]:
    """The attributes of 11 trees of any shape, with every kind of fork, whose thresholds are whole numbers."""
    nodes, votes = [], []
    for tree in range(11):
        count, size = 0, 1
        while count < size:
            if size < 2 * tree and (count == 0 or RANDOM.random() < 0.7):
                mode = "BRANCH_" + RANDOM.choice(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
                feature, threshold, missing = RANDOM.integers([0, -2, 0], [4, 3, 2]).tolist()
                nodes.append((tree, count, mode, feature, float(threshold), size, size + 1, missing))
                size += 2
            else:
                nodes.append((tree, count, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(tree, count, target, RANDOM.uniform(least_vote, 1) / 11) for target in range(targets)]
            count += 1
    of_nodes = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in of_nodes.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def classics() -> Iterator[Variant]:
    """What scikit-learn and the libraries of boosted trees export."""
    ml = partial(one, domain=ML)
    rows, gappy, ids = Fed("h 4"), Fed("h 4", low=-3, high=3, missing=0.2), Fed("h 4", np.int64, -3, 4)
    for x, how in itertools.product((gappy, Fed("h 5", np.float64)), ("SUM", "AVERAGE")):
        trees = forest("target", 2)
        yield ml("TreeEnsembleRegressor", x, n_targets=2, aggregate_function=how, base_values=[1.0, 2.0], **trees)
    for transform in ("NONE", "LOGISTIC", "SOFTMAX"):
        classify = partial(ml, outputs=2, post_transform=transform)
        trees = forest("class", 3)
        yield classify("TreeEnsembleClassifier", gappy, classlabels_int64s=[7, 3, 9], base_values=weight(3), **trees)
        yield classify("LinearClassifier", rows, classlabels_ints=[7, 3], coefficients=weight(8), intercepts=weight(2))
    two_classes = partial(ml, "TreeEnsembleClassifier", gappy, outputs=2, classlabels_int64s=[7, 3])
    yield two_classes(**forest("class", 1, least_vote=0))
    yield two_classes(**forest("class", 1))
    yield two_classes(**forest("class", 1), post_transform="LOGISTIC", base_values=[0.1])
    yield ml("TreeEnsembleClassifier", ids, outputs=2, classlabels_int64s=[7, 3, 9], **forest("class", 3))
    yield ml("LinearRegressor", rows, targets=3, coefficients=weight(12), intercepts=weight(3))
    yield ml("LinearRegressor", Fed("4"), coefficients=weight(4))
    for x in (rows, Fed("s")):
        yield ml("ArrayFeatureExtractor", x, [[3], [0]])
    yield ml("Binarizer", rows, threshold=0.25)
    yield ml("Imputer", gappy, replaced_value_float=np.nan, imputed_value_floats=weight(4))
    yield ml("Imputer", ids, replaced_value_int64=-1, imputed_value_int64s=[9])
    yield ml("Imputer", Fed("b 4", np.int64, 2.0**62, 2.0**62), replaced_value_int64=2**62, imputed_value_int64s=[9])
    yield ml("LabelEncoder", ids, keys_int64s=[1], values_int64s=[2], default_int64=END)
    yield ml("Scaler", ids, offset=weight(4), scale=weight(4))
    for norm in ("MAX", "L1", "L2"):
        yield ml("Normalizer", Fed("h 2", np.int64, -1, 2), norm=norm)
    yield ml("OneHotEncoder", ids, cats_int64s=[2, -1, 0])
    yield ml("OneHotEncoder", ids, cats_int64s=range(-3, 4), zeros=0)
    for count in (1, 2, 5, 100):
        keys = (RANDOM.permutation(count) - count // 2) * 2
        yield ml("LabelEncoder", ids, keys_int64s=keys, values_floats=weight(count), default_float=5.0)
        yield ml("LabelEncoder", gappy, keys_floats=[np.nan, *keys / 2], values_int64s=range(count + 1))


def by_rows() -> Iterator[Variant]:
    """Models whose rows are independent, though an op reads their numbers or moves their axis."""
    rows = """shape = Shape(x) zero = Constant<value_int=0>() one = Constant<value_int=1>() b = Gather(shape, zero)
        rows = Range(zero, b, one) last = Constant<value_ints=[-1]>() column = Unsqueeze(rows, last)"""
    pairs = f"{rows} at = Concat<axis=1>(column, chosen)"
    x, chosen = Fed("b s 3"), Fed("b 1", np.int64, -5, 5)
    yield written("x[arange(b), chosen]", f"{pairs} y = GatherND(x, at)", x=x, chosen=chosen)
    yield written("x[arange(b), chosen] = z", f"{pairs} y = ScatterND(x, at, z)", x=x, chosen=chosen, z=Fed("b 3"))
    yield written(
        "x[arange(b), z.argmax(1)], flattened",
        f"""{rows} s = Gather(shape, one) starts = Mul(rows, s) best = ArgMax<axis=1, keepdims=0>(z)
        at = Add(best, starts) flat = Flatten<axis=2>(x) y = Gather(flat, at)""",
        x=x,
        z=Fed("b s"),
    )
    yield written(
        "the same pairs from each row's matrix",
        """at = Constant<value=int64[3, 2] {0, 1, 4, 2, 1, 0}>() moved = Transpose<perm=[1, 2, 0]>(x)
        picked = GatherND(moved, at) y = Transpose(picked)""",
        x=x,
    )
    yield one("Resize", IMAGE, None, None, [3, 4], axes=[2, 3], mode="cubic", antialias=1)
    rounded = one(
        "Resize", IMAGE, None, reals(1, 1, 0.6, 1.5), mode="linear", coordinate_transformation_mode="align_corners"
    )
    rounded.model.producer_name = "pytorch"
    yield rounded
    yield written(
        "filters that are standardised, as timm's are",
        """w = Constant<value=float[1, 2, 4] {1, 2, 4, 8, -3, 0, 3, 5}>() gain = Constant<value=float[2] {2, 3}>()
        m = Constant<value=float[2] {0, 0}>() v = Constant<value=float[2] {1, 1}>()
        standard, mean, variance = BatchNormalization<training_mode=1>(w, gain, gain, m, v) y = MatMul(x, standard)""",
        x=Fed("b 4 2"),
    )


FAMILIES = (edges, layouts, windows, resizes, recurrences, attentions, fusions, programs, selections, classics, by_rows)
