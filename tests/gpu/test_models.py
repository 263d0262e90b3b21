"""Whole networks on the GPU, against PyTorch on the CPU. tests/gpu/prepare.py must have exported them."""

import numpy as np
import pytest

from tests.gpu.examples import check_answer, examples_of, pytorchs_error
from tests.gpu.machine import ENVIRONMENT, MODELS, NAMES, PRECISIONS, serve, settle
from tests.harness import run_hearth, wait_until


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", NAMES)
def test_answers_are_right_before_and_after_tuning(name, precision):
    examples = examples_of(name)
    # Tuning is slow while other checks share the device, so the rarer precisions leave it to the checks of layers.
    tuned = examples[: {"fp16": 2, "tf32": 1}.get(precision, 0)]
    with serve(MODELS / name, precision, disable="" if tuned else "tuning") as server:
        errors = [check_answer(name, precision, server.infer(name, e.inputs, binary=True), e) for e in examples]
        for example in tuned:
            settle(server, name, example.inputs)
            errors.append(check_answer(name, precision, server.infer(name, example.inputs, binary=True), example))
        assert "is not used" not in "".join(line for line in server.log.splitlines() if "debug" not in line.lower())
    print(f"{name} in {precision}: off by {max(errors):.1e}, and PyTorch by {pytorchs_error(name, precision):.1e}")


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_gives_the_same_bits_as_launching_step_by_step(name):
    inputs = examples_of(name)[1].inputs
    with serve(MODELS / name, "fp16", disable="tuning") as server:
        before = server.log.count("recorded a graph")
        first = server.infer(name, inputs, binary=True)

        def same():
            answer = server.infer(name, inputs, binary=True)
            return all(np.array_equal(answer[key], first[key]) for key in first)

        wait_until(lambda: not same() or server.log.count("recorded a graph") > before)
        assert all(same() for _ in range(10))


@pytest.mark.parametrize("name", NAMES)
def test_each_step_runs_on_the_device_and_agrees_with_the_cpu(name):
    model = MODELS / name / "model.onnx"
    result = run_hearth(
        "inspect", model, "--device=cuda:0", "--precision=fp16", "--verify", env=ENVIRONMENT, timeout=280
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "reference" not in result.stdout.split()
