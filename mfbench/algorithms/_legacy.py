"""Serializable types that only model files of versions 0.1 and 0.2 contain.

No algorithm creates these types. `registry.find_class_by_tag` imports this module to register
their tags, and no other module may depend on it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms._shared.side_features import SelectionBiasModel
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.algorithms.capabilities import Model, PredictionIntervals
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import SECONDS_PER_DAY, Mask, Pairs, Ratings, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

PeriodKeys = NDArray[np.int64]

_MAX_OFFSET_SECONDS = 2**32 - 1  # 136 years; also the bit mask of a key's period
_PAIRS_PER_TASK = 1 << 16
_MIN_RANDOM_WALK_SECONDS = 120
_COVARIATE_NAMES = ("share", "before", "together", "that day")  # stored in `TimeCovariate.name`


def compute_period_keys(
    row_indices: IndexArray, timestamps: NDArray[np.int64], origin: int, period_seconds: int
) -> PeriodKeys:
    """Return keys with the row index in the high 32 bits and the period in the low 32 bits.

    Periods are `period_seconds` long and are counted from the timestamp `origin`.
    """
    keys = np.empty(len(row_indices), np.int64)
    for chunk in make_chunk_slices(len(row_indices)):
        periods = (timestamps[chunk] - origin).clip(0, _MAX_OFFSET_SECONDS) // period_seconds
        keys[chunk] = row_indices[chunk].astype(np.int64) << 32 | periods
    return keys


def search_sorted_keys(
    thread_pool: ThreadPool, keys: PeriodKeys, query_keys: PeriodKeys
) -> IndexArray:
    """Return the left insertion index of each of `query_keys` in the sorted array `keys`."""
    indices = np.empty(len(query_keys), np.int32)

    def search_chunk(chunk: slice) -> None:
        indices[chunk] = keys.searchsorted(query_keys[chunk])

    thread_pool.parallel_for(len(query_keys), _PAIRS_PER_TASK, search_chunk)
    return indices


@serializable("Histories")
@dataclass(frozen=True)
class RatingTimeIndex:
    """The timestamps of each user's training ratings, as sorted keys of one-second periods."""

    keys: PeriodKeys
    origin: int

    def validate_shapes(self) -> None:
        validate_array(self.keys, len(self.keys), dtype=np.int64)

    def compute_covariates(
        self, thread_pool: ThreadPool, users: IndexArray, timestamps: NDArray[np.int64]
    ) -> dict[str, FloatArray]:
        """Return four covariates that count the user's training ratings around each timestamp.

        They are the fraction of earlier ratings, and log1p of the number of earlier ratings, of
        simultaneous ratings and of ratings within half a day. The last two are NaN if there is no
        rating within half a day.
        """
        covariates = np.empty((len(_COVARIATE_NAMES), len(users)), np.float32)

        def count_keys(start_keys: PeriodKeys, stop_keys: PeriodKeys) -> NDArray[np.intp]:
            return self.keys.searchsorted(stop_keys) - self.keys.searchsorted(start_keys)

        def compute_chunk(chunk: slice) -> None:
            keys = compute_period_keys(users[chunk], timestamps[chunk], self.origin, 1)
            user_start = keys & ~_MAX_OFFSET_SECONDS
            user_stop = (keys | _MAX_OFFSET_SECONDS) + 1
            simultaneous_counts = count_keys(keys, keys + 1)
            day_start = np.maximum(keys - SECONDS_PER_DAY // 2, user_start)
            day_counts = count_keys(day_start, keys + SECONDS_PER_DAY // 2)
            earlier_counts = count_keys(user_start, keys) + simultaneous_counts / 2
            earlier_fractions = earlier_counts / np.maximum(count_keys(user_start, user_stop), 1)
            # The activity on a day without training ratings is unknown, not zero.
            activity = np.where(day_counts > 0, np.log1p([simultaneous_counts, day_counts]), np.nan)
            covariates[:, chunk] = earlier_fractions, np.log1p(earlier_counts), *activity

        thread_pool.parallel_for(len(users), _PAIRS_PER_TASK, compute_chunk)
        return dict(zip(_COVARIATE_NAMES, covariates, strict=True))


@serializable("Periods")
@dataclass(frozen=True)
class PeriodIndex:
    """The sorted keys of the periods, `seconds` long, in which each row has training ratings."""

    keys: PeriodKeys
    origin: int
    seconds: int

    @property
    def is_random_walk(self) -> bool:
        return self.seconds >= _MIN_RANDOM_WALK_SECONDS

    def look_up_effects(
        self,
        thread_pool: ThreadPool,
        effects: FloatArray,
        row_indices: IndexArray,
        timestamps: NDArray[np.int64],
    ) -> tuple[FloatArray, Mask]:
        """Return the effect of each query's period, and a mask of the unseen periods.

        The effect of an unseen period is zero. For a random walk it is instead the mean effect of
        the row's previous and next training periods.
        """
        query_keys = compute_period_keys(row_indices, timestamps, self.origin, self.seconds)
        right = search_sorted_keys(thread_pool, self.keys[:-1], query_keys)
        is_unseen = self.keys[right] != query_keys
        if not self.is_random_walk:
            return np.where(is_unseen, 0, effects[right]), is_unseen
        left = np.maximum(right - (self.keys[right] > query_keys), 0)
        left = np.where(self.keys[left] >> 32 == row_indices, left, right)
        right = np.where(self.keys[right] >> 32 == row_indices, right, left)
        return (effects[left] + effects[right]) / 2, is_unseen


@serializable("Slope")
@dataclass(frozen=True)
class TimeCovariate:
    """A covariate of `RatingTimeIndex`, with its training mean and standard deviation."""

    name: str
    mean: float
    spread: float

    def standardize_covariate(self, covariates: dict[str, FloatArray]) -> FloatArray:
        return np.nan_to_num((covariates[self.name] - self.mean) / self.spread)


@serializable("EffectSummary")
@dataclass(frozen=True)
class TimeEffectSummary:
    """The posterior means of a time effect: one per period, or one coefficient per row."""

    form: PeriodIndex | TimeCovariate
    means: FloatArray
    new_variances: FloatArray
    """For each row, the variance that an unseen period adds to a score."""

    def validate_shapes(self, row_count: int) -> None:
        validate_array(self.new_variances, row_count)
        if isinstance(self.form, PeriodIndex):
            validate_array(self.form.keys, len(self.means), dtype=np.int64)
        if isinstance(self.form, TimeCovariate):
            validate_array(self.means, row_count)
        else:
            validate_array(self.means, len(self.means))

    def compute_moments(
        self,
        thread_pool: ThreadPool,
        row_indices: IndexArray,
        pairs: Pairs,
        covariates: dict[str, FloatArray],
    ) -> tuple[FloatArray | float, FloatArray | float]:
        """Return the mean and the variance that the effect adds to the score of each pair."""
        if isinstance(self.form, TimeCovariate):
            if not covariates:
                return 0.0, 0.0
            return self.form.standardize_covariate(covariates) * self.means[row_indices], 0.0
        if pairs.times is None:
            return 0.0, self.new_variances[row_indices]
        means, is_unseen = self.form.look_up_effects(
            thread_pool, self.means, row_indices, pairs.times
        )
        return means, is_unseen * self.new_variances[row_indices]


@serializable("TimedPosterior")
@dataclass(frozen=True)
class TimedPosterior(Model):
    """A bayes-mf model of version 0.2: one posterior with time effects and one without."""

    untimed: Posterior
    timed: Posterior
    horizons: NDArray[np.int64]
    """For each user, the last timestamp at which `timed` is used."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        self.untimed.validate_shapes(n_users, n_items)
        self.timed.validate_shapes(n_users, n_items)
        validate_array(self.horizons, n_users, dtype=np.int64)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        predictions = np.empty(len(pairs))
        for posterior, mask in self._split_pairs(pairs):
            predictions[mask] = posterior.predict(pairs.select_pairs(mask), thread_pool)
        return predictions

    def predict_intervals(
        self, pairs: Pairs, thread_pool: ThreadPool, levels: list[float]
    ) -> list[PredictionIntervals]:
        intervals = np.empty((len(levels), len(PredictionIntervals._fields), len(pairs)))
        for posterior, mask in self._split_pairs(pairs):
            intervals[..., mask] = posterior.predict_intervals(
                pairs.select_pairs(mask), thread_pool, levels
            )
        return [PredictionIntervals(*field_values) for field_values in intervals]

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Posterior:
        return self.untimed.folded(history, thread_pool)

    def extended(self, users: EntityTable, items: EntityTable) -> SelectionBiasModel | None:
        return self.untimed.extended(users, items)

    def _split_pairs(self, pairs: Pairs) -> Iterator[tuple[Posterior, Mask]]:
        """Yield each posterior that predicts any of `pairs`, with the mask of those pairs."""
        is_timed = np.zeros(len(pairs), bool)
        if pairs.times is not None:
            is_timed = pairs.times <= self.horizons[pairs.users]
        for posterior, mask in (self.timed, is_timed), (self.untimed, ~is_timed):
            if mask.any():
                yield posterior, mask
