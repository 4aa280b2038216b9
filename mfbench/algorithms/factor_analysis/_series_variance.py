"""The error variance of imputed series, as a log-linear model of the distance to observed data."""

import numpy as np

from mfbench.algorithms.factor_analysis._missing_pattern import MissingPattern
from mfbench.algorithms.factor_analysis._series import compute_horizons, interpolate_linearly
from mfbench.algorithms.factor_analysis._series_model import compute_step_variances
from mfbench.kernels.low_rank import Matrix

_WINDOW_FRACTION = 0.1  # of a series, on each side of an entry
_MIN_WINDOW = 5
# The intercept and the coefficients of `compute_variance_features` for a random walk.
_PRIOR_COEFFICIENTS = (0.0, 1.0, 1.0, 0.0, 0.0, 0.0)
_PRIOR_PRECISIONS = (0.0, 0.05, 1e6, 0.1, 0.1, 0.1)
_ITERATIONS = 40


def compute_variance_features(
    pattern: MissingPattern, data: Matrix, rows: Matrix, columns: Matrix, row_variances: Matrix
) -> Matrix:
    """Return the features of the missing entries of `data` at `rows` and `columns`.

    They are the logarithms of the horizon, of the local variance of the series' steps, and of three
    ratios to the latter: the variance of the whole series' steps, that of all series' steps, and
    `row_variances`, which the model of the rows predicts.
    """
    series = pattern.orient(data)
    is_missing = np.isnan(series)
    steps = np.diff(series, axis=0)
    series_variances = compute_step_variances(steps)
    window = max(int(_WINDOW_FRACTION * len(series)), _MIN_WINDOW)
    local_variances = (_sum_windows(np.nan_to_num(np.square(steps)), window) + series_variances) / (
        _sum_windows(~np.isnan(steps), window) + 1
    )
    local_variances = interpolate_linearly(np.where(is_missing, np.nan, local_variances))
    index = (columns, rows) if pattern.time_axis == 1 else (rows, columns)
    local_variances = local_variances[index]
    features = [
        compute_horizons(is_missing)[index],
        local_variances,
        series_variances[index[1]] / local_variances,
        np.median(series_variances) / local_variances,
        (row_variances / local_variances).clip(1e-6, 1e6),
    ]
    return np.column_stack([np.ones(len(rows)), *np.log(features)])


def fit_variance_coefficients(features: Matrix, residuals: Matrix, weights: Matrix) -> Matrix:
    """Fit log variance = features @ coefficients to normal `residuals`, by Fisher scoring."""
    prior = np.array(_PRIOR_COEFFICIENTS)
    precision = np.diag(_PRIOR_PRECISIONS)
    weights = weights / weights.sum()
    information = features.T * weights @ features + precision
    squares = np.square(residuals) + 1e-16 * np.exp(features @ prior)  # positive for an exact fit
    coefficients = prior.copy()
    for _ in range(_ITERATIONS):
        ratios = squares / np.exp(features @ coefficients)
        mean_ratio = weights @ ratios
        coefficients[0] += np.log(mean_ratio)
        gradient = features.T @ (weights * (ratios / mean_ratio - 1)) - precision @ (
            coefficients - prior
        )
        step = np.linalg.solve(information, gradient)
        coefficients += step / max(2, np.abs(features @ step).max())
    return coefficients


def _sum_windows(steps: Matrix, window: int) -> Matrix:
    """Sum, for each time point, the `window` steps before it and after it."""
    sums = np.concatenate([np.zeros((1, steps.shape[1])), np.cumsum(steps, axis=0)])
    times = np.arange(len(sums))
    return np.asarray(sums[(times + window).clip(max=len(steps))] - sums[(times - window).clip(0)])
