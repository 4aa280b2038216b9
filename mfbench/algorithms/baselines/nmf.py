"""Non-negative matrix factorization."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, Progress
from mfbench.algorithms.baselines._multiplicative_update import compute_multiplicative_update
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import make_zero_factors
from mfbench.kernels.sparse import transpose


class NMF(BackoffMixin):
    """Non-negative matrix factorization, by multiplicative updates (Luo et al. 2014).

    Predicts p_u . q_i with non-negative factors. Ratings are first mapped to a five-star scale.
    """

    default_backoff: ClassVar[float] = 10.0
    search: ClassVar[SearchSpace] = {"reg": Around(2)}

    rank: int = Field(15, ge=1, le=1024)
    """Number of latent factors."""
    epochs: int = Field(200, ge=1, le=10**6)
    """Number of passes over the training ratings."""
    reg: float = Field(0.12, ge=0)
    """L2 regularization, applied once per rating."""
    alternate: bool = True
    """Update the item factors with the new user factors. With `false`, both updates use the old
    factors, as in Surprise, and the scale of the predictions oscillates between epochs."""

    def fit_base_model(self, train: Ratings, context: FitContext) -> FactorModel:
        thread_pool = context.thread_pool
        scaler = RatingScaler.from_ratings(train)
        by_user = ratings_to_csr(train, scaler.transform(train).values)
        by_item = transpose(thread_pool, by_user)
        users = make_zero_factors(train.n_users, self.rank)
        items = make_zero_factors(train.n_items, self.rank)
        users.vectors[:, : self.rank] = context.rng.random((train.n_users, self.rank), np.float32)
        items.vectors[:, : self.rank] = context.rng.random((train.n_items, self.rank), np.float32)

        def build_model() -> FactorModel:
            scaled_users = users._replace(vectors=users.vectors * np.float32(scaler.scale))
            return FactorModel(scaled_users, items, scaler.offset)

        for epoch in context.epochs(self.epochs, users.vectors, items.vectors):
            new_user_vectors, loss = compute_multiplicative_update(
                thread_pool, by_user, users.vectors, items.vectors, self.reg
            )
            fixed_vectors = new_user_vectors if self.alternate else users.vectors
            items.vectors[:], _ = compute_multiplicative_update(
                thread_pool, by_item, items.vectors, fixed_vectors, self.reg
            )
            users.vectors[:] = new_user_vectors
            train_rmse = scaler.scale * math.sqrt(loss / len(train))
            context.report(Progress(epoch + 1, self.epochs, build_model(), train_rmse))
        return build_model()
