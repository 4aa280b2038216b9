"""The fixed-rank solvers, compared with planted solutions and dense reference implementations."""

import numpy as np
import pytest
from helpers import draw_planted_instance, multiply_factors, solve_planted_instance
from numpy.testing import assert_allclose

from mfbench.algorithms._shared.completion import LowRankModel
from mfbench.algorithms._shared.factor_objective import FactorIterate, FactorObjective
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.nonconvex import altmin_complete
from mfbench.algorithms.nonconvex.gauss_newton import GaussNewton
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.measurement import LinearMeasurements, SparseMeasurements
from mfbench.kernels.threads import ThreadPool

WELL_SAMPLED_INSTANCE = draw_planted_instance(rows=120, columns=90, rank=3, rate=0.4)
SMALL_INSTANCE = draw_planted_instance(rows=12, columns=9, rank=2, rate=0.7, noise=0.1)
SENSING_INSTANCE = draw_planted_instance(
    rows=16, columns=12, rank=2, oversampling=4, sampling="gaussian"
)
COMPLETION_SOLVERS = ["altmin-complete", "gradient-descent", "gauss-newton"]


def make_measurements(instance):
    observed = instance.observed
    return SparseMeasurements(ThreadPool(), observed_to_csr(observed, observed.values))


def make_random_iterate(measurements):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(length, 2)) for length in measurements.shape]
    return FactorIterate.from_matrix(LowRank(*factors), measurements)


@pytest.mark.parametrize("start", ["svd", "random"])
@pytest.mark.parametrize("name", COMPLETION_SOLVERS)
def test_solver_completes_planted_matrix(name, start):
    result, metrics = solve_planted_instance(name, WELL_SAMPLED_INSTANCE, rank=3, start=start)
    assert metrics["relative_error"] < 1e-6
    assert metrics["subspace_distance"] < 1e-6
    assert result.warnings == []


@pytest.mark.parametrize("name", ["altmin-sense", "gradient-descent"])
def test_solver_recovers_matrix_from_gaussian_measurements(name):
    _, metrics = solve_planted_instance(name, SENSING_INSTANCE, rank=2)
    assert metrics["relative_error"] < 1e-6


@pytest.mark.parametrize("name", COMPLETION_SOLVERS)
def test_regularized_solver_matches_nuclear_norm_solution(name):
    params = {"epochs": 20_000, "row_penalty": 0.0} if name == "gradient-descent" else {}
    result, _ = solve_planted_instance(
        name, SMALL_INSTANCE, rank=6, reg=1.0, tolerance=1e-9, **params
    )
    convex_result, _ = solve_planted_instance("apg", SMALL_INSTANCE, penalty=1.0, tolerance=1e-9)
    assert_allclose(
        multiply_factors(result.model), multiply_factors(convex_result.model), atol=1e-3
    )


def test_altmin_solution_is_independent_of_ground_truth():
    modified_instance = WELL_SAMPLED_INSTANCE._replace(left=WELL_SAMPLED_INSTANCE.left[::-1])
    result, _ = solve_planted_instance("altmin-complete", WELL_SAMPLED_INSTANCE, rank=3)
    modified_result, _ = solve_planted_instance("altmin-complete", modified_instance, rank=3)
    assert np.array_equal(multiply_factors(result.model), multiply_factors(modified_result.model))


def test_altmin_sample_splitting_uses_each_entry_once_and_converges(monkeypatch):
    instance = draw_planted_instance(rows=400, rank=2, rate=0.9)
    masks = []
    select_entries = altmin_complete.select_entries

    def select_and_record(matrix, mask):
        masks.append(mask)
        return select_entries(matrix, mask)

    monkeypatch.setattr(altmin_complete, "select_entries", select_and_record)
    result, metrics = solve_planted_instance(
        "altmin-complete", instance, rank=2, samples="split", sweeps=4
    )
    assert len(masks) == 9
    assert set(np.sum(masks, axis=0)) == {1}
    assert result.findings["iterations"] == 4
    assert metrics["relative_error"] < 1e-3


