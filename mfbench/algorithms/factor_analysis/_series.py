"""Interpolation within the columns of a dense matrix, in which NaN marks a missing entry."""

import numpy as np

from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix


def compute_observed_distances(is_missing: Mask) -> tuple[Matrix, Matrix]:
    """Return each entry's distance to the previous and to the next observed entry of its column.

    A distance is zero at an observed entry, and infinite if there is no such entry.
    """
    times = np.arange(len(is_missing), dtype=np.float64)[:, None]
    previous_times = np.maximum.accumulate(np.where(is_missing, -np.inf, times))
    next_times = np.minimum.accumulate(np.where(is_missing, np.inf, times)[::-1])[::-1]
    return times - previous_times, next_times - times


def compute_horizons(is_missing: Mask) -> Matrix:
    """Return the variance of a unit random walk at each entry, given the observed entries."""
    previous_distances, next_distances = compute_observed_distances(is_missing)
    with np.errstate(divide="ignore"):
        return np.asarray(1 / (1 / previous_distances + 1 / next_distances))


def interpolate_linearly(series: Matrix) -> Matrix:
    """Interpolate each column linearly, and extend its first and last values to its ends."""
    times = np.arange(len(series))
    filled = series.T.copy()
    for values in filled:
        is_missing = np.isnan(values)
        values[is_missing] = np.interp(times[is_missing], times[~is_missing], values[~is_missing])
    return filled.T


def carry_last_value(series: Matrix) -> Matrix:
    """Carry each column's last observed value forward, and its first one backward."""
    is_observed = ~np.isnan(series)
    times = np.where(is_observed, np.arange(len(series))[:, None], is_observed.argmax(axis=0))
    return np.take_along_axis(series, np.maximum.accumulate(times), axis=0)
