"""Split methods that divide each user's own ratings."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from mfbench.data.ratings import Dataset, Mask, Ratings
from mfbench.data.splits.base import (
    OpenUnitFraction,
    RepeatCount,
    Split,
    Splitter,
    compute_test_size,
    format_percent,
    require_timestamps,
)
from mfbench.utils.errors import InputError
from mfbench.utils.settings import derive_rng


def _validate_fraction_or_count(size: float) -> float:
    if size > 1 and size % 1:
        raise ValueError(f"expected a fraction below 1 or an integer count; got {size}")
    return size


FractionOrCount = Annotated[float, AfterValidator(_validate_fraction_or_count)]


class _WithinUserSplitter(Splitter):
    """A method that tests on some of a user's ratings, and keeps at least one of them."""

    splits_superset = False  # the sizes count only the ratings that the task uses

    pick: Literal["random", "latest"] = "random"
    """Whether a user's test ratings are a `random` sample or the `latest` ones."""
    repeats: RepeatCount = 1
    """Number of independent splits."""

    def get_n_splits(self, dataset: Dataset) -> int:
        return self.repeats

    @property
    def has_temporal_validation(self) -> bool:
        return self.pick == "latest"

    def isolate_test_set(self, ratings: Ratings, split: Split) -> Split:
        if self.pick != "latest" or split.events is None:
            return split
        start_times = np.full(ratings.n_users, np.iinfo(np.int64).max)
        test_times = require_timestamps(ratings)[split.test]
        np.minimum.at(start_times, ratings.users[split.test], test_times)
        return split.drop_events_from(start_times[ratings.users])

    def _pick_ratings(
        self, ratings: Ratings, target_counts: float | NDArray[Any], rng: np.random.Generator
    ) -> Mask:
        """Select `target_counts` ratings of each user, but never all of a user's ratings."""
        counts = ratings.user_counts
        holdout_starts = np.cumsum(counts) - np.minimum(target_counts, counts - 1).astype(np.int64)
        sorted_mask = np.arange(len(ratings)) >= holdout_starts[ratings.users]
        # The last key is the primary one, so the random keys only break ties.
        sort_keys: list[NDArray[Any]] = [rng.random(len(ratings), np.float32)]
        if self.pick == "latest":
            sort_keys.append(require_timestamps(ratings))
        sort_keys.append(ratings.users)
        holdout_mask = np.empty(len(ratings), np.bool_)
        holdout_mask[np.lexsort(sort_keys)] = sorted_mask
        return holdout_mask


class PerUserSplitter(_WithinUserSplitter):
    """Holdout within each user's ratings. Every user keeps at least one training rating."""

    method = "per-user"
    test: FractionOrCount = Field(0.1, gt=0, le=10**6)
    """Test size per user: a fraction of the user's ratings if below 1, and otherwise a count."""

    def get_validation_settings(self) -> list[object]:
        settings = super().get_validation_settings()
        if self.has_temporal_validation:
            settings += [self.pick, self.test]
        return settings

    @property
    def _validation_size(self) -> float:
        return self.test if self.test >= 1 else self.validation

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        if not self.has_temporal_validation:
            return super().make_validation_mask(train, rng)
        return self._make_holdout_mask(train, self._validation_size, rng)

    def format_validation_set(self) -> str:
        if not self.has_temporal_validation:
            return super().format_validation_set()
        return f"the latest {_format_size(self._validation_size)} of each user's training ratings"

    def _make_test_mask(self, dataset: Dataset, seed: int, index: int) -> Mask:
        return self._make_holdout_mask(dataset.ratings, self.test, derive_rng(seed, "split", index))

    def _make_holdout_mask(self, ratings: Ratings, size: float, rng: np.random.Generator) -> Mask:
        """Hold out `size` ratings per user: a fraction if below 1, otherwise a count."""
        target_counts = size if size >= 1 else np.floor(ratings.user_counts * size + 0.5)
        return self._pick_ratings(ratings, target_counts, rng)

    def _format_name(self, dataset: Dataset) -> str:
        return f"{self.pick} {_format_size(self.test)} of each user"


