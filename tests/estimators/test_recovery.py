"""Accuracy of the automatic solvers of `complete` and `decompose` against a ground truth."""

import warnings

import numpy as np
import pytest
from matrix_helpers import (
    BLOCK_DIAGONAL,
    RANK_2_MATRIX,
    add_noise,
    compute_relative_error,
    make_low_rank_matrix,
    mask_entries,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from mfbench import complete, decompose

pytestmark = pytest.mark.filterwarnings("ignore::mfbench.MatrixWarning")


def subsample_entries(matrix, rank, oversampling=5):
    """Keep `oversampling` entries per degree of freedom, and over 2 * rank per row and column."""
    rng = np.random.default_rng(3)
    sampling_rate = oversampling * rank * (sum(matrix.shape) - rank) / matrix.size
    is_observed = rng.random(matrix.shape) < sampling_rate
    for axis_mask in *is_observed, *is_observed.T:
        extra_indices = rng.choice(len(axis_mask), 2 * rank + 1, replace=False)
        axis_mask[extra_indices] |= axis_mask.sum() <= 2 * rank
    return np.where(is_observed, matrix, np.nan)


@pytest.mark.parametrize("outlier", [None, 1e11])
@pytest.mark.parametrize(
    ("ground_truth", "rank"),
    [
        (make_low_rank_matrix(500, 10, 3), 3),
        (make_low_rank_matrix(10, 500, 3), 3),
        (make_low_rank_matrix(60, 60, 20), 20),
        (make_low_rank_matrix(200, 100, 3), 3),
        (BLOCK_DIAGONAL, 5),
        (np.ones((5, 10)), 1),
    ],
)
def test_decompose_recovers_fully_observed_low_rank_matrix(ground_truth, rank, outlier):
    matrix = ground_truth.copy()
    if outlier:
        matrix[2, 5] = outlier
    decomposition = decompose(matrix)
    assert compute_relative_error(decomposition.low_rank, ground_truth) < 1e-3
    assert decomposition.summary["rank"] == rank
    assert decomposition.summary["outliers"] == (1 if outlier else 0)


@pytest.mark.parametrize("outlier", [0, 1e11])
@pytest.mark.parametrize(
    ("ground_truth", "rank"),
    [
        (make_low_rank_matrix(400, 10, 1), 1),
        (make_low_rank_matrix(12, 300, 1), 1),
        (make_low_rank_matrix(300, 200, 5), 5),
        (BLOCK_DIAGONAL, 5),
    ],
)
def test_solvers_recover_matrix_at_fivefold_oversampling(ground_truth, rank, outlier):
    matrix = subsample_entries(ground_truth, rank)
    is_missing = np.isnan(matrix)
    densest_row = (~is_missing).sum(axis=1).argmax()
    matrix[densest_row, np.flatnonzero(~is_missing[densest_row])[0]] += outlier
    completion = complete(matrix, details=True)
    assert compute_relative_error(completion.filled[is_missing], ground_truth[is_missing]) < 1e-3
    assert_array_equal(completion.filled[~is_missing], matrix[~is_missing])
    assert completion.summary["rank"] == rank
    assert compute_relative_error(decompose(matrix).low_rank, ground_truth) < 1e-3


@pytest.mark.parametrize(
    ("rank", "ground_truth"), [(2, BLOCK_DIAGONAL[:40, :40]), (1, np.ones((5, 10)))]
)
def test_decompose_with_rank_separates_small_outlier_from_blocks(rank, ground_truth):
    matrix = ground_truth.copy()
    matrix[2, 5] += 1
    decomposition = decompose(matrix, rank=rank)
    assert_allclose(decomposition.low_rank, ground_truth, atol=1e-6)
    assert_allclose(decomposition.sparse, matrix - ground_truth, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "rank", "noise_std"), [((200, 100), 1, 0.1), ((150, 150), 8, 0.3)]
)
def test_decompose_matches_oracle_rank_solver_on_noisy_data(shape, rank, noise_std):
    ground_truth = make_low_rank_matrix(*shape, rank)
    matrix = add_noise(ground_truth, noise_std, 0.05)
    decomposition = decompose(matrix)
    oracle = decompose(matrix, rank=rank, solver="altproj")
    oracle_error = compute_relative_error(oracle.low_rank, ground_truth)
    assert compute_relative_error(decomposition.low_rank, ground_truth) < 1.2 * oracle_error
    assert decomposition.summary["rank"] == rank
    assert decomposition.summary["noise"] == pytest.approx(noise_std, 0.1)
    assert np.std(decomposition.noise) == pytest.approx(noise_std, 0.15)
    assert np.mean(decomposition.sparse != 0) == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("outlier_fraction", [0, 0.03])
def test_complete_matches_oracle_rank_solver_on_noisy_data(outlier_fraction):
    ground_truth = make_low_rank_matrix(300, 80, 4)
    matrix = mask_entries(add_noise(ground_truth, 0.2), 0.5)
    is_missing = np.isnan(matrix)
    completion = complete(add_noise(matrix, 0, outlier_fraction, seed=5), details=True)
    oracle = complete(matrix, solver="altmin-complete", rank=4, reg=0.1)
    expected = ground_truth[is_missing]
    oracle_error = compute_relative_error(oracle[is_missing], expected)
    assert compute_relative_error(completion.filled[is_missing], expected) < 1.2 * oracle_error
    assert completion.summary["rank"] == 4
    assert completion.summary["noise"] == pytest.approx(0.2, 0.1)


