"""Stable matrix approximation (SMA)."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms.base import FitContext, Progress, require_resolved
from mfbench.algorithms.factor.funk_svd import FunkSVD
from mfbench.algorithms.mixtures._model import MixtureComponent, MixtureModel
from mfbench.algorithms.mixtures._weighted_sgd import WeightedSGD
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray


class SMA(BackoffMixin):
    """Stable matrix approximation.

    Fits p_u . q_i by SGD to minimize the training RMSE plus the RMSEs of several subsets from which
    mostly low-error ratings are removed (Li et al. 2016). These RMSEs determine each rating's
    weight. They are recomputed once per epoch, whereas the authors' code does so for every rating.
    """

    search: ClassVar[SearchSpace] = {"reg": Around(2), "learning_rate": Around(2.5)}

    rank: int = Field(200, ge=1, le=4096)
    """Number of latent factors."""
    subsets: int = Field(3, ge=1, le=100)
    """Number of subsets, K in the paper."""
    rule: Literal["paper", "first-release"] = "paper"
    """`paper` removes a low-error rating from one subset with probability `removal`, and a
    high-error one with 1 - `removal`. The authors' first release uses 0.6 for every rating."""
    removal: float = Field(0.75, ge=0, le=1)
    """Removal probability of low-error ratings: p in the paper, which does not state its value."""
    learning_rate: float | None = Field(None, gt=0)
    """Constant learning rate of SGD. The paper uses 0.001, for ten million ratings or more."""
    reg: float | None = Field(None, ge=0)
    """L2 regularization, per rating. The paper uses 0.06."""
    epochs: int = Field(250, ge=1, le=10**6)
    """Number of passes over the training ratings."""

    def resolve(self, train: Ratings) -> Self:
        sqrt_count = train.typical_sqrt_count
        return self._fill_defaults(
            learning_rate=min(0.022 / sqrt_count, 0.004), reg=min(1.8 / sqrt_count, 0.25)
        )

    def fit_base_model(self, train: Ratings, context: FitContext) -> MixtureModel:
        scaler = RatingScaler.from_ratings(train)
        train = scaler.transform(train)
        sgd = WeightedSGD(train, context)
        partition_labels = self.sample_excluded_subsets(train, sgd, context)
        partition_sizes = np.bincount(partition_labels, minlength=self.subsets + 1)
        factors = sgd.initialize_factors(self.rank, 1 / self.rank)
        model = MixtureModel([MixtureComponent.from_uniform_weight(factors)], scaler)
        squared_errors = sgd.compute_squared_errors(factors)
        for epoch in context.epochs(self.epochs, factors, squared_errors):
            partition_losses = np.bincount(partition_labels, squared_errors, len(partition_sizes))
            partition_weights = compute_partition_weights(partition_losses, partition_sizes)
            sgd.run_epoch(
                factors,
                require_resolved(self.learning_rate),
                require_resolved(self.reg),
                partition_weights.take(partition_labels),
            )
            squared_errors[:] = sgd.compute_squared_errors(factors)
            train_rmse = scaler.scale * math.sqrt(squared_errors.mean())
            context.report(Progress(epoch + 1, self.epochs, model, train_rmse))
        return model

    def sample_excluded_subsets(
        self, train: Ratings, sgd: WeightedSGD, context: FitContext
    ) -> NDArray[np.intp]:
        """Return for each rating the 1-based index of the subset that excludes it, or 0 if none."""
        removal_probability: FloatArray | float = 0.6
        if self.rule == "paper":
            algorithm = FunkSVD(rank=min(self.rank, 32), epochs=min(self.epochs, 20), offset=0)
            pilot_model = fit_auxiliary(algorithm, train, context, "pilot fit")
            squared_errors = sgd.compute_squared_errors((pilot_model.users, pilot_model.items))
            removal_probability = np.where(
                squared_errors <= squared_errors.mean(), self.removal, 1 - self.removal
            )
        is_removed = context.rng.random(len(train), np.float32) < removal_probability
        return is_removed * context.rng.integers(1, self.subsets + 1, len(train))


def compute_partition_weights(losses: NDArray[Any], sizes: NDArray[np.int64]) -> FloatArray:
    """Return the SGD weight of each partition, given its sum of squared errors and its size.

    Partition 0 is in all K subsets, and partition k is in all but subset k. A weight is 1 / RMSE of
    the training set, plus 1 / (2 K RMSE) of each subset that contains the partition.
    """

    def compute_inverse_rmse(loss: FloatArray, size: NDArray[np.int64]) -> FloatArray:
        """Return 1 / RMSE, limited to 10."""
        return np.asarray(np.sqrt(size / np.maximum(loss, 0.01 * size + 1e-30)))

    total_loss = losses.sum()
    total_size = sizes.sum()
    n_subsets = len(sizes) - 1
    subset_weights = compute_inverse_rmse(total_loss - losses[1:], total_size - sizes[1:])
    subset_weights = subset_weights / (2 * n_subsets)
    total_weight = compute_inverse_rmse(total_loss, total_size) + subset_weights.sum()
    return np.asarray(total_weight - np.append(0, subset_weights), np.float32)
