"""Ops with free dimensions and unusual attributes give ONNX Runtime's answers."""

import numpy as np
import onnxruntime
import pytest

from tests.onnx.serving import serve_all
from tests.onnx.variants import FAMILIES


def plain_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_match_onnx_runtime(family, tmp_path):
    variants = list(family())
    with serve_all([variant.model for variant in variants], tmp_path) as (server, refusals):
        assert {variants[i].label: reason for i, reason in refusals.items()} == {}
        for i, variant in enumerate(variants):
            session = plain_session(variant.model)
            for feed in variant.feeds():
                result = server.infer(f"m{i}", feed, binary=True)
                for port, expected in zip(session.get_outputs(), session.run(None, feed), strict=True):
                    np.testing.assert_allclose(
                        result[port.name], expected, 1e-4, 1e-5, err_msg=variant.label, strict=True
                    )
