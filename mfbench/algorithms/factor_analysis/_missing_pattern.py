"""Detection of the pattern of missing entries, and validation masks that imitate it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mfbench.algorithms.factor_analysis._series import compute_horizons, compute_observed_distances
from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix

_MIN_SERIES_LENGTH = 8
_MAX_SAMPLED_SERIES = 200
_MAX_ROUGHNESS = 0.5  # 1 minus the autocorrelation at lag 1
_MIN_SMOOTH_FRACTION = 0.25  # of the series
_MIN_RUN_SCORE = 0.3
_SIGNIFICANT_Z_SCORE = 6
_MAX_CORRELATED_COLUMNS = 500
_MAX_COLUMN_LOSS = 0.15  # the fraction of a column's entries that a fold holds out
_RUN_FOLD_SERIES_FRACTION = 0.2
_MAX_UNMATCHED_FRACTION = 0.2  # of the missing entries


@dataclass(frozen=True)
class MissingPattern:
    """The structure of the missing entries of a dense matrix."""

    is_missing: Mask
    kind: Literal["random", "row patterns", "runs"]
    time_axis: int | None
    """The axis along which the values are smooth, if there is one."""

    @staticmethod
    def from_dense(values: Matrix) -> "MissingPattern":
        is_missing = np.isnan(values)
        roughness = [_compute_roughness(values), _compute_roughness(values.T)]
        smooth_axes = [axis for axis in (0, 1) if roughness[axis] < _MAX_ROUGHNESS]
        run_scores = [_compute_run_score(is_missing), _compute_run_score(is_missing.T)]
        if run_axes := [axis for axis in smooth_axes if run_scores[axis] > _MIN_RUN_SCORE]:
            return MissingPattern(is_missing, "runs", max(run_axes, key=run_scores.__getitem__))
        time_axis = min(smooth_axes, key=roughness.__getitem__, default=None)
        kind: Literal["random", "row patterns"] = "random"
        if not _is_independent(is_missing):
            kind = "row patterns"
        return MissingPattern(is_missing, kind, time_axis)

    def orient(self, array: Matrix) -> Matrix:
        """Transpose `array` if needed, so that each column is a series. It is its own inverse."""
        return array.T if self.time_axis == 1 else array

    def iter_masks(self, rng: np.random.Generator, count: int) -> Iterator[Mask]:
        """Yield `count` masks that resemble the missing entries, and may overlap them."""
        if self.kind == "runs":
            order = rng.permutation(self.orient(self.is_missing).shape[1])
            for index in range(count):
                yield self.orient(self._sample_runs(rng, order, index, count))
        else:
            order = rng.permutation(len(self.is_missing))
            for index in range(count):
                yield self._sample_row_patterns(rng, order, index)

    def compute_weights(self, masks: list[Mask]) -> list[Matrix]:
        """Weight the entries of `masks`, so that each stratum has its share of missing entries."""
        mask_strata = [self._get_strata(mask) for mask in masks]
        missing_counts = np.bincount(self._missing_strata, minlength=self.is_missing.shape[1] + 1)
        held_out_counts = np.bincount(np.concatenate(mask_strata), minlength=len(missing_counts))
        # The pseudo-count keeps a positive weight for a stratum without missing entries.
        weights = (missing_counts + 1e-3) / held_out_counts.clip(1)
        return [weights[strata] for strata in mask_strata]

    def is_imitated_by(self, masks: list[Mask]) -> bool:
        """Return whether `masks` have entries that are comparable to most of the missing ones."""
        if not masks:
            return False
        strata = np.concatenate([self._get_strata(mask) for mask in masks])
        is_unmatched = ~np.isin(self._missing_strata, strata)
        if self.kind == "runs":
            max_horizon = max(self.get_horizons(mask)[mask].max() for mask in masks)
            is_unmatched |= self.get_horizons(self.is_missing)[self.is_missing] > 2 * max_horizon
        return bool(is_unmatched.mean() <= _MAX_UNMATCHED_FRACTION)

    def get_horizons(self, mask: Mask) -> Matrix:
        """Return `compute_horizons` for the matrix from which `mask` is held out."""
        return self.orient(compute_horizons(self.orient(self.is_missing | mask)))

    @cached_property
    def _missing_strata(self) -> Matrix:
        return self._get_strata(self.is_missing)

    def _get_strata(self, mask: Mask) -> Matrix:
        """Return the column of each entry of `mask`, or for runs whether it is extrapolated."""
        if self.kind != "runs":
            return np.nonzero(mask)[1]
        is_extrapolated = _find_edge_runs(self.orient(self.is_missing | mask))
        return np.asarray(self.orient(is_extrapolated)[mask].astype(np.int64))

    def _sample_row_patterns(self, rng: np.random.Generator, order: Matrix, index: int) -> Mask:
        """Copy the patterns of random incomplete rows to the next rows of `order`."""
        patterns = self.is_missing[self.is_missing.any(axis=1)]
        row_fraction = min(_MAX_COLUMN_LOSS / patterns.mean(axis=0).max(), 0.5)
        row_count = math.ceil(row_fraction * len(order))
        rows = order.take(np.arange(row_count) + index * row_count, mode="wrap")
        mask = np.zeros_like(self.is_missing)
        mask[rows] = patterns[rng.integers(len(patterns), size=row_count)]
        return mask

    def _sample_runs(self, rng: np.random.Generator, order: Matrix, index: int, count: int) -> Mask:
        """Return a mask with a series in each column, for fold `index` of `count`."""
        is_missing = self.orient(self.is_missing)
        time_count = len(is_missing)
        interior_runs = is_missing & ~_find_edge_runs(is_missing)
        if self.time_axis == 0:  # columns may differ in kind, so each keeps its own runs
            mask = np.roll(interior_runs, rng.integers(1, time_count), axis=0)
        else:
            mask = rng.permutation(interior_runs, axis=1)
        if interior_runs.mean() > _MAX_COLUMN_LOSS / 2:
            mask[:, order[index % 2 :: 2]] = False
        for direction in 1, -1:
            _add_leading_runs(mask[::direction], is_missing[::direction], rng, order, index, count)
        return mask


def _add_leading_runs(
    mask: Mask, is_missing: Mask, rng: np.random.Generator, order: Matrix, index: int, count: int
) -> None:
    """Copy the leading runs of `is_missing` to the series of fold `index`, in `mask`.

    Series without such a run are preferred, because they cover the same period as the real runs.
    """
    time_count, series_count = is_missing.shape
    lengths = is_missing.argmin(axis=0)
    if not lengths.any():
        return
    real_lengths = lengths[lengths > 0]
    recipients = order[lengths[order] < real_lengths.mean() / 4]
    if len(recipients) < max(series_count / 4, 2):
        recipients = order
    fraction = max(_RUN_FOLD_SERIES_FRACTION, min(1 / count, 1 / 3))
    recipient_count = math.ceil(fraction * len(recipients))
    recipients = recipients.take(np.arange(recipient_count) + index * recipient_count, mode="wrap")
    starts = lengths[recipients]
    # No series becomes shorter than both the shortest real one and half of its own length.
    max_ends = np.maximum(real_lengths.max(), (starts + time_count) // 2)
    ends = np.minimum(starts + rng.choice(real_lengths, recipient_count), max_ends)
    mask[:, recipients] |= np.arange(time_count)[:, None] < ends


def _find_edge_runs(is_missing: Mask) -> Mask:
    """Flag the entries before the first or after the last observed entry of their column."""
    return np.asarray(np.isinf(np.add(*compute_observed_distances(is_missing))))


def _compute_roughness(series: Matrix) -> float:
    """Return a low quantile of the columns' von Neumann ratios, which are about 1 if unordered."""
    if len(series) < _MIN_SERIES_LENGTH:
        return math.inf
    sample = np.ma.masked_invalid(series[:, :: math.ceil(series.shape[1] / _MAX_SAMPLED_SERIES)])
    squared_steps = np.square(sample[1:] - sample[:-1])
    ratios = (squared_steps.mean(axis=0) / (2 * sample.var(axis=0))).compressed()
    if not len(ratios):
        return math.inf
    # The ratio of a short series is noisy, so most of them must be smooth.
    quantile = _MIN_SMOOTH_FRACTION if len(series) >= 100 else 0.5
    return float(np.quantile(ratios, quantile))


