"""Bayesian biased matrix factorization with a neighbourhood and temporal correction."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from mfbench.algorithms._shared.side_features import SideFeaturesMixin
from mfbench.algorithms.base import FitContext, InputFlag, Progress, Skipped, require_resolved
from mfbench.algorithms.bayesian._chain import GibbsChain
from mfbench.algorithms.bayesian._correction import (
    CorrectedPosterior,
    CorrectionWeights,
    ResidualFeatures,
)
from mfbench.algorithms.bayesian._correction_weights import fit_correction_weights, split_holdout
from mfbench.algorithms.bayesian._factor_sampler import FactorPriorConfig
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.algorithms.bayesian._sampling import GibbsAlgorithm
from mfbench.data.ratings import Ratings

MAX_LEVELS = 12
_USER_NOISE_SHAPE = 6.0
_ITEM_NOISE_SHAPE = 20.0
_MIN_PILOT_SWEEPS = 9


def _compute_prior_scatter(row_count: int) -> float:
    """Return the Wishart prior's scatter; with few rows, a larger one would fit the noise."""
    return min(row_count / 1500, 2.0)


class BayesMF(SideFeaturesMixin, GibbsAlgorithm):
    """Bayesian biased matrix factorization: the most accurate model here, with nothing to tune.

    Predicts from b_u + b_i + p_u . q_i, averaged over the posterior by Gibbs sampling, plus a
    linear correction from the user's residuals on similar items and at nearby times. All
    regularization strengths and weights are learned. Each component below can be disabled.
    """

    revision = 3

    implicit: bool = True
    """Use implicit feedback: the prior mean of a user's factors and bias depends on which items
    the user rated, and likewise for items."""
    noise: bool = True
    """Learn a separate noise precision for each user and each item."""
    ordinal: bool | None = None
    """Use an ordered probit likelihood with per-user cutpoints. Automatic: true if there are 2 to
    12 distinct rating values."""
    neighbours: bool = True
    """Correct each prediction with the user's residuals on the item's nearest neighbours."""
    time: bool | None = None
    """Correct each prediction with the user's and the item's residuals near its timestamp, or with
    their latest residuals for a future timestamp. Automatic: true if there are timestamps."""
    sequence: bool = True
    """With `time`, also use the user's and the item's rating counts near the timestamp."""
    full_covariance: bool = True
    """Learn a full prior covariance matrix of the latent factors instead of a diagonal one."""
    heavy_tails: bool = True
    """Use a Student's t prior on the latent factors, which allows outlying users and items."""
    over_relaxation: float = Field(1.7, ge=1, lt=2)
    """The over-relaxation factor of the Gibbs updates. Values above 1 leave the posterior
    unchanged and make the chain mix faster."""
    test_pairs: bool = False
    """Include the test pairs, without their ratings, in `implicit`, as in Rendle et al. 2019."""

    @model_validator(mode="after")
    def _validate_test_pairs(self) -> Self:
        if self.test_pairs and not self.implicit:
            raise ValueError("`test_pairs: true` requires `implicit: true`; got `implicit: false`")
        return self

    def flags(self) -> set[InputFlag]:
        input_flags: set[InputFlag] = set()
        if self.time is not False:
            input_flags.add("time")
        if self.test_pairs:
            input_flags.add("pairs")
        return input_flags | super().flags()

    def resolve(self, train: Ratings) -> Self:
        is_ordinal = self.ordinal is None and 2 <= len(train.unique_values) <= MAX_LEVELS
        algorithm = self._fill_defaults(ordinal=is_ordinal, time=train.times is not None)
        return GibbsAlgorithm.resolve(algorithm, train)

    def fit(self, train: Ratings, context: FitContext) -> Posterior | CorrectedPosterior:
        if self.time and train.times is None:
            raise Skipped(
                "`time: true` requires timestamps, and this dataset has none. Remove `time`."
            )
        if self.ordinal and not 2 <= len(train.unique_values) <= MAX_LEVELS:
            raise Skipped(
                f"`ordinal: true` requires 2 to {MAX_LEVELS} rating levels; "
                f"got {len(train.unique_values)}. Remove `ordinal`."
            )
        if not self.time:
            train = replace(train, times=None)
        posterior, weights, train_rmse = self._run_chain(train, context)
        model: Posterior | CorrectedPosterior = posterior
        if weights:
            residual_features = self._build_residual_features(posterior, train, context)
            model = CorrectedPosterior(posterior, residual_features, weights)
        epochs = require_resolved(self.epochs)
        context.report(Progress(epochs, epochs, model, train_rmse))
        return model

    def _run_chain(
        self, train: Ratings, context: FitContext
    ) -> tuple[Posterior, CorrectionWeights | None, float]:
        """Return the posterior, the correction's weights and the last sweep's training RMSE."""
        prior = FactorPriorConfig(
            rank=require_resolved(self.rank),
            compute_scatter=_compute_prior_scatter,
            use_biases=True,
            use_implicit=self.implicit,
            full_covariance=self.full_covariance,
            heavy_tails=self.heavy_tails,
            over_relaxation=self.over_relaxation,
        )
        chain = GibbsChain(train, train.spread, context, prior, use_features=self.features)
        if self.noise:
            chain.users.noise_prior_shape = _USER_NOISE_SHAPE
            chain.items.noise_prior_shape = _ITEM_NOISE_SHAPE
        if self.ordinal:
            chain.init_cutpoints(train.unique_values)
        burn_in = self._get_burn_in()
        # The last tenth of the burn-in lets the chain adapt to the restored holdout ratings.
        pilot_sweeps = range(burn_in * 9 // 10)
        weights = self._fit_correction(chain, train, context, pilot_sweeps)
        start_sweep = pilot_sweeps.stop if weights else 0
        sweeps = range(start_sweep, require_resolved(self.epochs))
        posterior = self._sample_posterior(chain, train, context, sweeps, burn_in)
        return posterior, weights, chain.train_rmse

    def _fit_correction(
        self, chain: GibbsChain, train: Ratings, context: FitContext, pilot_sweeps: range
    ) -> CorrectionWeights | None:
        """Run `pilot_sweeps` without a holdout set, and fit the correction's weights on that set.

        Returns None, without running a sweep, if the correction is disabled or if there are too
        few sweeps or ratings.
        """
        if not (self.neighbours or self.time) or len(pilot_sweeps) < _MIN_PILOT_SWEEPS:
            return None
        holdout = split_holdout(train, context.rng)
        if holdout is None:
            return None
        # The chain does not use timestamps, so they are copied only after it has run.
        pilot_train = replace(train, times=None).select(holdout.train_mask)
        pilot_burn_in = len(pilot_sweeps) * 2 // 5
        posterior = self._sample_posterior(chain, pilot_train, context, pilot_sweeps, pilot_burn_in)
        timestamps = None if train.times is None else train.times[holdout.train_mask]
        pilot_train = replace(pilot_train, times=timestamps)
        residual_features = self._build_residual_features(posterior, pilot_train, context)
        return fit_correction_weights(posterior, residual_features, holdout, context.thread_pool)

    def _build_residual_features(
        self, posterior: Posterior, train: Ratings, context: FitContext
    ) -> ResidualFeatures:
        return ResidualFeatures.from_posterior(
            posterior, train, context.thread_pool, self.neighbours, self.sequence
        )
