"""Robust PCA, compared with cvxpy and planted solutions."""

import cvxpy as cp
import numpy as np
import pytest
from convex_reference import solve_with_cvxpy
from helpers import draw_planted_instance, multiply_factors, solve_planted_instance
from numpy.testing import assert_allclose

from mfbench import InputError, render

SMALL_CONFIG = {"rows": 20, "columns": 16, "rank": 2, "outliers": 0.1, "outlier_size": 6}
LARGE_CONFIG = {"rows": 200, "columns": 150, "rank": 4, "outliers": 0.05, "outlier_size": 50}


def solve_reference(instance, sparsity, penalty=None, delta=0.0):
    """Return cvxpy's low-rank component, outliers and optimal value."""
    observed = instance.observed
    low_rank = cp.Variable((20, 16))
    outliers = cp.Variable(len(observed))
    residuals = low_rank[observed.pairs.users, observed.pairs.items] + outliers - observed.values
    objective = cp.normNuc(low_rank) + sparsity * cp.norm1(outliers)
    optimal_value = solve_with_cvxpy(objective, residuals, penalty, delta)
    return low_rank.value, outliers.value, optimal_value


@pytest.mark.parametrize("rate", [1.0, 0.8])
@pytest.mark.parametrize(
    ("solver_params", "noise_params"),
    [({"growth": 1}, {}), ({"solver": "apg"}, {}), ({}, {"penalty": 0.7}), ({}, {"delta": 2.0})],
)
def test_rpca_matches_cvxpy_with_small_duality_gap(rate, solver_params, noise_params):
    instance = draw_planted_instance(**SMALL_CONFIG, rate=rate, noise=0.1 if noise_params else 0)
    tolerance = 1e-4 if rate < 1 else 1e-7
    result, _ = solve_planted_instance(
        "rpca", instance, tolerance=tolerance, epochs=20_000, **solver_params, **noise_params
    )
    low_rank, outliers, _ = solve_reference(instance, (20 * rate) ** -0.5, **noise_params)
    assert_allclose(multiply_factors(result.model), low_rank, atol=2e-2)
    assert_allclose(result.model.outliers, outliers, atol=2e-2)
    assert result.findings["duality_gap"] < 5e-3
    assert result.warnings == []


@pytest.mark.parametrize("rate", [1.0, 0.8])
def test_default_rpca_reaches_optimum_on_noisy_data(rate):
    instance = draw_planted_instance(**SMALL_CONFIG, rate=rate, noise=0.3)
    result, _ = solve_planted_instance("rpca", instance)
    sparsity = result.algorithm.sparsity
    low_rank = multiply_factors(result.model)
    observed = instance.observed
    residuals = observed.values - low_rank[observed.pairs.users, observed.pairs.items]
    objective_value = np.linalg.norm(low_rank, "nuc") + sparsity * np.abs(residuals).sum()
    assert objective_value == pytest.approx(solve_reference(instance, sparsity)[2], rel=1e-4)
    assert_allclose(result.model.outliers, residuals, atol=1e-5)
    assert result.findings["duality_gap"] < 5e-4


def test_default_rpca_keeps_geometric_growth_on_exact_problem():
    instance = draw_planted_instance(rows=60, columns=50, rank=2, rate=1.0, outliers=0.05)
    result, _ = solve_planted_instance("rpca", instance)
    inexact_result, _ = solve_planted_instance("rpca", instance, growth=1.5)
    assert result.findings["iterations"] == inexact_result.findings["iterations"]


@pytest.mark.parametrize("growth", [1.5, 4])
def test_duality_gap_bounds_suboptimality_of_inexact_alm(growth):
    instance = draw_planted_instance(**SMALL_CONFIG, rate=1.0, noise=0.3)
    result, _ = solve_planted_instance("rpca", instance, growth=growth)
    low_rank = multiply_factors(result.model)
    l1_norm = np.abs(instance.observed.values - low_rank.ravel()).sum()
    objective_value = np.linalg.norm(low_rank, "nuc") + l1_norm / 20**0.5
    _, _, optimal_value = solve_reference(instance, 20**-0.5)
    assert 0 < 1 - optimal_value / objective_value <= result.findings["duality_gap"]


@pytest.mark.parametrize("rate", [1.0, 0.6])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"solver": "apg"},
        {"rank": 4},
        {"rank": 4, "solver": "gd"},
        {"rank": 4, "start": "random"},
    ],
    ids=str,
)
def test_rpca_defaults_recover_matrix_rank_and_support(rate, params):
    instance = draw_planted_instance(**LARGE_CONFIG, rate=rate, outlier_kind="signs")
    result, metrics = solve_planted_instance("rpca", instance, **params)
    assert metrics["relative_error"] < 2e-5
    assert metrics["support_errors"] == 0
    assert result.findings["rank"] == 4
    assert result.warnings == []
    assert np.array_equal(np.abs(result.model.outliers) > 1e-3, instance.outlier_mask)


