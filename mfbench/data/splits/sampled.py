"""Split methods that sample ratings, users or items regardless of time."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from mfbench.data.cold_start import assign_cold_start_groups, sample_cold_start_test_mask
from mfbench.data.ratings import Dataset, Mask, Ratings
from mfbench.data.splits.base import (
    OpenUnitFraction,
    RepeatCount,
    Split,
    Splitter,
    format_percent,
    format_split_ratio,
    sample_random_mask,
)
from mfbench.utils.errors import InputError
from mfbench.utils.settings import derive_rng


class RandomSplitter(Splitter):
    """Uniform random holdout, resampled for each repeat: the protocol of most published results."""

    method = "random"
    test: OpenUnitFraction = 0.1
    """Fraction of the ratings in the test set."""
    repeats: RepeatCount = 5
    """Number of independent splits."""

    def get_n_splits(self, dataset: Dataset) -> int:
        return self.repeats

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        rng = derive_rng(seed, "split", index)
        return sample_random_mask(len(dataset.ratings), self.test, rng)

    def _format_name(self, dataset: Dataset) -> str:
        return f"random {format_split_ratio(self.test)}"


class KFoldSplitter(Splitter):
    """K-fold cross-validation: every rating is in exactly one test set."""

    method = "kfold"
    folds: int = Field(5, ge=2, le=1000)
    """Number of folds."""

    def get_n_splits(self, dataset: Dataset) -> int:
        return self.folds

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        rating_count = len(dataset.ratings)
        if rating_count < self.folds:
            raise InputError(
                f"it has fewer ratings than folds={self.folds}: only {rating_count}. Lower `folds`."
            )
        fold_indices = np.resize(np.arange(self.folds, dtype=np.int16), rating_count)
        derive_rng(seed, "split").shuffle(fold_indices)
        return np.asarray(fold_indices == index)

    def _format_name(self, dataset: Dataset) -> str:
        return f"{self.folds}-fold"


class ColdStartSplitter(Splitter):
    """Holdout of entire users and items, plus a fraction of the remaining (warm) ratings."""

    method = "cold-start"
    users: float = Field(0.1, ge=0, lt=1)
    """Fraction of the users that are held out as new."""
    items: float = Field(0.1, ge=0, lt=1)
    """Fraction of the items that are held out as new."""
    reveal: int = Field(0, ge=0, le=10**6)
    """Number of training ratings of each new user and item, such as 0, 1, 3 or 10. A list in a
    config gives one report column per value."""
    test: float = Field(0.1, ge=0, lt=1)
    """Fraction of the warm ratings that is also in the test set."""
    repeats: RepeatCount = 1
    """Number of independent splits."""

    def get_n_splits(self, dataset: Dataset) -> int:
        return self.repeats

    def _make_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        rng = derive_rng(seed, "split", index)
        groups = assign_cold_start_groups(dataset.ratings, self.users, self.items, rng)
        return replace(super()._make_split(dataset, seed, index), groups=groups)

    def format_validation_set(self) -> str:
        return "a cold-start split of the training set"

    def get_validation_settings(self) -> list[object]:
        return [self.method, self.users, self.items, self.reveal, self.test]

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        groups = assign_cold_start_groups(train, self.users, self.items, rng)
        return sample_cold_start_test_mask(train, groups, self.reveal, self.test, rng)

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        return self.make_validation_mask(dataset.ratings, derive_rng(seed, "split", index))

    def _format_name(self, dataset: Dataset) -> str:
        return (
            f"cold start of {format_percent(self.users)}% of users and "
            f"{format_percent(self.items)}% of items with {self.reveal} revealed, "
            f"and {format_percent(self.test)}% of the warm ratings"
        )
