"""A constant that the exporter computed from a weight never goes stale, and other constants stop no checkpoint."""

import itertools
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.harness import (
    Server,
    make_model,
    relative_error,
    safetensors_bytes,
    save_model,
    save_safetensors,
    wait_until,
)

ROWS, WIDTH = 50, 48
X = np.random.default_rng(0).standard_normal((3, ROWS), np.float32)
UPLOADS = itertools.count()


def checkpoint(seed):
    """The export holds the first three whole. It may fold the BatchNorm, and never runs the pooler."""
    shapes = {"fc.weight": (ROWS, WIDTH), "fc.bias": (WIDTH,), "out.gain": (WIDTH,)}
    shapes |= {"pooler.weight": (WIDTH, WIDTH), "pooler.bias": (WIDTH,), "bn.running_var": (24,)}
    random = np.random.default_rng(seed)
    state = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return state | {"debris.nans": np.full(WIDTH, np.nan, np.float32), "debris.none": np.zeros((0, WIDTH), np.float32)}


BASE, TUNED = checkpoint(1), checkpoint(2)
HELD = W, B, G = "fc.weight", "fc.bias", "out.gain"
w, b, g, pooler, pooler_bias, variance, *_ = BASE.values()
NOISE = np.random.default_rng(3).standard_normal((3, 24), np.float32)
ANGLES = np.arange(40)[:, None] * 1e4 ** -(np.arange(12) / 12)


def export(constants, form, state=BASE):
    """`form` is "node", an initializer's name, or that and what the default exporter notes of its sources."""
    name, *sources = [form] if isinstance(form, str) else form
    constants = {f"{name}{i}": np.asarray(value) for i, value in enumerate(constants)}
    constants = {key: value.astype(np.float32) if value.dtype == float else value for key, value in constants.items()}
    nodes = [
        helper.make_node("MatMul", ["x", f"model.{W}"], ["product"]),
        helper.make_node("Add", ["product", f"model.{B}"], ["sum"]),
        helper.make_node("Mul", ["sum", f"model.{G}"], ["y"]),
    ]
    weights = {f"model.{key}": state[key] for key in HELD}
    for key, value in constants.items():
        if name == "node":
            nodes.append(helper.make_node("Constant", [], [key], value=numpy_helper.from_array(value)))
        else:
            weights[key] = value
        nodes.append(helper.make_node("Cast", [key], [f"z-{key}"], to=onnx.TensorProto.DOUBLE))
    outputs = {"y": (np.float32, None)} | {f"z-{key}": (np.float64, None) for key in constants}
    model = make_model(nodes, {"x": (np.float32, ["batch", ROWS])}, outputs, weights)
    model.producer_name = "pytorch"
    for key in constants if sources else ():
        note = model.graph.value_info.add(name=key).metadata_props.add(key="pkg.onnxscript.optimizer.folded_from")
        note.value = repr([f"model.{source}" if "." in source else source for source in sources])
    return model