class HeldOutUsersSplitter(_WithinUserSplitter):
    """For ranking: test users are not trained on, and are folded in from part of their history.

    This is the strong generalization protocol of Mult-VAE (Liang et al. 2018).
    """

    method = "held-out-users"
    users: FractionOrCount = Field(0.1, gt=0, le=10**9)
    """The test users: a fraction of the users with two or more ratings if below 1, and otherwise a
    count."""
    history: OpenUnitFraction = 0.8
    """Fraction of each test user's ratings that is folded in, rounded up. The rest, and at least
    one rating, is tested."""
    excluded_users: FractionOrCount = Field(0, ge=0, le=10**9)
    """Further users that are neither trained on nor tested, as a fraction or a count. Papers set
    their validation users aside like this."""

    def get_validation_settings(self) -> list[object]:
        return [*super().get_validation_settings(), self.history, self.pick]

    def make_validation_mask(self, train: Ratings, rng: np.random.Generator) -> Mask:
        users = _shuffle_eligible_users(train, rng)
        return self._pick_test_ratings(
            train, users[: _resolve_size(self.validation, len(users))], rng
        )

    def format_validation_set(self) -> str:
        return f"{format_percent(self.validation)}% of the training users, held out and folded in"

    def _make_split(self, dataset: Dataset, seed: int, index: int) -> Split:
        ratings = dataset.ratings
        rng = derive_rng(seed, "split", index)
        users = _shuffle_eligible_users(ratings, rng)
        test_count = _resolve_size(self.users, len(users))
        held_out_count = test_count + _resolve_size(self.excluded_users, len(users))
        if held_out_count >= len(users):
            raise InputError(
                f"it has {len(users):,} users with two or more ratings, too few to hold out "
                f"{held_out_count:,}. Lower `users` or `excluded_users`."
            )
        test_mask = self._pick_test_ratings(ratings, users[:test_count], rng)
        is_excluded = _make_user_row_mask(ratings, users[test_count:held_out_count])
        split = Split(~(test_mask | is_excluded), test_mask, events=dataset.events)
        return self.isolate_test_set(ratings, split)

    def _pick_test_ratings(
        self, ratings: Ratings, users: NDArray[Any], rng: np.random.Generator
    ) -> Mask:
        row_mask = _make_user_row_mask(ratings, users)
        subset = ratings.select(row_mask)
        # The tolerance keeps 20% of 10 ratings at 2, although 1 - 0.8 is slightly below 0.2.
        test_counts = np.floor((1 - self.history) * subset.user_counts + 1e-9).clip(1)
        test_mask = np.zeros(len(ratings), np.bool_)
        test_mask[row_mask] = self._pick_ratings(subset, test_counts, rng)
        return test_mask

    def isolate_test_set(self, ratings: Ratings, split: Split) -> Split:
        history_mask = split.train & _make_user_row_mask(ratings, ratings.users[split.test])
        split = replace(split, train=split.train & ~history_mask, history=history_mask)
        return super().isolate_test_set(ratings, split)

    def _format_name(self, dataset: Dataset) -> str:
        order = "earliest" if self.pick == "latest" else "random"
        name = (
            f"{_format_size(self.users)} held-out users with "
            f"{order} {format_percent(self.history)}% folded in"
        )
        if self.excluded_users:
            name += f" and {_format_size(self.excluded_users)} excluded users"
        return name


def _shuffle_eligible_users(ratings: Ratings, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return the users that have enough ratings for both a history and a test set."""
    return rng.permutation(np.flatnonzero(ratings.user_counts >= 2))


def _make_user_row_mask(ratings: Ratings, users: NDArray[Any]) -> Mask:
    """Return a mask of the ratings of `users`."""
    return (np.bincount(users, minlength=ratings.n_users) > 0).repeat(ratings.user_counts)


def _resolve_size(size: float, total_count: int) -> int:
    """Convert a fraction of `total_count`, or a count, to a count."""
    return compute_test_size(total_count, size) if 0 < size < 1 else int(size)


def _format_size(size: float) -> str:
    return f"{size:.0f}" if size >= 1 else f"{format_percent(size)}%"
