"""The candidate models of `auto-complete`, against independent implementations."""

import numpy as np
import pandas as pd
import pytest
from matrix_helpers import add_noise, make_low_rank_matrix, mask_entries
from numpy.testing import assert_allclose
from scipy import linalg, optimize

from mfbench.algorithms.factor_analysis._blending import compute_blend_weights
from mfbench.algorithms.factor_analysis._covariance import CovarianceEstimate
from mfbench.algorithms.factor_analysis._cross_validation import ValidationErrors
from mfbench.algorithms.factor_analysis._forests import compute_leave_one_out_features
from mfbench.algorithms.factor_analysis._series import carry_last_value, interpolate_linearly
from mfbench.algorithms.factor_analysis._series_model import (
    build_time_precision,
    solve_conditional_mean,
)
from mfbench.algorithms.factor_analysis._trees import GROUP_COUNT, NO_GROUP, Forest
from mfbench.algorithms.factor_analysis._two_way_effects import solve_two_way_effects
from mfbench.kernels.threads import ThreadPool

WALKS = mask_entries(np.random.default_rng(0).normal(size=(14, 5)).cumsum(axis=0), 0.3)


def test_series_baselines_match_pandas():
    frame = pd.DataFrame(WALKS)
    assert_allclose(interpolate_linearly(WALKS), frame.interpolate().bfill())
    assert_allclose(carry_last_value(WALKS), frame.ffill().bfill())


def test_series_model_matches_dense_conditional_mean():
    loadings = np.random.default_rng(0).normal(size=(5, 2))
    differences = np.diff(np.eye(14), axis=0)
    step_covariance = linalg.toeplitz(0.6 ** np.arange(13))
    time_precision = differences.T @ np.linalg.inv(step_covariance) @ differences
    precision = np.kron(time_precision, np.linalg.inv(np.eye(5) + loadings @ loadings.T))
    missing = np.isnan(WALKS).ravel()
    expected = -np.linalg.solve(
        precision[np.ix_(missing, missing)],
        precision[np.ix_(missing, ~missing)] @ WALKS.ravel()[~missing],
    )
    imputed = solve_conditional_mean(WALKS, build_time_precision(0.6 ** np.arange(3), 14), loadings)
    assert_allclose(imputed.ravel()[missing], expected, atol=0.02)


def test_two_way_effects_satisfy_optimality_conditions():
    data = mask_entries(add_noise(make_low_rank_matrix(20, 15, 2), 0.3) + np.arange(15), 0.2)
    penalty = 2.0
    estimate = solve_two_way_effects(data, np.nan_to_num(data), penalty, tolerance=1e-7)
    residuals = np.nan_to_num(data - estimate)
    interactions = estimate - estimate.mean(0) - estimate.mean(1)[:, None] + estimate.mean()
    assert_allclose(np.r_[residuals.sum(0), residuals.sum(1)], 0, atol=1e-3)
    assert np.linalg.norm(residuals, 2) == pytest.approx(penalty, rel=1e-3)
    nuclear_norm = np.linalg.norm(interactions, "nuc")
    assert np.vdot(residuals, interactions) == pytest.approx(penalty * nuclear_norm, rel=1e-3)


def test_leave_one_out_features_match_imputation_without_the_entry():
    rng = np.random.default_rng(0)
    estimate = CovarianceEstimate(rng.normal(size=5), np.cov(rng.normal(size=(5, 12))), 14)
    feature_columns = (np.arange(5)[:, None] + np.arange(3)) % 5
    thread_pool = ThreadPool()
    features, variances = compute_leave_one_out_features(
        thread_pool, estimate, WALKS, feature_columns
    )
    for column in range(5):
        masked = np.where(np.arange(5) == column, np.nan, WALKS)
        moments = estimate.compute_conditional_moments(thread_pool, masked)
        assert_allclose(features[column], moments.imputed[:, feature_columns[column]], atol=1e-5)
        is_observed = ~np.isnan(WALKS[:, column])
        assert_allclose(variances[is_observed, column], moments.variances[is_observed, column])


def test_forest_learns_an_interaction_and_omits_each_group():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (800, 3)).astype(np.float32)
    groups = np.arange(800) % GROUP_COUNT
    signal = np.sign(features[:, 0] * features[:, 1])
    forest = Forest.from_samples(features, signal, groups, 24, seed=1)
    assert np.corrcoef(forest.predict(features, groups), signal)[0, 1] > 0.85
    noise = rng.normal(size=800)
    forest = Forest.from_samples(features, noise, groups, 24, seed=1)
    assert abs(np.corrcoef(forest.predict(features, groups), noise)[0, 1]) < 0.12
    assert np.corrcoef(forest.predict(features, np.full(800, NO_GROUP)), noise)[0, 1] > 0.5


def test_blend_weights_are_near_the_constrained_optimum():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(3, 500)) * [[1], [1.5], [1]]
    residuals[2] += 2 * residuals[0]
    ones = np.ones(500)
    weights = compute_blend_weights([ValidationErrors(row, ones, ones) for row in residuals])
    expected, _ = optimize.nnls(np.c_[residuals, np.full(3, 1e4)].T, np.r_[np.zeros(500), 1e4])
    assert_allclose(weights, expected, atol=0.02)
    assert weights[2] == 0
