"""Ops with free dimensions and unusual attributes give ONNX Runtime's answers, and are batched where they can be."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.harness import run_hearth, save_model
from tests.onnx.serving import serve_all
from tests.onnx.variants import FAMILIES, ML, Fed, by_rows, classics, forest, one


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


def inspect(model, folder):
    result = run_hearth("inspect", save_model(model, folder / "model.onnx"))
    return result.stdout + result.stderr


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
