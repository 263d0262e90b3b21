"""Ops with free dimensions and unusual attributes give ONNX Runtime's answers, and are batched where they can be."""

import math

import numpy as np
import onnx
import pytest

from tests.harness import relative_error
from tests.onnx.serving import inspect, plain_session, serve_all
from tests.onnx.variants import FAMILIES, MICROSOFT, ML, RANDOM, Fed, by_rows, classics, forest, one, weight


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


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_lstm_gives_the_answer_of_its_rounded_weights(per_channel, tmp_path):
    levels = [RANDOM.integers(0, 256, (2, width, 12)).astype(np.uint8) for width in (5, 3)]
    scale = np.abs(weight(2, 12) if per_channel else weight(2)) / 128
    zero = np.full(scale.shape, 120, np.uint8)
    weights = [((part - np.float32(120)) * scale.reshape(2, 1, -1)).swapaxes(1, 2) for part in levels]
    x, bias, how = Fed("s b 5"), weight(2, 24), {"outputs": 3, "hidden_size": 3, "direction": "bidirectional"}
    quantised = one("DynamicQuantizeLSTM", x, *levels, bias, *[None] * 4, *[scale, zero] * 2, domain=MICROSOFT, **how)
    feed = quantised.feeds()[0]
    with serve_all([quantised.model], tmp_path) as (server, _):
        answers = list(server.infer("m0", feed).values())
    for model, tolerance in ((one("LSTM", x, *weights, bias, **how).model, 1e-5), (quantised.model, 2e-2)):
        for actual, expected in zip(answers, plain_session(model).run(None, feed), strict=True):
            assert relative_error(actual, expected) < tolerance


@pytest.mark.parametrize("family", [by_rows, classics])
def test_independent_rows_are_batched(family, tmp_path):
    for variant in family():
        if all(" " in fed.shape for fed in variant.fed.values()):
            assert "rows are proved independent" in inspect(variant.model, tmp_path), variant.label


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 0, "a tree has a cycle"),
        ("nodes_falsenodeids", 99, "tree 1 has no node 99"),
        ("nodes_nodeids", 2, "two nodes of one number"),
        ("nodes_featureids", -1, "reads feature -1"),
        ("nodes_featureids", 4, "the features that trees read"),
        ("nodes_modes", "BRANCH_MEMBER", "mode 'BRANCH_MEMBER' is not supported"),
        ("nodes_values", None, "'nodes_values' needs"),
        ("target_ids", 1, "votes for number 1"),
    ],
)
def test_a_broken_tree_is_refused(name, value, cause, tmp_path):
    trees = forest("target", 1)
    trees[name][1:2] = [] if value is None else [value]  # the second tree's root
    assert cause in inspect(one("TreeEnsembleRegressor", Fed("b 4"), domain=ML, n_targets=1, **trees).model, tmp_path)


def test_scores_in_maps_are_served_as_a_matrix(tmp_path):
    model = one("ZipMap", Fed("b 2"), domain=ML, classlabels_int64s=[7, 3]).model
    with serve_all([onnx.shape_inference.infer_shapes(model)], tmp_path) as (server, _):
        assert server.infer("m0", {"x0": np.float32([[0.25, 0.75]])})["y0"].tolist() == [[0.25, 0.75]]


def test_the_erfc_that_tf2onnx_writes(tmp_path):
    x = np.linspace(-5, 5, 41, dtype=np.float32)
    with serve_all([one("Erfc", Fed("s")).model], tmp_path) as (server, _):
        np.testing.assert_allclose(server.infer("m0", {"x0": x})["y0"], list(map(math.erfc, x)), atol=1e-6)
