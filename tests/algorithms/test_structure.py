"""The graphical model and low-rank representation, compared with cvxpy and planted solutions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mfbench import InputError, graphical_model, render, represent
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.structure.lrr import LRR
from mfbench.algorithms.structure.lvgm import LVGM
from mfbench.tasks.clustering.subspaces import SubspacesProvider
from mfbench.tasks.graph.samples import GraphProvider

GRAPH_PROVIDER = GraphProvider(variables=10, hidden=1, samples=200)
SAMPLES = GRAPH_PROVIDER.generate_problem(np.random.default_rng(0))["samples"]


def make_context(**callbacks):
    return FitContext(np.random.default_rng(0), **callbacks)


def solve_lvgm_reference(hidden):
    """Return cvxpy's sparse component, low-rank component and optimal value."""
    sparse = cp.Variable((10, 10), symmetric=True)
    low_rank = cp.Variable((10, 10), PSD=True)
    precision = sparse - low_rank if hidden else sparse
    objective = cp.trace(precision @ np.corrcoef(SAMPLES.T)) - cp.log_det(precision)
    off_diagonal_norm = cp.sum(cp.abs(cp.multiply(1 - np.eye(10), sparse)))
    objective += 0.08 * off_diagonal_norm + 0.2 * cp.trace(low_rank)
    optimal_value = cp.Problem(cp.Minimize(objective)).solve(cp.SCS, eps=1e-9)
    return sparse.value, low_rank.value, optimal_value


@pytest.mark.parametrize("hidden", [True, False])
def test_lvgm_matches_cvxpy(hidden):
    model = graphical_model(SAMPLES, sparsity=0.08, penalty=0.2, hidden=hidden, tolerance=1e-9)
    sparse, low_rank, _ = solve_lvgm_reference(hidden)
    assert_allclose(model.sparse, sparse, atol=1e-3)
    assert_allclose(model.low_rank, low_rank, atol=1e-3)
    assert model.low_rank.any() == hidden
    assert (model.sparse == 0).any()


def test_lvgm_with_large_penalty_matches_graphical_lasso():
    lasso_model = graphical_model(SAMPLES, hidden=False)
    latent_model = graphical_model(SAMPLES, penalty=1e3)
    assert_allclose(latent_model.sparse, lasso_model.sparse, atol=1e-2)


@pytest.mark.parametrize("epochs", [3, 10])
def test_lvgm_duality_gap_bounds_suboptimality_before_convergence(epochs):
    findings = {}
    warnings = []
    context = make_context(record_finding=findings.__setitem__, warn=warnings.append)
    LVGM(sparsity=0.08, penalty=0.2, epochs=epochs).fit(np.corrcoef(SAMPLES.T), context)
    _, _, optimal_value = solve_lvgm_reference(hidden=True)
    assert 0 < findings["objective"]() - optimal_value <= 10 * findings["duality_gap"]
    assert "`epochs`" in warnings[0]


def test_lvgm_recovers_latent_graph_better_than_graphical_lasso(run_experiment):
    params = {"sparsity": 0.04, "penalty": 0.22}
    method = {"name": "lvgm", "params": params, "grid": {"hidden": [True, False]}}
    latent_record, lasso_record = run_experiment(
        method, datasets=[{"graph": {"samples": 8000, "repeats": 1}}]
    )
    assert latent_record.metrics["hidden_variables"] == 2
    assert latent_record.metrics["edge_f1"] > 0.9
    assert lasso_record.metrics["edge_f1"] < 0.5
    assert latent_record.metrics["log_likelihood"] > lasso_record.metrics["log_likelihood"]


def test_lvgm_is_tuned_on_returns_from_price_file(run_experiment, write_file):
    prices = np.exp(SAMPLES.cumsum(axis=0) / 100)
    lines = [f"day {day}," + ",".join(map(str, row)) for day, row in enumerate(prices)]
    lines[50] = "day 50" + ",1" * 9 + ","  # the last price is missing
    dataset = {"path": write_file("\n".join(lines)), "graph": {"prices": True, "samples": 120}}
    records = run_experiment({"name": "lvgm", "tune": {"trials": 3}}, datasets=[dataset])
    summaries = [(record.status, record.n_train, record.n_test) for record in records]
    assert summaries == [("ok", 120, 77)] * 2
    assert "Held-out log-likelihood" in render(records)


def test_lrr_representation_matches_cvxpy():
    basis = np.random.default_rng(1).normal(size=(3, 7))
    points = np.random.default_rng(0).normal(size=(12, 3)) @ basis
    points[:2] += np.random.default_rng(2).normal(size=(2, 7))
    normalized_points = points.T / np.sqrt(np.square(points).sum(1).mean())
    coefficients = cp.Variable((12, 12))
    residuals = normalized_points - normalized_points @ coefficients
    objective = cp.normNuc(coefficients) + 0.6 * cp.sum(cp.norm(residuals, axis=0))
    cp.Problem(cp.Minimize(objective)).solve(cp.SCS, eps=1e-9)
    algorithm = LRR(sparsity=0.6, tolerance=1e-8, epochs=50_000)
    left, right = algorithm.compute_representation(points, make_context())
    assert_allclose(left @ right.T, coefficients.value, atol=2e-3)


@pytest.mark.parametrize("parts", [1, 3])
def test_lrr_of_noiseless_points_is_row_space_projector(parts):
    provider = SubspacesProvider(classes=3, points=30, size=40, dimension=3, noise=0, outliers=0)
    points, classes, is_labelled = provider.generate_problem(np.random.default_rng(0)).values()
    basis = np.linalg.svd(points)[0][:, :9]
    algorithm = LRR(parts=parts, sparsity=10, tolerance=1e-7)
    left, right = algorithm.compute_representation(points, make_context())
    assert_allclose(left @ right.T, basis @ basis.T, atol=1e-4)
    representation = represent(points, parts=parts)
    clusters = representation.clusters(3)
    assert len(set(clusters)) == 3
    assert len(set(zip(clusters, classes, strict=True))) == 3
    partial_labels = np.where(is_labelled, 10 * classes, -1)
    assert np.array_equal(representation.propagate(partial_labels), 10 * classes)


def test_affinity_algorithms_cluster_and_label_noisy_subspaces(run_experiment):
    methods = ["lrr", {"name": "lrr", "params": {"parts": 2}, "versus": "lrr"}, "knn-graph"]
    config = {"points": 50, "dimension": 15, "size": 90, "classes": 4, "noise": 0.4, "repeats": 1}
    records = run_experiment(*methods, datasets=[{"subspaces": config}])
    assert len(records) == 3
    for record in records:
        assert record.metrics["clustering_accuracy"] > 0.9
        assert record.metrics["propagation_accuracy"] > 0.9
    assert "Slowest block" in render(records)


@pytest.mark.parametrize("function", [graphical_model, represent])
def test_structure_api_rejects_nan_and_unknown_parameters(function):
    with pytest.raises(InputError, match="finite numbers"):
        function([[1, np.nan], [2, 3]])
    with pytest.raises(InputError, match="Did you mean 'sparsity'"):
        function(SAMPLES, sparsty=1)
