"""Estimation of column centres and scales, and removal of extreme outliers."""

from typing import NamedTuple

import numpy as np

from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.measurement import SparseMeasurements
from mfbench.kernels.sparse import select_entries

_COLUMN_SAMPLE_SIZE = 101
EXTREME_OUTLIER_THRESHOLD = 1e3  # in median absolute deviations
# A column with fewer entries has its mean and variance shrunk towards those of all columns.
_MIN_UNPOOLED_COUNT = 20


class ColumnScaling(NamedTuple):
    """The parameters that standardize each column."""

    centres: Matrix
    scales: Matrix
    prior_weights: Matrix
    """Weight of each column's centre as a prior on its mean, in pseudo-observations."""
    is_constant: Mask


def drop_extreme_outliers(entries: SparseMeasurements) -> SparseMeasurements:
    """Return `entries` without those beyond `EXTREME_OUTLIER_THRESHOLD`."""
    is_extreme = _find_extreme_outliers(entries)
    if not is_extreme.any():
        return entries
    return SparseMeasurements(entries.thread_pool, select_entries(entries.csr, ~is_extreme))


def _find_extreme_outliers(entries: SparseMeasurements) -> Mask:
    """Flag values, such as a sentinel of 9999999999, that would dominate every sum of squares."""
    columns = entries.csr.columns
    sample_indices = entries.sample_column_entries(np.random.default_rng(0), _COLUMN_SAMPLE_SIZE)
    sample = entries.values[sample_indices]
    medians = np.median(sample, axis=1)
    deviations = np.sort(np.abs(sample - medians[:, None]), axis=1)
    median_deviations = deviations[:, _COLUMN_SAMPLE_SIZE // 2]
    # If most entries are equal, the scale is their magnitude, or else the median nonzero deviation.
    nonzero_median_indices = ((deviations == 0).sum(axis=1) + _COLUMN_SAMPLE_SIZE - 1) // 2
    nonzero_deviations = deviations[np.arange(len(deviations)), nonzero_median_indices]
    scales = np.where(median_deviations > 0, median_deviations, np.abs(medians))
    fallback_scales = np.where(nonzero_deviations > 0, nonzero_deviations, np.inf)
    scales = np.where(scales > 0, scales, fallback_scales)
    is_pooled = np.diff(entries.csc.indptr) < _MIN_UNPOOLED_COUNT
    scales = np.where(is_pooled, np.maximum(scales, np.median(scales)), scales)
    return np.asarray(
        np.abs(entries.values - medians[columns]) > EXTREME_OUTLIER_THRESHOLD * scales[columns]
    )


def estimate_column_scaling(entries: SparseMeasurements) -> ColumnScaling:
    """Estimate each column's mean and standard deviation.

    A column with few entries is shrunk towards the others, more strongly if they are similar.
    """
    columns = entries.csr.columns
    values = entries.values
    n_columns = entries.shape[1]
    entry_counts = np.bincount(columns, minlength=n_columns).clip(1)
    means = np.bincount(columns, values, n_columns) / entry_counts
    sums_of_squares = np.bincount(columns, np.square(values - means[columns]), n_columns)
    is_pooled = entry_counts < _MIN_UNPOOLED_COUNT
    has_variance = sums_of_squares > entry_counts * np.square(1e-14 * means)
    if not has_variance.any():
        scales = np.where(means != 0, np.abs(means), np.abs(means).max() or 1)
        return ColumnScaling(means, scales, np.zeros(n_columns), ~has_variance)
    dof = (entry_counts - 1.0).clip(1)
    # The term 1 / dof corrects the bias of the logarithm.
    log_variances = np.log(np.where(has_variance, sums_of_squares, 1) / dof) + 1 / dof
    error_variances = np.where(has_variance, 2 / dof + 3 / dof**2, np.inf)
    pooled_log_variances, _ = _shrink_to_mean(log_variances, error_variances)
    variances = np.where(
        has_variance & ~is_pooled, sums_of_squares / entry_counts, np.exp(pooled_log_variances)
    )
    pooled_means, prior_variance = _shrink_to_mean(means, variances / entry_counts)
    prior_weights = np.where(is_pooled, variances / prior_variance, 0).clip(max=_MIN_UNPOOLED_COUNT)
    centres = np.where(is_pooled, pooled_means, means)
    return ColumnScaling(centres, np.sqrt(variances), prior_weights, ~has_variance & ~is_pooled)


def _shrink_to_mean(estimates: Matrix, error_variances: Matrix) -> tuple[Matrix, float]:
    """Return the empirical Bayes shrinkage of `estimates`, and the estimated prior variance."""
    is_finite = np.isfinite(error_variances)
    prior_mean = estimates[is_finite].mean()
    mean_error_variance = error_variances[is_finite].mean()
    prior_variance = max(estimates[is_finite].var() - mean_error_variance, mean_error_variance / 20)
    weights = prior_variance / (prior_variance + error_variances)
    return prior_mean + weights * (estimates - prior_mean), prior_variance
