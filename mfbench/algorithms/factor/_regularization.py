"""L2 regularization of the factor models: its scaling and its automatic values."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from mfbench.algorithms.base import require_resolved
from mfbench.algorithms.factor._training import FactorAlgorithm
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray

PenaltyScaling = Literal["rating", "sqrt", "vector"]

_PENALTY_EXPONENTS = {"vector": 0.0, "sqrt": 0.5, "rating": 1.0}


class RegularizedFactorAlgorithm(FactorAlgorithm):
    """A factor algorithm whose priors are specified as L2 regularization strengths."""

    search: ClassVar[SearchSpace] = FactorAlgorithm.search | {
        "reg_user": Around(2),
        "reg_item": Around(2),
    }

    reg: float | None = Field(None, ge=0)
    """L2 regularization of every term whose specific `reg_*` parameter is not set."""
    reg_user: float | None = Field(None, ge=0)
    """L2 regularization of the user factors."""
    reg_item: float | None = Field(None, ge=0)
    """L2 regularization of the item factors."""
    reg_per: PenaltyScaling | None = None
    """Apply the regularization once per `rating`, as SGD does in most papers, or once per `vector`.
    `sqrt` scales it by the square root of the rating count for factors, and applies it once for
    biases. Automatic: `rating` if any regularization parameter is set."""

    def get_search_space(self) -> SearchSpace:
        return {
            name: search_range
            for name, search_range in super().get_search_space().items()
            if self.reg is None or "reg" not in name
        }

    def _resolve_penalties(
        self, train: Ratings, default_scaling: PenaltyScaling, strength: float
    ) -> Self:
        """Return a copy with `reg_per`, `reg_user` and `reg_item` set.

        The automatic penalty of a typical row is `strength` times the estimated noise norm.
        """
        has_explicit_reg = any(value is not None for name, value in self if name.startswith("reg"))
        scaling = self.reg_per or ("rating" if has_explicit_reg else default_scaling)
        penalty = self.reg
        if penalty is None:
            exponent = 1 - 2 * _PENALTY_EXPONENTS[scaling]
            penalty = strength * train.spread * train.typical_sqrt_count**exponent
        return self._fill_defaults(reg_per=scaling, reg_user=penalty, reg_item=penalty)

    def _get_penalty_exponent(self) -> float:
        return _PENALTY_EXPONENTS[self.reg_per or "rating"]

    def _compute_factor_penalties(self, train: Ratings) -> tuple[FloatArray, FloatArray]:
        """Return the total L2 penalty on the factors of each user and of each item."""
        exponent = self._get_penalty_exponent()
        user_penalties = require_resolved(self.reg_user) * train.user_counts**exponent
        item_penalties = require_resolved(self.reg_item) * train.item_counts**exponent
        return user_penalties, item_penalties
