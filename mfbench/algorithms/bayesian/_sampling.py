"""The parameters and the sampling loop that the Bayesian algorithms share."""

import math
from typing import Self

from pydantic import Field, model_validator

from mfbench.algorithms.base import Algorithm, FitContext, Progress, require_resolved
from mfbench.algorithms.bayesian._accumulator import PosteriorAccumulator
from mfbench.algorithms.bayesian._chain import GibbsChain
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.data.ratings import Ratings


class GibbsAlgorithm(Algorithm):
    """Base class of the algorithms that are fitted by Gibbs sampling."""

    deferred_imports = ("scipy.special",)

    rank: int | None = Field(None, ge=1, le=1024)
    """The number of latent factors. Automatic: 1.5 * ratings / (users + items), at most 63."""
    epochs: int | None = Field(None, ge=1, le=10**6)
    """The number of Gibbs sweeps, including the burn-in. More sweeps take longer but do not
    overfit. Automatic: 400, or 200 above 500,000 ratings, where the chain converges sooner."""
    burn_in: int | None = Field(None, ge=0)
    """The number of initial sweeps that are discarded. Automatic: `epochs` / 5, at most 80."""
    windows: int = Field(10, ge=1, le=10**4)
    """The number of windows of consecutive sweeps. The model stores the mean factors of each, so
    its size is proportional to this number."""

    @model_validator(mode="after")
    def _validate_burn_in(self) -> Self:
        if self.burn_in and self.epochs and self.burn_in >= self.epochs:
            raise ValueError(
                f"`burn_in` must be less than `epochs`; got burn_in={self.burn_in} and "
                f"epochs={self.epochs}"
            )
        return self

    def resolve(self, train: Ratings) -> Self:
        # Weakly determined factors do not overfit, but they converge slowly. 63 factors and the
        # bias fill a whole number of SIMD vectors.
        rank = min(math.ceil(1.5 * len(train) / (train.n_users + train.n_items)), 63)
        default_epochs = 200 if len(train) > 500_000 else 400
        epochs = self.epochs or max(default_epochs, 2 * (self.burn_in or 0))
        return self._fill_defaults(rank=rank, epochs=epochs, burn_in=min(epochs // 5, 80))

    def _get_burn_in(self) -> int:
        """Return `burn_in`, capped below `epochs`: a timed run also fits with only `epochs=1`."""
        return min(require_resolved(self.burn_in), require_resolved(self.epochs) - 1)

    def _sample_posterior(
        self, chain: GibbsChain, train: Ratings, context: FitContext, sweeps: range, burn_in: int
    ) -> Posterior:
        """Run `sweeps` on `train`, and average the samples from sweep index `burn_in` onwards.

        Progress is reported after every sweep except the last of the fit. During the burn-in, the
        reported model is the latest sample.
        """
        accumulator = PosteriorAccumulator(chain, train, context)
        epochs = require_resolved(self.epochs)
        retained_count = sweeps.stop - burn_in
        max_window_count = self.windows if sweeps.stop == epochs else 1
        window_count = min(max_window_count, retained_count)
        with chain.bind_ratings(train, context.query_pairs):
            for iteration in context.epochs(len(sweeps), chain, accumulator):
                chain.run_sweep()
                sweep_count = sweeps[iteration] + 1
                sample_count = max(sweep_count - burn_in, 1)
                window_index = (sample_count - 1) * window_count // retained_count
                accumulator.add_sample(sample_count, window_index)
                if sweep_count < epochs:
                    progress = Progress(sweep_count, epochs, accumulator.model, chain.train_rmse)
                    context.report(progress)
        return accumulator.model
