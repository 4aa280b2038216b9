"""Matrix factorization without biases."""

from typing import Self

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.factor._regularization import RegularizedFactorAlgorithm
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import make_zero_mean_prior


class FunkSVD(BackoffMixin, RegularizedFactorAlgorithm):
    """Matrix factorization without biases.

    Predicts p_u . q_i, and minimizes the squared error with L2 regularization (Funk 2006; with
    `solver: als` and `reg_per: rating` it is ALS-WR, Zhou et al. 2008). All factors are trained
    jointly, not one at a time as Funk did.
    """

    offset: float | None = None
    """A constant added to every prediction. Automatic: 0, unless the mean rating is more than five
    standard deviations from zero; then the mean minus three standard deviations."""

    def resolve(self, train: Ratings) -> Self:
        needs_offset = abs(train.mean) > 5 * train.spread
        self = self._fill_defaults(offset=train.mean - 3 * train.spread if needs_offset else 0.0)
        mean_score = train.mean - require_resolved(self.offset)
        self = self._resolve_solver_defaults(train, train.spread, mean_score)
        return self._resolve_penalties(train, "rating", 1.5 if self.solver == "als" else 1.0)

    def fit_base_model(self, train: Ratings, context: FitContext) -> FactorModel:
        offset = require_resolved(self.offset)
        users, items = self._initialize_factors(train, context, mean_score=train.mean - offset)
        user_penalties, item_penalties = self._compute_factor_penalties(train)
        priors = (
            make_zero_mean_prior(users, user_penalties),
            make_zero_mean_prior(items, item_penalties),
        )
        return self._train_model(train, context, FactorModel(users, items, offset), priors)
