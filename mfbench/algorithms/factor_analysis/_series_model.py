"""A model of smooth series whose steps are correlated in time and across the series.

The steps have a separable covariance: an autoregression in time, times a factor model across the
series. The imputation is the conditional mean, found by conjugate gradients.
"""

import math
from typing import Any

import numpy as np

from mfbench.algorithms.factor_analysis._series import interpolate_linearly
from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix

_MAX_ORDER = 8  # of the autoregression
_MAX_FACTORS = 10
_MIN_EIGENVALUE = 0.05  # of the autocorrelation matrix
_MIN_NOISE_FRACTION = 0.05  # of a series' step variance
_TIME_EFFECT_PRIOR_SCALE = 3  # relative to the estimated standard deviation of its steps
_TOLERANCE = 3e-3
_MAX_ITERATIONS = 50


def impute_series(series: Matrix, has_time_effects: bool, has_factors: bool) -> Matrix:
    """Return the conditional mean of the NaN entries of `series`, whose rows are time points.

    With `has_time_effects`, all series share a component with loading 1. With `has_factors`, they
    share components with estimated loadings.
    """
    steps = np.diff(series, axis=0)
    is_known = ~np.isnan(steps)
    time_effect_std = 0.0
    if has_time_effects:
        weights = is_known / compute_step_variances(steps)
        time_effects = np.nansum(steps * weights, axis=1) / weights.sum(axis=1).clip(1e-300)
        time_effect_std = _TIME_EFFECT_PRIOR_SCALE * math.sqrt(np.square(time_effects).mean())
        steps = steps - time_effects[:, None]
    scales = np.sqrt(compute_step_variances(steps))
    steps = np.nan_to_num(steps / scales)
    loadings = np.zeros((len(scales), 0))
    if has_factors:
        loadings, steps = _extract_factors(steps, is_known)
    noise_variances = (1 - np.square(loadings).sum(axis=1)).clip(_MIN_NOISE_FRACTION)
    loadings = np.c_[loadings, time_effect_std / scales]
    scales *= np.sqrt(noise_variances)
    time_precision = build_time_precision(_estimate_autocorrelations(steps, is_known), len(series))
    whitened_loadings = loadings / np.sqrt(noise_variances)[:, None]
    imputed = solve_conditional_mean(series / scales, time_precision, whitened_loadings)
    return np.asarray(imputed * scales)


def compute_step_variances(steps: Matrix) -> Matrix:
    """Return each column's mean square, ignoring NaN. It is positive even for a constant series."""
    mean_squares = np.nansum(np.square(steps), axis=0) / (~np.isnan(steps)).sum(axis=0).clip(1)
    is_positive = mean_squares > 1e-24 * mean_squares.max()
    typical_value = np.median(mean_squares[is_positive]) if is_positive.any() else 1.0
    return np.where(is_positive, mean_squares, typical_value)


def _extract_factors(steps: Matrix, is_known: Mask) -> tuple[Matrix, Matrix]:
    """Return the loadings of the components above the noise level, and the residual steps."""
    counts = is_known.sum(axis=0).clip(1)
    normalized = steps / np.sqrt(counts)
    if len(steps) >= len(counts):
        eigenvalues, basis = np.linalg.eigh(normalized.T @ normalized)
    else:
        eigenvalues, left = np.linalg.eigh(normalized @ normalized.T)
        basis = normalized.T @ left / np.sqrt(eigenvalues.clip(1e-12))
    noise_edge = (1 + math.sqrt(len(counts) / counts.mean())) ** 2
    indices = np.flatnonzero(eigenvalues > noise_edge)[-_MAX_FACTORS:]
    basis = basis[:, indices]
    residuals = (steps - steps @ basis @ basis.T) * is_known
    return basis * np.sqrt(eigenvalues[indices] - math.sqrt(noise_edge)), residuals


def _estimate_autocorrelations(steps: Matrix, is_known: Mask) -> Matrix:
    """Return the autocorrelations from lag 0, pooled over the series."""
    time_count = len(steps)
    covariances = np.zeros(min(_MAX_ORDER, time_count // 4) + 1)
    for lag in range(len(covariances)):
        pair_count = np.count_nonzero(is_known[lag:] & is_known[: time_count - lag])
        covariances[lag] = np.vdot(steps[lag:], steps[: time_count - lag]) / (pair_count + 10)
    covariances[0] += 1e-12
    return np.asarray(covariances / covariances[0])


def build_time_precision(autocorrelations: Matrix, time_count: int) -> Any:
    """Return the sparse precision of a series whose steps are a stationary autoregression."""
    from scipy import linalg, sparse

    order = len(autocorrelations) - 1
    correlations = linalg.toeplitz(autocorrelations)
    correlations += max(_MIN_EIGENVALUE - linalg.eigvalsh(correlations)[0], 0) * np.eye(order + 1)
    filters = np.linalg.inv(np.linalg.cholesky(correlations))
    # Row t of the whitening matrix has the filter of step t, applied to the series' differences.
    step_indices = np.arange(time_count - 1)
    weights = -np.diff(np.tril(filters), prepend=0, append=0)[step_indices.clip(max=order)]
    columns = (step_indices - order).clip(0)[:, None] + np.arange(order + 2)
    indptr = np.arange(time_count) * (order + 2)
    whitening = sparse.csr_array(
        (weights.ravel(), columns.ravel(), indptr), (time_count - 1, time_count)
    )
    return (whitening.T @ whitening).tocsr()


def solve_conditional_mean(series: Matrix, time_precision: Any, loadings: Matrix) -> Matrix:
    """Impute `series`, whose covariance across the columns is `I + loadings @ loadings.T`."""
    from scipy import linalg
    from scipy.sparse.linalg import LinearOperator, cg

    columns, times = np.nonzero(np.isnan(series.T))
    size = len(times)
    filled = interpolate_linearly(series)
    if not size:
        return filled
    projection = np.linalg.solve(np.eye(loadings.shape[1]) + loadings.T @ loadings, loadings.T)

    def apply_precision(matrix: Matrix) -> Matrix:
        return np.asarray(time_precision @ (matrix - matrix @ loadings @ projection))[
            times, columns
        ]

    def multiply(vector: Matrix) -> Matrix:
        matrix = np.zeros(series.shape)
        matrix[times, columns] = vector
        return apply_precision(matrix)

    # The preconditioner solves for each series alone. It is banded in the order of `times`.
    band_count = min(_MAX_ORDER + 2, size)
    diagonals = np.zeros((_MAX_ORDER + 3, len(series)))
    for lag in range(min(_MAX_ORDER + 2, len(series))):
        diagonals[lag, : len(series) - lag] = time_precision.diagonal(lag)
    bands = np.zeros((band_count, size))
    for offset in range(band_count):
        count = size - offset
        lags = np.where(
            columns[offset:] == columns[:count], times[offset:] - times[:count], len(diagonals)
        )
        bands[offset, :count] = diagonals[lags.clip(max=len(diagonals) - 1), times[:count]]
    cholesky = linalg.cholesky_banded(bands, lower=True, check_finite=False)
    preconditioner = LinearOperator(
        (size, size),
        lambda vector: linalg.cho_solve_banded((cholesky, True), vector, check_finite=False),
        dtype=float,
    )
    operator = LinearOperator((size, size), multiply, dtype=float)
    update, _ = cg(
        operator,
        -apply_precision(filled),
        rtol=_TOLERANCE,
        maxiter=_MAX_ITERATIONS,
        M=preconditioner,
    )
    filled[times, columns] += update
    return filled
