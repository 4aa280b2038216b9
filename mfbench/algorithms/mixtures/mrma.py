"""Mixture-rank matrix approximation (MRMA)."""

import math
from typing import Annotated, ClassVar, Self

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
from mfbench.data.ratings import Ratings, compute_row_sums
from mfbench.kernels.factors import FloatArray

_MIN_WEIGHT = 0.001
_MIN_LAPLACE_SCALE = 0.1


class MRMA(BackoffMixin):
    """Mixture-rank matrix approximation, reconstructed without its paper.

    A weighted mean of factorizations of different ranks, with a Laplace prior on each user's and
    item's weights (after Li et al. 2017). Each component is pretrained independently; then the
    factors, the weights and the priors are updated alternately. `epochs: 0` gives the unweighted
    mean, which is the ablation baseline.
    """

    reconstruction_label: ClassVar[str] = "MRMA (reconstruction)"
    search: ClassVar[SearchSpace] = {"reg": Around(1.6), "weight_step": Around(10)}

    ranks: list[Annotated[int, Field(ge=1, le=4096)]] = Field(
        [10, 20, 50, 100, 150, 200, 250, 300], min_length=1, max_length=100
    )
    """The rank of each component."""
    reg: float | None = Field(None, ge=0)
    """L2 regularization of the factors, per rating."""
    pretrain_epochs: int = Field(30, ge=1, le=10**6)
    """Number of SGD epochs in which each component is pretrained."""
    epochs: int = Field(5, ge=0, le=10**6)
    """Number of joint training epochs."""
    learning_rate: float = Field(0.001, gt=0)
    """SGD learning rate of the factors in joint training."""
    weight_step: float = Field(0.2, ge=0)
    """Learning rate of the mixture weights."""

    def supports_early_stopping(self) -> bool:
        return self.epochs > 0

    def resolve(self, train: Ratings) -> Self:
        scaled_train = RatingScaler.from_ratings(train).transform(train)
        default_reg = FunkSVD(offset=0).resolve(scaled_train).reg_user
        return self._fill_defaults(reg=0.8 * require_resolved(default_reg))

    def fit_base_model(self, train: Ratings, context: FitContext) -> MixtureModel:
        scaler = RatingScaler.from_ratings(train)
        train = scaler.transform(train)
        n_components = len(self.ranks)
        user_weights = np.full((n_components, train.n_users), n_components**-0.5, np.float32)
        item_weights = np.full((n_components, train.n_items), n_components**-0.5, np.float32)
        components = []
        for index, rank in enumerate(self.ranks):
            algorithm = FunkSVD(rank=rank, epochs=self.pretrain_epochs, reg=self.reg, offset=0)
            pretrained_model = fit_auxiliary(
                algorithm, train, context, f"pretraining component {index + 1} of {n_components}"
            )
            factors = (pretrained_model.users, pretrained_model.items)
            # A component's weights are views, so it sees the in-place updates below.
            components.append(MixtureComponent(factors, user_weights[index], item_weights[index]))
        model = MixtureModel(components, scaler)
        if not self.epochs:
            return model
        sgd = WeightedSGD(train, context)
        reg = require_resolved(self.reg)
        for epoch in context.epochs(self.epochs, model):
            user_gradients = np.empty_like(user_weights)
            item_gradients = np.empty_like(item_weights)
            for index, component in enumerate(components):
                weights = component.compute_weights(sgd.users, sgd.items)
                sgd.run_epoch(component.factors, self.learning_rate, reg, n_components * weights)
                # In place, the weights become the weighted squared errors.
                weights *= sgd.compute_squared_errors(component.factors)
                user_losses = compute_row_sums(sgd.users, weights, train.n_users)
                item_losses = compute_row_sums(sgd.items, weights, train.n_items)
                user_gradients[index] = user_losses / component.user_weights
                item_gradients[index] = item_losses / component.item_weights
            variance = max(float((user_gradients * user_weights).sum()) / len(train), 1e-6)
            update_mixture_weights(
                user_weights, user_gradients / (2 * variance), train.user_counts, self.weight_step
            )
            update_mixture_weights(
                item_weights, item_gradients / (2 * variance), train.item_counts, self.weight_step
            )
            train_rmse = scaler.scale * math.sqrt(variance)
            context.report(Progress(epoch + 1, self.epochs, model, train_rmse))
        return model


def update_mixture_weights(
    weights: FloatArray, gradients: FloatArray, rating_counts: NDArray[np.int64], step_size: float
) -> None:
    """Take a proximal gradient step on `weights` under the Laplace prior, in place.

    `weights` has shape (n_components, n_rows). The objective is linear in it and otherwise
    unbounded, so each column is clipped at `_MIN_WEIGHT` and normalized to unit length.
    """
    prior_mean = weights.mean()
    prior_scale = max(np.abs(weights - prior_mean).mean(), _MIN_LAPLACE_SCALE)
    tangent_gradients = gradients - weights * (gradients * weights).sum(axis=0)
    deviations = weights - step_size * tangent_gradients / rating_counts - prior_mean
    thresholds = step_size / (prior_scale * rating_counts)
    deviations = np.sign(deviations) * np.maximum(np.abs(deviations) - thresholds, 0)
    new_weights = np.maximum(deviations + prior_mean, _MIN_WEIGHT)
    weights[:] = new_weights / np.linalg.norm(new_weights, axis=0)
