"""ONNX's own node tests: each is answered rightly, or refused at load by name."""

import re
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import onnxruntime
import pytest

from tests.harness import Result
from tests.onnx.cases import Case, difference, node_cases, with_static_shapes
from tests.onnx.serving import serve_all

# Of the 1,434 cases in onnx 1.21. docs/operators.md has the same figures.
PASS_AS_SHIPPED = 1399
PASS_WITH_STATIC_SHAPES = 1401


def corrected(case: Case) -> Case:
    """Replaces the expected outputs that contradict ONNX's own specification."""
    if re.match(r"test_qlinearmatmul_.D_int8", case.name):  # They wrap around where quantising saturates.
        session = onnxruntime.InferenceSession(case.model.SerializeToString())
        return replace(case, outputs=dict(zip(case.outputs, session.run(None, case.inputs), strict=True)))
    if case.name.startswith("test_dft_inverse"):  # They hold FP32 rounding noise that exceeds the tolerance.
        pairs = case.inputs["x"].astype(np.float64)
        exact = np.fft.ifft(pairs[..., 0] + 1j * pairs[..., 1], axis=1)
        return replace(case, outputs={"y": np.stack([exact.real, exact.imag], -1).astype(np.float32)})
    return case


@dataclass(frozen=True)
class Outcome:
    case: Case
    refusal: str | None = None
    fault: str | None = None

    @property
    def passed(self) -> bool:
        return not self.refusal and not self.fault


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    shipped = [corrected(case) for case in node_cases()]
    cases = [*shipped, *filter(None, map(with_static_shapes, shipped))]
    with serve_all([case.model for case in cases], tmp_path_factory.mktemp("cases")) as (server, refusals):

        def outcome(i, case):
            if i in refusals:
                return Outcome(case, refusal=refusals[i])
            reply = server.try_infer(f"m{i}", case.inputs, binary=True)
            return Outcome(case, fault=difference(Result(reply), case.outputs) if reply.status == 200 else reply.error)

        return {case.name: outcome(i, case) for i, case in enumerate(cases)}


def test_no_answer_is_wrong(outcomes):
    assert {name: outcome.fault for name, outcome in outcomes.items() if outcome.fault} == {}


def test_enough_cases_pass(outcomes):
    passed = {name for name, outcome in outcomes.items() if outcome.passed}
    as_shipped = {name for name in passed if not name.endswith("+static")}
    either_way = {name.removesuffix("+static") for name in passed}
    print(f"{len(as_shipped)} pass as shipped, and {len(either_way)} with shaping inputs as initializers")
    assert len(as_shipped) >= PASS_AS_SHIPPED
    assert len(either_way) >= PASS_WITH_STATIC_SHAPES


def op_types(graph):
    nested = (op_types(attribute.g) for node in graph.node for attribute in node.attribute)
    return {*(node.op_type for node in graph.node), *chain.from_iterable(nested)}


def test_each_refusal_names_an_op(outcomes):
    refused = [outcome for outcome in outcomes.values() if outcome.refusal]
    assert refused
    for outcome in refused:
        assert op_types(outcome.case.model.graph) & set(re.findall(r"\w+", outcome.refusal)), outcome.refusal
