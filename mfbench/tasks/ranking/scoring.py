"""The scoring of top-N lists against a test set, whether a model or another tool made them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Mask
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.top_k import NO_ITEM
from mfbench.result_types import GroupedErrors
from mfbench.tasks.base import COUNT_BIN_EDGES, USER_GROUP_COUNT, Metrics, iter_cold_start_masks
from mfbench.tasks.evaluation import Columns, Evaluation
from mfbench.tasks.ranking.metrics import (
    compute_exposure_metrics,
    compute_ranking_metrics,
    compute_sampled_metrics,
    find_tail_items,
    parse_cutoff,
)


class RankedLists(NamedTuple):
    """One list per test user, in the order of `RankingTestSet.users`."""

    items: IndexArray
    """The dataset's item indices, best first, padded with `NO_ITEM`."""
    scores: FloatArray
    """The score of each listed item, or NaN where the list is the popularity fallback."""
    candidate_count: int
    """Number of items that the lists were drawn from."""
    sampled_scores: FloatArray | None = None
    """For each user, the score of the test item followed by those of its sampled negatives."""


@dataclass(frozen=True, eq=False)
class RankingTestSet:
    """The test pairs, and the training counts by which they are grouped. Indices are the dataset's.

    The headline metrics cover the users with training data or a history. The others are new users.
    """

    pair_users: IndexArray
    pair_items: IndexArray
    user_counts: NDArray[np.int64]
    """The number of training or history items of each user of the dataset."""
    item_counts: NDArray[np.int64]
    """The number of training users of each item of the dataset."""
    train_user_count: int
    cold_start_groups: NDArray[np.int8] | None = None

    @cached_property
    def user_offsets(self) -> NDArray[np.intp]:
        """The index of each test user's first test pair."""
        return np.flatnonzero(np.diff(self.pair_users, prepend=-1))

    @cached_property
    def users(self) -> IndexArray:
        return self.pair_users[self.user_offsets]

    @cached_property
    def is_new_user(self) -> Mask:
        return np.asarray(self.user_counts[self.users] == 0)

    @cached_property
    def headline_mask(self) -> Mask:
        """Marks the users in the headline metrics: all but the new ones, unless all are new."""
        return self.is_new_user if self.is_new_user.all() else ~self.is_new_user

    @cached_property
    def _pair_rows(self) -> NDArray[np.intp]:
        """The index into `users` of each test pair."""
        return np.searchsorted(self.users, self.pair_users)

    def make_popular_lists(self, list_length: int, candidate_count: int) -> RankedLists:
        """Return the most popular training items for every user. New users keep that list."""
        popular_count = min(list_length, int(np.count_nonzero(self.item_counts)))
        items = np.full((len(self.users), list_length), NO_ITEM, np.int32)
        items[:, :popular_count] = np.argsort(-self.item_counts, kind="stable")[:popular_count]
        return RankedLists(items, np.full(items.shape, np.nan, np.float32), candidate_count)

    def score_lists(
        self, lists: RankedLists, objective: str, cutoffs: tuple[int, ...]
    ) -> Evaluation:
        """Compute every metric at each of `cutoffs`, and the breakdowns of `objective`."""
        is_hit = self._find_hits(lists.items)
        relevant_counts = np.bincount(self._pair_rows)
        user_metrics: dict[str, FloatArray] = {}
        for cutoff in cutoffs:
            user_metrics |= compute_ranking_metrics(is_hit, relevant_counts, cutoff)
            if lists.sampled_scores is not None:
                user_metrics |= compute_sampled_metrics(lists.sampled_scores, cutoff)
        headline_mask = self.headline_mask
        metrics = _average_metrics(user_metrics, headline_mask)
        metrics |= self._compute_popularity_metrics(lists, is_hit, cutoffs)
        findings = {"users_scored": int(headline_mask.sum())}
        warnings = []
        if self.is_new_user.any():
            findings["new_users_scored"] = int(self.is_new_user.sum())
            if self.cold_start_groups is None:
                metrics |= _average_metrics(user_metrics, self.is_new_user, "new_user_")
        if self.is_new_user.all():
            warnings.append("no test user has training data, so all metrics are for new users.")
        for group_name, pair_mask in iter_cold_start_masks(self.cold_start_groups):
            group_values = self._compute_subset_metric(lists.items, pair_mask, objective)
            metrics[f"{group_name}_{objective}"] = float(group_values.mean())
        users = self.users[headline_mask]
        objective_values = user_metrics[objective][headline_mask]
        return Evaluation(
            metrics,
            findings=findings,
            warnings=warnings,
            by_activity=_sum_by_count(self.user_counts[users], objective_values),
            by_popularity=self._group_hits_by_popularity(lists.items[:, : parse_cutoff(objective)]),
            by_user_group=_sum_by_group(
                users % USER_GROUP_COUNT, objective_values, USER_GROUP_COUNT
            ),
            predictions=RankingPredictions(self, lists, is_hit, user_metrics),
        )

    def _find_hits(self, listed_items: IndexArray, pair_mask: Mask | slice = slice(None)) -> Mask:
        """Return whether each listed item is among its user's test pairs in `pair_mask`."""
        return np.isin(_compute_list_keys(listed_items), self._get_pair_keys(pair_mask))

    def _get_pair_keys(self, pair_mask: Mask | slice) -> NDArray[np.int64]:
        return self._pair_rows[pair_mask] << 32 | self.pair_items[pair_mask]

    def _compute_subset_metric(
        self, listed_items: IndexArray, pair_mask: Mask, metric: str
    ) -> FloatArray:
        """Compute `metric` on the test pairs in `pair_mask`, for each user who has one."""
        relevant_counts = np.bincount(self._pair_rows[pair_mask], minlength=len(self.users))
        has_pairs = relevant_counts > 0
        is_hit = self._find_hits(listed_items, pair_mask)[has_pairs]
        cutoff = parse_cutoff(metric)
        return compute_ranking_metrics(is_hit, relevant_counts[has_pairs], cutoff)[metric]

    def _compute_popularity_metrics(
        self, lists: RankedLists, is_hit: Mask, cutoffs: tuple[int, ...]
    ) -> Metrics:
        """Compute the tail recall and the exposure metrics of the headline users."""
        is_tail_item = find_tail_items(self.item_counts)
        tail_counts = np.bincount(self._pair_rows, is_tail_item[self.pair_items])
        tail_users = self.headline_mask & (tail_counts > 0)
        is_tail_hit = (is_hit & is_tail_item[lists.items])[tail_users]
        metrics: Metrics = {}
        for cutoff in cutoffs:
            exposure_metrics = compute_exposure_metrics(
                lists.items[self.headline_mask, :cutoff],
                self.item_counts,
                self.train_user_count,
                lists.candidate_count,
            )
            metrics |= {f"{name}@{cutoff}": value for name, value in exposure_metrics.items()}
            if tail_users.any():
                recalls = is_tail_hit[:, :cutoff].sum(axis=1) / tail_counts[tail_users]
                metrics[f"tail_recall@{cutoff}"] = float(recalls.mean())
        return metrics

    def _group_hits_by_popularity(self, listed_items: IndexArray) -> GroupedErrors:
        pair_mask = self.headline_mask[self._pair_rows]
        is_listed = np.isin(self._get_pair_keys(pair_mask), _compute_list_keys(listed_items))
        return _sum_by_count(self.item_counts[self.pair_items[pair_mask]], is_listed)