@pytest.mark.parametrize(("clip", "expect_zero"), [(None, False), (1.0, True)])
def test_altmin_clipping_zeroes_coherent_row_of_initial_factor(monkeypatch, clip, expect_zero):
    designs = []
    solve_least_squares = altmin_complete.AltMinComplete._solve_least_squares

    def solve_and_record(self, thread_pool, targets, design):
        designs.append(design)
        return solve_least_squares(self, thread_pool, targets, design)

    monkeypatch.setattr(altmin_complete.AltMinComplete, "_solve_least_squares", solve_and_record)
    instance = draw_planted_instance(rows=200, rank=1, rate=0.5, coherence=1.0)
    solve_planted_instance("altmin-complete", instance, rank=1, clip=clip, epochs=1)
    coherent_row = np.abs(instance.left).argmax()
    assert (abs(designs[0][coherent_row, 0]) < 1e-12) == expect_zero


@pytest.mark.parametrize(
    "measurements",
    [
        make_measurements(SMALL_INSTANCE),
        LinearMeasurements(ThreadPool(), *SENSING_INSTANCE.observed),
    ],
    ids=["completion", "sensing"],
)
def test_factor_objective_gradient_matches_finite_differences(measurements):
    objective = FactorObjective(measurements, 0.3, 0.7, [2.0, 3.0], [1.0, 0.8])
    iterate = make_random_iterate(measurements)
    left, right = iterate.matrix
    rng = np.random.default_rng(1)
    left_step = 1e-6 * rng.normal(size=left.shape)
    right_step = 1e-6 * rng.normal(size=right.shape)

    def evaluate_objective(sign):
        matrix = LowRank(left + sign * left_step, right + sign * right_step)
        return objective.compute_value(FactorIterate.from_matrix(matrix, measurements))

    left_gradient, right_gradient = objective.compute_gradient(iterate)
    derivative = np.vdot(left_gradient, left_step) + np.vdot(right_gradient, right_step)
    central_difference = (evaluate_objective(1) - evaluate_objective(-1)) / 2
    assert central_difference == pytest.approx(derivative, rel=1e-5)


def test_gradient_descent_with_large_step_diverges_without_backtracking(run_experiment):
    method = {
        "name": "gradient-descent",
        "params": {"rank": 2, "step": 5},
        "grid": {"backtrack": [False, True]},
    }
    datasets = [{"planted": {"rows": 60, "rank": 2, "rate": 0.5, "repeats": 1}}]
    records = run_experiment(method, datasets=datasets)
    assert [record.status for record in records] == ["diverged", "ok"]
    assert records[1].rmse < 1e-5


def test_gauss_newton_step_matches_dense_least_squares():
    entries = make_measurements(SMALL_INSTANCE)
    rows = SMALL_INSTANCE.observed.pairs.users
    columns = SMALL_INSTANCE.observed.pairs.items
    iterate = make_random_iterate(entries)
    left, right = iterate.matrix
    jacobian = np.c_[
        np.einsum("ni,nk->nik", np.eye(12)[rows], right[columns]).reshape(-1, 24),
        np.einsum("nj,nk->njk", np.eye(9)[columns], left[rows]).reshape(-1, 18),
    ]
    solution = np.linalg.lstsq(jacobian, entries.values + (left @ right.T)[rows, columns])[0]
    new_left, new_right = np.split(solution.reshape(-1, 2), [12])
    expected = left @ new_right.T + (new_left - left) @ right.T
    estimate = GaussNewton(inner_tolerance=1e-10)._compute_step(entries, iterate, 1e-9)
    assert_allclose(estimate.left @ estimate.right.T, expected, atol=1e-5)


def test_gauss_newton_recovers_at_lower_oversampling_than_altmin():
    instance = draw_planted_instance(rows=300, rank=5, condition=10, oversampling=1.6)
    _, newton_metrics = solve_planted_instance("gauss-newton", instance, rank=5, epochs=150)
    _, altmin_metrics = solve_planted_instance("altmin-complete", instance, rank=5, epochs=150)
    assert newton_metrics["relative_error"] < 1e-4
    assert altmin_metrics["relative_error"] > 0.1


def test_run_iterations_preserves_final_iterate_at_epoch_limit():
    def generate_in_place_iterates():
        residuals = np.zeros(3)
        while True:
            residuals += 1
            yield FactorIterate(LowRank.zeros(2, 2), residuals)

    final_iterate = altmin_complete.AltMinComplete(epochs=4)._run_iterations(
        generate_in_place_iterates(), FitContext(np.random.default_rng(0)), LowRankModel
    )
    assert final_iterate.residuals.tolist() == [4, 4, 4]
