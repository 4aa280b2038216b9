"""Top-N recommendation lists in long format: one (user, item, value) row per recommendation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfbench.algorithms._shared.rankers import compute_top_k_lists
from mfbench.data.ratings import UNSEEN_INDEX, Mask, Pairs
from mfbench.estimators.indexed_model import IndexedModel, UserGroup
from mfbench.estimators.serving import GroupMembers, ModelServer
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool
from mfbench.kernels.top_k import NO_ITEM, TopKLists
from mfbench.tasks.rating.prediction import clip_predictions, predict_with_fallback

_DEFAULT_MIN_RATINGS = 6


class Recommendations(NamedTuple):
    """Parallel arrays. `users` indexes `user_ids`, and `items` indexes the model's `item_ids`."""

    users: IndexArray
    items: IndexArray
    values: FloatArray
    user_ids: list[str]
    is_fallback: Mask
    """True in the rows of the users who got popular items for lack of evidence."""


class RecommendationList(list[tuple[str, float]]):
    """One user's items and their values. `is_fallback` is true if they are the popular items."""

    is_fallback = False


@dataclass(frozen=True)
class ListOptions:
    """Which items a list holds."""

    count: int
    excluded_mask: Mask
    """Marks the items that no list holds."""
    include_rated: bool = False
    min_ratings: int | None = None

    def get_rare_item_mask(self, model: IndexedModel) -> Mask:
        """Mark the items that come after all others. By default, no new item does."""
        if self.min_ratings is not None:
            return model.rating_counts < self.min_ratings
        is_rare = np.zeros(model.n_items, np.bool_)
        if model.task_model.predicts_ratings:
            trained_items = slice(model.trained_item_count)
            is_rare[trained_items] = model.rating_counts[trained_items] < _DEFAULT_MIN_RATINGS
        return is_rare


def recommend_items(
    server: ModelServer, user_ids: list[str], options: ListOptions, thread_pool: ThreadPool
) -> Recommendations:
    """Return the lists of `user_ids`, in that order."""
    with np.errstate(all="ignore"):
        group_columns = [
            _recommend_to_group(server, members, options, thread_pool)
            for members in server.group_users(user_ids, "the query")
        ]
    columns = list(map(np.concatenate, zip(*group_columns, strict=True)))
    if len(group_columns) > 1:
        order = np.argsort(columns[0], kind="stable")
        columns = [column[order] for column in columns]
    positions, items, values, is_fallback = columns
    return Recommendations(positions, items, values, user_ids, is_fallback)


def _recommend_to_group(
    server: ModelServer, members: GroupMembers, options: ListOptions, thread_pool: ThreadPool
) -> tuple[IndexArray, IndexArray, FloatArray, Mask]:
    """Return the query position, the item, the value and the fallback flag of each row."""
    group = members.group
    task_model = server.task_model
    rare_item_mask = options.get_rare_item_mask(server.model)
    top_lists = _select_top_items(group, members.users, options, rare_item_mask, thread_pool)
    is_selected = top_lists.items != NO_ITEM
    is_selected &= is_selected.cumsum(axis=1) <= options.count
    list_lengths = is_selected.sum(axis=1)
    items = top_lists.items[is_selected]
    values = top_lists.scores[is_selected]
    is_fallback = group.popularity.get_user_mask(members.users)
    if task_model.predicts_ratings:
        users = members.users.repeat(list_lengths)
        if group.model is None:
            users = np.full_like(users, UNSEEN_INDEX)
        pairs = Pairs(users, server.mask_new_items(items), server.fill_timestamps(len(items)))
        # The scores of new items are predictions already; those of the others may be rounded.
        needs_prediction = (pairs.items != UNSEEN_INDEX) | (group.model is None)
        values = values.astype(np.float64)
        values[needs_prediction] = predict_with_fallback(
            group.model, group.get_fallback, pairs.select_pairs(needs_prediction), ThreadPool()
        )
        values = clip_predictions(values, task_model.scale)
    else:
        is_fallback = is_fallback | ~(is_selected & (top_lists.scores != 0)).any(axis=1)
    positions = members.positions.astype(np.int32).repeat(list_lengths)
    return positions, items, values, is_fallback.repeat(list_lengths)


def _select_top_items(
    group: UserGroup,
    users: IndexArray,
    options: ListOptions,
    rare_item_mask: Mask,
    thread_pool: ThreadPool,
) -> TopKLists:
    """Return each user's top items, followed by their top rare items if the list is too short."""
    rated_items = group.rated_items
    if options.include_rated:
        rated_items = rated_items._replace(indptr=np.zeros_like(rated_items.indptr))

    def rank_items(selected_users: IndexArray, excluded_mask: Mask) -> TopKLists:
        top_lists, _ = compute_top_k_lists(
            group.ranker,
            selected_users,
            rated_items,
            options.count,
            thread_pool,
            excluded_mask | options.excluded_mask,
            fallback=group.popularity,
        )
        return top_lists

    items, scores = rank_items(users, rare_item_mask)
    is_incomplete = items[:, -1] == NO_ITEM
    if not (rare_item_mask.any() and is_incomplete.any()):
        return TopKLists(items, scores)
    rare_items = np.full_like(items, NO_ITEM)
    rare_scores = np.zeros_like(scores)
    rare_items[is_incomplete], rare_scores[is_incomplete] = rank_items(
        users[is_incomplete], ~rare_item_mask
    )
    return TopKLists(np.c_[items, rare_items], np.c_[scores, rare_scores])
