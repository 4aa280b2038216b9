"""The constant baseline."""

from dataclasses import dataclass

import numpy as np

from mfbench.algorithms._shared.shape_validation import require_consistent
from mfbench.algorithms.base import Algorithm, FitContext
from mfbench.algorithms.capabilities import Model
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("Constant")
@dataclass(frozen=True)
class ConstantModel(Model):
    """Predicts `value` for every pair."""

    value: float

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        require_consistent(np.isfinite(self.value))

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return np.full(len(pairs), self.value)


class GlobalMean(Algorithm):
    """The mean of the training ratings, predicted for every pair."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: Ratings, context: FitContext) -> ConstantModel:
        return ConstantModel(train.mean)
