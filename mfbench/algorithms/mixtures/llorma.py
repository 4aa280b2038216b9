"""Local low-rank matrix approximation (LLORMA)."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms.base import FitContext, Progress
from mfbench.algorithms.mixtures._local_sgd import fit_local_models
from mfbench.algorithms.mixtures._model import MixtureComponent, MixtureModel
from mfbench.algorithms.mixtures._weighted_sgd import FactorPair, WeightedSGD
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.lanes import LANES

_BASE_RANK = 10
_RATINGS_PER_BLOCK = 1500  # Keeps a block's factors for sixteen models in the CPU cache.
_MIN_SIMD_BATCH_SIZE = 5  # Smaller batches of local models train faster sequentially.
# Batched models share one rating order. Training each separately at the end decorrelates their
# errors, which improves their mean.
_FINAL_UNBATCHED_EPOCHS = 3


class LLORMA(BackoffMixin):
    """Local low-rank matrix approximation.

    Fits one low-rank model per anchor rating, with each rating weighted by the similarity of its
    user and item to the anchor's, and predicts the mean of the models under the same weights
    (Lee et al. 2013). Distance is the angle between the factors of a rank-10 model.
    """

    revision = 2
    search: ClassVar[SearchSpace] = {"reg": Around(30), "learning_rate": Around(2)}

    anchors: int = Field(50, ge=1, le=10_000)
    """Number of local models."""
    rank: int = Field(20, ge=1, le=4096)
    """Number of latent factors of each local model."""
    bandwidth: float = Field(0.8, gt=0)
    """Bandwidth of the Epanechnikov kernel, in units of 90 degrees, as in the authors' code."""
    learning_rate: float = Field(0.01, gt=0)
    """Constant learning rate of SGD."""
    reg: float = Field(0.001, ge=0)
    """L2 regularization, per rating."""
    local_epochs: int = Field(100, ge=1, le=10**6)
    """Maximum number of epochs for each local model."""
    tolerance: float = Field(1e-4, ge=0)
    """A fit stops when its training MSE changes by less than this value in one epoch."""

    def fit_base_model(self, train: Ratings, context: FitContext) -> MixtureModel:
        scaler = RatingScaler.from_ratings(train)
        sgd = WeightedSGD(scaler.transform(train), context, ratings_per_block=_RATINGS_PER_BLOCK)
        global_factors = sgd.initialize_factors(_BASE_RANK, 1 / _BASE_RANK)
        sgd.run_until_converged(
            global_factors,
            learning_rate=0.005,
            reg=0.1,
            epochs=2 * self.local_epochs,
            tolerance=self.tolerance,
        )
        model = MixtureModel([], scaler, fallback_factors=global_factors)
        pending_models: list[MixtureComponent] = []
        for anchor_index in context.epochs(self.anchors, model, pending_models):
            batch_size = min(LANES, self.anchors - anchor_index // LANES * LANES)
            batched_epochs = 0
            if batch_size >= _MIN_SIMD_BATCH_SIZE:
                batched_epochs = max(self.local_epochs - _FINAL_UNBATCHED_EPOCHS, 0)
            if not pending_models:
                pending_models += [
                    self._initialize_local_model(train, global_factors, sgd, context.rng)
                    for _ in range(batch_size)
                ]
                fit_local_models(
                    context.thread_pool,
                    context.rng,
                    sgd.blocks,
                    pending_models,
                    rank=self.rank,
                    learning_rate=self.learning_rate,
                    reg=self.reg,
                    epochs=batched_epochs,
                    tolerance=self.tolerance,
                )
            local_model = pending_models.pop(0)
            mse = sgd.run_until_converged(
                local_model.factors,
                learning_rate=self.learning_rate,
                reg=self.reg,
                epochs=self.local_epochs - batched_epochs,
                tolerance=self.tolerance,
                weights=local_model.compute_weights(sgd.users, sgd.items),
            )
            model.components.append(local_model)
            train_rmse = scaler.scale * math.sqrt(mse)
            context.report(Progress(anchor_index + 1, self.anchors, model, train_rmse))
        return model

    def _initialize_local_model(
        self, train: Ratings, global_factors: FactorPair, sgd: WeightedSGD, rng: np.random.Generator
    ) -> MixtureComponent:
        """Return an untrained local model, anchored at a random rating of a random user."""
        user_counts = train.user_counts
        user = int(rng.integers(train.n_users))
        item = train.items[user_counts[:user].sum() + rng.integers(user_counts[user])]
        return MixtureComponent(
            sgd.initialize_factors(self.rank, min(1, math.sqrt(20 / self.rank))),
            self.compute_kernel_weights(global_factors[0].vectors, user),
            self.compute_kernel_weights(global_factors[1].vectors, item),
        )

    def compute_kernel_weights(self, vectors: FloatArray, anchor_row: int) -> FloatArray:
        """Return the Epanechnikov kernel of the angle between each row and `anchor_row`."""
        norms = np.linalg.norm(vectors, axis=1) + np.float32(1e-18)
        cosines = vectors @ vectors[anchor_row] / norms / norms[anchor_row]
        distances = np.arccos(cosines.clip(-1, 1)) / (math.pi / 2)
        return np.asarray(0.75 * (1 - np.square(distances / self.bandwidth)).clip(min=0))
