"""Fold-in of the users of a history, each when a query first needs them."""

from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms.capabilities import FoldInUnsupportedError, fold_in_history
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Mask, Ratings
from mfbench.estimators.id_index import IdIndex
from mfbench.estimators.indexed_model import IndexedModel, UserGroup
from mfbench.estimators.saved_model import Interactions
from mfbench.kernels.threads import ThreadPool
from mfbench.utils.errors import InputError

_FOLD_IN_ALGORITHMS = ("bias", "funk-svd", "pmf", "biased-mf", "svdpp", "bpmf", "bayes-mf")


class FoldedUsers:
    """The users of a history, with a cache of those that have been folded in."""

    def __init__(self, model: IndexedModel, rows: Interactions) -> None:
        self.rows = rows
        self.user_index = IdIndex(rows.user_ids)
        self._model = model
        self._group_and_index_by_user: dict[int, tuple[UserGroup, int]] = {}

    @cached_property
    def has_positives(self) -> Mask:
        """Marks the users with a row that the model can use."""
        return np.diff(self._model.select_positives(self.rows).indptr) > 0

    def check_fold_in_support(self) -> None:
        """Fold in the last usable user, which raises InputError if the model cannot."""
        self.get_groups(np.flatnonzero(self.has_positives)[-1:])

    def get_groups(self, users: NDArray[np.integer[Any]]) -> list[tuple[UserGroup, int]]:
        """Return the group of each of `users`, who have positives, and their index in it."""
        groups = self._group_and_index_by_user
        missing_users = sorted(set(users.tolist()) - groups.keys())
        if missing_users:
            group = _fold_in_users(self._model, self.rows.select_users(np.array(missing_users)))
            groups |= {user: (group, index) for index, user in enumerate(missing_users)}
        return [groups[user] for user in users.tolist()]


def build_fold_in_ratings(model: IndexedModel, rows: Interactions) -> Ratings:
    """Return the entries of `rows` that the model uses, in the form of its training data."""
    task_model = model.task_model
    ratings = rows.to_ratings(model.trained_item_count).select(model.get_positive_mask(rows))
    user_table = model.user_table.select_ids(rows.user_ids)
    item_ids = task_model.item_ids
    if task_model.new_item_count:
        item_ids = item_ids[: model.trained_item_count]
    ratings = replace(ratings, entity_tables=(user_table, EntityTable(item_ids)))
    if task_model.predicts_ratings:
        return replace(ratings, values=ratings.values.clip(*task_model.scale), times=None)
    return replace(ratings, times=None) if task_model.default_timestamp is None else ratings


def _fold_in_users(model: IndexedModel, rows: Interactions) -> UserGroup:
    task_model = model.task_model
    ratings = build_fold_in_ratings(model, rows)
    try:
        folded_model = fold_in_history(task_model.model, ratings, ThreadPool())
    except FoldInUnsupportedError:
        if task_model.train.values is None and task_model.algorithm in _FOLD_IN_ALGORITHMS:
            message = "This model was saved without the data that `history` needs. Fit it again."
        else:
            message = (
                f"`{task_model.algorithm}` cannot fold in a history. Fit it again with those "
                f"ratings, or use one of {', '.join(_FOLD_IN_ALGORITHMS)} and the ranking models."
            )
        raise InputError(message) from None
    get_fallback = cache(partial(fold_in_history, task_model.fallback, ratings, ThreadPool()))
    return model.make_folded_group(folded_model, get_fallback, rows)