def _compute_run_score(is_missing: Mask) -> float:
    """Return about 0 if entries are missing independently down the columns, and 1 for long runs."""
    if len(is_missing) < _MIN_SERIES_LENGTH or not is_missing.any():
        return 0.0
    counts = is_missing.sum(axis=0)
    expected_transitions = 2 * np.sum(counts * (1 - counts / len(is_missing)))
    transitions = np.count_nonzero(is_missing[1:] != is_missing[:-1])
    return float(1 - transitions / expected_transitions)


def _is_independent(is_missing: Mask) -> bool:
    """Test whether all entries are missing independently, with one probability."""
    n_rows, n_columns = is_missing.shape
    rate = is_missing.mean()
    if not rate:
        return True
    for axis, length in enumerate(is_missing.shape):
        counts = is_missing.sum(axis=axis)
        dispersion = counts.var() / (length * rate * (1 - rate))
        if dispersion > 1 + _SIGNIFICANT_Z_SCORE * math.sqrt(2 / len(counts)):
            return False
    if n_columns > _MAX_CORRELATED_COLUMNS:
        return True
    centred = is_missing - rate
    pair_counts = centred.T @ centred
    np.fill_diagonal(pair_counts, 0)
    # The constant allows for the skewness of small counts.
    limit = _SIGNIFICANT_Z_SCORE * (math.sqrt(n_rows) * rate * (1 - rate) + 0.5)
    return bool(np.abs(pair_counts).max() <= limit)
