"""The loops that PyTorch's exporters write for EmbeddingBag run with no loop, and other loops are left alone."""

import numpy as np
import onnx
import pytest

from tests.onnx.serving import inspect, plain_session, serve_all
from tests.onnx.variants import Fed, weight, written

NUMBERS = """zero = Constant<value_int=0>() one = Constant<value_int=1>() two = Constant<value_int=2>()
    first = Constant<value_ints=[0]>() second = Constant<value_ints=[1]>() all = Constant<value_ints=[-1]>()
    far = Constant<value_ints=[9223372036854775807]>() yes = Constant<value=bool {1}>()"""
EVEN_OFFSETS = """size = Size(x) shape = Shape(x) length = Gather(shape, one) offsets = Range(zero, size, length)"""
CLOSED = """ids = Reshape(x, all) shares = Reshape(w, all) total = Shape(ids) count = Size(offsets)
    closed = Concat<axis=0>(offsets, total)"""


def stacked(reduction, order="Mul(rows, column)"):
    return f"""ends = Slice(closed, second, far, first, second)
        y = Loop(count, yes) <body = bag (int64 turn, bool going) => (bool on, float[70] bag) {{
            a = Gather(closed, turn) b = Gather(ends, turn) start = Unsqueeze(a, first) end = Unsqueeze(b, first)
            own = Slice(ids, start, end, first) rows = Gather(table, own) share = Slice(shares, start, end, first)
            column = Unsqueeze(share, second) weighed = {order} bag = Reduce{reduction}<keepdims=0>(weighed, first)
            on = Cast<to=9>(yes) }}>"""


def branch(result, test, then, otherwise):
    """Each arm is a name, and the nodes that give it."""
    arms = (f"{side}_branch = {side} () => (float[n, 70] {name}) {{ {nodes} }}" for side, (name, nodes) in
            {"then": then, "else": otherwise}.items())  # fmt: skip
    return f"{result} = If({test}) <{', '.join(arms)}>"


def collected(reduction):
    own = "own = Slice(weighed, start, end)"
    is_last = "last = Sub(count, one) is_last = Equal(turn, last)"
    full = f"{own} full = Reduce{reduction}(own, first)"
    if reduction == "Mean":
        rest = "sum = ReduceSum(own, first) n = Shape(ids) left = Sub(n, start) some = Greater(left, zero) " + branch(
            "rest", "some", ("part", "real = Cast<to=1>(left) part = Div(sum, real)"), ("same", "same = Identity(sum)")
        )
        full = f"{own} {is_last} " + branch(
            "full", "is_last", ("rest", rest), ("mean", "mean = ReduceMean(own, first)")
        )
    if reduction == "Max":
        choice = branch("span", "is_last", ("rest", "rest = Slice(weighed, start, total)"), ("own", own))
        full = f"{is_last} {choice} full = ReduceMax(span, first)"
    nothing = f"nothing = Constant<value=float[1, 70] {{{', '.join('0' * 70)}}}>()"
    return f"""rows = Gather(table, ids) column = Unsqueeze(shares, second) weighed = Mul(rows, column)
        none = SequenceEmpty() any = Less(zero, count)
        turns, bags = Loop("", any, zero, none) <body = bag (int64 i, bool going, int64 turn, seq(float[1, 70]) before)
                                                     => (bool on, int64 next, seq(float[1, 70]) after) {{
            at = Reshape(turn, all) step = CastLike(one, at) at1 = Add(at, step) at2 = Add(at, two)
            start = Slice(closed, at, at1) end = Slice(closed, at1, at2) is_empty = Equal(start, end)
            {branch("bag", "is_empty", ("nothing", nothing), ("full", full))}
            after = SequenceInsert(before, bag) next = Add(turn, one) on = Less(next, count) }}>
        y = ConcatFromSequence<axis=0>(bags)"""


def bags(loop, ragged):
    shape = "n" if ragged else "b s"
    fed = {"x": Fed(shape, np.int64), "w": Fed(shape)} | ({"offsets": Fed("b", np.int64)} if ragged else {})
    model = written("", f"{NUMBERS} {'' if ragged else EVEN_OFFSETS} {CLOSED} {loop}", **fed).model
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight(9, 70), "table"))
    return model


IDS, SHARES = np.array([4, 8, 0, 4, 1, 7]), weight(6)
EVEN = {"x": IDS.reshape(3, 2), "w": SHARES.reshape(3, 2)}
RAGGED = {"x": IDS, "w": SHARES, "offsets": np.array([0, 1, 1, 4, 6])}
LOOPS = [form(reduction) for form in (stacked, collected) for reduction in ("Sum", "Mean", "Max")]
OTHER_LOOPS = [
    stacked("Min"),
    stacked("Sum").replace("end = Unsqueeze(b, first)", "end = Unsqueeze(two, first)"),
    stacked("Sum").replace("on = Cast<to=9>(yes)", "on = Less(turn, one)"),
    collected("Sum").replace("next = Add(turn, one)", "next = Add(turn, two)"),
    collected("Mean").replace("Sub(n, start)", "Sub(n, zero)"),
    collected("Max").replace("Sub(count, one)", "Sub(count, two)"),
]


@pytest.mark.parametrize("feed", [EVEN, RAGGED])
def test_answers_match_onnx_runtime(feed, tmp_path):
    loops = [*LOOPS, stacked("Sum", "Mul(column, rows)"), *OTHER_LOOPS]
    models = [bags(loop, feed is RAGGED) for loop in loops]
    with serve_all(models, tmp_path) as (server, refusals):
        assert not refusals
        for i, model in enumerate(models):
            expected = plain_session(model).run(None, feed)[0]
            np.testing.assert_allclose(server.infer(f"m{i}", feed)["y"], expected, 1e-5, 1e-6, err_msg=loops[i])


@pytest.mark.parametrize("loop", range(len(LOOPS)))
def test_even_bags_are_batched_and_ragged_ones_take_one_step(loop, tmp_path):
    assert "rows are proved independent" in inspect(bags(LOOPS[loop], ragged=False), tmp_path)
    assert "segments" in inspect(bags(LOOPS[loop], ragged=True), tmp_path)


@pytest.mark.parametrize("offsets", [[-1, 2], [3, 2], [0, 7]])
def test_offsets_that_pytorch_refuses_are_refused(offsets, tmp_path):
    with serve_all([bags(LOOPS[0], ragged=True)], tmp_path) as (server, _):
        assert (
            "offsets must rise from 0 to at most 6"
            in server.try_infer("m0", RAGGED | {"offsets": np.array(offsets)}).error
        )
