"""A weighted blend of rankers, and the fitting of its weights on a validation set."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array, validate_model
from mfbench.algorithms.capabilities import Ranker, fold_in_history
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_MAX_USERS = 8192
_MAX_ITEMS_PER_USER = 4
_USERS_PER_BATCH = 64
# A validation item's rank is estimated against the top-scoring items and a sample of the others.
_TOP_CANDIDATE_COUNT = 200
_SAMPLED_CANDIDATE_COUNT = 200


@serializable("BlendRanker")
@dataclass(frozen=True)
class BlendRanker(Ranker):
    """Scores items by the weighted sum of the members' scores, standardized per user."""

    members: list[Ranker]
    weights: NDArray[np.float64]

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_array(self.weights, len(self.members), dtype=np.float64)
        for member in self.members:
            validate_model(member, n_users, n_items)

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        total_scores, *remaining_scores = (
            _compute_standardized_scores(member, users, thread_pool, weight)
            for member, weight in zip(self.members, self.weights, strict=True)
        )
        for member_scores in remaining_scores:
            total_scores += member_scores
        return total_scores

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "BlendRanker":
        members = [fold_in_history(member, history, thread_pool) for member in self.members]
        return BlendRanker(members, self.weights)


def _compute_standardized_scores(
    ranker: Ranker, users: IndexArray, thread_pool: ThreadPool, weight: float = 1
) -> FloatArray:
    """Return each user's scores, rescaled to zero mean and the standard deviation `weight`."""
    raw_scores = ranker.scores(users, thread_pool)
    scores: FloatArray = np.subtract(
        raw_scores, raw_scores.mean(axis=1, keepdims=True), dtype=np.float32, order="F"
    )
    variances = np.einsum("ui,ui->u", scores, scores) / scores.shape[1]
    scores *= (np.float32(weight) / np.sqrt(variances + np.float32(1e-30)))[:, None]
    return scores


def fit_ranking_weights(
    members: list[Ranker],
    train: Ratings,
    validation_set: Ratings,
    thread_pool: ThreadPool,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return the member weights that maximize the validation mean of 1 / log2(1 + rank).

    The weights are non-negative, sum to 1, and are found by coordinate search.
    """
    margins, candidate_weights, pair_weights = _compute_score_margins(
        members, train, validation_set, thread_pool, rng
    )

    def compute_gain(weights: NDArray[np.float64]) -> float:
        is_ranked_higher = np.tensordot(weights.astype(np.float32), margins, 1) >= 0
        zero_based_ranks = np.einsum("pc,pc->p", is_ranked_higher, candidate_weights)
        return float(pair_weights @ (1 / np.log2(2 + zero_based_ranks)))

    unit_vectors = np.eye(len(members))
    best_weights = max([*unit_vectors, unit_vectors.mean(axis=0)], key=compute_gain)
    best_gain = compute_gain(best_weights)
    for step_size in (0.4, 0.2, 0.2, 0.1, 0.1, 0.05):
        for direction in (*unit_vectors, *-unit_vectors):
            trial_weights = (best_weights + step_size * direction).clip(0)
            if not trial_weights.any():
                continue
            trial_weights /= trial_weights.sum()
            trial_gain = compute_gain(trial_weights)
            if trial_gain > best_gain:
                best_gain = trial_gain
                best_weights = trial_weights
    return np.asarray(best_weights)


def _compute_score_margins(
    members: list[Ranker],
    train: Ratings,
    validation_set: Ratings,
    thread_pool: ThreadPool,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compare a sample of validation pairs with candidate items.

    The candidates are the user's top items under equal member weights, and a random sample.

    Returns
    -------
    margins : array of shape (n_members, n_pairs, n_candidates)
        The candidate's standardized score minus the validation item's.
    candidate_weights : array of shape (n_pairs, n_candidates)
        The number of items that each candidate represents.
    pair_weights : array of shape (n_pairs,)
        Weights that sum to 1 over each user's pairs.
    """
    users = np.sort(rng.permutation(np.unique(validation_set.users))[:_MAX_USERS])
    top_count = min(_TOP_CANDIDATE_COUNT, train.n_items)
    sampled_items = rng.permutation(train.n_items)[:_SAMPLED_CANDIDATE_COUNT]
    train_items, validation_items = (
        [ratings.items[user_slice] for user_slice in ratings.get_user_slices()]
        for ratings in (train, validation_set)
    )

    def compute_user_margins(user: int, scores: FloatArray) -> tuple[Any, Any, Any]:
        relevant_items = validation_items[user]
        is_candidate = np.ones(train.n_items, np.float32)
        is_candidate[relevant_items] = 0
        is_candidate[train_items[user]] = 0
        sort_keys = np.where(is_candidate, -scores.sum(axis=0), np.inf)
        top_items = np.argpartition(sort_keys, top_count - 1)[:top_count]
        sample_mask = is_candidate[sampled_items] * ~np.isin(sampled_items, top_items)
        sample_weights = sample_mask * train.n_items / len(sampled_items)
        stride = math.ceil(len(relevant_items) / _MAX_ITEMS_PER_USER)
        relevant_items = relevant_items[::stride]
        pair_count = len(relevant_items)
        candidates = np.append(top_items, sampled_items)
        margins = scores[:, None, candidates] - scores[:, relevant_items, None]
        weights = np.tile(np.append(is_candidate[top_items], sample_weights), (pair_count, 1))
        return margins, weights.astype(np.float32), np.full(pair_count, 1 / pair_count)

    user_results: list[Any] = [None] * len(users)

    def process_batch(batch: slice) -> None:
        batch_users = users[batch]
        scores = np.stack(
            [_compute_standardized_scores(member, batch_users, ThreadPool()) for member in members],
            axis=1,
        )
        for index, user_scores in enumerate(np.ascontiguousarray(scores), batch.start):
            user_results[index] = compute_user_margins(users[index], user_scores)

    thread_pool.parallel_for(len(users), _USERS_PER_BATCH, process_batch)
    margins, candidate_weights, pair_weights = zip(*user_results, strict=True)
    return (
        np.concatenate(margins, axis=1),
        np.concatenate(candidate_weights),
        np.concatenate(pair_weights),
    )
