"""EASE (`ease`): closed-form item-item ridge regression, in primal and dual form."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.shape_validation import validate_array, validate_csr
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, Progress, Skipped, require_resolved
from mfbench.algorithms.capabilities import Ranker
from mfbench.algorithms.ranking._block_inverse import invert_in_place
from mfbench.algorithms.ranking._gram import GramOperator
from mfbench.algorithms.ranking._history import (
    HistoryAlgorithm,
    HistoryRanker,
    score_all_users,
    take_rows,
)
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, IndexArray, round_up_to_lanes
from mfbench.kernels.products import sparse_matmul_padded
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable
from mfbench.utils.errors import InputError, check_memory


@serializable("ItemWeights")
@dataclass(frozen=True)
class PrimalEASERanker(HistoryRanker):
    """Scores items as `history @ weights`."""

    weights: FloatArray
    """Weight from each history item (row) to each scored item (column), padded to whole lanes."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_csr(self.history, n_users, n_items)
        validate_array(self.weights, round_up_to_lanes(n_items), round_up_to_lanes(n_items))

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        n_items = self.history.n_columns
        history = take_rows(self.history, users)
        return sparse_matmul_padded(thread_pool, history, self.weights[:n_items])[:, :n_items]


@serializable("UserWeights")
@dataclass(frozen=True)
class DualEASERanker(Ranker):
    """Scores items by a weighted sum over all training users' histories.

    The scores equal the primal ones for the items that are not in the user's history.
    """

    by_item: CSRMatrix
    """Each column of the training matrix X, divided by its entry of diag(reg (X'X + reg I)^-1)."""
    gram_inverse: FloatArray
    """The inverse of XX' + reg I, padded to whole lanes."""
    reg: float
    fold_in_weights: FloatArray | None = None
    """Weight of each training user (column) for each folded-in user (row)."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_csr(self.by_item, n_items, n_users)
        validate_array(self.gram_inverse, round_up_to_lanes(n_users), round_up_to_lanes(n_users))

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        if self.fold_in_weights is None:
            user_weights = -self.reg * self.gram_inverse[users]
        else:
            user_weights = self.fold_in_weights[users]
        n_users = self.by_item.n_columns
        return sparse_matmul_padded(thread_pool, self.by_item, user_weights.T[:n_users]).T

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Self:
        n_users = self.by_item.n_columns
        weight_rows = []
        for entries in history.get_user_slices():
            items = history.items[entries]
            overlap_counts = np.bincount(take_rows(self.by_item, items).columns, minlength=n_users)
            overlapping_users = np.flatnonzero(overlap_counts).astype(np.int32)
            indptr = np.array([0, len(overlapping_users)])
            values = overlap_counts[overlapping_users].astype(np.float32)
            gram_row = CSRMatrix(indptr, overlapping_users, values, n_users)
            weight_rows.append(
                sparse_matmul_padded(thread_pool, gram_row, self.gram_inverse[:n_users])[0]
            )
        return replace(self, fold_in_weights=np.array(weight_rows))

    def compute_contributions(self, history: Ratings, items: IndexArray) -> FloatArray:
        entry_count = len(history)
        single_items = replace(
            history, users=np.arange(entry_count, dtype=np.int32), n_users=entry_count
        )
        return score_all_users(self.folded(single_items, ThreadPool()), entry_count, items)


class EASE(HistoryAlgorithm):
    """Closed-form ridge regression of each item on all other items (Steck 2019).

    It needs 4 bytes for each pair of items, or of users if there are fewer users, and its time is
    cubic in that count. With `half_life`, the co-occurrence weight of two items also decays with
    their distance in a user's history.
    """

    search: ClassVar[SearchSpace] = {"reg": Around(8)}

    reg: float | None = Field(None, gt=0)
    """L2 regularization. Automatic: increases with the interaction count of a typical user and
    item."""

    def resolve(self, train: Ratings) -> Self:
        multiplier = 0.5 if self.half_life else 2
        return self._fill_defaults(reg=multiplier * train.typical_sqrt_count**2)

    def fit(self, train: Ratings, context: FitContext) -> PrimalEASERanker | DualEASERanker:
        if train.n_users < train.n_items and not self.half_life:
            return self._fit_dual(train, context)
        return self._fit_primal(train, context)

    def _fit_dual(self, train: Ratings, context: FitContext) -> DualEASERanker:
        thread_pool = context.thread_pool
        reg = require_resolved(self.reg)
        by_item = transpose(thread_pool, ratings_to_csr(train, np.ones(len(train), np.float32)))
        gram = GramOperator.from_interactions(thread_pool, by_item, *_build_uniform_recency(train))
        gram_inverse = _invert_regularized_gram(gram, reg, context)
        del gram
        scaled_by_item = _divide_by_inverse_diagonal(by_item, gram_inverse, thread_pool)
        return DualEASERanker(scaled_by_item, gram_inverse, reg)

    def _fit_primal(self, train: Ratings, context: FitContext) -> PrimalEASERanker:
        recency_decay = self._build_recency_decay(train)
        gram = GramOperator.from_interactions(
            context.thread_pool,
            ratings_to_csr(train, np.ones(len(train), np.float32)),
            recency_decay.compute_recency_ranks(train),
            recency_decay.compute_weights(train.user_counts.max()),
        )
        weights = _invert_regularized_gram(gram, require_resolved(self.reg), context)
        del gram  # release it before the history matrix is allocated
        weights /= -weights.diagonal().copy()
        np.fill_diagonal(weights, 0)
        return PrimalEASERanker(recency_decay.build_history_matrix(train), recency_decay, weights)


def _build_uniform_recency(train: Ratings) -> tuple[IndexArray, FloatArray]:
    """Return the recency ranks and lag weights of an unweighted Gram matrix."""
    return np.zeros(len(train), np.int32), np.ones(1, np.float32)


def _invert_regularized_gram(gram: GramOperator, reg: float, context: FitContext) -> FloatArray:
    """Return the inverse of `gram` + `reg` I, padded to whole lanes."""
    size = gram.by_user.n_columns
    hint = "Use `graph-filter`, which needs far less memory and is usually as accurate"
    try:
        check_memory(f"a matrix of {size:,} × {size:,}", 4 * size * (size + 2048), hint)
    except InputError as error:
        raise Skipped(str(error)) from None
    matrix = np.zeros((round_up_to_lanes(size), round_up_to_lanes(size)), np.float32)
    context.thread_pool.parallel_for(
        size, 16, lambda rows: gram.accumulate_rows(rows.start, matrix[:size][rows])
    )
    np.fill_diagonal(matrix, matrix.diagonal() + np.float32(reg))
    for completed_steps, total_steps in invert_in_place(context.thread_pool, matrix):
        context.report(Progress(completed_steps, total_steps, None, 0.0))
    return matrix


def _divide_by_inverse_diagonal(
    by_item: CSRMatrix, gram_inverse: FloatArray, thread_pool: ThreadPool
) -> CSRMatrix:
    """Divide each row x of the binary matrix `by_item` by 1 - x' `gram_inverse` x."""
    diagonal = np.empty(len(by_item.indptr) - 1)

    def fill_diagonal(items: slice) -> None:
        for item in range(len(diagonal))[items]:
            users = by_item.columns[by_item.indptr[item] : by_item.indptr[item + 1]]
            diagonal[item] = 1 - gram_inverse[users[:, None], users].sum(dtype=np.float64)

    thread_pool.parallel_for(len(diagonal), 256, fill_diagonal)
    return by_item._replace(values=np.float32(1 / diagonal).repeat(np.diff(by_item.indptr)))
