"""Validation masks, model selection, constraints and draws of `auto-complete`."""

from types import SimpleNamespace

import numpy as np
import pytest
from matrix_helpers import add_noise, make_low_rank_matrix, mask_entries
from numpy.testing import assert_array_equal
from scipy import stats

from mfbench.algorithms.base import FitContext, Skipped
from mfbench.algorithms.factor_analysis._missing_pattern import MissingPattern
from mfbench.algorithms.factor_analysis.auto_complete import AutoComplete
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Pairs
from mfbench.kernels.low_rank import compute_rms
from mfbench.kernels.threads import open_thread_pool
from mfbench.tasks.completion.masks import sample_block_mask, sample_trailing_mask


def fit_matrix(matrix, threads=1, draw_count=0, **params):
    """Return the findings, warnings, and the results at the NaN entries of `matrix`."""
    result = SimpleNamespace(findings={}, warnings=[])
    rng = np.random.default_rng(0)
    pairs = Pairs(*np.array(np.nonzero(np.isnan(matrix)), np.int32), None)
    with open_thread_pool(threads) as thread_pool, np.errstate(all="ignore"):
        context = FitContext(
            rng,
            thread_pool,
            record_finding=result.findings.__setitem__,
            warn=result.warnings.append,
        )
        model = AutoComplete(**params).fit(ObservedMatrix.from_dense(matrix), context)
        result.rows = pairs.users
        result.columns = pairs.items
        result.means = model.predict(pairs, thread_pool)
        result.standard_errors = model.predict_standard_errors(pairs, thread_pool)
        draws = [model.draw_imputation(pairs, rng, thread_pool) for _ in range(draw_count)]
        result.draws = np.array(draws)
    return result


def make_panel(time_count=30, series_count=60):
    """Return random walks with a common trend."""
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(time_count, series_count)) + rng.normal(0.7, 1, (time_count, 1))
    return steps.cumsum(axis=0) + rng.normal(0, 5, series_count)


def make_nonlinear_table(row_count=300):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, (row_count, 1))
    return add_noise(np.sin(angles * [1, 1, 2, 2, 3] + [0, 1.6, 0, 1.6, 0]), 0.05)


@pytest.mark.parametrize(("mask_name", "is_transposed"), [("trailing", True), ("blocks", False)])
def test_runs_beat_the_baselines_with_a_calibrated_error(mask_name, is_transposed):
    panel = make_panel()
    rng = np.random.default_rng(0)
    mask = sample_trailing_mask(panel, 0.1, rng)
    if mask_name == "blocks":
        mask = sample_block_mask(panel, 0.15, 6, rng)
    if is_transposed:
        panel, mask = panel.T, mask.T
    matrix = np.where(mask, np.nan, panel)
    result = fit_matrix(matrix, draw_count=10)
    errors = result.means - panel[mask]
    rmse = compute_rms(errors / np.nanstd(matrix, axis=0)[result.columns])
    findings = result.findings
    assert findings["validation"] == "runs"
    assert rmse < findings["interpolation_error"] <= findings["last_value_error"]
    assert 0.5 < findings["held_out_error"] / rmse < 2
    assert 0.8 < np.mean(np.abs(errors) < 1.645 * result.standard_errors) < 0.97
    z_scores = (result.draws - result.means) / result.standard_errors
    assert z_scores.std() == pytest.approx(1, abs=0.15)


def test_error_is_that_of_columns_that_are_missing_together():
    rng = np.random.default_rng(0)
    table = add_noise(rng.normal(size=(200, 2)).repeat(2, axis=1), 0.05)
    matrix = table.copy()
    matrix[rng.random(200) < 0.3, :2] = np.nan
    findings = fit_matrix(matrix).findings
    assert findings["validation"] == "row patterns"
    assert findings["held_out_error"] == pytest.approx(1, abs=0.15)


def test_error_is_unknown_if_no_mask_imitates_the_runs():
    matrix = make_panel(60, 6)
    matrix[8:, 1:] = np.nan
    result = fit_matrix(matrix)
    assert "held_out_error" not in result.findings
    assert "the error is unknown" in " ".join(result.warnings)


@pytest.mark.parametrize("missing_fraction", [0.002, 0.05, 0.6])
@pytest.mark.parametrize("shape", [(30, 40), (500, 8), (12, 300)])
def test_independent_missing_entries_are_classified_as_random(shape, missing_fraction):
    pattern = MissingPattern.from_dense(mask_entries(make_panel(*shape), missing_fraction))
    assert (pattern.kind, pattern.time_axis) == ("random", 0)