# The constants, how the file holds them, and the weights that they stop from changing.
CASES = {
    "noted scalar": ([abs(w).max()], ("max_", "abs_1", W), [W]),
    "noted, of two": ([b * g], ("mul_", B, G), [B, G]),
    "noted, and round": ([1.0], ("clamp_", "max_1", B), [B]),
    "noted index": ([[b.argmax()]], ("val_", "argmax", B), [B]),
    "noted, of a module that is never run": ([pooler.sum()], ("sum_", "pooler.weight"), ["pooler.weight"]),
    "noted, and equal by chance": ([w.T], ("val_", "clamp", W), [W]),
    "noted transpose": ([w.T], ("val_", "embedding", "permute_1", W), []),
    "noted size": ([[WIDTH]], ("val_", B, "val_9"), []),
    "noted ones": ([np.ones(WIDTH)], ("ones_like_", B), []),
    "noted buffer": ([NOISE], ("view_", "features.mean"), []),
    "torchscript element": ([w[2, 3]], "onnx::Mul_", HELD),
    "torchscript, and round": ([0.5], "onnx::Mul_", HELD),
    "torchscript positions": ([np.sin(ANGLES).repeat(2, 1)], "onnx::Mul_", []),
    "torchscript mask": ([b > 0], "onnx::Where_", [B]),
    "torchscript literals": ([37.128461, NOISE, NOISE[0]], "node", []),
    "a literal whose notes were dropped": ([37.128461], "val_", []),
    "an item whose notes were dropped": ([b.mean()], "val_", [B]),
    "traced item": ([b.mean()], "node", [B]),
    "traced reciprocal": ([1 / np.linalg.norm(w)], "node", [W]),
    "traced function": ([np.exp(g)], "node", [G]),
    "traced rows": ([w[10:30]], "node", [W]),
    "a buffer": ([NOISE], "model.features.mean", []),
    "largest": ([abs(w).max()], "c", HELD),
    "sum": ([w.sum()], "c", HELD),
    "first": ([b[0]], "c", HELD),
    "filled": ([np.full(7, b.mean())], "c", HELD),
    "function": ([np.exp(b)], "c", HELD),
    "matrix by vector": ([w @ g], "c", HELD),
    "of two": ([b * g], "c", HELD),
    "joined to a folded one": ([np.r_[pooler_bias, b]], "c", HELD),
    "added to a folded one": ([pooler_bias + b], "c", HELD),
    "reshaped": ([b.reshape(6, 8)], "c", HELD),
    "all but the padding, altered": ([np.tanh(w[1:])], "c", HELD),
    "rows": ([w[10:30]], "c", [W]),
    "rows, transposed": ([w[10:30].T], "c", [W]),
    "a row": ([w[-1]], "c", [W]),
    "the mean": ([w.mean(0)], "c", [W]),
    "a codebook's squared lengths": ([(w**2).sum(1)], "c", [W]),
    "the columns' lengths": ([np.linalg.norm(w, axis=0)], "c", [W]),
    "signs": ([np.sign(b)], "c", [B]),
    "pruning mask": ([abs(w) > 0.5], "c", [W]),
    "quantised": ([(w.T * 20).astype(np.int8)], "c", [W]),
    "numbers": ([0.044715, 1e-12, 48**-0.25, (2 / np.pi) ** 0.5, np.log(511 / 128), 1 / 255, -3.4e38], "c", []),
    "tables": ([ANGLES[1], np.sin(ANGLES), np.cos(ANGLES).T, [0.485, 0.456, 0.406]], "c", []),
    "causal mask": ([np.tri(ROWS, WIDTH, dtype=bool), np.tri(ROWS, WIDTH) * -1e4], "c", []),
    "from folded ones": ([1 + pooler_bias, pooler * np.resize(NOISE, (WIDTH, 1)), pooler[8:].T], "c", []),
    "a BatchNorm's scale and shift": (NOISE[:2], "onnx::Mul_", []),
    "more than a BatchNorm explains": (NOISE, "onnx::Mul_", HELD),
    "NaNs": ([np.r_[np.full(WIDTH - 1, np.nan), 1.0]], "node", []),
    "empty, infinite and huge": ([np.zeros((0, 4)), np.full((2, WIDTH), np.inf), NOISE * 1e38 / 4, np.nan], "node", []),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for number, (constants, form, _) in enumerate(CASES.values()):
        save_model(export(constants, form), repository / f"m{number}" / "model.onnx")
        save_safetensors(BASE, repository / f"m{number}" / "model.safetensors")
    with Server(repository, "--threads", 1) as running:
        yield running


def send(server, model, state):
    name = f"upload-{next(UPLOADS)}"
    server.upload(model, name, safetensors_bytes(state)).ok()
    return server.load(model, name)


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_weights_behind_a_constant_have_to_stay(server, case):
    model, sources = f"m{list(CASES).index(case)}", CASES[case][2]
    for name in sources:
        error = send(server, model, BASE | {name: TUNED[name]}).error
        assert re.search(rf"changes '{name}', from which .* the constant '\S+0'; send the ONNX export", error)
    state = BASE | {name: TUNED[name] for name in HELD if name not in sources}
    send(server, model, state).ok()
    assert relative_error(server.infer(model, {"x": X})["y"], (X @ state[W] + state[B]) * state[G]) < 1e-5


def test_noted_sources_are_found_where_the_checkpoint_has_other_names(tmp_path):
    def renamed(state):
        return {f"layer{i}.value": state[name] for i, name in enumerate(HELD)}

    save_model(export([b.mean()], ("mean_", B)), tmp_path / "m" / "model.onnx")
    save_safetensors(renamed(BASE), tmp_path / "m" / "model.safetensors")
    with Server(tmp_path) as running:
        assert "it changes 'layer1.value'" in send(running, "m", renamed(TUNED)).error
        send(running, "m", renamed(TUNED | {B: b})).ok()


def test_folded_zeros_stop_only_untrained_weights(tmp_path):
    untrained = BASE | {B: 0 * abs(b)}
    save_model(export([np.zeros(7)], "onnx::Add_", untrained), tmp_path / "m" / "model.onnx")
    save_safetensors(untrained, tmp_path / "m" / "model.safetensors")
    with Server(tmp_path) as running:
        assert f"it changes '{B}'" in send(running, "m", untrained | {B: b}).error
        send(running, "m", untrained | {W: TUNED[W]}).ok()


@pytest.mark.parametrize(
    "notes", ["", "['", '["\'"]', "['', '_1', '.']", "'" * 100_001, repr(["x" * 100_000])], ids=len
)
def test_odd_notes_name_no_source(notes, tmp_path):
    model = export([NOISE], ("view_", B))
    model.graph.value_info[0].metadata_props[0].value = notes
    model.graph.value_info.add().metadata_props.add()
    save_model(model, tmp_path / "m" / "model.onnx")
    save_safetensors(BASE, tmp_path / "m" / "model.safetensors")
    with Server(tmp_path) as running:
        send(running, "m", BASE | {W: TUNED[W]}).ok()


@pytest.mark.parametrize(
    ("lost", "read_after", "free"),
    [
        ("trunk.positions", "trunk.first", ["head"]),
        ("trunk.pooler", "trunk.last", []),
        ("other.table", "trunk.first", []),
    ],
)
def test_an_unexplained_matrix_is_put_down_to_the_module_that_lost_one(lost, read_after, free, tmp_path):
    layers = ["trunk.first", "trunk.last", "head"]
    random = np.random.default_rng(4)
    base = {f"{name}.weight": random.standard_normal((WIDTH, WIDTH), np.float32) for name in [*layers, lost]}
    weights = {f"{name}.weight": base[f"{name}.weight"] for name in layers}
    weights["c"] = np.tanh(base[f"{lost}.weight"] @ base["trunk.first.weight"] / WIDTH)
    order = list(weights)[:-1]
    order.insert(layers.index(read_after) + 1, "c")
    values = ["x", "h1", "h2", "h3", "y"]
    nodes = [helper.make_node("MatMul", [values[i], name], [values[i + 1]]) for i, name in enumerate(order)]
    model = make_model(nodes, {"x": (np.float32, ["batch", WIDTH])}, {"y": (np.float32, None)}, weights)
    save_model(model, tmp_path / "m" / "model.onnx")
    save_safetensors(base, tmp_path / "m" / "model.safetensors")
    with Server(tmp_path) as running:
        for layer in layers:
            reply = send(running, "m", base | {f"{layer}.weight": pooler})
            assert reply.status == 200 if layer in free else "may have computed the constant 'c'" in reply.error


def upgraded(constant, tmp_path, wait="ready"):
    """A server with the state that 0.1.0 left: it took these checkpoints, as this release does given harmless notes."""
    folder = tmp_path / "models" / "m"
    save_model(export([constant], ("c", "features.mean")), folder / "model.onnx")
    save_safetensors(BASE, folder / "model.safetensors")
    with Server(folder.parent, state=tmp_path / "state") as running:
        for name, changed in ("previous", W), ("live", B), ("canary", G):
            running.upload("m", name, safetensors_bytes(BASE | {changed: TUNED[changed]})).ok()
            running.load("m", name, traffic=0.5 if name == "canary" else 1).ok()
    save_model(export([constant], "c"), folder / "model.onnx")
    return Server(folder.parent, state=tmp_path / "state", wait=wait)


def test_recorded_snapshots_outlast_a_doubt(tmp_path):
    with upgraded(NOISE, tmp_path) as running:
        assert "snapshot 'live' was loaded before, so it is kept" in running.log
        assert "may have computed the constant 'c0'" in send(running, "m", BASE | {W: -w}).error
        running.load("m", "canary").ok()
        for changed in G, B, W:
            state = BASE | {changed: TUNED[changed]}
            assert relative_error(running.infer("m", {"x": X})["y"], (X @ state[W] + state[B]) * state[G]) < 1e-5
            running.rollback("m").ok()


def test_a_recorded_name_does_not_vouch_for_other_weights(tmp_path):
    with upgraded(NOISE, tmp_path) as running:
        [file] = running.state.glob("models/m/1/uploads/live/*")
        save_safetensors(BASE | {B: -b}, file)
        assert "may have computed the constant 'c0'" in running.load("m", "live").error


def test_a_recorded_snapshot_that_is_shown_to_be_stale_is_not_served(tmp_path):
    with upgraded(abs(b).max(), tmp_path, wait="live") as running:
        wait_until(lambda: running.index()[0]["state"] == "UNAVAILABLE" and running.index()[0].get("reason"))
        assert f"changes '{B}', from which the exporter seems to have computed" in running.index()[0]["reason"]
