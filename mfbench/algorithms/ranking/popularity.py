"""The most-popular-items baseline (`popularity`)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms.base import Algorithm, FitContext
from mfbench.algorithms.capabilities import Ranker
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("PopularityRanker")
@dataclass(frozen=True)
class PopularityRanker(Ranker):
    """Scores each item by its interaction count."""

    item_counts: FloatArray

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_array(self.item_counts, n_items)

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        return np.broadcast_to(self.item_counts, (len(users), len(self.item_counts)))

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Self:
        return self


class Popularity(Algorithm):
    """Non-personalised baseline that ranks items by their number of users."""

    tasks = ("ranking",)

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: Ratings, context: FitContext) -> PopularityRanker:
        return PopularityRanker(train.item_counts.astype(np.float32))
