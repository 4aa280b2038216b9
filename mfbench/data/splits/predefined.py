"""Splits whose test sets come with the data, or from files that the user supplies."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from mfbench.data.ratings import (
    HISTORY_SUBSET,
    USER_TEST_SET_NAME,
    VALIDATION_SUBSET,
    Dataset,
    Mask,
    Ratings,
)
from mfbench.data.splits.base import Split, Splitter
from mfbench.data.splits.per_user import HeldOutUsersSplitter, PerUserSplitter
from mfbench.data.splits.sampled import RandomSplitter
from mfbench.data.splits.temporal import TemporalSplitter
from mfbench.utils.errors import InputError

OfficialTestSetName = Literal["u1", "u2", "u3", "u4", "u5", "ua", "ub", "probe", "test"]


class OfficialSplitter(Splitter):
    """The dataset's predefined test sets, such as u1 of MovieLens 100K or the Netflix probe."""

    method = "official"
    is_seeded = False
    splits_superset = False  # the filters preserve predefined test sets
    sets: list[OfficialTestSetName] | None = Field(None, min_length=1)
    """Names of the test sets. The default is all except ua and ub, which are not cross-validation
    folds like u1 to u5."""
    validation_method: Literal["random", "temporal", "latest-item"] | None = None
    """The validation set: `random` ratings, the latest ratings (`temporal`), or each user's
    `latest-item`. The default follows the pattern of the test set's timestamps, and is logged."""

    def _get_test_set_names(self, dataset: Dataset) -> list[str]:
        default_names = dataset.test_sets.keys() - {"ua", "ub"} or dataset.test_sets
        return sorted(set(self.sets or default_names))

    def get_n_splits(self, dataset: Dataset) -> int:
        return len(self._get_test_set_names(dataset))

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        names = self._get_test_set_names(dataset)
        if not names:
            raise InputError("it has no official split. Choose another split `method`.")
        missing_names = [name for name in names if name not in dataset.test_sets]
        if missing_names:
            raise InputError(
                f"it has no official {missing_names[0]} test set. "
                "Change `sets`, or choose another split `method`."
            )
        test_indices = dataset.test_sets[names[index]]
        unmatched_count = int((test_indices < 0).sum())
        if unmatched_count:
            raise InputError(
                f"{unmatched_count:,} of the {len(test_indices):,} pairs in its {names[index]} "
                "test set are not among its ratings. Use the complete training data."
            )
        test_mask = np.zeros(len(dataset.ratings), np.bool_)
        test_mask[test_indices] = True
        return test_mask

    def _make_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        split = replace(super()._make_split(dataset, seed, index), negatives=dataset.negatives)
        history_mask = dataset.ratings.get_subset_mask(HISTORY_SUBSET)
        if history_mask is None:
            return split
        return replace(split, train=split.train & ~history_mask, history=history_mask)

    def get_validation_splitter(self, dataset: Dataset) -> Splitter:
        ratings = dataset.ratings
        validation_mask = ratings.get_subset_mask(VALIDATION_SUBSET)
        if validation_mask is not None:
            if self.validation_method:
                raise InputError("it has a `validation` file. Remove `validation_method`.")
            mask_digest = Split(~validation_mask, validation_mask).compute_digest()
            return _ValidationFileSplitter(validation=self.validation, mask_digest=mask_digest)
        if self.validation_method == "temporal":
            return TemporalSplitter(validation=self.validation)
        if self.validation_method == "latest-item":
            return PerUserSplitter(test=1, pick="latest")
        if self.validation_method == "random":
            return self
        if ratings.get_subset_mask(HISTORY_SUBSET) is not None:
            return HeldOutUsersSplitter(validation=self.validation)
        return self._infer_validation_splitter(dataset)

    def get_validation_notice(self, validation_splitter: Splitter) -> str:
        if self.validation_method or not validation_splitter.has_temporal_validation:
            return ""
        return (
            "The test set's timestamps follow those of the training set, so the validation set is "
            f"{validation_splitter.format_validation_set()}. To choose another, write "
            "`split: {method: official, validation_method: random}`."
        )

    def _infer_validation_splitter(self, dataset: Dataset) -> Splitter:
        """Return a temporal splitter if the test ratings are the latest, globally or per user."""
        ratings = dataset.ratings
        times = ratings.times
        test_mask = self._make_test_mask(dataset, 0, 0)
        if times is None or test_mask.all() or times.min() == times.max():
            return self
        if times[~test_mask].max() <= times[test_mask].min():
            return TemporalSplitter(validation=self.validation)
        last_train_times = np.full(ratings.n_users, times.min())
        np.maximum.at(last_train_times, ratings.users[~test_mask], times[~test_mask])
        lag_signs = np.sign(times[test_mask] - last_train_times[ratings.users[test_mask]])
        if lag_signs.min() < 0 or not lag_signs.any():
            return self
        distinct_counts = np.unique(np.unique(ratings.users[test_mask], return_counts=True)[1])
        test_size = float(distinct_counts[0]) if len(distinct_counts) == 1 else self.validation
        return PerUserSplitter(test=test_size, pick="latest", validation=self.validation)

    def _format_name(self, dataset: Dataset) -> str:
        return f"official {' '.join(self._get_test_set_names(dataset))}"


class PredefinedSplitter(OfficialSplitter):
    """A test set from a user-supplied file."""

    method = USER_TEST_SET_NAME

    def _format_name(self, dataset: Dataset) -> str:
        return "given test file"


class _ValidationFileSplitter(RandomSplitter):
    """Validates on the rows of a user-supplied validation file."""

    mask_digest: str
    """Identifies those rows among the dataset's ratings."""

    def get_validation_settings(self) -> list[object]:
        return [*super().get_validation_settings(), self.mask_digest]

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        validation_mask = train.get_subset_mask(VALIDATION_SUBSET)
        if validation_mask is None:  # an outer validation has already held out the file's rows
            return super().make_validation_mask(train, rng)
        return validation_mask

    def format_validation_set(self) -> str:
        return "the validation file"
