"""The nuclear-norm solvers, compared with cvxpy, closed forms and published results."""

import cvxpy as cp
import numpy as np
import pytest
from convex_reference import solve_with_cvxpy
from helpers import draw_planted_instance, multiply_factors, solve_planted_instance
from numpy.testing import assert_allclose

from mfbench import InputError, render

NOISY_INSTANCE = draw_planted_instance(rows=24, columns=18, rank=2, rate=0.55, noise=0.2)
NOISELESS_INSTANCE = draw_planted_instance(rows=24, columns=18, rank=2, rate=0.55)
PARAMS_BY_FORM = {"penalised": {"penalty": 1.0}, "ball": {"delta": 2.5}, "exact": {}}


def compute_residuals(instance, matrix):
    pairs = instance.observed.pairs
    return matrix[pairs.users, pairs.items] - instance.observed.values


def solve_reference(instance, penalty=None, delta=0.0, frobenius_weight=0.0):
    """Return cvxpy's solution and optimal value."""
    matrix = cp.Variable((24, 18))
    objective = cp.normNuc(matrix) + frobenius_weight * cp.sum_squares(matrix)
    optimal_value = solve_with_cvxpy(objective, compute_residuals(instance, matrix), penalty, delta)
    return matrix.value, optimal_value


@pytest.mark.parametrize("name", ["apg", "alm", "soft-impute"])
@pytest.mark.parametrize("form", PARAMS_BY_FORM)
def test_solver_matches_cvxpy_with_small_duality_gap(name, form):
    instance = NOISELESS_INSTANCE if form == "exact" else NOISY_INSTANCE
    params = PARAMS_BY_FORM[form]
    result, _ = solve_planted_instance(name, instance, tolerance=1e-6, epochs=50_000, **params)
    expected, _ = solve_reference(instance, **params)
    assert_allclose(multiply_factors(result.model), expected, atol=2e-3)
    assert result.findings["duality_gap"] < (1e-3 if form == "exact" else 2e-6)
    assert result.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["apg", "alm"])
def test_solver_reaches_optimum_below_recovery_threshold(name):
    instance = draw_planted_instance(rows=24, columns=18, rank=2, oversampling=1.3)
    result, metrics = solve_planted_instance(name, instance, tolerance=1e-5, epochs=50_000)
    _, optimal_value = solve_reference(instance)
    nuclear_norm = np.linalg.norm(multiply_factors(result.model), "nuc")
    assert nuclear_norm == pytest.approx(optimal_value, rel=1e-4)
    assert metrics["relative_error"] > 0.1


@pytest.mark.parametrize("form", ["penalised", "exact"])
def test_svt_matches_cvxpy_on_strictly_convex_objective(form):
    params = PARAMS_BY_FORM[form]
    result, _ = solve_planted_instance(
        "svt", NOISY_INSTANCE, threshold=2.0, tolerance=1e-7, epochs=50_000, **params
    )
    tau = 2 * np.sqrt(24 * 18 * np.mean(NOISY_INSTANCE.observed.values**2))
    expected, _ = solve_reference(NOISY_INSTANCE, frobenius_weight=1 / (2 * tau), **params)
    assert_allclose(multiply_factors(result.model), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["apg", "alm", "soft-impute", "svt"])
@pytest.mark.parametrize("epochs", [2, 8, 30])
def test_duality_gap_bounds_suboptimality_before_convergence(name, epochs):
    result, _ = solve_planted_instance(
        name, NOISY_INSTANCE, penalty=1.0, tolerance=1e-12, epochs=epochs
    )
    matrix = multiply_factors(result.model)
    squared_error = np.square(compute_residuals(NOISY_INSTANCE, matrix)).sum()
    objective_value = np.linalg.norm(matrix, "nuc") + squared_error / 2
    _, optimal_value = solve_reference(NOISY_INSTANCE, penalty=1.0)
    assert 1 - optimal_value / objective_value <= result.findings["duality_gap"] + 1e-7
    assert result.findings["iterations"] == epochs
    assert "`epochs`" in result.warnings[0]


