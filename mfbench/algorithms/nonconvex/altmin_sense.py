"""Alternating minimization for matrix sensing (`altmin-sense`)."""

from collections.abc import Iterator

import numpy as np

from mfbench.algorithms._shared.factor_objective import FactorIterate
from mfbench.algorithms.nonconvex._fixed_rank import FixedRankAlgorithm
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import LinearMeasurements


class AltMinSense(FixedRankAlgorithm):
    """Matrix sensing by alternating least squares, initialized by an SVD.

    It applies to planted problems with `sampling: gaussian` (Jain, Netrapalli and Sanghavi 2013).
    """

    tasks = ("sensing",)

    def generate_iterates(
        self, measurements: LinearMeasurements, rng: np.random.Generator
    ) -> Iterator[FactorIterate]:
        svd = self._initialize_factors(self._compute_spectral_estimate(measurements, rng), rng)
        left = svd.to_balanced_factors().left
        sensing_matrices = measurements.probes
        while True:
            right = self._solve_least_squares(
                sensing_matrices.swapaxes(1, 2) @ left, measurements.values
            )
            left = self._solve_least_squares(sensing_matrices @ right, measurements.values)
            yield FactorIterate.from_matrix(LowRank(left, right), measurements)

    def _solve_least_squares(self, design: Matrix, targets: Matrix) -> Matrix:
        """Return the factor whose inner product with each `design[d]` best fits `targets[d]`."""
        flat_design = design.reshape(len(design), -1)
        gram = flat_design.T @ flat_design
        gram += (self.reg or 1e-14 * gram.diagonal().max()) * np.eye(len(gram))
        return np.linalg.solve(gram, targets @ flat_design).reshape(design.shape[1:])
