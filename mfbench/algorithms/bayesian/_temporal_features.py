"""Temporal features: kernel-smoothed residuals that estimate drift in user and item biases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import require_consistent, validate_array
from mfbench.algorithms.bayesian._residual_kernels import sum_time_weighted_residuals
from mfbench.data.ratings import SECONDS_PER_DAY, Mask, Pairs, Ratings, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.lanes import LANES
from mfbench.kernels.sparse import CSRMatrix
from mfbench.serialization.tags import serializable

Timestamps = NDArray[np.int64]

# From ratings that were submitted together, through a session, to long-term drift.
_USER_BANDWIDTHS_SECONDS = np.array(
    [0.5, 120, 3600, SECONDS_PER_DAY, 200 * SECONDS_PER_DAY], np.float32
)
_ITEM_BANDWIDTH_FRACTIONS = (0.02, 0.2)  # fractions of all ratings, in chronological order
_SESSION_TIMEOUT_SECONDS = SECONDS_PER_DAY // 24
_MAX_PERIODS = 32
# Each smoothed mean is shrunk by this many pseudo-observations of a zero residual.
_USER_PSEUDOCOUNT = 5
_ITEM_PSEUDOCOUNT = 20


@serializable("Timeline")
class TemporalFeatures(NamedTuple):
    """The training timestamps and the item trends from which temporal features are computed."""

    timestamps: Timestamps
    """One for each training rating."""
    last_timestamps: Timestamps
    """The latest training timestamp of each user."""
    period_ends: Timestamps
    """The ends of periods with about equal rating counts. The last is the latest timestamp."""
    item_trends: FloatArray
    """Shape (2 * bandwidths, items, periods): alternately the mean residual and the log count."""

    @staticmethod
    def from_residuals(
        train: Ratings, timestamps: Timestamps, residuals: CSRMatrix
    ) -> "TemporalFeatures":
        """Build the features from the `timestamps` and `residuals` of the ratings in `train`."""
        period_count = min(max(len(train), 1 << 22) // train.n_items, _MAX_PERIODS)
        time_sample = np.sort(timestamps[:: len(timestamps) // 100_000 + 1])
        quantile_indices = np.arange(1, period_count) * len(time_sample) // period_count
        period_ends = np.append(time_sample[quantile_indices], timestamps.max())
        bin_count = train.n_items * period_count
        histograms = np.zeros((2, bin_count), np.float32)
        for chunk in make_chunk_slices(len(train), max(bin_count, 1 << 20)):
            bin_indices = train.items[chunk] * np.int64(period_count)
            bin_indices += period_ends.searchsorted(timestamps[chunk])
            histograms += [
                np.bincount(bin_indices, residuals.values[chunk], bin_count),
                np.bincount(bin_indices, None, bin_count),
            ]
        item_trends = []
        period_grid = np.indices((period_count, period_count), np.float32)
        distances = np.abs(period_grid[0] - period_grid[1]) / period_count
        for bandwidth in _ITEM_BANDWIDTH_FRACTIONS:
            kernel_weights = (1 + distances / bandwidth) ** -2
            residual_sums, rating_counts = histograms.reshape(2, -1, period_count) @ kernel_weights
            item_trends.append(residual_sums / (rating_counts + _ITEM_PSEUDOCOUNT))
            item_trends.append(np.log1p(rating_counts / kernel_weights.sum(axis=0)))
        last_timestamps = np.maximum.reduceat(timestamps, residuals.indptr[:-1])
        return TemporalFeatures(timestamps, last_timestamps, period_ends, np.array(item_trends))

    def validate_shapes(self, n_users: int, n_items: int, n_ratings: int) -> None:
        period_count = len(self.period_ends)
        require_consistent(period_count > 0)
        validate_array(self.timestamps, n_ratings, dtype=np.int64)
        validate_array(self.last_timestamps, n_users, dtype=np.int64)
        validate_array(self.period_ends, period_count, dtype=np.int64)
        validate_array(self.item_trends, 2 * len(_ITEM_BANDWIDTH_FRACTIONS), n_items, period_count)

    def is_future(self, users: IndexArray, timestamps: Timestamps) -> Mask:
        """Return whether each timestamp is after its user's last session or all training data."""
        session_ends = self.last_timestamps[users] + _SESSION_TIMEOUT_SECONDS
        return np.asarray(timestamps > np.minimum(session_ends, self.period_ends[-1]))

    def compute_features(
        self, residuals: CSRMatrix, pairs: Pairs, timestamps: Timestamps
    ) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the drift features (from residuals) and the sequence features (from counts).

        A future pair is evaluated at its user's last timestamp, so no trend is extrapolated.
        """
        last_timestamps = self.last_timestamps[pairs.users]
        query_times = np.where(self.is_future(pairs.users, timestamps), last_timestamps, timestamps)
        decay_rates = np.resize(1 / _USER_BANDWIDTHS_SECONDS, LANES)
        lane_sums = sum_time_weighted_residuals(
            residuals, self.timestamps, pairs.users, query_times, decay_rates
        )
        residual_sums, weight_sums = lane_sums.mT[:, : len(_USER_BANDWIDTHS_SECONDS)]
        period_indices = self.period_ends[:-1].searchsorted(timestamps)
        item_trends = self.item_trends[:, pairs.items, period_indices]
        log_inactive_days = np.log1p((timestamps - last_timestamps).clip(0) / SECONDS_PER_DAY)
        drift_features = [*residual_sums / (weight_sums + _USER_PSEUDOCOUNT), *item_trends[::2]]
        sequence_features = [*np.log1p(weight_sums), *item_trends[1::2], log_inactive_days]
        return drift_features, sequence_features
