"""`IndexedModel`: a `TaskModel` with the lookups and rankers that all its queries share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbench.algorithms._shared.popularity_fallback import PopularityFallback
from mfbench.algorithms._shared.rankers import as_ranker
from mfbench.algorithms.capabilities import Ranker, extend_model
from mfbench.algorithms.ranking.popularity import PopularityRanker
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Mask, compute_row_sums
from mfbench.estimators.id_index import IdIndex
from mfbench.estimators.new_items import NewItemRanker, ScoreRegression
from mfbench.estimators.saved_model import FeatureTables, Interactions, TaskModel
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.sparse import CSRMatrix, select_entries


@dataclass(frozen=True, eq=False)
class UserGroup:
    """Users that one model indexes: those of the training set, of a history, or of a query."""

    model: Any
    """None for users about whom nothing is known."""
    get_fallback: Callable[[], Any]
    """Returns a rating model's bias model for unseen ids, which few queries need."""
    ranker: Ranker
    """It scores the trained items, followed by the new items."""
    rated_items: CSRMatrix
    popularity: PopularityFallback


class IndexedModel:
    """A fitted model, without any history. Everything is computed on first use, and then cached."""

    def __init__(self, task_model: TaskModel, features: FeatureTables) -> None:
        self.task_model = task_model
        self.user_index = IdIndex(task_model.train.user_ids)
        self.item_index = IdIndex(task_model.item_ids)
        self.user_table, self.item_table = (table or EntityTable([]) for table in features)
        self.n_items = len(task_model.item_ids)
        self.trained_user_count, self.trained_item_count = task_model.trained_shape

    @cached_property
    def train_positives(self) -> CSRMatrix:
        return self.select_positives(self.task_model.train)

    @cached_property
    def rating_counts(self) -> FloatArray:
        """The number of training ratings of each item, including those below the threshold."""
        train_items = self.task_model.train.items
        if len(train_items) == len(self.train_positives.columns):
            return self.popularity.item_counts
        return compute_row_sums(train_items, None, self.n_items)

    @cached_property
    def popularity(self) -> PopularityFallback:
        return PopularityFallback.from_interactions(self.train_positives)

    @cached_property
    def latest_timestamp(self) -> int:
        times = self.task_model.train.times
        return 0 if times is None else int(times.max())

    @cached_property
    def trained_group(self) -> UserGroup:
        task_model = self.task_model
        extended_model = None
        if task_model.new_item_count:
            extended_model = self._extend_model([])
        ranker = self._make_ranker(task_model.model, extended_model, self.train_positives)
        return UserGroup(
            task_model.model,
            self.get_fallback,
            ranker,
            task_model.train.to_csr(self.n_items),
            self.popularity.for_users(self._unwrap_ranker(ranker), self.train_positives),
        )

    def get_fallback(self) -> Any:
        return self.task_model.fallback

    def make_folded_group(
        self, model: Any, get_fallback: Callable[[], Any], rows: Interactions
    ) -> UserGroup:
        """Return the group of the users of `rows`, who were folded into `model`."""
        positives = self.select_positives(rows)
        ranker = self._make_ranker(model, None, positives)
        popularity = self.popularity.for_users(self._unwrap_ranker(ranker), positives, False)
        return UserGroup(model, get_fallback, ranker, rows.to_csr(self.n_items), popularity)

    def make_cold_start_group(self, rows: Interactions) -> UserGroup | None:
        """Return the group of users with only features, or None if the model has no cold start.

        Their indices in the group follow those of the trained users.
        """
        model = self._extend_model(rows.user_ids)
        if model is None:
            return None
        rated_items = rows.to_csr(self.n_items)
        indptr = np.pad(rated_items.indptr, (self.trained_user_count, 0))
        ranker = as_ranker(model, self.n_items, self.task_model.default_timestamp)
        rated_items = rated_items._replace(indptr=indptr)
        return UserGroup(model, self.get_fallback, ranker, rated_items, self.popularity)

    def make_unknown_group(self, rows: Interactions) -> UserGroup:
        """Return the group of users who get the most popular items, except those in `rows`."""
        popularity = replace(self.popularity, user_mask=np.ones(len(rows.user_ids), np.bool_))
        ranker = PopularityRanker(popularity.item_counts)
        return UserGroup(None, self.get_fallback, ranker, rows.to_csr(self.n_items), popularity)

    def get_positive_mask(self, rows: Interactions) -> Mask:
        """Mark the entries that the model can use: of trained items, and from the threshold up."""
        is_positive = rows.items < self.trained_item_count
        if self.task_model.threshold is not None:
            is_positive &= rows.get_values() >= np.float32(self.task_model.threshold)
        return is_positive

    def select_positives(self, rows: Interactions) -> CSRMatrix:
        matrix = rows.to_csr(self.n_items)
        is_positive = self.get_positive_mask(rows)
        return matrix if is_positive.all() else select_entries(matrix, is_positive)

    @cached_property
    def item_features(self) -> FloatArray | None:
        """The features of each of the model's items."""
        return self.item_table.select_ids(self.task_model.item_ids).features

    @cached_property
    def _score_regression(self) -> ScoreRegression:
        assert self.item_features is not None
        return ScoreRegression.from_features(
            *np.split(self.item_features, [self.trained_item_count])
        )

    def _extend_model(self, user_ids: list[str]) -> Any:
        new_items = self.item_table.select_ids(self.task_model.item_ids[self.trained_item_count :])
        return extend_model(self.task_model.model, self.user_table.select_ids(user_ids), new_items)

    def _make_ranker(self, model: Any, extended_model: Any, positives: CSRMatrix) -> Ranker:
        """Return a ranker of all items. `extended_model` covers the new items, or is None."""
        default_timestamp = self.task_model.default_timestamp
        if extended_model is not None:
            return as_ranker(extended_model, self.n_items, default_timestamp)
        ranker = as_ranker(model, self.trained_item_count, default_timestamp)
        if self.task_model.new_item_count:
            return NewItemRanker(ranker, self._score_regression, positives)
        return ranker

    @staticmethod
    def _unwrap_ranker(ranker: Ranker) -> Ranker:
        return ranker.ranker if isinstance(ranker, NewItemRanker) else ranker
