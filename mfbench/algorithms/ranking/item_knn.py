"""Item-based nearest-neighbour ranking (`item-knn`)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.shape_validation import validate_csr
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.ranking._confidence import ConfidenceMixin
from mfbench.algorithms.ranking._gram import GramOperator
from mfbench.algorithms.ranking._history import HistoryAlgorithm, HistoryRanker, take_rows
from mfbench.algorithms.ranking._neighbours import (
    compute_neighbour_scores,
    select_nearest_neighbours,
)
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_TARGET_TASK_COUNT = 512


@serializable("NeighbourRanker")
@dataclass(frozen=True)
class NeighbourRanker(HistoryRanker):
    """Scores items as `history @ neighbours`."""

    neighbours: CSRMatrix
    """Row i holds the similarities of item i to its nearest neighbours."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_csr(self.history, n_users, n_items)
        validate_csr(self.neighbours, n_items, n_items)

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        return compute_neighbour_scores(take_rows(self.history, users), self.neighbours).T


class ItemKNN(ConfidenceMixin, HistoryAlgorithm):
    """Scores items by their cosine similarity to the items in the user's history.

    Each history item contributes only to its own nearest neighbours (Deshpande and Karypis 2004).
    `confidence` weights those contributions, and not the similarities.
    """

    search: ClassVar[SearchSpace] = {
        "shrink": Around(10),
        "neighbours": Around(4),
        "damping": Around(2),
    }

    neighbours: int = Field(200, ge=1, le=10**5)
    """Number of nearest neighbours stored for each item."""
    shrink: float | None = Field(None, ge=0)
    """Shrinkage term added to the cosine's denominator, which lowers the similarity of items with
    few common users. Automatic: increases with the interaction count of a typical user and item."""
    damping: float = Field(1.0, ge=0, le=4)
    """Each user is weighted by `interactions ** -damping`. 0 gives the unweighted cosine."""

    def resolve(self, train: Ratings) -> Self:
        return self._fill_defaults(shrink=1.5 * train.typical_sqrt_count)

    def fit(self, train: Ratings, context: FitContext) -> NeighbourRanker:
        recency_decay = self._build_recency_decay(train)
        weighting = self._fit_confidence_weighting(train)
        n_items = train.n_items
        weights = (train.user_counts ** -float(self.damping))[train.users]
        by_user = ratings_to_csr(train, (weights / weights.mean()).astype(np.float32))
        gram = GramOperator.from_interactions(
            context.thread_pool,
            by_user,
            recency_decay.compute_recency_ranks(train),
            recency_decay.compute_weights(train.user_counts.max()),
        )
        item_norms = np.sqrt(np.bincount(train.items, by_user.values)).astype(np.float32)
        neighbour_count = min(self.neighbours, n_items)
        shrinkage = float(require_resolved(self.shrink))
        neighbour_indices = np.empty((n_items, neighbour_count), np.int32)
        similarities = np.empty((n_items, neighbour_count), np.float32)

        def fill_neighbours(items: slice) -> None:
            select_nearest_neighbours(
                gram,
                items.start,
                item_norms,
                shrinkage,
                neighbour_indices[items],
                similarities[items],
            )

        context.thread_pool.parallel_for(
            n_items, n_items // _TARGET_TASK_COUNT + 16, fill_neighbours
        )
        indptr = neighbour_count * np.arange(n_items + 1)
        neighbours = CSRMatrix(indptr, neighbour_indices.ravel(), similarities.ravel(), n_items)
        history = recency_decay.build_history_matrix(train, weighting)
        return NeighbourRanker(history, recency_decay, neighbours, weighting=weighting)
