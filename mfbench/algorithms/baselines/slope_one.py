"""Slope One rating prediction."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.shape_validation import (
    require_consistent,
    validate_array,
    validate_csr,
)
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.baselines._similarity import (
    DEVIATION,
    PairwiseSimilarity,
    compute_deviation_means,
)
from mfbench.algorithms.capabilities import Model
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import transpose
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("SlopeOneModel")
@dataclass(frozen=True)
class SlopeOneModel(Model):
    """Predicts the user's mean rating plus the item's mean deviation from the user's items."""

    user_means: FloatArray
    deviations: PairwiseSimilarity
    """Compares items by their ratings minus `user_means`."""
    deviation_table: FloatArray | None
    is_weighted: bool

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_array(self.user_means, n_users)
        validate_csr(self.deviations.by_row, n_items, n_users)
        validate_csr(self.deviations.by_column, n_users, n_items)
        require_consistent(self.deviations.metric == DEVIATION)
        if self.deviation_table is not None:
            validate_array(self.deviation_table, *self.deviations.shape)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        def aggregate_chunk(
            deviations: FloatArray, table_indices: IndexArray, items: IndexArray, users: IndexArray
        ) -> FloatArray:
            by_user = self.deviations.by_column
            return compute_deviation_means(
                deviations, table_indices, items, users, by_user, self.is_weighted
            )

        mean_deviations = self.deviations.aggregate_pairs(
            thread_pool, self.deviation_table, pairs.items, pairs.users, aggregate_chunk
        )
        return self.user_means[pairs.users] + mean_deviations


class SlopeOne(BackoffMixin):
    """The mean of a user's other ratings, each shifted by the two items' mean rating difference.

    This is the Slope One predictor of Lemire and Maclachlan (2005).
    """

    default_backoff: ClassVar[float] = 15.0

    weighted: bool = True
    """Weight each other item by the number of users who rated both items. `false` predicts the
    user's mean rating plus the unweighted mean of the differences."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit_base_model(self, train: Ratings, context: FitContext) -> SlopeOneModel:
        thread_pool = context.thread_pool
        user_means = (np.bincount(train.users, train.values) / train.user_counts).astype(np.float32)
        by_user = ratings_to_csr(train, train.values - user_means[train.users])
        deviations = PairwiseSimilarity(transpose(thread_pool, by_user), by_user, DEVIATION)
        deviation_table = deviations.compute_table(thread_pool)
        return SlopeOneModel(user_means, deviations, deviation_table, self.weighted)
