"""Conjugate sampling of hyperparameters: precision matrices, means and precision scales."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.products import transposed_matmul
from mfbench.kernels.threads import ThreadPool

_MEAN_PSEUDOCOUNT = 2.0  # the weight, in rows, of the zero-centred prior on the mean


def draw_precision(
    rng: np.random.Generator, scatter: Matrix, sample_count: int, full_covariance: bool
) -> Matrix:
    """Sample a precision matrix from its Wishart posterior, by the Bartlett decomposition.

    `scatter` includes the prior's inverse scale matrix. The prior's degrees of freedom equal the
    dimension. Without `full_covariance`, each diagonal entry is a one-dimensional problem.
    """
    dimension = len(scatter)
    if not full_covariance:
        return np.diag(rng.chisquare(sample_count + 1, dimension) / np.diag(scatter))
    bartlett_factor = np.tril(rng.standard_normal((dimension, dimension)), -1)
    degrees_of_freedom = sample_count + dimension - np.arange(dimension)
    bartlett_factor += np.diag(np.sqrt(rng.chisquare(degrees_of_freedom)))
    precision_factor = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett_factor)
    return np.asarray(precision_factor @ precision_factor.T)


def compute_scatter_and_mean(
    thread_pool: ThreadPool, samples: FloatArray, weights: FloatArray
) -> tuple[Matrix, Matrix, float]:
    """Return the Normal-Wishart statistics of weighted `samples`: scatter, mean, total weight."""
    weighted_samples = samples * weights[:, None]
    total_weight = _MEAN_PSEUDOCOUNT + float(weights.sum(dtype=np.float64))
    mean = weighted_samples.sum(axis=0, dtype=np.float64) / total_weight
    gram = transposed_matmul(thread_pool, weighted_samples, samples)
    return gram - total_weight * np.outer(mean, mean), mean, total_weight


def draw_mean(rng: np.random.Generator, mean: Matrix, precision: Matrix) -> Matrix:
    """Sample from the multivariate normal distribution with this `mean` and `precision`."""
    cholesky_factor = np.linalg.cholesky(precision).T
    return np.asarray(mean + np.linalg.solve(cholesky_factor, rng.standard_normal(len(mean))))


def draw_precision_scales(
    rng: np.random.Generator,
    prior_shape: float,
    sample_counts: NDArray[Any] | int,
    squared_sums: NDArray[Any],
) -> FloatArray:
    """Sample each row's multiplier of a shared precision, under a gamma prior with mean 1.

    Row r has `sample_counts[r]` normal variates. `squared_sums[r]` is their sum of squares times
    the shared precision.
    """
    gamma_samples = rng.standard_gamma(prior_shape + sample_counts / 2, len(squared_sums))
    return np.asarray(gamma_samples / (prior_shape + squared_sums / 2), np.float32)
