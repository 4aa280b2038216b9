"""Gradient descent on the factors of a low-rank matrix (`gradient-descent`)."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_objective import FactorIterate, FactorObjective
from mfbench.algorithms.nonconvex._fixed_rank import FixedRankAlgorithm
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.measurement import MeasurementOperator


class GradientDescent(FixedRankAlgorithm):
    """Gradient descent on the two factors, for matrix completion or sensing.

    Its regularizers balance the factors and bound their row norms, which leaves no spurious local
    minimum given enough samples (Ge, Lee and Ma 2016; Ge, Jin and Zheng 2017).
    """

    tasks = (*FixedRankAlgorithm.tasks, "sensing")

    epochs: int = Field(2000, ge=1, le=10**6)
    """Maximum number of iterations. Reaching it produces a warning."""
    step: float = Field(0.5, gt=0)
    """Step size, multiplied by the largest singular value."""
    backtrack: bool = True
    """Whether to halve the step size when a step would increase the objective."""
    balance: float = Field(1.0, ge=0)
    """Weight of the balancing regularizer |U'U - V'V|^2 / 8."""
    row_penalty: float = Field(1.0, ge=0)
    """Weight of the penalty on row norms above 1.5 times the largest in the SVD initialization."""

    def generate_iterates(
        self, measurements: MeasurementOperator, rng: np.random.Generator
    ) -> Iterator[FactorIterate]:
        svd = self._compute_spectral_estimate(measurements, rng)
        objective = FactorObjective.from_initial_svd(
            svd, measurements, self.reg or 0.0, self.balance, self.row_penalty
        )
        iterate = FactorIterate.from_matrix(
            self._initialize_factors(svd, rng).to_balanced_factors(), measurements
        )
        loss = objective.compute_value(iterate)
        max_step_size = self.step / svd.values[0]
        step_size = max_step_size
        while True:
            left_gradient, right_gradient = objective.compute_gradient(iterate)
            while True:
                left = iterate.matrix.left - step_size * left_gradient
                right = iterate.matrix.right - step_size * right_gradient
                candidate = FactorIterate.from_matrix(LowRank(left, right), measurements)
                if not self.backtrack:
                    break
                candidate_loss = objective.compute_value(candidate)
                if candidate_loss <= loss:
                    loss = candidate_loss
                    step_size = min(1.1 * step_size, max_step_size)
                    break
                step_size /= 2
            iterate = candidate
            yield iterate
