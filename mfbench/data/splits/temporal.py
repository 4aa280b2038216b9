"""Split methods that train on the past and test on the future of all users."""

import re
from abc import abstractmethod
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from mfbench.data.ratings import SECONDS_PER_DAY, Dataset, Mask, Ratings, format_timestamp
from mfbench.data.splits.base import (
    OpenUnitFraction,
    RepeatCount,
    Split,
    Splitter,
    compute_test_size,
    format_percent,
    format_split_ratio,
    require_timestamps,
)
from mfbench.utils.errors import InputError


class _ChronologicalSplitter(Splitter):
    """A method whose test set is a period that follows all training ratings."""

    is_seeded = False

    @abstractmethod
    def _get_test_period(self, times: NDArray[np.int64], index: int) -> tuple[int, int]:
        """Return the first timestamp of the test period, and the first timestamp after it."""

    def _get_training_start(self, times: NDArray[np.int64], test_start: int) -> int:
        return int(times.min())

    def _make_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        times = require_timestamps(dataset.ratings)
        start, stop = self._get_test_period(times, index)
        train_mask = (self._get_training_start(times, start) <= times) & (times < start)
        test_mask = (start <= times) & (times < stop)
        return Split(train_mask, test_mask, events=dataset.events).drop_events_from(start)

    def isolate_test_set(self, ratings: Ratings, split: Split) -> Split:
        return split.drop_events_from(int(require_timestamps(ratings)[split.test].min()))

    @property
    def has_temporal_validation(self) -> bool:
        return True

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        times = require_timestamps(train)
        return np.asarray(times >= _find_latest_start(times, self.validation))

    def format_validation_set(self) -> str:
        return f"the latest {format_percent(self.validation)}% of the training set"


class TemporalSplitter(_ChronologicalSplitter):
    """The latest ratings form the test set, including all ratings at the cutoff timestamp."""

    method = "temporal"
    test: OpenUnitFraction = 0.1
    """Fraction of the ratings in the test set."""
    cutoff: str | None = None
    """The start of the test set, instead of `test`: a date such as 2021-03-15, a date with a time
    (UTC unless it has an offset), or Unix seconds."""

    @field_validator("cutoff", mode="before")
    @classmethod
    def _normalize_cutoff(cls, cutoff: Any) -> str | None:
        """Return `cutoff` in ISO format and UTC."""
        if cutoff is None:
            return None
        try:
            if type(cutoff) is int or re.fullmatch(r"-?\d+", str(cutoff)):
                moment = datetime.fromtimestamp(int(cutoff), UTC)
            else:
                moment = datetime.fromisoformat(str(cutoff))
            if moment.tzinfo:
                moment = moment.astimezone(UTC).replace(tzinfo=None)
        except (ValueError, OverflowError, OSError):
            raise ValueError(
                f"expected a date such as 2021-03-15, or Unix seconds; got {cutoff!r}"
            ) from None
        return moment.isoformat(timespec="seconds").removesuffix("T00:00:00")

    @model_validator(mode="after")
    def _validate_single_boundary(self) -> Self:
        _check_test_is_default(self, "cutoff")
        return self

    def _get_test_period(self, times: NDArray[np.int64], index: int) -> tuple[int, int]:
        first_time = int(times.min())
        last_time = int(times.max())
        if self.cutoff:
            start = int(datetime.fromisoformat(self.cutoff).replace(tzinfo=UTC).timestamp())
            if not first_time < start <= last_time:
                raise InputError(
                    f"cutoff={self.cutoff} is outside its timestamps. "
                    f"Choose a `cutoff` {_format_time_range(times)}."
                )
            return start, last_time + 1
        start = _find_latest_start(times, self.test)
        if start == first_time:
            tied_fraction = np.mean(times == first_time)
            subject = "all ratings"
            if tied_fraction < 1:
                subject = f"the first {tied_fraction:.0%} of its ratings"
            raise InputError(
                f"{subject} share one timestamp, so the training set is empty. Use `split: random`."
            )
        return start, last_time + 1

    def _format_name(self, dataset: Dataset) -> str:
        if self.cutoff:
            return f"temporal from {self.cutoff}"
        return f"temporal {format_split_ratio(self.test)}"


class RollingSplitter(_ChronologicalSplitter):
    """Consecutive test periods that end with the data. Each split trains on what precedes it."""

    method = "rolling"
    windows: RepeatCount = 3
    """Number of test periods."""
    test: OpenUnitFraction = 0.1
    """Fraction of the ratings in each test period."""
    days: float | None = Field(None, gt=0, le=10**6)
    """Length of each test period in days, instead of `test`."""
    train_days: float | None = Field(None, gt=0, le=10**6)
    """Train on this many days before each test period. The default is all earlier ratings."""

    @model_validator(mode="after")
    def _validate_window_size(self) -> Self:
        _check_test_is_default(self, "days")
        if not self.days and self.windows * self.test >= 1:
            raise ValueError(
                f"windows={self.windows} times test={self.test:g} must be below 1, so that the "
                "first window has training data"
            )
        return self

    def get_n_splits(self, dataset: Dataset) -> int:
        return self.windows

    def _get_test_period(self, times: NDArray[np.int64], index: int) -> tuple[int, int]:
        # Every window is checked, so that an empty one fails before the first run.
        boundaries = self._compute_boundaries(times)
        counts = np.histogram(times, [min(times.min(), boundaries[0]), *boundaries])[0]
        if not counts.all():
            subject = "the training set of window 1"
            if counts[0]:
                subject = f"window {counts.argmin()} of {self.windows}"
            raise InputError(
                f"{subject} is empty. Its timestamps are {_format_time_range(times)}. "
                "Change `windows`, `test` or `days`."
            )
        return boundaries[index], boundaries[index + 1]

    def _compute_boundaries(self, times: NDArray[np.int64]) -> list[int]:
        """Return the start of each window, followed by the end of the last."""
        end = int(times.max()) + 1
        window_counts = range(self.windows, 0, -1)
        if self.days:
            starts = [end - round(count * self.days * SECONDS_PER_DAY) for count in window_counts]
        else:
            starts = [_find_latest_start(times, count * self.test) for count in window_counts]
        return [*starts, end]

    def _get_training_start(self, times: NDArray[np.int64], test_start: int) -> int:
        if self.train_days:
            return test_start - round(self.train_days * SECONDS_PER_DAY)
        return super()._get_training_start(times, test_start)

    def _format_name(self, dataset: Dataset) -> str:
        size = f"{self.days:g} days" if self.days else f"{format_percent(self.test)}%"
        name = f"{self.windows} rolling windows of {size}"
        return f"{name} after {self.train_days:g} training days" if self.train_days else name


def _check_test_is_default(splitter: TemporalSplitter | RollingSplitter, key: str) -> None:
    """Raise ValueError if both `test` and `key`, which replaces it, are set."""
    if getattr(splitter, key) and splitter.test != type(splitter).model_fields["test"].default:
        raise ValueError(f"specify `test` or `{key}`, not both")


def _format_time_range(times: NDArray[np.int64]) -> str:
    return f"between {format_timestamp(int(times.min()))} and {format_timestamp(int(times.max()))}"


def _find_latest_start(times: NDArray[np.int64], fraction: float) -> int:
    """Return the earliest timestamp among the latest `fraction` of `times`."""
    cutoff_index = len(times) - compute_test_size(len(times), fraction)
    return int(np.partition(times, cutoff_index)[cutoff_index])