@pytest.mark.parametrize("load_dataset", [datasets.load_wine, datasets.load_diabetes])
def test_complete_outperforms_iterative_imputer_with_calibrated_intervals(load_dataset):
    ground_truth = load_dataset().data
    means = ground_truth.mean(0)
    stds = ground_truth.std(0)
    errors = []
    baseline_errors = []
    coverage_indicators = []
    for seed in range(3):
        matrix = mask_entries(ground_truth, 0.2, seed)
        completion = complete(matrix, details=True)
        with warnings.catch_warnings(action="ignore"):
            baseline = IterativeImputer().fit_transform((matrix - means) / stds) * stds + means
        errors.append(np.linalg.norm((completion.filled - ground_truth) / stds))
        baseline_errors.append(np.linalg.norm((baseline - ground_truth) / stds))
        is_covered = np.abs(completion.filled - ground_truth) <= 1.645 * completion.standard_errors
        coverage_indicators.extend(is_covered[np.isnan(matrix)])
        summary = completion.summary
        assert summary["held_out_error"] < 0.85 * summary["column_means_error"]
    assert np.mean(errors) < np.mean(baseline_errors)
    assert 0.87 <= np.mean(coverage_indicators) <= 0.93


@pytest.mark.parametrize(
    "scale", [1e-30, 1e30, np.logspace(-6, 6, 12)], ids=["small", "large", "per column"]
)
def test_solvers_are_scale_equivariant(scale):
    matrix = add_noise(RANK_2_MATRIX, 0.2, 0.02) + np.arange(12) * 100
    incomplete_matrix = mask_entries(matrix, 0.2)
    expected = complete(incomplete_matrix)
    assert np.isfinite(expected).all()
    assert_allclose(complete(incomplete_matrix * scale) / scale, expected, atol=1e-5)
    expected = decompose(matrix).low_rank
    assert np.isfinite(expected).all()
    assert_allclose(decompose(matrix * scale).low_rank / scale, expected, atol=1e-5)


def make_scaled_problem(shape, rank, log_scale, offset_std, outlier, missing_fraction):
    """Return a matrix with one outlier, its unscaled ground truth, and its column scales."""
    seed = (*shape, rank)
    rng = np.random.default_rng(seed)
    column_scales = 10 ** (log_scale + rng.uniform(-2, 2, shape[1]))
    ground_truth = make_low_rank_matrix(*shape, rank, seed) + offset_std * rng.normal(size=shape[1])
    matrix = mask_entries(ground_truth, missing_fraction)
    matrix[3, 4] = ground_truth[3, 4] + outlier
    return matrix * column_scales, ground_truth, column_scales


def compute_rmse(errors):
    assert errors.size > 0
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("outlier", [0, 3, 1e3, 1e11])
@pytest.mark.parametrize(
    ("shape", "rank", "log_scale", "offset_std"),
    [((40, 60), 3, 12, 1e4), ((120, 20), 2, 0, 1), ((60, 30), 1, -12, 0)],
)
def test_solvers_recover_well_sampled_matrix_at_any_scale(
    shape, rank, log_scale, offset_std, outlier
):
    matrix, ground_truth, scales = make_scaled_problem(
        shape, rank, log_scale, offset_std, outlier, missing_fraction=0.2
    )
    # `complete` ignores only extreme outliers, and fits a moderate one as noise.
    tolerance = 1e-2 if outlier == 3 else 1e-3
    assert compute_rmse((complete(matrix) / scales - ground_truth)[np.isnan(matrix)]) < tolerance
    assert compute_rmse(decompose(matrix).low_rank / scales - ground_truth) < 1e-3


@pytest.mark.parametrize(("shape", "rank"), [((10, 10), 1), ((40, 60), 3)])
def test_solvers_warn_about_undersampled_matrix(shape, rank):
    matrix, _, _ = make_scaled_problem(shape, rank, 0, 1, outlier=0, missing_fraction=0.9)
    for result in complete(matrix, details=True), decompose(matrix):
        messages = " ".join(result.summary["warnings"])
        assert "underdetermined" in messages or "unidentifiable" in messages


@pytest.mark.parametrize("missing_fraction", [0.2, 0.0])
def test_decompose_bounds_its_error_or_names_failed_column_on_small_matrix(missing_fraction):
    matrix, ground_truth, scales = make_scaled_problem((10, 10), 1, -12, 0, 3, missing_fraction)
    decomposition = decompose(matrix)
    rmse = compute_rmse(decomposition.low_rank / scales - ground_truth)
    is_accurate = rmse < max(1e-3, 5 * decomposition.summary["relative_noise"])
    assert is_accurate or "component in column 5" in " ".join(decomposition.summary["warnings"])


def test_complete_reports_held_out_error_that_bounds_error_on_small_matrix():
    matrix, ground_truth, scales = make_scaled_problem((10, 10), 1, -12, 0, 3, 0.2)
    completion = complete(matrix, details=True)
    rmse = compute_rmse((completion.filled / scales - ground_truth)[np.isnan(matrix)])
    assert rmse < 5 * completion.summary["held_out_error"]