@pytest.mark.parametrize("name", ["apg", "alm", "soft-impute"])
def test_solver_returns_soft_thresholded_svd_of_fully_observed_matrix(name):
    instance = draw_planted_instance(rows=30, columns=20, rank=3, rate=1.0, noise=0.5)
    left, singular_values, right = np.linalg.svd(
        instance.observed.values.reshape(30, 20), full_matrices=False
    )
    result, _ = solve_planted_instance(name, instance, penalty=3.0, tolerance=1e-9)
    expected = left * np.maximum(singular_values - 3, 0) @ right
    assert_allclose(multiply_factors(result.model), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["apg", "alm", "soft-impute", "svt"])
@pytest.mark.parametrize("params", [{"penalty": 1e4}, {"delta": 1e4}])
def test_solver_returns_zero_for_large_penalty_or_delta(name, params):
    result, metrics = solve_planted_instance(name, NOISY_INSTANCE, **params)
    assert result.findings["rank"] == 0
    assert metrics["relative_error"] == pytest.approx(1)
    assert result.findings["duality_gap"] < 1e-6
    assert result.warnings == []


@pytest.mark.parametrize("name", ["apg", "alm", "soft-impute", "svt"])
def test_solver_defaults_recover_matrix_and_rank(name):
    instance = draw_planted_instance(rows=150, columns=100, rank=3, rate=0.45)
    result, metrics = solve_planted_instance(name, instance)
    assert metrics["relative_error"] < 5e-4
    assert result.findings["rank"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "expected_iterations", "expected_error"), [(0, 117, 1.64e-4), (0.1, 19, 0.072)]
)
def test_svt_reproduces_published_results(noise, expected_iterations, expected_error):
    instance = draw_planted_instance(rows=1000, rank=10, oversampling=6, noise=noise)
    result, metrics = solve_planted_instance("svt", instance, noise=noise)
    assert result.findings["iterations"] == pytest.approx(expected_iterations, rel=0.1)
    assert metrics["relative_error"] == pytest.approx(expected_error, rel=0.2)


@pytest.mark.parametrize(("condition", "tolerance"), [(1, 1e-11), (100, 1e-4), (1000, 1e-4)])
def test_apg_converges_for_small_tolerance_and_large_condition_number(condition, tolerance):
    instance = draw_planted_instance(rows=100, rank=3, oversampling=6, condition=condition)
    result, metrics = solve_planted_instance("apg", instance, tolerance=tolerance)
    assert result.warnings == []
    assert metrics["relative_error"] < 5 * tolerance


@pytest.mark.parametrize("name", ["soft-impute", "apg"])
def test_solver_stops_early_at_max_rank_on_sparse_noisy_matrix(run_experiment, name):
    dataset = {"name": "sparse", "synthetic": {"users": 5000, "items": 5000, "ratings": 12_000}}
    method = {"name": name, "params": {"max_rank": 13}}
    (record,) = run_experiment(method, datasets=[dataset], split={"repeats": 1})
    assert record.findings["iterations"] < 50
    assert record.warnings == ["the solution reached `max_rank` (13), so it is not optimal."]


def test_svt_reduces_divergent_step_size():
    instance = draw_planted_instance(rows=150, columns=100, rank=3, rate=0.45)
    _, metrics = solve_planted_instance("svt", instance, step=9.0)
    assert metrics["relative_error"] < 5e-4


def test_apg_truncation_recovers_rank_of_noisy_matrix():
    instance = draw_planted_instance(rows=300, rank=4, rate=0.3, noise=0.1)
    result, metrics = solve_planted_instance("apg", instance, truncate=True)
    assert result.findings["rank"] == 4
    assert metrics["relative_error"] < 1.2 * 0.1 * (4 * 596 / 27_000) ** 0.5


def test_max_rank_warning_appears_in_report(run_experiment):
    datasets = [{"planted": {"rows": 60, "rank": 4, "rate": 0.6}}]
    records = run_experiment({"name": "apg", "params": {"max_rank": 2}}, datasets=datasets)
    assert [record.findings["rank"] for record in records] == [2, 2]
    assert "2 of 2 runs: the solution reached" in render(records, brief=True)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"penalty": 1, "delta": 1}, "not both"),
        ({"form": "ball"}, "requires `delta` or `noise`"),
        ({"form": "exact", "penalty": 1}, "requires `form: penalised`"),
    ],
)
def test_solver_rejects_inconsistent_form_parameters(run_experiment, params, message):
    with pytest.raises(InputError, match=message):
        run_experiment({"name": "apg", "params": params})
