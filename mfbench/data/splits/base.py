"""The train/test split, and the base class of the methods that draw one."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.data.events import EventLog
from mfbench.data.ratings import (
    Dataset,
    Mask,
    Ratings,
)
from mfbench.result_types import EvaluationProtocol
from mfbench.utils.errors import InputError
from mfbench.utils.settings import Settings, derive_rng

OpenUnitFraction = Annotated[float, Field(gt=0, lt=1)]
RepeatCount = Annotated[int, Field(ge=1, le=1000)]


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint training and test masks over the ratings of a dataset."""

    train: Mask
    test: Mask
    negatives: NDArray[np.int32] | None = None
    """`Dataset.negatives`, if they belong to this split."""
    groups: NDArray[np.int8] | None = None
    """For a cold-start split, each rating's index in `COLD_START_GROUPS`."""
    history: Mask | None = None
    """The ratings of held-out users that are folded in after the fit. They are in neither set."""
    events: EventLog | None = None
    """`Dataset.events`, without the events of training pairs that fall in the test period."""

    def get_test_groups(self) -> NDArray[np.int8] | None:
        return None if self.groups is None else self.groups[self.test]

    def compute_digest(self) -> str:
        masks = [mask for mask in (self.train, self.test, self.history) if mask is not None]
        return hashlib.sha256(np.packbits(masks).data).hexdigest()[:16]

    def select_rows(self, row_mask: Mask) -> "Split":
        """Return the split of the ratings in `row_mask`."""
        return Split(
            self.train[row_mask],
            self.test[row_mask],
            groups=None if self.groups is None else self.groups[row_mask],
            history=None if self.history is None else self.history[row_mask],
            events=self.events and self.events.select_pairs(row_mask),
        )

    def drop_events_from(self, start_times: int | NDArray[np.int64]) -> "Split":
        """Drop the repeated events of non-test pairs at or after `start_times`, one per pair."""
        if self.events is None:
            return self
        pair_start_times = np.where(self.test, np.iinfo(np.int64).max, start_times)
        return replace(self, events=self.events.drop_repeats_from(pair_start_times))


