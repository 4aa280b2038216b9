"""Single-pass selection of the highest-scoring items for a batch of users."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import any_greater, load_scalar, load_vector

NO_ITEM = -1


class ExcludedItems(NamedTuple):
    """The items that must not be recommended.

    User n excludes `items[starts[n]:stops[n]]`, which must be in ascending order. Items for which
    `global_mask` is true are excluded for all users.
    """

    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    items: IndexArray
    global_mask: NDArray[np.bool_]


class TopKLists(NamedTuple):
    """One row per user, in descending order of score. Short lists are padded with `NO_ITEM`."""

    items: IndexArray
    scores: FloatArray


def select_top_k(scores: FloatArray, excluded: ExcludedItems, count: int) -> TopKLists:
    """Return each user's top `count` items. `scores` has shape (items, users).

    Ties go to the lower item index. NaN scores become infinite, so the caller can detect them.
    """
    n_items, n_users = scores.shape
    expected_shape = (len(excluded.global_mask), len(excluded.starts))
    if scores.shape != expected_shape:
        raise ValueError(f"`scores` must have shape {expected_shape}; got {(n_items, n_users)}")
    if count < 1:
        raise ValueError(f"`count` must be at least 1; got {count}")
    top_lists = TopKLists(
        items=np.full((n_users, count), NO_ITEM, np.int32),
        scores=np.full((n_users, count), -np.inf, np.float32),
    )
    if n_users == 1:
        _select_for_single_user(scores[:, 0].astype(np.float32), excluded, top_lists)
        return top_lists
    cursors = excluded._replace(starts=excluded.starts.copy())
    _top_k_kernel(np.ascontiguousarray(scores, np.float32), cursors, top_lists)
    return top_lists


def _select_for_single_user(
    scores: FloatArray, excluded: ExcludedItems, top_lists: TopKLists
) -> None:
    """Select with NumPy, which for one user takes less time than importing numba."""
    scores[np.isnan(scores)] = np.inf
    scores[excluded.global_mask] = -np.inf
    scores[excluded.items[excluded.starts[0] : excluded.stops[0]]] = -np.inf
    count = min(top_lists.items.shape[1], len(scores))
    threshold = np.partition(scores, -count)[-count]
    candidates = np.flatnonzero((scores >= threshold) & (scores > -np.inf))
    top_items = candidates[np.argsort(-scores[candidates], kind="stable")[:count]]
    top_lists.items[0, : len(top_items)] = top_items
    top_lists.scores[0, : len(top_items)] = scores[top_items]


@kernel
def _top_k_kernel(scores: FloatArray, excluded: ExcludedItems, top_lists: TopKLists) -> None:
    """Fill `top_lists`. One SIMD comparison rejects most scores for 16 users at a time."""
    n_items, n_users = scores.shape
    thresholds = np.full(n_users, -np.inf, np.float32)
    for item in range(n_items):
        if excluded.global_mask[item]:
            continue
        for start in range(0, n_users, LANES):
            row_offset = item * n_users
            stop = min(start + LANES, n_users)
            if stop - start < LANES or any_greater(
                load_vector(scores, row_offset + start), load_vector(thresholds, start)
            ):
                for user in range(start, stop):
                    score = load_scalar(scores, row_offset + user)
                    if not score <= load_scalar(thresholds, user):  # also true for NaN
                        thresholds[user] = insert_candidate(top_lists, excluded, user, item, score)


@inline_kernel
def insert_candidate(
    top_lists: TopKLists, excluded: ExcludedItems, user: int, item: int, score: float
) -> float:
    """Insert `item` into the user's list unless it is excluded. Return the list's lowest score.

    `score` must exceed the current lowest score. A user's items must be passed in ascending order,
    because `excluded.starts[user]` is advanced as a cursor.
    """
    items = top_lists.items
    scores = top_lists.scores
    last_index = items.shape[1] - 1
    cursor = excluded.starts[user]
    stop = excluded.stops[user]
    while cursor < stop and excluded.items[cursor] < item:
        cursor += 1
    excluded.starts[user] = cursor
    if cursor == stop or excluded.items[cursor] != item:
        index = last_index
        score = math.inf if math.isnan(score) else score
        while index > 0 and scores[user, index - 1] < score:
            items[user, index] = items[user, index - 1]
            scores[user, index] = scores[user, index - 1]
            index -= 1
        items[user, index] = item
        scores[user, index] = score
    return float(scores[user, last_index])
