"""The covariance model of `auto-complete`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mfbench.algorithms.factor_analysis._covariance import CovarianceEstimate
from mfbench.kernels.threads import ThreadPool


def test_conditional_moments_match_schur_complement():
    rng = np.random.default_rng(0)
    covariance = np.cov(rng.normal(size=(40, 90)))
    mean = rng.normal(size=40)
    samples = rng.normal(size=(9, 40))
    missing_fractions = np.linspace(0, 1, 9)[:, None]
    samples[np.random.default_rng(1).random(samples.shape) < missing_fractions] = np.nan
    estimate = CovarianceEstimate(mean, covariance, 9)
    with ThreadPool(2) as thread_pool:
        moments = estimate.compute_conditional_moments(thread_pool, samples)
    expected_sum = np.zeros((40, 40))
    for row, imputed_row, variances, weight in zip(samples, *moments[:3], strict=True):
        missing = np.isnan(row)
        observed = ~missing
        precision = np.linalg.inv(covariance[np.ix_(observed, observed)])
        deviations = (row - mean)[observed]
        coefficients = covariance[np.ix_(missing, observed)] @ precision
        conditional_covariance = (
            covariance[np.ix_(missing, missing)]
            - coefficients @ covariance[np.ix_(observed, missing)]
        )
        expected_sum[np.ix_(missing, missing)] += conditional_covariance
        assert_allclose(imputed_row[missing], mean[missing] + coefficients @ deviations)
        squared_distance = deviations @ precision @ deviations
        assert weight == pytest.approx((12 + observed.sum()) / (12 + squared_distance))
        assert_allclose(variances[missing] * weight, np.diag(conditional_covariance))
    assert_allclose(moments.missing_covariance_sum, expected_sum, atol=1e-10)
