"""Principal component pursuit by the augmented Lagrangian method."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.kernels.low_rank import Matrix, compute_norm
from mfbench.kernels.measurement import DenseMeasurements

_ENTRIES_PER_TASK = 1 << 14
_MAX_WEIGHT_GROWTH = 1e7
_FULL_GROWTH = 1.5
_PARTIAL_GROWTH = 1.1  # with missing entries
# An iterate with more parameters for each observed entry is not an exact recovery.
_MAX_PARAMETER_RATIO = 0.9
_OVER_RELAXATION = 1.6
# The weight is kept while the primal residual is within these multiples of the dual residual.
_BALANCED_RESIDUAL_RATIOS = (0.15, 0.6)


def generate_alm_iterates(
    problem: NuclearNormProblem, tolerance: float, growth: float | None
) -> Iterator[NuclearNormIterate]:
    """Yield iterates until the relative constraint violation is at most `tolerance`.

    The constraint's weight starts low and is multiplied by `growth` in each iteration (Lin, Chen
    and Ma 2010), which finds an exact recovery quickly but stalls above the optimum of noisy data.
    With `growth=1` it has the fixed value of Candès et al., which provably converges, but slowly.
    With None it grows, except that on noisy data it is balanced until the duality gap is small.
    """
    weight = 1 / problem.penalty_floor if growth == 1 else 1.25 / problem.spectral_norm
    max_weight = _MAX_WEIGHT_GROWTH * weight
    solver = _LagrangianSolver(problem, weight)
    gap_tolerance = math.sqrt(tolerance)
    weight_factor = growth or (_FULL_GROWTH if problem.entries.rate == 1 else _PARTIAL_GROWTH)
    optimal_dual = None
    while True:
        iterate = solver.run_iteration(min(weight_factor * solver.weight, max_weight))
        yield iterate if optimal_dual is None else iterate._replace(dual=optimal_dual)
        if growth is None and optimal_dual is None and solver.is_overparameterised():
            optimal_dual = yield from _iterate_to_optimum(solver, gap_tolerance)
            weight_factor = _FULL_GROWTH
            continue
        # With a fixed weight, feasibility can long precede optimality, so test the duality gap.
        is_feasible = solver.violation_norm <= tolerance * problem.data_norm
        if is_feasible and (growth != 1 or problem.is_solved(iterate, None, gap_tolerance)):
            return


def _iterate_to_optimum(
    solver: "_LagrangianSolver", gap_tolerance: float
) -> Generator[NuclearNormIterate, None, Matrix]:
    """Run ADMM with residual balancing (Boyd et al. 2011), and return the certifying dual."""
    min_ratio, max_ratio = _BALANCED_RESIDUAL_RATIOS
    weight_factor = 1.0
    while True:
        previous_outliers = solver.outliers.copy()
        iterate = solver.run_iteration(weight_factor * solver.weight, _OVER_RELAXATION)
        yield iterate
        feasible_iterate = iterate._replace(outliers=iterate.residuals)
        if solver.problem.is_solved(feasible_iterate, None, gap_tolerance):
            return solver.dual.copy()
        # Both residuals are relative, and are cross-multiplied to avoid a division by zero.
        primal_residual = solver.violation_norm * compute_norm(solver.dual)
        step_norm = compute_norm(solver.outliers - previous_outliers)
        dual_residual = solver.weight * step_norm * compute_norm(iterate.residuals)
        if primal_residual > max_ratio * dual_residual:
            weight_factor = _FULL_GROWTH
        elif primal_residual < min_ratio * dual_residual:
            weight_factor = 1 / _FULL_GROWTH
        else:
            weight_factor = 1.0


class _LagrangianSolver:
    """The variables of the method. Each iterate shares its `dual` and `outliers` with them."""

    def __init__(self, problem: NuclearNormProblem, weight: float) -> None:
        self.problem = problem
        self.weight = weight
        self.dual = np.zeros_like(problem.entries.values)
        self.outliers = np.zeros_like(self.dual)
        self.violation_norm = math.inf
        self._svd_input = np.zeros_like(self.dual)
        self._is_dense = isinstance(problem.entries, DenseMeasurements)
        self._iterate = problem.make_initial_iterate()
        self._update_variables(weight, relaxation=1.0)

    def run_iteration(self, next_weight: float, relaxation: float = 1.0) -> NuclearNormIterate:
        low_rank = None if self._is_dense else self._iterate.matrix
        self._iterate = self.problem.shrink_singular_values(
            self._svd_input, low_rank, 1 / self.weight
        )
        self._update_variables(next_weight, relaxation)
        self.weight = next_weight
        return self._iterate._replace(dual=self.dual, outliers=self.outliers)

    def is_overparameterised(self) -> bool:
        rank = self._iterate.matrix.rank
        parameter_count = rank * (sum(self.problem.entries.shape) - rank) + self._outlier_count
        return parameter_count > _MAX_PARAMETER_RATIO * len(self.outliers)

    def _update_variables(self, next_weight: float, relaxation: float) -> None:
        """Update the outliers, the dual variable and the input of the next SVD in one pass."""
        entries = self.problem.entries
        residuals = self._iterate.residuals
        dual = self.dual
        outliers = self.outliers
        svd_input = self._svd_input
        weight = self.weight
        squared_norms = np.zeros(-(-len(dual) // _ENTRIES_PER_TASK))
        outlier_counts = np.zeros(len(squared_norms), np.int64)
        targets = entries.values if self._is_dense else residuals
        threshold = (self.problem.sparsity or 0) / weight

        def update_chunk(chunk: slice) -> None:
            task_index = chunk.start // _ENTRIES_PER_TASK
            shifted_residuals = residuals[chunk] + dual[chunk] / weight
            if relaxation != 1:
                shifted_residuals += (relaxation - 1) * (residuals[chunk] - outliers[chunk])
            clipped_residuals = shifted_residuals.clip(-threshold, threshold)
            np.subtract(shifted_residuals, clipped_residuals, out=outliers[chunk])
            outlier_counts[task_index] = np.count_nonzero(outliers[chunk] != 0)
            np.multiply(clipped_residuals, weight, out=dual[chunk])
            violations = np.subtract(residuals[chunk], outliers[chunk], out=shifted_residuals)
            squared_norms[task_index] = violations @ violations
            np.subtract(targets[chunk], outliers[chunk], out=svd_input[chunk])
            svd_input[chunk] += dual[chunk] / next_weight

        entries.thread_pool.parallel_for(len(dual), _ENTRIES_PER_TASK, update_chunk)
        self.violation_norm = math.sqrt(squared_norms.sum())
        self._outlier_count = int(outlier_counts.sum())
