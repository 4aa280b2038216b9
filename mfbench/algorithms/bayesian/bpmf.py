"""Bayesian probabilistic matrix factorization (Salakhutdinov and Mnih 2008)."""

from typing import ClassVar, Self

from pydantic import Field

from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms.base import FitContext, Progress, require_resolved
from mfbench.algorithms.bayesian._chain import GibbsChain
from mfbench.algorithms.bayesian._factor_sampler import FactorPriorConfig
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.algorithms.bayesian._sampling import GibbsAlgorithm
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings


class BPMF(WinsorizeMixin, GibbsAlgorithm):
    """Bayesian probabilistic matrix factorization.

    Predicts mean + p_u . q_i, averaged over the posterior by Gibbs sampling. The user factors and
    the item factors each have a Normal-Wishart prior (Salakhutdinov and Mnih 2008).
    """

    revision = 3
    search: ClassVar[SearchSpace] = {"noise_precision": Around(2)}

    rank: int | None = Field(32, ge=1, le=1024)
    """The number of latent factors."""
    epochs: int | None = Field(200, ge=1, le=10**6)
    """The number of Gibbs sweeps, including the burn-in."""
    noise_precision: float | None = Field(None, gt=0)
    """The inverse variance of the observation noise, on a five-star scale. The paper uses 2.
    Automatic: sampled with the other variables."""

    def resolve_search_center(self) -> Self:
        return self._fill_defaults(noise_precision=2.0)

    def fit(self, train: Ratings, context: FitContext) -> Posterior:
        prior = FactorPriorConfig(
            rank=require_resolved(self.rank),
            compute_scatter=lambda row_count: 1.0,
            use_biases=False,
            use_implicit=False,
            full_covariance=True,
            heavy_tails=False,
            over_relaxation=1.0,
        )
        scale = RatingScaler.from_ratings(train).scale
        chain = GibbsChain(train, scale, context, prior, self.noise_precision)
        epochs = require_resolved(self.epochs)
        model = self._sample_posterior(chain, train, context, range(epochs), self._get_burn_in())
        context.report(Progress(epochs, epochs, model, chain.train_rmse))
        return model
