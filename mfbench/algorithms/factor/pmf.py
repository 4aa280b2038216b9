"""Probabilistic matrix factorization, with fixed or adaptive priors."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.factor._training import FactorAlgorithm, PriorPair
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, Prior, make_zero_mean_prior


class PMF(FactorAlgorithm):
    """Probabilistic matrix factorization.

    The MAP estimate of the factors under Gaussian noise and Gaussian priors (Salakhutdinov and Mnih
    2007). It equals `funk-svd` with the L2 penalty noise_variance / user_variance on each user's
    factors, and likewise for items.
    """

    search: ClassVar[SearchSpace] = FactorAlgorithm.search | {
        "user_variance": Around(3),
        "item_variance": Around(3),
    }

    noise_variance: float | None = Field(None, gt=0)
    """Variance of a rating around its prediction. With `logistic`, ratings are scaled to [0, 1]."""
    user_variance: float | None = Field(None, gt=0)
    """Prior variance of each user factor."""
    item_variance: float | None = Field(None, gt=0)
    """Prior variance of each item factor."""
    logistic: bool = False
    """Scale the ratings to [0, 1] and fit sigmoid(p_u . q_i)."""
    adaptive: bool = False
    """Learn the prior means and the three variances, whose parameters are then initial values."""
    center: bool = True
    """Center the priors on factors that predict the mean rating. The paper's priors have zero
    mean, which shrinks the predictions for rarely rated items toward a rating of zero."""

    def resolve(self, train: Ratings) -> Self:
        target_std, mean_score, link_slope = self._compute_link_statistics(train)
        noise_variance = (0.8 * target_std) ** 2
        penalty = 0.95 * target_std * link_slope * train.typical_sqrt_count
        prior_variance = noise_variance / penalty
        self = self._fill_defaults(
            noise_variance=noise_variance,
            user_variance=prior_variance,
            item_variance=prior_variance,
        )
        score_std = target_std / link_slope
        mean_product = 3 * score_std if self.center else mean_score
        return self._resolve_solver_defaults(train, score_std, mean_product, link_slope)

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        target_std, mean_score, link_slope = self._compute_link_statistics(train)
        # With prior means this far from zero, the first latent factors act as biases.
        mean_product = 3 * target_std / link_slope if self.center else mean_score
        users, items = self._initialize_factors(train, context, mean_product)
        if self.logistic:
            users.biases[:] = mean_score - mean_product
            model = FactorModel(users, items, train.range[0], _compute_rating_range(train))
        else:
            model = FactorModel(users, items, mean_score - mean_product)
        noise_variance = require_resolved(self.noise_variance)
        priors = (
            make_zero_mean_prior(users, noise_variance / require_resolved(self.user_variance)),
            make_zero_mean_prior(items, noise_variance / require_resolved(self.item_variance)),
        )
        for prior in priors:
            prior.mean[0] = math.sqrt(mean_product) if self.center else 0
        prior_updater = self._make_prior_updater(train, model, priors) if self.adaptive else None
        return self._train_model(train, context, model, priors, prior_updater)

    def _make_prior_updater(
        self, train: Ratings, model: FactorModel, priors: PriorPair
    ) -> "_PriorUpdater":
        user_state = _PriorState(
            vectors=model.users.vectors[:, : self.rank],
            rating_counts=train.user_counts,
            prior=priors[0],
            variance=require_resolved(self.user_variance),
        )
        item_state = _PriorState(
            vectors=model.items.vectors[:, : self.rank],
            rating_counts=train.item_counts,
            prior=priors[1],
            variance=require_resolved(self.item_variance),
        )
        return _PriorUpdater(
            users=user_state,
            items=item_state,
            noise_variance=require_resolved(self.noise_variance),
            link_slope=self._compute_link_statistics(train)[2],
            # Variances estimated from the small initial factors would keep those factors small.
            first_epoch=require_resolved(self.epochs) // 3,
        )

    def _get_penalty_exponent(self) -> float:
        return float(self.adaptive)

    def _compute_link_statistics(self, train: Ratings) -> tuple[float, float, float]:
        """Return the targets' standard deviation, the mean's score, and the link's slope there."""
        if not self.logistic:
            return train.spread, train.mean, 1.0
        rating_range = _compute_rating_range(train)
        mean_target = min(max((train.mean - train.range[0]) / rating_range, 0.01), 0.99)
        mean_score = math.log(mean_target / (1 - mean_target))
        return train.spread / rating_range, mean_score, mean_target * (1 - mean_target)


@dataclass
class _PriorState:
    """The adaptive prior of the users or of the items. `vectors` is a view of the model's."""

    state_fields = ("variance",)

    vectors: FloatArray
    rating_counts: NDArray[np.int64]
    prior: Prior
    variance: float

    def average_over_ratings(self, row_values: FloatArray) -> FloatArray:
        """Return the column means of `row_values`, with rows weighted by their rating counts."""
        weights = self.rating_counts / self.rating_counts.sum()
        return np.asarray(np.einsum("r,rk->k", weights, row_values))


@dataclass
class _PriorUpdater:
    """An epoch callback that updates the priors and the noise variance from `first_epoch` on."""

    state_fields = ("users", "items", "noise_variance")

    users: _PriorState
    items: _PriorState
    noise_variance: float
    link_slope: float
    first_epoch: int

    def __call__(self, epoch: int, loss: float) -> None:
        if epoch >= self.first_epoch:
            mse = loss / int(self.users.rating_counts.sum())
            self.noise_variance = _update_priors(
                self.users, self.items, self.noise_variance, mse, self.link_slope
            )


def _update_priors(
    users: _PriorState, items: _PriorState, noise_variance: float, mse: float, link_slope: float
) -> float:
    """Update both priors in place by one step of variational EM, and return the noise variance.

    The paper maximizes over the variances with point estimates of the factors. That objective has
    its optimum at zero variance, so here each factor also has an estimated posterior variance.
    """
    states = (users, items)
    second_moments = [state.average_over_ratings(state.vectors**2) for state in states]
    posterior_variances = []
    for state, opposite_moments in zip(states, second_moments[::-1], strict=True):
        data_precision = np.outer(state.rating_counts, link_slope**2 * opposite_moments)
        precision = data_precision + state.prior.vector_penalty[:, None]
        mean_vector = state.vectors.mean(0)
        state.prior.mean[: state.vectors.shape[1]] = mean_vector
        sum_of_squares = np.square(state.vectors - mean_vector).sum()
        degrees_of_freedom = (data_precision / precision).sum()
        state.variance = (sum_of_squares + state.variance) / (degrees_of_freedom + 1)
        posterior_variances.append(state.average_over_ratings(noise_variance / precision))
    score_variance = float(
        second_moments[0] @ posterior_variances[1] + second_moments[1] @ posterior_variances[0]
    )
    noise_variance = mse + link_slope**2 * score_variance
    for state, opposite_variances in zip(states, posterior_variances[::-1], strict=True):
        factor_variances = state.vectors.var(0) + 1e-30
        mean_variance = np.average(opposite_variances, weights=factor_variances)
        state.prior.vector_penalty[:] = (
            noise_variance / state.variance + state.rating_counts * link_slope**2 * mean_variance
        )
    return noise_variance


def _compute_rating_range(train: Ratings) -> float:
    """Return the maximum rating minus the minimum, or 1 if they are equal."""
    min_rating, max_rating = train.range
    return max_rating - min_rating or 1.0
