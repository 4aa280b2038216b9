"""Matrix factorization with biases."""

from typing import ClassVar, Self

from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.factor._regularization import RegularizedFactorAlgorithm
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import make_zero_mean_prior


class BiasedMF(RegularizedFactorAlgorithm):
    """Matrix factorization with user and item biases.

    Predicts mean + b_u + b_i + p_u . q_i, and minimizes the squared error with L2 regularization
    (Koren, Bell and Volinsky 2009).
    """

    search: ClassVar[SearchSpace] = RegularizedFactorAlgorithm.search | {
        "reg_user_bias": Around(5),
        "reg_item_bias": Around(5),
    }

    reg_user_bias: float | None = Field(None, ge=0)
    """L2 regularization of the user biases."""
    reg_item_bias: float | None = Field(None, ge=0)
    """L2 regularization of the item biases."""
    bias_learning_rate: float | None = Field(None, gt=0)
    """Initial SGD learning rate of the biases. Automatic: `learning_rate` if set, else 0.01."""

    def resolve(self, train: Ratings) -> Self:
        if self.solver != "als":
            self = self._fill_defaults(bias_learning_rate=self.learning_rate or 0.01)
        self = self._resolve_solver_defaults(train, train.spread)
        self = self._resolve_penalties(train, "sqrt", 1.2 if self.solver == "als" else 0.95)
        bias_penalty = self.reg
        if bias_penalty is None:
            bias_penalty = 4 / train.typical_sqrt_count**2 if self.reg_per == "rating" else 4.0
        return self._fill_defaults(reg_user_bias=bias_penalty, reg_item_bias=bias_penalty)

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        users, items = self._initialize_factors(train, context)
        user_penalties, item_penalties = self._compute_factor_penalties(train)
        exponent = 1 if self.reg_per == "rating" else 0
        user_bias_penalties = require_resolved(self.reg_user_bias) * train.user_counts**exponent
        item_bias_penalties = require_resolved(self.reg_item_bias) * train.item_counts**exponent
        priors = (
            make_zero_mean_prior(users, user_penalties, user_bias_penalties),
            make_zero_mean_prior(items, item_penalties, item_bias_penalties),
        )
        return self._train_model(train, context, FactorModel(users, items, train.mean), priors)

    def _get_bias_learning_rate(self) -> float:
        return require_resolved(self.bias_learning_rate)
