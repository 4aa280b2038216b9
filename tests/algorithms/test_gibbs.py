"""Tests of each Gibbs step against a closed-form posterior.

Many replicas of one small problem run in parallel, so their final states are independent samples.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._factor_sampler import FactorPriorConfig, FactorSampler
from mfbench.algorithms.bayesian._gibbs_kernels import draw_implicit_factors
from mfbench.algorithms.bayesian._priors import draw_precision, draw_precision_scales
from mfbench.algorithms.bayesian._probit import (
    CutpointProposals,
    build_normal_cdf_table,
    draw_latent_values,
)
from mfbench.kernels.factors import Prior, make_zero_factors
from mfbench.kernels.random import draw_noise, draw_seeds
from mfbench.kernels.ridge import GibbsStep, get_noise_size, run_ridge_sweep
from mfbench.kernels.sparse import make_csr, partition_rows
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool(2)
REPLICA_COUNT = 4096
parametrize_over_relaxation = pytest.mark.parametrize("over_relaxation", [1.0, 1.7])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def to_float32(values):
    return np.ascontiguousarray(values, np.float32)


def replicate_value(value):
    return to_float32([value] * REPLICA_COUNT)


def make_fully_observed_csr(values):
    row_count, column_count = values.shape
    indices = np.tile(np.arange(column_count, dtype=np.int32), row_count)
    row_lengths = np.full(row_count, column_count)
    return make_csr(row_lengths, indices, to_float32(values).ravel().copy(), column_count)


def assert_normal_samples(samples, precision, weighted_mean):
    """Assert that `samples` are normal with this `precision` and `precision @ mean`."""
    mean = np.linalg.solve(precision, weighted_mean)
    whitened_samples = (samples - mean) @ np.linalg.cholesky(precision)
    standard_error = len(samples) ** -0.5
    assert np.abs(whitened_samples.mean(axis=0)).max() < 4.5 * standard_error
    assert_allclose(np.cov(whitened_samples.T), np.eye(len(mean)), atol=6 * standard_error)


@parametrize_over_relaxation
@pytest.mark.parametrize("rank", [3, 20])
def test_ridge_sweep_samples_linear_regression_posterior(rng, rank, over_relaxation):
    ratings = rng.normal(size=30)
    sqrt_precisions = rng.uniform(0.5, 1.5, 30)
    factors = make_zero_factors(REPLICA_COUNT, rank)
    fixed_factors = make_zero_factors(30, rank)
    fixed_factors.vectors[:, :rank] = rng.normal(0, 0.4, (30, rank))
    residuals = make_fully_observed_csr(np.tile(ratings, (REPLICA_COUNT, 1)))
    prior = Prior(np.zeros_like(factors.vectors[0]), replicate_value(3), replicate_value(5))
    for _ in range(40):
        noise = draw_noise(THREAD_POOL, rng, get_noise_size(factors), over_relaxation)
        step = GibbsStep(replicate_value(1.2), to_float32(sqrt_precisions), noise)
        run_ridge_sweep(THREAD_POOL, residuals, factors, fixed_factors, prior, gibbs_step=step)
    design = np.c_[fixed_factors.vectors[:, :rank], np.ones(30)]
    weights = (1.2 * sqrt_precisions) ** 2
    samples = np.c_[factors.vectors[:, :rank], factors.biases]
    precision = design.T * weights @ design + np.diag([3] * rank + [5])
    assert_normal_samples(samples, precision, design.T @ (weights * ratings))
    expected_residuals = ratings - samples @ design.T
    assert_allclose(residuals.values.reshape(REPLICA_COUNT, 30), expected_residuals, atol=1e-4)


@parametrize_over_relaxation
def test_implicit_factors_follow_joint_posterior(rng, over_relaxation):
    is_observed = rng.random((12, 5)) < 0.6
    row_scales, row_precisions = rng.uniform(0.4, 1, (2, 12))
    row_factors = rng.normal(size=12)
    row_indices = np.nonzero(is_observed.T)[1].astype(np.int32)
    by_column = make_csr(is_observed.sum(0), row_indices, to_float32(row_indices), 12)
    deviations = to_float32(np.tile(row_factors[:, None], REPLICA_COUNT))
    implicit_factors = np.zeros((5, REPLICA_COUNT), np.float32)
    for _ in range(40):
        THREAD_POOL.run_kernel(
            draw_implicit_factors,
            by_column,
            to_float32(row_scales),
            to_float32(row_precisions),
            deviations,
            implicit_factors,
            replicate_value(2),
            draw_noise(THREAD_POOL, rng, implicit_factors.size, over_relaxation),
        )
    design = is_observed * row_scales[:, None]
    precision = design.T * row_precisions @ design + 2 * np.eye(5)
    assert_normal_samples(implicit_factors.T, precision, design.T @ (row_precisions * row_factors))
    assert_allclose(deviations, row_factors[:, None] - design @ implicit_factors, atol=1e-4)


@parametrize_over_relaxation
def test_noise_is_independent_normal_with_over_relaxed_variance(rng, over_relaxation):
    expected_std = (2 / over_relaxation - 1) ** 0.5
    samples = draw_noise(THREAD_POOL, rng, 100_001, over_relaxation).samples / expected_std
    assert stats.kstest(samples, "norm").pvalue > 1e-3
    cosines, sines = samples[: 1 << 16].reshape(2, -1)
    assert np.abs(np.triu(np.corrcoef([cosines, sines, cosines**2, sines**2]), 1)).max() < 0.04


@pytest.mark.parametrize("log_prior_ratio", [-50.0, 50.0])
def test_probit_step_adds_likelihood_ratio_and_samples_truncated_normal(rng, log_prior_ratio):
    scores = np.array([0.3, -0.5, 1.4, -1.0])
    level_indices = np.uint8([0, 1, 1, 2])
    current = np.array([-np.inf, -0.4, 0.5, np.inf])
    proposed = np.array([-np.inf, -0.2, 0.9, np.inf])
    residual_matrix = make_fully_observed_csr(np.zeros((REPLICA_COUNT, 4)))
    latent_values = to_float32(np.tile(scores, REPLICA_COUNT))
    proposals = CutpointProposals(
        replicate_value(current), replicate_value(proposed), np.full(REPLICA_COUNT, log_prior_ratio)
    )
    task_bounds = partition_rows(residual_matrix)
    THREAD_POOL.run_kernel(
        draw_latent_values,
        task_bounds,
        draw_seeds(rng, len(task_bounds)),
        residual_matrix,
        replicate_value(1.5),
        np.ones(4, np.float32),
        np.tile(level_indices, REPLICA_COUNT),
        latent_values,
        proposals,
        build_normal_cdf_table(),
    )

    def compute_z_bounds(cutpoints):
        lower_z = 1.5 * (cutpoints[level_indices] - scores)
        upper_z = 1.5 * (cutpoints[level_indices + 1] - scores)
        return lower_z, upper_z

    def compute_log_likelihood(cutpoints):
        return np.log(np.diff(stats.norm.cdf(compute_z_bounds(cutpoints)), axis=0)).sum()

    expected = log_prior_ratio + compute_log_likelihood(proposed) - compute_log_likelihood(current)
    assert_allclose(proposals.log_acceptance_ratios, expected, atol=1e-3)
    residuals = residual_matrix.values.reshape(REPLICA_COUNT, 4)
    accepted_cutpoints = proposed if log_prior_ratio > 0 else current
    cdf_values = stats.truncnorm.cdf(1.5 * residuals, *compute_z_bounds(accepted_cutpoints))
    assert stats.kstest(cdf_values, "uniform").pvalue.min() > 1e-3
    implied_scores = latent_values.reshape(REPLICA_COUNT, 4) - residuals
    assert_allclose(implied_scores, [scores] * REPLICA_COUNT, atol=1e-5)


def test_draw_precision_matches_wishart_mean_and_variance(rng):
    scatter = np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 3]])
    samples = np.array([draw_precision(rng, scatter, 5, full_covariance=True) for _ in range(6000)])
    wishart = stats.wishart(5 + 3, np.linalg.inv(scatter))
    assert_allclose(samples.mean(axis=0), wishart.mean(), atol=0.3)
    assert_allclose(samples.var(axis=0), wishart.var(), rtol=0.1)


def test_precision_scales_follow_gamma_posterior(rng):
    samples = draw_precision_scales(rng, 6, 10, np.full(REPLICA_COUNT, 4.0))
    assert stats.kstest(samples, stats.gamma(6 + 5, scale=1 / (6 + 2)).cdf).pvalue > 1e-3


@parametrize_over_relaxation
def test_factor_sampler_converges_to_posterior_under_true_prior(rng, over_relaxation):
    prior_covariance = np.array([[0.5, 0.3, 0], [0.3, 0.4, 0], [0, 0, 0.2]])
    prior_mean = [0.5, -1, 0.3]
    config = FactorPriorConfig(
        rank=2,
        compute_scatter=lambda row_count: 1.0,
        use_biases=True,
        use_implicit=False,
        full_covariance=True,
        heavy_tails=False,
        over_relaxation=over_relaxation,
    )
    context = FitContext(rng, THREAD_POOL)
    user_sampler = FactorSampler(REPLICA_COUNT, 6, config, context)
    item_sampler = FactorSampler(6, REPLICA_COUNT, config, context)
    item_sampler.values[:, :2] = rng.normal(size=(6, 2))
    design = np.c_[item_sampler.values[:, :2], np.ones(6)]
    ratings = rng.multivariate_normal(prior_mean, prior_covariance, REPLICA_COUNT) @ design.T
    ratings += rng.normal(0, 0.5, ratings.shape)
    residuals = make_fully_observed_csr(ratings - user_sampler.values @ design.T)
    for _ in range(60):
        user_sampler.draw_prior()
        user_sampler.draw_factors(residuals, item_sampler, replicate_value(2), np.ones(6, "f4"))
    prior_precision = np.linalg.inv(prior_covariance)
    precision = 4 * design.T @ design + prior_precision
    means = np.linalg.solve(precision, (4 * ratings @ design + prior_precision @ prior_mean).T).T
    assert_normal_samples(user_sampler.values - means, precision, np.zeros(3))
