"""The objective function of gradient descent on the factors U and V."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfbench.kernels.low_rank import SVD, LowRank, Matrix, compute_norm
from mfbench.kernels.measurement import MeasurementOperator, compute_residuals


class FactorIterate(NamedTuple):
    """A factored estimate and its residuals at the measurements."""

    matrix: LowRank
    residuals: Matrix

    @staticmethod
    def from_matrix(matrix: LowRank, operator: MeasurementOperator) -> "FactorIterate":
        return FactorIterate(matrix, compute_residuals(operator, matrix))


def randomize_singular_vectors(svd: SVD, rng: np.random.Generator) -> SVD:
    """Return an SVD with the singular values of `svd` and random orthonormal singular vectors."""
    left = np.linalg.qr(rng.normal(size=svd.left.shape))[0]
    right = np.linalg.qr(rng.normal(size=svd.right.shape))[0]
    return SVD(left, svd.values, right)


@dataclass(frozen=True)
class FactorObjective:
    """The regularized squared error of a factorization U V', with residuals R.

    The value is (|R|^2 + reg (|U|^2 + |V|^2)) / (2 rate) + balance_weight / 8 |U'U - V'V|^2. Each
    factor adds its row penalty weight times the sum of max(|row| - radius, 0)^4 over its rows.
    """

    operator: MeasurementOperator
    reg: float
    balance_weight: float
    row_penalty_weights: list[float]
    radii: list[float]

    @staticmethod
    def from_initial_svd(
        initial_svd: SVD,
        operator: MeasurementOperator,
        reg: float,
        balance_weight: float,
        row_penalty: float,
    ) -> "FactorObjective":
        """Build the objective with each radius 1.5 times the largest initial row norm."""
        max_row_norms = (
            float(np.linalg.norm(factor, axis=1).max())
            for factor in initial_svd.to_balanced_factors()
        )
        radii = [1.5 * row_norm or 1.0 for row_norm in max_row_norms]
        weights = [row_penalty * initial_svd.values[0] / radius**2 for radius in radii]
        return FactorObjective(operator, reg, balance_weight, weights, radii)

    def compute_value(self, iterate: FactorIterate) -> float:
        """Return the objective at `iterate`."""
        squared_error = compute_norm(iterate.residuals) ** 2
        squared_factor_norm = sum(compute_norm(factor) ** 2 for factor in iterate.matrix)
        value = (squared_error + self.reg * squared_factor_norm) / (2 * self.operator.rate)
        value += self.balance_weight / 8 * compute_norm(_compute_imbalance(iterate.matrix)) ** 2
        for factor, weight, radius in zip(
            iterate.matrix, self.row_penalty_weights, self.radii, strict=True
        ):
            value += weight * (np.maximum(np.linalg.norm(factor, axis=1) - radius, 0) ** 4).sum()
        return value

    def compute_gradient(self, iterate: FactorIterate) -> LowRank:
        """Return the gradients with respect to U and V at `iterate`."""
        left, right = iterate.matrix
        residual_matrix = self.operator.adjoint(iterate.residuals)
        residual_products = (residual_matrix.matmat(right), residual_matrix.rmatmat(left))
        imbalance = _compute_imbalance(iterate.matrix)
        gradients = []
        for axis, factor in enumerate(iterate.matrix):
            radius = self.radii[axis]
            weight = self.row_penalty_weights[axis]
            row_norms = np.maximum(np.linalg.norm(factor, axis=1), radius)[:, None]
            gradient = (self.reg * factor - residual_products[axis]) / self.operator.rate
            gradient += (-1) ** axis * self.balance_weight / 2 * factor @ imbalance
            gradient += 4 * weight * (row_norms - radius) ** 3 / row_norms * factor
            gradients.append(gradient)
        return LowRank(*gradients)


def _compute_imbalance(matrix: LowRank) -> Matrix:
    """Return U'U - V'V."""
    return np.asarray(matrix.left.T @ matrix.left - matrix.right.T @ matrix.right)
