"""Models that score every item for a user, and top-k selection from their scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbench.algorithms._shared.popularity_fallback import PopularityFallback
from mfbench.algorithms._shared.shape_validation import validate_array, validate_model
from mfbench.algorithms.capabilities import (
    Embeddings,
    Model,
    Ranker,
    adapt_model,
    fold_in_history,
)
from mfbench.data.ratings import Mask, Pairs, Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.lanes import LANES
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.kernels.top_k import ExcludedItems, TopKLists, select_top_k
from mfbench.serialization.tags import serializable
from mfbench.utils.errors import DivergenceError

_SCORES_PER_BATCH = 1 << 22
_MAX_USERS_PER_BATCH = 256


@serializable("DotRanker")
@dataclass(frozen=True)
class DotProductRanker(Ranker):
    """Scores an item by the dot product of its factors with the user's."""

    user_factors: FloatArray
    item_factors: FloatArray

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_array(self.user_factors, n_users, self.item_factors.shape[-1])
        validate_array(self.item_factors, n_items, self.item_factors.shape[-1])

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        return (self.item_factors @ self.user_factors[users].T).T

    def get_embeddings(self) -> Embeddings:
        return Embeddings.from_vectors(self.user_factors, self.item_factors)


class _RatingFactorRanker(DotProductRanker):
    """Scores items by the factors of a rating model, whose item biases need no evidence."""

    is_collaborative = False


@serializable("PairRanker")
@dataclass(frozen=True)
class RatingModelRanker(Ranker):
    """Scores an item by a rating model's prediction at `default_timestamp`."""

    is_collaborative = False

    model: Model
    n_items: int
    default_timestamp: int | None = None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_model(self.model, n_users, n_items)

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        items = np.tile(np.arange(self.n_items, dtype=np.int32), len(users))
        timestamps = None
        if self.default_timestamp is not None:
            timestamps = np.full(len(items), self.default_timestamp)
        pairs = Pairs(users.repeat(self.n_items), items, timestamps)
        return np.reshape(self.model.predict(pairs, thread_pool), (len(users), self.n_items))

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "RatingModelRanker":
        return replace(self, model=fold_in_history(self.model, history, thread_pool))


def as_ranker(model: Any, n_items: int, default_timestamp: int | None = None) -> Ranker:
    """Return `model` if it is a ranker, or else a ranker that scores by its predictions."""
    model = adapt_model(model)
    if isinstance(model, Ranker):
        return model
    factors = model.get_factors()
    if factors is None:
        return RatingModelRanker(model, n_items, default_timestamp)
    return _RatingFactorRanker(*(np.ascontiguousarray(factor, np.float32) for factor in factors))


def compute_top_k_lists(
    ranker: Ranker,
    users: IndexArray,
    seen_items: CSRMatrix,
    k: int,
    thread_pool: ThreadPool,
    excluded_mask: Mask | None = None,
    tracked_items: IndexArray | None = None,
    fallback: PopularityFallback | None = None,
) -> tuple[TopKLists, FloatArray]:
    """Return the `k` highest-scoring items of each user, and the scores of `tracked_items`.

    A list omits the items in the user's row of `seen_items`, and those for which `excluded_mask`,
    of shape (n_items,), is true. `tracked_items` has one row per element of `users`. Each thread
    holds one batch of scores, regardless of the number of users.
    """
    n_items = seen_items.n_columns
    list_length = min(k, n_items)
    if excluded_mask is None:
        excluded_mask = np.zeros(n_items, np.bool_)
    if tracked_items is None:
        tracked_items = np.empty((len(users), 0), np.int32)
    shape = (len(users), list_length)
    top_k = TopKLists(np.empty(shape, np.int32), np.empty(shape, np.float32))
    tracked_scores = np.empty(tracked_items.shape, np.float32)

    def select_items(scores: FloatArray, batch_users: IndexArray) -> TopKLists:
        indptr = seen_items.indptr
        excluded_items = ExcludedItems(
            indptr[batch_users], indptr[batch_users + 1], seen_items.columns, excluded_mask
        )
        return select_top_k(scores.T, excluded_items, list_length)

    def rank_batch(batch: slice) -> None:
        batch_users = users[batch]
        scores = ranker.scores(batch_users, ThreadPool())
        expected_shape = (len(batch_users), n_items)
        if np.shape(scores) != expected_shape:
            raise ValueError(f"`scores` must return shape {expected_shape}; got {np.shape(scores)}")
        if fallback:
            scores = fallback.replace_scores(scores, batch_users)
        batch_lists = select_items(scores, batch_users)
        if fallback and (has_ties := (batch_lists.scores == 0).any(axis=1)).any():
            tied_scores = scores[has_ties]
            batch_lists.items[has_ties], _ = select_items(
                fallback.break_ties(tied_scores), batch_users[has_ties]
            )
        top_k.items[batch], top_k.scores[batch] = batch_lists
        tracked_scores[batch] = np.take_along_axis(scores, tracked_items[batch], axis=1)

    batch_size = min(_SCORES_PER_BATCH // n_items // LANES * LANES + LANES, _MAX_USERS_PER_BATCH)
    thread_pool.parallel_for(len(users), batch_size, rank_batch)
    if np.isposinf(top_k.scores[:, 0]).any():
        raise DivergenceError("the item scores are not finite")
    return top_k, tracked_scores