class Splitter(Settings):
    """Base class of the split methods."""

    method: ClassVar[str]
    is_seeded: ClassVar[bool] = True
    """Whether the test sets depend on the seed."""
    splits_superset: ClassVar[bool] = True
    """Whether the split is drawn on `Dataset.superset`, so that it is the same for every task."""

    score_on: Literal["test", "validation"] = "test"
    """`validation` discards the test set and scores on a validation set that is held out from the
    training set."""
    validation: OpenUnitFraction = 0.1
    """Fraction of the training set held out for `score_on`, tuning and early stopping."""
    train_fraction: float = Field(1.0, gt=0, le=1)
    """Fraction of the training set to train on. The test set is unchanged, and a smaller fraction
    is a subset of every larger one. A list in a config gives one report column per value."""

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        """Return the test mask of split `index`. Required unless `_make_split` is overridden."""
        raise NotImplementedError

    @abstractmethod
    def _format_name(self, dataset: Dataset) -> str:
        """Name every method-specific setting that determines the splits, except `repeats`."""

    def get_repeat_count(self) -> int | None:
        """Return `repeats`, or None if the method has no such setting."""
        return getattr(self, "repeats", None)

    def _get_test_set_names(self, dataset: Dataset) -> list[str]:
        """Return the names of the predefined test sets that the method uses."""
        return []

    def get_n_splits(self, dataset: Dataset) -> int:
        return 1

    def get_validation_splitter(self, dataset: Dataset) -> "Splitter":
        """Return the splitter whose validation sets best match this splitter's test sets."""
        return self

    def get_validation_notice(self, validation_splitter: "Splitter") -> str:
        """Return the message that reports an inferred `validation_splitter`, or an empty string."""
        return ""

    def format_validation_set(self) -> str:
        """Describe the ratings that `make_validation_mask` selects."""
        return f"a random {format_percent(self.validation)}% of the training set"

    @property
    def has_temporal_validation(self) -> bool:
        return False

    def get_validation_settings(self) -> list[object]:
        """Return every setting that determines the validation set."""
        return [self.method, self.validation]

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        """Return a mask of the ratings in `train` to hold out for validation."""
        return train.symmetrize_mask(self.sample_validation_mask(len(train), rng))

    def sample_validation_mask(self, size: int, rng: np.random.Generator) -> Mask:
        """Select the fraction `validation` of `size` elements uniformly at random."""
        return sample_random_mask(size, self.validation, rng)

    def iter_splits(self, dataset: Dataset, seed: int) -> Iterator[Split]:
        # With no splits, one is still attempted, so that `split` raises the error that says why.
        split_count = self.get_n_splits(dataset) or 1
        return (self.split(dataset, seed, index) for index in range(split_count))

    def split(self, dataset: Dataset, seed: int, index: int) -> Split:
        """Return the split with this `index`, after applying `score_on` and `train_fraction`."""
        if dataset.superset and self.splits_superset:
            superset, row_mask = dataset.superset
            split = self._draw_split(superset, seed, index).select_rows(row_mask)
        else:
            split = self._draw_split(dataset, seed, index)
        if not split.train.any() or not split.test.any():
            purpose = "score on" if split.train.any() else "train on"
            raise InputError(
                f"the {self.method} split leaves no rating to {purpose}. "
                "Change the `split` settings."
            )
        return split

    def _draw_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        ratings = dataset.ratings
        split = self._make_split(dataset, seed, index)
        if self.score_on == "validation" and split.train.any():
            rng = derive_rng(seed, "validation", index)
            splitter = self.get_validation_splitter(dataset)
            test_mask = np.zeros_like(split.test)
            test_mask[split.train] = splitter.make_validation_mask(ratings.select(split.train), rng)
            split = Split(split.train & ~test_mask, test_mask, split.negatives, events=split.events)
            split = splitter.isolate_test_set(ratings, split)
        if self.train_fraction < 1:
            rng = derive_rng(seed, "fraction", index)
            shuffled_indices = rng.permutation(np.flatnonzero(split.train))
            train_size = round(self.train_fraction * len(shuffled_indices))
            split.train[shuffled_indices[train_size:]] = False
            split = replace(split, train=ratings.symmetrize_mask(split.train))
        return split

    def _make_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        """Return the split with this `index`, before `score_on` and `train_fraction` apply."""
        test_mask = dataset.ratings.symmetrize_mask(self._make_test_mask(dataset, seed, index))
        split = Split(~test_mask, test_mask, events=dataset.events)
        return self.isolate_test_set(dataset.ratings, split)

    def isolate_test_set(self, ratings: Ratings, split: Split) -> Split:
        """Return `split` without the training data that this method withholds for its test set.

        That is the events from the test period, or the other rows of a held-out user.
        """
        return split

    def describe_protocol(self, dataset: Dataset, seed: int) -> EvaluationProtocol:
        """Return the description that records store."""
        qualifiers = []
        if self.score_on == "validation":
            qualifiers.append(f"scored on a {format_percent(self.validation)}% validation part")
        if self.train_fraction < 1:
            percentage = format_percent(self.train_fraction)
            qualifiers.append(f"trained on {percentage}% of the training set")
        if self.is_seeded:
            qualifiers.insert(0, f"seed {seed}")
        elif qualifiers:
            qualifiers.append(f"seed {seed}")
        return EvaluationProtocol(
            self._format_name(dataset),
            self.get_repeat_count(),
            tuple(qualifiers),
            tuple(self._get_test_set_names(dataset)),
        )

    def to_config_dict(self) -> dict[str, Any]:
        return {"method": self.method, **self.model_dump()}


def compute_test_size(size: int, fraction: float) -> int:
    """Return `fraction * size` rounded, with at least one test and, if possible, training row."""
    return max(min(round(size * fraction), size - 1), 1)


def sample_random_mask(size: int, fraction: float, rng: np.random.Generator) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[rng.choice(size, compute_test_size(size, fraction), replace=False, shuffle=False)] = True
    return mask


def require_timestamps(ratings: Ratings) -> NDArray[np.int64]:
    if ratings.times is None:
        raise InputError(
            "this split needs a timestamp for every rating. "
            "Add a time column, or use `split: random`."
        )
    return ratings.times


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}"


def format_split_ratio(test_fraction: float) -> str:
    return f"{format_percent(1 - test_fraction)}/{format_percent(test_fraction)}"