@pytest.mark.parametrize(
    "overrides",
    [
        {"outliers": 0.3},
        {"outlier_size": 0.5},
        {"outlier_size": 1e5},
        {"condition": 50},
        {"coherence": 0.3},
        {"rank": 20},
    ],
    ids=str,
)
def test_fixed_rank_rpca_recovers_difficult_instances_with_defaults(overrides):
    instance = draw_planted_instance(**LARGE_CONFIG | overrides, rate=1.0)
    _, metrics = solve_planted_instance("rpca", instance, rank=instance.left.shape[1])
    assert metrics["relative_error"] < 1e-5


@pytest.mark.parametrize("params", [{"noise": 0.1}, {"rank": 4}], ids=str)
def test_rpca_outperforms_pca_with_noise_and_outliers(params):
    instance = draw_planted_instance(**LARGE_CONFIG, rate=1.0, noise=0.1)
    result, metrics = solve_planted_instance("rpca", instance, **params)
    _, pca_metrics = solve_planted_instance("pca", instance, rank=4)
    assert metrics["relative_error"] < 0.08
    assert metrics["support_f1"] > 0.99
    assert result.warnings == []
    assert pca_metrics["relative_error"] > 1


def test_pca_matches_truncated_svd():
    instance = draw_planted_instance(**SMALL_CONFIG, rate=1.0)
    left, singular_values, right = np.linalg.svd(instance.observed.values.reshape(20, 16))
    expected = left[:, :3] * singular_values[:3] @ right[:3]
    result, _ = solve_planted_instance("pca", instance, rank=3)
    assert_allclose(multiply_factors(result.model), expected, atol=1e-4)


@pytest.mark.parametrize("params", [{}, {"rank": 4}, {"noise": 0.01}], ids=str)
def test_rpca_result_is_independent_of_thread_count(params):
    instance = draw_planted_instance(**LARGE_CONFIG | {"rows": 900}, rate=1.0, noise=0.01)
    serial_result, _ = solve_planted_instance("rpca", instance, 1, epochs=8, **params)
    parallel_result, _ = solve_planted_instance("rpca", instance, 3, epochs=8, **params)
    assert np.array_equal(
        multiply_factors(serial_result.model), multiply_factors(parallel_result.model)
    )


def test_rpca_as_dfc_base_recovers_matrix_and_support():
    instance = draw_planted_instance(**LARGE_CONFIG | {"rows": 600}, rate=1.0)
    _, metrics = solve_planted_instance("dfc", instance, base="rpca", parts=3)
    assert metrics["relative_error"] < 1e-4
    assert metrics["support_f1"] == 1


def test_rpca_outperforms_baselines_on_synthetic_video_and_documents(run_experiment):
    datasets = [
        {"video": {"height": 24, "width": 32, "frames": 40}},
        {"documents": {"words": 300, "documents": 120, "topics": 4}},
    ]
    document_params = {"penalty": 16, "sparsity": 0.075, "tolerance": 0.01}
    methods = [
        {"name": "rpca", "datasets": ["video"]},
        {"name": "pca", "params": {"rank": 2}, "datasets": ["video"]},
        {"name": "rpca", "params": document_params, "datasets": ["documents"]},
        {"name": "global-mean", "datasets": ["documents"]},
    ]
    records = run_experiment(*methods, datasets=datasets, split={"repeats": 1})
    video_rpca, video_pca, document_rpca, document_mean = records
    assert video_rpca.rmse < 2 < video_pca.rmse
    assert video_rpca.metrics["support_f1"] > 0.98 > video_pca.metrics["support_f1"]
    assert document_rpca.metrics["keywords_found"] > 0.8 > document_mean.metrics["keywords_found"]
    report = render(records)
    assert "video (synthetic)" in report
    assert "Keywords found" in report


def test_video_file_is_scored_against_full_rpca_solution(run_experiment):
    instance = draw_planted_instance(**LARGE_CONFIG, rate=1.0, noise=0.1)
    np.save("clip.npy", instance.observed.values.reshape(200, 150))
    dfc_method = {"name": "dfc", "params": {"base": "rpca", "parts": 2}, "versus": "rpca"}
    rpca_record, dfc_record = run_experiment(
        "rpca", dfc_method, datasets=[{"path": "clip.npy", "video": {}}]
    )
    assert rpca_record.relative_error < 1e-6 < dfc_record.relative_error < 0.1
    assert rpca_record.dataset_flag == ""
    assert "Wall time" in render([rpca_record, dfc_record])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"rank": 2, "noise": 1}, "`rank` requires `solver: altproj or gd`"),
        ({"solver": "alm", "delta": 1}, "`delta` requires `solver: apg`"),
        ({"solver": "gd"}, "requires `rank`"),
        ({"penalty": 1, "noise": 1}, "not both"),
    ],
)
def test_rpca_rejects_inconsistent_solver_parameters(run_experiment, params, message):
    with pytest.raises(InputError, match=message):
        run_experiment({"name": "rpca", "params": params})
