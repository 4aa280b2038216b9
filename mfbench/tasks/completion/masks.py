"""Patterns of held-out entries for benchmarks on a user's matrix.

Each function takes a dense matrix with NaN at missing entries, and returns a boolean array of the
same shape that is true at about `fraction` of the observed entries. Runs go down the columns.
"""

import math

import numpy as np

from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix

_PREDICTOR_FRACTION = 0.3  # of the columns, which stay observed and determine the mask
_TRAILING_SERIES_FRACTION = 1 / 3
_MAX_TRAILING_FRACTION = 0.9  # of a series


def sample_observed_value_mask(values: Matrix, fraction: float, rng: np.random.Generator) -> Mask:
    """Hold out entries by a logistic model of columns that stay observed (missing at random)."""
    column_count = values.shape[1]
    predictor_fraction = min(_PREDICTOR_FRACTION, (1 - fraction) / 2)
    predictor_count = max(int(predictor_fraction * column_count), 1)
    predictors = rng.permutation(column_count)[:predictor_count]
    coefficients = rng.normal(size=(predictor_count, column_count))
    logits = _standardize_columns(_standardize_columns(values[:, predictors]) @ coefficients)
    logits[:, predictors] = -np.inf
    return _sample_logistic_mask(values, logits, fraction, rng)


def sample_hidden_value_mask(values: Matrix, fraction: float, rng: np.random.Generator) -> Mask:
    """Hold out entries by a logistic model of their own values (missing not at random)."""
    signs = rng.choice([-1, 1], values.shape[1])
    return _sample_logistic_mask(values, _standardize_columns(values) * signs, fraction, rng)


def sample_block_mask(
    values: Matrix, fraction: float, length: int, rng: np.random.Generator
) -> Mask:
    """Hold out runs of `length` entries, at a random phase in each column."""
    row_count, column_count = values.shape
    phases = rng.integers(length, size=column_count)
    block_indices = (np.arange(row_count)[:, None] + phases) // length
    block_keys = rng.random((row_count // length + 2, column_count))
    keys = np.take_along_axis(block_keys, block_indices, axis=0)
    is_observed = ~np.isnan(values)
    return np.asarray(is_observed & (keys <= np.quantile(keys[is_observed], fraction)))


def sample_trailing_mask(values: Matrix, fraction: float, rng: np.random.Generator) -> Mask:
    """Hold out the last entries of a third of the columns, or of more if `fraction` needs them.

    The lengths of the runs are uniform between 0.5 and 1.5 times their mean.
    """
    row_count, column_count = values.shape
    series_fraction = min(max(_TRAILING_SERIES_FRACTION, 2 * fraction), 1)
    series_count = math.ceil(series_fraction * column_count)
    mean_fraction = fraction * column_count / series_count
    run_fractions = (mean_fraction * rng.uniform(0.5, 1.5, series_count)).clip(
        max=_MAX_TRAILING_FRACTION
    )
    lengths = np.zeros(column_count)
    lengths[rng.permutation(column_count)[:series_count]] = np.ceil(run_fractions * row_count)
    return np.asarray(~np.isnan(values) & (np.arange(row_count)[:, None] >= row_count - lengths))


def _sample_logistic_mask(
    values: Matrix, logits: Matrix, fraction: float, rng: np.random.Generator
) -> Mask:
    """Sample with the probabilities sigmoid(logit + c), where c gives the requested `fraction`."""
    keys = logits + rng.logistic(size=logits.shape)
    is_observed = ~np.isnan(values)
    threshold = np.quantile(keys[is_observed], 1 - fraction, method="lower")
    return np.asarray(is_observed & (keys > threshold))


def _standardize_columns(values: Matrix) -> Matrix:
    """Return the z-scores, with zero at missing entries and in constant columns."""
    masked = np.ma.masked_invalid(values)
    return np.asarray(((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0))