@dataclass(frozen=True, eq=False)
class RankingPredictions:
    """The lists of all test users, with their hits and per-user metrics."""

    test_set: RankingTestSet
    lists: RankedLists
    is_hit: Mask
    user_metrics: dict[str, FloatArray]

    def build_tables(self) -> dict[str, Columns]:
        test_set = self.test_set
        is_listed = self.lists.items != NO_ITEM
        rows, positions = np.nonzero(is_listed)
        list_columns: Columns = {
            "user": test_set.users[rows],
            "item": self.lists.items[is_listed],
            "rank": positions + 1,
            "score": self.lists.scores[is_listed],
            "is_hit": self.is_hit[is_listed],
        }
        user_columns: Columns = {
            "user": test_set.users,
            "is_new": test_set.is_new_user,
            "training_items": test_set.user_counts[test_set.users],
            "test_items": np.diff(test_set.user_offsets, append=len(test_set.pair_items)),
        }
        return {"predictions": list_columns, "user-metrics": user_columns | self.user_metrics}

    def get_metric_arguments(self) -> dict[str, Any]:
        test_set = self.test_set
        rows = np.flatnonzero(test_set.headline_mask)
        relevant_items = np.split(test_set.pair_items, test_set.user_offsets[1:])
        return {
            "lists": self.lists.items[rows],
            "hits": self.is_hit[rows],
            "relevant": [relevant_items[row] for row in rows],
            "users": test_set.users[rows],
            "item_counts": test_set.item_counts,
        }


def _compute_list_keys(listed_items: IndexArray) -> NDArray[np.int64]:
    """Combine each row index and item into one key. Padding gives -1, which matches no pair."""
    return np.arange(len(listed_items))[:, None] << 32 | listed_items


def _average_metrics(
    user_metrics: dict[str, FloatArray], user_mask: Mask, prefix: str = ""
) -> Metrics:
    return {prefix + name: float(values[user_mask].mean()) for name, values in user_metrics.items()}


def _sum_by_count(train_counts: NDArray[np.int64], values: NDArray[Any]) -> GroupedErrors:
    """Sum `values` in bins of their training counts."""
    bin_indices = np.searchsorted(COUNT_BIN_EDGES, train_counts, side="right") - 1
    bin_totals = _sum_by_group(bin_indices, values, len(COUNT_BIN_EDGES))
    return bin_totals.model_copy(update={"floors": COUNT_BIN_EDGES})


def _sum_by_group(
    group_indices: NDArray[Any], values: NDArray[Any], group_count: int
) -> GroupedErrors:
    return GroupedErrors(
        counts=np.bincount(group_indices, minlength=group_count).tolist(),
        sums=np.bincount(group_indices, values, group_count).round(7).tolist(),
    )
