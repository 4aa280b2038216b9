"""A weighted mean of low-rank models, each with a weight per user and per item."""

from dataclasses import dataclass

import numpy as np

from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms._shared.shape_validation import validate_array, validate_factors
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.mixtures._weighted_sgd import FactorPair
from mfbench.data.ratings import Pairs, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray, score_pairs
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("Component")
@dataclass(frozen=True)
class MixtureComponent:
    """A low-rank model whose weight for a pair is `user_weights[user] * item_weights[item]`."""

    factors: FactorPair
    user_weights: FloatArray
    item_weights: FloatArray

    @staticmethod
    def from_uniform_weight(factors: FactorPair, weight: float = 1.0) -> "MixtureComponent":
        user_factors, item_factors = factors
        user_weights = np.full_like(user_factors.biases, weight)
        item_weights = np.full_like(item_factors.biases, weight)
        return MixtureComponent(factors, user_weights, item_weights)

    def compute_weights(self, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return the weight of each (user, item) pair."""
        weights = np.empty(len(users), self.user_weights.dtype)
        for chunk in make_chunk_slices(len(weights)):
            user_weights = self.user_weights.take(users[chunk])
            weights[chunk] = user_weights * self.item_weights.take(items[chunk])
        return weights


@serializable("MixtureModel")
@dataclass(frozen=True)
class MixtureModel(Model):
    """Predicts the weighted mean of `components`, mapped to the rating scale by `scaler`."""

    components: list[MixtureComponent]
    scaler: RatingScaler
    fallback_factors: FactorPair | None = None
    """The model for pairs whose weight is zero in every component."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        for component in self.components:
            validate_factors(*component.factors, n_users, n_items)
            validate_array(component.user_weights, n_users)
            validate_array(component.item_weights, n_items)
        if self.fallback_factors:
            validate_factors(*self.fallback_factors, n_users, n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        weighted_sums = np.zeros(len(pairs), np.float32)
        total_weights = np.zeros(len(pairs), np.float32)
        for component in self.components:
            weights = component.compute_weights(pairs.users, pairs.items)
            weighted_sums += weights * score_pairs(
                thread_pool, *component.factors, pairs.users, pairs.items
            )
            total_weights += weights
        has_zero_weight = total_weights == 0
        if self.fallback_factors:
            fallback_pairs = pairs.select_pairs(has_zero_weight)
            weighted_sums[has_zero_weight] = score_pairs(
                thread_pool, *self.fallback_factors, fallback_pairs.users, fallback_pairs.items
            )
        total_weights[has_zero_weight] = 1
        return self.scaler.inverse_transform(weighted_sums / total_weights)
