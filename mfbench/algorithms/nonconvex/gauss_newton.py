"""Gauss-Newton matrix recovery (`gauss-newton`)."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_objective import FactorIterate
from mfbench.algorithms.nonconvex._fixed_rank import FixedRankAlgorithm
from mfbench.kernels.low_rank import LowRank, Matrix, compute_norm
from mfbench.kernels.measurement import SparseMeasurements

# Below this relative residual, the iterates are in the region of local convergence.
_LOCAL_CONVERGENCE_RESIDUAL = 1e-3


class GaussNewton(FixedRankAlgorithm):
    """Gauss-Newton matrix completion, for recovery at oversampling ratios close to 1.

    Each iteration solves for both factors jointly: it fits U B' + A V' - U V' to the observed
    entries by least squares, and truncates the result to `rank` (GNMR; Zilber and Nadler 2022).
    """

    deferred_imports = ("scipy.sparse.linalg",)

    rank: int = Field(10, ge=1, le=100)
    """Rank of the solution."""
    epochs: int = Field(300, ge=1, le=10**6)
    """Maximum number of iterations. Reaching it produces a warning."""
    damping: float = Field(0.9, ge=0, lt=1)
    """Decay factor, for each iteration, of an L2 penalty on the factors. Not in the paper."""
    inner_steps: int = Field(500, ge=1, le=10**6)
    """Maximum number of conjugate gradient steps for one least-squares problem."""
    inner_tolerance: float = Field(1e-3, gt=0, lt=1)
    """Relative residual at which the conjugate gradient solver stops."""

    def generate_iterates(
        self, measurements: SparseMeasurements, rng: np.random.Generator
    ) -> Iterator[FactorIterate]:
        svd = self._initialize_factors(self._compute_spectral_estimate(measurements, rng), rng)
        svd = svd._replace(values=svd.values * measurements.rate)
        spectral_norm = svd.values[0]
        data_norm = compute_norm(measurements.values)
        iterate = FactorIterate.from_matrix(svd.to_balanced_factors(), measurements)
        penalty = spectral_norm / 2
        min_penalty = self.reg or 1e-14 * spectral_norm
        while True:
            relative_residual = compute_norm(iterate.residuals) / data_norm
            decay_exponent = 4 if relative_residual < _LOCAL_CONVERGENCE_RESIDUAL else 1
            penalty = self.damping**decay_exponent * min(penalty, spectral_norm * relative_residual)
            estimate = self._compute_step(measurements, iterate, max(penalty, min_penalty))
            factors = estimate.svd().truncate(self.rank).to_balanced_factors()
            iterate = FactorIterate.from_matrix(factors, measurements)
            yield iterate

    def _compute_step(
        self, entries: SparseMeasurements, iterate: FactorIterate, penalty: float
    ) -> LowRank:
        """Return U B' + A V' - U V', by conjugate gradients with a block Jacobi preconditioner."""
        from scipy.sparse.linalg import LinearOperator, cg

        left, right = iterate.matrix
        n_rows = len(left)
        rank = iterate.matrix.rank
        stacked_factors = np.vstack(iterate.matrix)
        mask_operator = entries.adjoint(np.ones(len(entries.values)))
        left_outer_products, right_outer_products = (
            np.einsum("ri,rj->rij", factor, factor).reshape(len(factor), -1)
            for factor in iterate.matrix
        )
        grams = np.vstack(
            [mask_operator.matmat(right_outer_products), mask_operator.rmatmat(left_outer_products)]
        )
        block_inverses = np.linalg.inv(grams.reshape(-1, rank, rank) + penalty * np.eye(rank))

        def apply_jacobian_transpose(values: Matrix) -> Matrix:
            operator = entries.adjoint(values)
            return np.vstack([operator.matmat(right), operator.rmatmat(left)]).ravel()

        def build_tangent_matrix(vector: Matrix) -> LowRank:
            increments = vector.reshape(-1, rank)
            return LowRank(increments[:n_rows], right).add_scaled(
                1, LowRank(left, increments[n_rows:])
            )

        def apply_normal_matrix(vector: Matrix) -> Matrix:
            values = entries.measure(build_tangent_matrix(vector))
            return apply_jacobian_transpose(values) + penalty * vector

        def apply_preconditioner(vector: Matrix) -> Matrix:
            return np.ravel(np.einsum("rij,rj->ri", block_inverses, vector.reshape(-1, rank)))

        shape = (stacked_factors.size, stacked_factors.size)
        negative_gradient = (
            apply_jacobian_transpose(iterate.residuals) - penalty * stacked_factors.ravel()
        )
        solution, _ = cg(
            LinearOperator(shape, apply_normal_matrix, dtype=float),
            negative_gradient,
            rtol=self.inner_tolerance,
            maxiter=self.inner_steps,
            M=LinearOperator(shape, apply_preconditioner, dtype=float),
        )
        return iterate.matrix.add_scaled(1, build_tangent_matrix(solution))
