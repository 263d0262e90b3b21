"""ONNX's own cases and our variants of them: whatever the CPU answers rightly, the GPU must too."""

import numpy as np
import pytest

from tests.gpu.machine import ENVIRONMENT, SHARDS
from tests.harness import ROOT, Result
from tests.onnx import cases
from tests.onnx.serving import serve_all
from tests.onnx.variants import FAMILIES


def answers(device, models, feeds, folder, monkeypatch):
    """For each model, the outputs for each of its feeds, or an error's text."""
    for name, value in {**ENVIRONMENT, "HEARTH_DEVICE": device, "HEARTH_PRECISION": "fp32"}.items():
        monkeypatch.setenv(name, value)
    with serve_all(models, folder / device.partition(":")[0]) as (server, refusals):

        def answer(i, feed):
            reply = server.try_infer(f"m{i}", feed, binary=True)
            return Result(reply) if reply.status == 200 else refusals.get(i, reply.error)

        found = [[answer(i, feed) for feed in each] for i, each in enumerate(feeds)]
        assert f"on {device}" in server.log
        return found


@pytest.mark.parametrize("shard", range(SHARDS), ids="shard{}".format)
def test_conformance(shard, tmp_path, monkeypatch):
    if (ROOT / "onnx-cases").exists():  # in a bundle
        monkeypatch.setattr(cases, "DATA", ROOT / "onnx-cases")
    shipped = list(cases.node_cases())[shard::SHARDS]
    chosen = [*shipped, *filter(None, map(cases.with_static_shapes, shipped))]
    models, feeds = [case.model for case in chosen], [[case.inputs] for case in chosen]
    on_cpu, on_gpu = (answers(device, models, feeds, tmp_path, monkeypatch) for device in ("cpu", "cuda:0"))

    def fault(case, answer):
        return answer if isinstance(answer, str) else cases.difference(answer, case.outputs)

    faults = {
        case.name: fault(case, gpu)
        for case, [cpu], [gpu] in zip(chosen, on_cpu, on_gpu, strict=True)
        if not fault(case, cpu)
    }
    print(f"{len(faults)} of {len(chosen)} cases are right on the CPU")
    assert len(faults) > len(chosen) * 0.9
    assert not any(faults.values()), "\n".join(f"{name}: {text}" for name, text in faults.items() if text)


@pytest.mark.parametrize("shard", range(SHARDS), ids="shard{}".format)
def test_variants(shard, tmp_path, monkeypatch):
    variants = [variant for family in FAMILIES for variant in family()][shard::SHARDS]
    models, feeds = [variant.model for variant in variants], [list(variant.feeds()) for variant in variants]
    on_cpu, on_gpu = (answers(device, models, feeds, tmp_path, monkeypatch) for device in ("cpu", "cuda:0"))

    def same(cpu, gpu):
        return not isinstance(gpu, str) and all(
            gpu[name].shape == cpu[name].shape and np.allclose(gpu[name], cpu[name], 1e-4, 1e-5, equal_nan=True)
            for name in cpu
        )

    wrong = [
        f"{variant.label}: {gpu if isinstance(gpu, str) else 'differs'}"
        for variant, cpus, gpus in zip(variants, on_cpu, on_gpu, strict=True)
        for cpu, gpu in zip(cpus, gpus, strict=True)
        if not same(cpu, gpu)
    ]
    print(f"{len(variants)} variants")
    assert not wrong, "\n".join(wrong)