def test_forests_fit_a_nonlinear_table_on_any_thread_count():
    table = make_nonlinear_table()
    matrix = mask_entries(table, 0.1)
    result = fit_matrix(matrix, draw_count=1)
    rmse = compute_rms(result.means - table[np.isnan(matrix)]) / table.std()
    assert rmse < 0.6 * result.findings["column_means_error"]
    assert result.findings["held_out_error"] == pytest.approx(rmse, rel=0.3)
    threaded_result = fit_matrix(matrix, threads=2, draw_count=1)
    assert_array_equal(result.means, threaded_result.means)
    assert_array_equal(result.draws, threaded_result.draws)


def test_rare_binary_and_count_columns_keep_their_means_and_valid_values():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(5000, 2))
    binary = rng.random(5000) < stats.logistic.cdf(1.5 * factors[:, 0] - 3.5)
    counts = rng.poisson(np.exp(factors[:, 1] - 1))
    table = np.c_[binary, counts, add_noise(factors.repeat(2, axis=1), 0.5)]
    matrix = mask_entries(table, 0.3)
    result = fit_matrix(matrix, draw_count=4)
    for column, max_value in (0, 1), (1, np.inf):
        expected_mean = np.nanmean(matrix[:, column])
        for values in result.means, result.draws:
            column_values = values[..., result.columns == column]
            assert 0 <= column_values.min() <= column_values.max() <= max_value
            assert column_values.mean() == pytest.approx(expected_mean, rel=0.12)
        assert_array_equal(column_values, column_values.round())


def test_category_is_validated_and_drawn_as_a_whole():
    rng = np.random.default_rng(0)
    indicators = np.eye(3)[rng.integers(3, size=150)]
    indicators[:40] = np.nan
    matrix = rng.permutation(np.c_[indicators, rng.normal(size=(150, 2))])
    result = fit_matrix(matrix, draw_count=3, categories=[[0, 1, 2]])
    assert result.findings["held_out_error"] > 0.9  # the category is independent of the rest
    assert_array_equal(np.sort(result.draws.reshape(-1, 3)), np.tile([0, 0, 1], (120, 1)))


def test_bounds_apply_to_means_and_draws():
    matrix = mask_entries(add_noise(make_low_rank_matrix(40, 4, 1), 0.3), 0.2)
    result = fit_matrix(matrix, draw_count=3, bounds=[(-0.1, 0.2)], model="covariance")
    assert (result.means.min(), result.means.max()) == (-0.1, 0.2)
    assert -0.1 <= result.draws.min() < result.draws.max() <= 0.2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"bounds": [(0.0, 1.0)] * 2}, "one for each of the 3 columns; got 2"),
        ({"categories": [[1, 3]]}, r"distinct integers in \[0, 2\]"),
    ],
)
def test_column_parameters_must_match_the_matrix(params, message):
    with pytest.raises(Skipped, match=message):
        fit_matrix(np.eye(3), **params)


def test_factor_draws_have_the_predicted_standard_errors():
    matrix = mask_entries(add_noise(make_low_rank_matrix(60, 50, 2), 0.2), 0.75)
    result = fit_matrix(matrix, draw_count=8, rank=2)
    z_scores = (result.draws - result.means) / result.standard_errors
    assert z_scores.std() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_pooled_imputations_cover_means_and_regression_coefficients():
    """Synthetic data, missing at random given its first column, pooled by Rubin's rules."""
    rng = np.random.default_rng(0)
    row_count = 200
    expected = [1, 0.5, 1, 0, 0.5, 1.5]  # three coefficients, then three means
    is_covered = []
    for _ in range(100):
        driver = rng.normal(size=row_count)
        continuous = 0.5 * driver + rng.normal(size=row_count)
        binary = rng.random(row_count) < stats.logistic.cdf(driver)
        outcome = 1 + driver + 0.5 * continuous + binary + rng.normal(size=row_count)
        table = np.c_[driver, continuous, binary, outcome]
        table[:, 1:][rng.random((row_count, 3)) < stats.logistic.cdf(driver - 1)[:, None]] = np.nan
        result = fit_matrix(table, draw_count=20)
        estimates = []
        variances = []
        for draw in result.draws:
            table[result.rows, result.columns] = draw
            design = np.c_[table[:, :3], np.ones(row_count)]
            coefficients, residual_sum, *_ = np.linalg.lstsq(design, table[:, 3])
            covariance = np.linalg.inv(design.T @ design) * residual_sum / (row_count - 4)
            estimates.append([*coefficients[:3], *table[:, 1:].mean(axis=0)])
            variances.append([*np.diag(covariance)[:3], *np.square(stats.sem(table[:, 1:]))])
        within = np.mean(variances, axis=0)
        between = (1 + 1 / 20) * np.var(estimates, axis=0, ddof=1)
        margins = stats.t.ppf(0.975, 19 * (1 + within / between) ** 2) * np.sqrt(within + between)
        is_covered.append(np.abs(np.mean(estimates, axis=0) - expected) < margins)
    coverages = np.mean(is_covered, axis=0)
    print("coverage of 95% intervals:", coverages)
    assert coverages.min() >= 0.9
