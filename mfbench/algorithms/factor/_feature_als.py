"""ALS in which each row's prior mean is predicted from its features."""

import numpy as np

from mfbench.algorithms._shared.side_features import AxisMetadata
from mfbench.kernels.factors import Factors, Prior, score_pairs
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool


def run_feature_sweep(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    row_factors: Factors,
    column_factors: Factors,
    prior: Prior,
    exact: bool,
    metadata: AxisMetadata,
) -> float:
    """Update `row_factors` in place, and return the loss of the ridge sweep.

    The factors are regressed on the features in `metadata`, and each row is then solved for its
    deviation from the regression's prediction.
    """
    row_count = len(metadata.rating_counts)
    prior_means = metadata.fit_prior_map(row_factors).predict_factors(row_count, metadata.features)
    row_indices = np.arange(row_count, dtype=np.int32).repeat(metadata.rating_counts)
    bias_free_factors = column_factors._replace(biases=np.zeros_like(column_factors.biases))
    residuals = matrix.values - score_pairs(
        thread_pool, prior_means, bias_free_factors, row_indices, matrix.columns
    )
    for parameters, prior_mean in zip(row_factors, prior_means, strict=True):
        parameters -= prior_mean
    loss = run_ridge_sweep(
        thread_pool, matrix._replace(values=residuals), row_factors, column_factors, prior, exact
    )
    for parameters, prior_mean in zip(row_factors, prior_means, strict=True):
        parameters += prior_mean
    return loss
