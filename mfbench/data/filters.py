"""Dataset filters that apply before splitting: a sample of users, a threshold and k-cores."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Dataset, Mask, Ratings, build_index_map, split_ratings
from mfbench.utils.errors import InputError
from mfbench.utils.settings import derive_rng


@dataclass(frozen=True)
class DatasetFilter:
    """The filter settings of a dataset entry, which `RatingsSource` describes."""

    threshold: float | None = None
    user_core: int | None = None
    item_core: int | None = None
    user_fraction: float = 1.0
    user_seed: int = 0

    def apply(self, dataset: Dataset, drop_nonpositive: bool = False) -> Dataset:
        """Sample the users, keep the values of at least `threshold`, and then take the cores.

        If `drop_nonpositive` is set and `threshold` is None, values of zero or less are dropped,
        because they do not indicate interest. This does not apply if no value is positive.
        """
        ratings = dataset.ratings
        candidate_mask = self._sample_users(ratings)
        if self.threshold is not None:
            if dataset.value_kind == "none":
                raise InputError(
                    f"it has no ratings or counts to compare with threshold={self.threshold:g}. "
                    "Remove `threshold`."
                )
            candidate_mask &= ratings.values >= np.float32(self.threshold)
        retained_mask = self._prune_to_cores(ratings, candidate_mask)
        if self.threshold is not None or not (drop_nonpositive and has_mixed_signs(ratings)):
            return self._subset_dataset(dataset, retained_mask)
        positive_mask = self._prune_to_cores(ratings, retained_mask & (ratings.values > 0))
        filtered = self._subset_dataset(dataset, positive_mask, is_positive_only=True)
        unfiltered = self._subset_dataset(dataset, retained_mask)
        superset = Dataset(unfiltered.ratings, [], [], events=unfiltered.events)
        return replace(filtered, superset=(superset, positive_mask[retained_mask]))

    def _sample_users(self, ratings: Ratings) -> Mask:
        """Return a mask of the ratings of `user_fraction` of the users."""
        if self.user_fraction == 1:
            return np.ones(len(ratings), np.bool_)
        sample_size = max(round(self.user_fraction * ratings.n_users), 1)
        user_ranks = derive_rng(self.user_seed, "users").permutation(ratings.n_users)
        return (user_ranks < sample_size).repeat(ratings.user_counts)

    def _prune_to_cores(self, ratings: Ratings, candidate_mask: Mask) -> Mask:
        """Return the largest subset of the candidates where all users and items reach their core.

        Dropping a user can take an item below its core, and vice versa, so pruning iterates to a
        fixed point.
        """
        if not (self.user_core or self.item_core):
            return candidate_mask
        row_indices = np.flatnonzero(candidate_mask)
        while True:
            is_retained = _has_min_count(ratings.users[row_indices], self.user_core or 1)
            is_retained &= _has_min_count(ratings.items[row_indices], self.item_core or 1)
            if is_retained.all():
                return np.bincount(row_indices, minlength=len(ratings)) > 0
            row_indices = row_indices[is_retained]

    def _format_labels(self, is_positive_only: bool) -> list[str]:
        labels = []
        if self.user_fraction < 1:
            seed_suffix = f" by seed {self.user_seed}" if self.user_seed else ""
            labels.append(f"{100 * self.user_fraction:.10g}% of the users{seed_suffix}")
        if self.threshold is not None:
            labels.append(f"values from {self.threshold:g}")
        if is_positive_only:
            labels.append("values above 0")
        if self.user_core and self.user_core == self.item_core:
            return [*labels, f"{self.user_core}-core"]
        cores = {"user": self.user_core, "item": self.item_core}
        return labels + [f"{axis} {core}-core" for axis, core in cores.items() if core]

    def _subset_dataset(
        self, dataset: Dataset, retained_mask: Mask, is_positive_only: bool = False
    ) -> Dataset:
        """Return the retained ratings as a dataset with reindexed ids and test sets."""
        labels = self._format_labels(is_positive_only)
        if not retained_mask.any():
            raise InputError(
                f"no ratings remain after filtering ({' and '.join(labels)}). "
                "Lower `threshold` or `core`."
            )
        if retained_mask.all():
            return dataset
        index_map = build_index_map(retained_mask)
        test_sets = {}
        for name, indices in dataset.test_sets.items():
            is_unmatched = indices < 0  # -1 marks a pair without a rating, and is preserved
            new_indices = np.where(is_unmatched, indices, index_map[indices])
            test_sets[name] = new_indices[is_unmatched | retained_mask[indices]]
        del index_map
        ratings, _ = split_ratings(dataset.ratings, retained_mask, np.zeros_like(retained_mask))
        note = f"kept {len(ratings):,} of {len(retained_mask):,} rows: {', '.join(labels)}"
        filters = {
            name: value for name, value in vars(self).items() if value != getattr(type(self), name)
        }
        if is_positive_only:
            filters["threshold"] = 0
        return Dataset(
            ratings,
            _select_rated_ids(dataset.user_ids, dataset.ratings.users[retained_mask]),
            _select_rated_ids(dataset.item_ids, dataset.ratings.items[retained_mask]),
            test_sets=test_sets,
            format_description=dataset.format_description,
            notes=[*dataset.notes, note],
            flag=", ".join(filter(None, [dataset.flag, *labels])),
            edition=dataset.edition,
            filters=filters,
            value_kind=dataset.value_kind,
            events=dataset.events and dataset.events.select_pairs(retained_mask),
            schema=dataset.schema,
        )


def has_mixed_signs(ratings: Ratings) -> bool:
    """Return whether `ratings` has both positive values and values of zero or less."""
    return ratings.range[0] <= 0 < ratings.range[1]


def _has_min_count(indices: NDArray[np.int32], min_count: int) -> Mask:
    """Return whether each element occurs at least `min_count` times in `indices`."""
    return (np.bincount(indices) >= min_count)[indices]


def _select_rated_ids(ids: list[str], rated_indices: NDArray[np.int32]) -> list[str]:
    return [ids[index] for index in np.flatnonzero(np.bincount(rated_indices)).tolist()]
