"""The ops of lazy jobs, in the spellings of 0.4.0 and in both channel orders, against NumPy."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.e2e.lazy_jobs import Job, Word, reals, save_jobs
from tests.harness import Server, run_hearth

X, IMAGE = reals(2, 3, 4), reals(2, 4, 7, 6)
erf = np.vectorize(math.erf)


def windows(x, size, stride, before, after, fill, dilation=(1, 1)):
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    return sliding_window_view(padded, reach, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, weight, stride, padding, dilation=(1, 1), groups=1):
    taps = np.split(windows(x, weight.shape[2:], stride, padding, padding, 0, dilation), groups, 1)
    return np.hstack(
        [np.einsum("nchwij,ocij->nohw", *pair) for pair in zip(taps, np.split(weight, groups), strict=True)]
    )


def deconv(x, weight):
    """With a stride of 2, and 1 of padding and of output padding."""
    y = np.zeros((len(x), weight.shape[1], 2 * x.shape[2] + 1, 2 * x.shape[3] + 1))
    for i, j in np.ndindex(3, 3):
        y[:, :, i : i + 2 * x.shape[2] : 2, j : j + 2 * x.shape[3] : 2] += np.einsum(
            "nchw,co->nohw", x, weight[..., i, j]
        )
    return y[:, :, 1:, 1:]


def resampled(x, scales, place, linear):
    for axis, scale in zip((2, 3), scales, strict=True):
        size = x.shape[axis]
        at = np.clip(place(np.arange(int(size * scale)), scale, size), 0, size - 1)
        x = np.apply_along_axis(lambda row, at=at: np.interp(at if linear else at // 1, range(len(row)), row), axis, x)
    return x


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def spatial(job, order):
    """Yields blobs, and functions that give them from an image with its channels first."""
    last = order == "channels_last"
    axis = 3 if last else 1

    def laid(array):
        return np.ascontiguousarray(np.moveaxis(array, 1, axis))

    x = job.input("x", laid(IMAGE))
    weight, back, bias = reals(6, 2, 3, 2), reals(4, 5, 3, 3), reals(6)
    window = {"data_format": order, "kernel_size": [3, 2], "strides": [2, 1], "dilation_rate": [1, 2]}
    operands = {"in": x, "weight": job.variable("weight", laid(weight)), "bias": job.variable("bias", bias)}
    y = job.op("conv2d", operands, filters=6, groups=2, padding_before=[1, 0], **window)

    def convolved(x):
        return conv(x, weight, (2, 1), (1, 0), (1, 2), 2) + bias[:, None, None]

    yield y, convolved
    yield job.op("bias_add", {"a": y, "b": operands["bias"]}, axis=axis), lambda x: convolved(x) + bias[:, None, None]
    yield job.op("concat", {"in": [y, y]}, axis=axis), lambda x: np.hstack([convolved(x)] * 2)
    yield job.op("concat", {"in": [y, y]}, axis=1 if last else 2), lambda x: np.dstack([convolved(x)] * 2)
    scale = job.variable("scale", bias.reshape((6,) if last else (6, 1, 1)))
    yield job.op("broadcast_mul", {"x": scale, "y": y}, "z"), lambda x: convolved(x) * bias[:, None, None]

    given = {name: reals(6, seed=i) ** 2 for i, name in enumerate(["moving_mean", "moving_variance", "gamma", "beta"])}
    mean, variance, gamma, beta = (value[:, None, None] for value in given.values())
    statistics = {name: job.variable(name, value) for name, value in given.items()}
    norm = {"axis": axis, "epsilon": 0.01, "training": False}

    def normalized(x):
        return (convolved(x) - mean) / np.sqrt(variance + 0.01) * gamma + beta + convolved(x)

    yield job.op("normalization", {"x": y, **statistics, "_add_to_output": y}, "y", **norm), normalized
    fused = job.op("normalization_add_relu", {"x": y, "addend": y, **statistics}, "y reserve_space", **norm)
    yield fused, lambda x: np.maximum(normalized(x), 0)

    geometry = {"kernel_size": [3, 3], "strides": [2, 2], "padding_before": [1, 1], "output_padding": [1, 1]}
    operands = {"in": x, "weight": job.variable("back", laid(back))}
    yield job.op("deconv2d", operands, data_format=order, **geometry), lambda x: deconv(x, back)
    square = {"data_format": order, "kernel_size": [2, 3], "strides": [2, 2]}
    for padding, pads in ("same_lower", (1, 0)), ("same_upper", (0, 1)):
        padded = job.op("same_padding", {"x": x}, "y", padding=padding, **square)
        yield padded, lambda x, pads=pads: np.pad(x, [(0, 0), (0, 0), pads, pads])

    for padding, ceil, before, after in [
        ("valid", True, (0, 0), (0, 0)),
        ("same_lower", False, (1, 1), (0, 0)),
        ("same_upper", False, (0, 0), (1, 1)),
        ("customized", False, (0, 1), (1, 1)),
        ("customized", True, (0, 1), (2, 2)),
    ]:
        lists = {"padding_before": [0, 1], "padding_after": [1, 1]}
        pool = {"data_format": order, "pool_size": [2, 3], "strides": [2, 2], "padding": padding, "ceil_mode": ceil}
        for kind, reduce in ("max_pool_2d", np.nanmax), ("avg_pool_2d", np.nanmean):
            yield (
                job.op(kind, {"x": x}, "y", **pool, **lists),
                lambda x, f=reduce, pads=(before, after): f(windows(x, (2, 3), (2, 2), *pads, np.nan), (4, 5)),
            )

    for mode, aligned, place in [
        ("nearest", False, lambda i, scale, size: (i + 0.5) / scale),
        ("bilinear", False, lambda i, scale, size: (i + 0.5) / scale - 0.5),
        ("bilinear", True, lambda i, scale, size: i * (size - 1) / (len(i) - 1)),
    ]:
        how = {"data_format": order, "interpolation": mode, "align_corners": aligned}
        yield (
            job.op("upsample", {"x": x}, "y", height_scale=2.0, width_scale=1.5, **how),
            lambda x, place=place, mode=mode: resampled(x, (2, 1.5), place, mode == "bilinear"),
        )


def plain(job):
    x, v, w = job.input("x", X), reals(4), reals(5, 4)
    vector, matrix, one = job.variable("v", v), job.variable("w", w), job.variable("one", np.float32([3]))
    for kind, function in {"relu": lambda x: np.maximum(x, 0), "softmax": softmax, "identity": np.copy}.items():
        yield job.op(kind, {"in": x}), function
    yield job.op("sigmoid", {"in": x}), lambda x: 1 / (1 + np.exp(-x))
    yield job.op("sigmoid_v2", {"x": x}, "y"), lambda x: 1 / (1 + np.exp(-x))
    yield job.op("gelu", {"in": x}), lambda x: x * (1 + erf(x / 2**0.5)) / 2
    tanh_form = job.op("fast_gelu", {"in": x})
    yield tanh_form, lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    yield job.op("dropout", {"in": x, "_add_to_output": x}, "out mask", rate=0.5), lambda x: 2 * x
    spread = job.op("broadcast_like", {"x": vector, "like": x}, "y", broadcast_axes=[0, 1])
    yield job.op("add_n", {"in": [x, spread]}), lambda x: x + v
    rows = job.op("embedding", {"weight": matrix, "indices": job.variable("rows", np.int64([4, 0, 4]))})
    yield job.op("broadcast_add", {"x": x, "y": rows}, "z"), lambda x: x + w[[4, 0, 4]]
    affine = {"beta": job.variable("group_beta", w[0, :3]), "gamma": job.variable("group_gamma", w[1, :3])}
    yield (
        job.op("group_norm", {"x": x, **affine}, "y", num_groups=3, epsilon=0.01),
        lambda x: (
            (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 0.01) * w[1, :3, None] + w[0, :3, None]
        ),
    )
    yield job.op("amp_white_identity", {"in": job.op("tuple_identity", {"in": [x]}) + ":S0|1"}), np.copy
    yield (
        job.op("prelu", {"x": x, "alpha": job.variable("slopes", w[:3])}, "y"),
        lambda x: np.where(x > 0, x, x * w[:3]),
    )
    clipped = job.op("clip_by_scalar", {"x": x}, "y", floating_min=-0.5, floating_max=math.inf)
    yield clipped, lambda x: np.maximum(x, -0.5)
    yield job.op("add_n", {"in": [x, x, clipped]}), lambda x: 2 * x + np.maximum(x, -0.5)
    yield job.op("multiply", {"x": x, "y": x}), np.square
    for kind, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}.items():
        yield job.op(f"scalar_{kind}_by_tensor", {"x": x, "scalar": one}, "y"), lambda x, f=function: f(x, 3)
    dense = job.op("broadcast_matmul", {"a": x, "b": matrix}, transpose_b=True, alpha=2.0)
    yield (
        job.op("broadcast_matmul", {"a": x, "b": matrix, "_add_to_output": dense}, transpose_b=True),
        lambda x: 3 * x @ w.T,
    )
    yield job.op("batch_matmul", {"a": x, "b": x}, transpose_a=True), lambda x: x.swapaxes(1, 2) @ x

    def standard(x):
        return (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.1)

    operands = {"x": x, "gamma": vector, "beta": job.variable("beta", w[0])}
    norm = {"begin_norm_axis": 1, "begin_params_axis": -1, "epsilon": 0.1}
    yield (
        job.op("layer_norm", operands, "y mean inv_variance normalized", "ln", **norm),
        lambda x: standard(x) * v + w[0],
    )
    yield "ln/normalized_0", standard
    unit = job.op("l2_normalize", {"x": x}, "y square_x_sum", axis=1, epsilon=2.0)
    yield unit, lambda x: x / np.sqrt(np.maximum((x * x).sum(1, keepdims=True), 2))
    yield job.op("reduce_sum", {"input_tensor": x}, "output_tensor", axis=[1], keepdims=False), lambda x: x.sum(1)
    flat = job.op("flatten", {"in": x}, start_dim=1, end_dim=-1)
    yield flat, lambda x: x.reshape(-1, 12)
    yield job.op("reshape_like", {"in": flat, "like": x}), np.copy
    yield job.op("reshape", {"in": x}, shape=(6, 4)), lambda x: x.reshape(-1, 4)
    yield (
        job.system("dynamic_reshape", **{"in": x, "out": "out", "shape": {"dim": [-1, 6]}}),
        lambda x: x.reshape(-1, 6),
    )
    end = 2**63 - 1
    yield (
        job.op("logical_slice", {"x": x}, "y", start=[0, -1, 1], stop=[end, -end - 1, 9], step=[1, -2, 2]),
        lambda x: x[:, ::-2, 1::2],
    )
    best = job.op("argmax", {"in": x})
    yield best, lambda x: x.argmax(2).astype(np.int32)
    yield job.op("top_k", {"in": x}, k=2, sorted=True), lambda x: np.argsort(-x)[..., :2].astype(np.int32)
    yield job.op("gather", {"in": matrix, "indices": best}, axis=0), lambda x: w[x.argmax(2)]
    yield job.op("sparse_softmax_cross_entropy", {"prediction": x, "label": best}, "prob out", "loss", depth=4), softmax
    yield "loss/out_0", lambda x: -np.log(softmax(x).max(2))
    yield job.op("cast", {"in": x}, dtype=Word("kFloat16")), lambda x: x.astype(np.float16)
    count = job.system(
        "shape_elem_cnt", "count", x=x, y="out", data_type=Word("kFloat"), range_axis_conf={"begin_axis": 1}
    )
    yield job.op("broadcast_div", {"x": x, "y": count}, "z"), lambda x: x / 12
    sevens = job.system("constant_like", like=x, out="out", int_operand=7)
    yield job.op("add_n", {"in": [sevens, x]}), lambda x: x + 7

    yield job.op("parallel_cast", {"in": x}, sbp_parallel="S(2)", grad_sbp_parallel="B"), np.copy
    yield job.op("hierarchical_parallel_cast", {"in": x}, parallel_distribution=["B"], grad_mode="restore"), np.copy
    local = job.system("cast_to_mirrored", **{"in": x, "out": "out", "sbp_parallel": {"split_parallel": {"axis": 0}}})
    yield (
        job.system("cast_from_mirrored", **{"in": local, "out": "out", "sbp_parallel": {"broadcast_parallel": {}}}),
        np.copy,
    )
    job.system("distribute_split", "split", **{"in": x, "out": ["a", "b"], "axis": 1})
    yield "split/a", lambda x: x[:, :2]
    yield (
        job.system("distribute_concat", **{"in": ["split/b", "split/a"], "out": "out", "axis": 1}),
        lambda x: x[:, [2, 0, 1]],
    )
    job.system("distribute_clone", "clone", **{"in": x, "out": ["a", "b"]})
    yield job.system("distribute_add", **{"in": ["clone/a", "clone/b"], "out": "out"}), lambda x: 2 * x


def micro_batches(job):
    """Each piece is centred on its own mean, so running the pieces as one would give another answer."""
    piece = job.op("unpack", {"in": job.input("x", reals(6, 4))}, unpack_num=3)
    total = job.op("reduce_sum", {"input_tensor": piece}, "output_tensor", axis=[0], keepdims=True)
    mean = job.op("scalar_mul", {"in": total}, has_float_operand=True, float_operand=0.5)
    centred = job.op("broadcast_sub", {"x": piece, "y": mean}, "z")
    yield job.op("pack", {"in": centred}, pack_num=3), lambda x: x - x.reshape(3, 2, 4).mean(1).repeat(2, 0)
    weight = job.op("repeat", {"in": job.variable("w", reals(1, 4))}, repeat_num=3)
    weighted = job.op("multiply", {"x": mean, "y": weight})
    yield job.op("acc", {"in": weighted}, max_acc_num=3), lambda x: x.sum(0) / 2 * reals(1, 4)


CASES = {
    "channels_first": (lambda job: spatial(job, "channels_first"), [IMAGE, reals(3, 4, 7, 6)], 1),
    "channels_last": (lambda job: spatial(job, "channels_last"), [IMAGE, reals(3, 4, 7, 6)], -1),
    "plain": (plain, [X, reals(5, 3, 4)], 1),
    "micro_batches": (micro_batches, [reals(6, 4)], 1),
}


@pytest.mark.filterwarnings("ignore:All-NaN|Mean of empty")
@pytest.mark.parametrize("mode", ["--eager=false", "--eager"])
@pytest.mark.parametrize("name", CASES)
def test_ops_give_what_numpy_does(name, mode, tmp_path):
    build, inputs, channels = CASES[name]
    job = Job()
    expected = {
        job.returns(blob, blob.replace("/", ":")).split("/")[0]: function for blob, function in list(build(job))
    }
    with Server(save_jobs(tmp_path / "m", job=job), mode) as server:
        for x in inputs:
            result = server.infer("m", {"x": np.ascontiguousarray(np.moveaxis(x, 1, channels))}, binary=True)
            for output, function in expected.items():
                y = np.moveaxis(function(x), 1, channels)
                assert result[output].shape == y.shape, output
                assert result[output].dtype == (np.float32 if y.dtype == np.float64 else y.dtype), output
                np.testing.assert_allclose(result[output], y, rtol=1e-4, atol=1e-4, err_msg=output)


@pytest.mark.parametrize("order", ["channels_first", "channels_last"])
def test_a_residual_block_is_one_kernel_a_convolution_in_either_order(order, tmp_path):
    job, axis = Job(), 3 if order == "channels_last" else 1
    x = job.input("x", reals(2, 8, 8, 8))
    for layer in "ab":
        weight = job.variable(layer, np.ascontiguousarray(np.moveaxis(reals(8, 8, 3, 3), 1, axis)))
        window = {"data_format": order, "kernel_size": [3, 3], "padding_before": [1, 1]}
        y = job.op("conv2d", {"in": x, "weight": weight}, **window)
        y = job.op("bias_add", {"a": y, "b": job.variable(f"{layer}-bias", reals(8))}, axis=axis)
        given = {
            slot: job.variable(layer + slot, reals(8) ** 2)
            for slot in ("moving_mean", "moving_variance", "gamma", "beta")
        }
        y = job.op("normalization", {"x": y, **given}, "y", axis=axis, training=False)
        x = job.op("relu", {"in": job.op("add_n", {"in": [y, x]})})
    job.returns(x)
    report = json.loads(run_hearth("inspect", save_jobs(tmp_path / "m", job=job), "--json", "--device", "cpu").stdout)
    steps = [step["detail"] for step in report["steps"] if not step["detail"].startswith("copy")]
    assert len(steps) == 2 and all("+bias +residual relu" in step for step in steps), report["steps"]


def test_the_manual_lists_only_ops_that_import(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/oneflow.md").read_text()
    names = re.findall(r"`([a-z_0-9]+)`", "".join(re.findall(r"(?m)^\|.*", manual.split("## Ops")[1].split("###")[0])))
    job = Job()
    for name in [*names, "fft"]:
        job.returns(job.op(name, {}))
    assert len(names) > 100
    assert run_hearth("inspect", save_jobs(tmp_path / "m", job=job)).stderr.endswith("unsupported ops: fft\n")
