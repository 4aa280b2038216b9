"""Proximal gradient for the penalized nuclear-norm problem, and the other forms through it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.kernels.low_rank import LowRank, Matrix, compute_norm
from mfbench.kernels.products import compute_squared_distance, compute_weighted_sum

# The continuation penalty is multiplied by `_PENALTY_DECAY` after each step that is shorter than
# `_CONTINUATION_STEP_RATIO` times the singular value threshold.
_PENALTY_DECAY = 0.7
_CONTINUATION_STEP_RATIO = 0.5
# A Bregman iteration has stalled if the residual norm keeps more than this fraction of its value.
_STALL_RATIO = 0.9
_MAX_STALL_COUNT = 3
# Below this sampling rate, the step norm never becomes small enough to show convergence.
_MIN_SAMPLING_RATE = 1e-3
# A difference of squared norms below this fraction of their size is mostly rounding error.
_CANCELLATION_THRESHOLD = 1e-11
_GAP_CHECK_INTERVAL = 5
_SPECTRAL_GAP_RATIO = 5


class ProximalGradient:
    """A proximal gradient solver with continuation.

    The penalty decreases from `problem.max_penalty`, where the solution is zero, which keeps the
    rank of the iterates low.

    Parameters
    ----------
    problem : NuclearNormProblem
        The problem to solve.
    accelerate : bool
        Use Nesterov momentum and an adaptive step size. Otherwise the step size is 1.
    truncate : bool
        Drop the singular values after the first large spectral gap.
    """

    def __init__(
        self, problem: NuclearNormProblem, accelerate: bool, truncate: bool = False
    ) -> None:
        self._problem = problem
        self._accelerate = accelerate
        self._truncate = truncate
        self._current = problem.make_initial_iterate()
        self._previous = self._current
        self._continuation_penalty = problem.max_penalty
        self._momentum = 1.0
        self._bregman_offset: Matrix | None = None
        self._curvature = min(2 * problem.entries.rate, 1.0) if accelerate else 1.0

    def generate_iterates(self, tolerance: float) -> Iterator[NuclearNormIterate]:
        """Yield iterates until the problem is solved to the relative `tolerance`."""
        problem = self._problem
        if problem.penalty:
            return self._solve_penalized(problem.penalty, tolerance)
        if problem.delta > 1e-12 * problem.data_norm:
            return self._solve_constrained(tolerance)
        return self._solve_exact(tolerance)

    def _solve_exact(self, tolerance: float) -> Iterator[NuclearNormIterate]:
        """Solve the equality-constrained form by Bregman iteration.

        With a tiny penalty the steps would stall at any matrix that fits the entries. The penalty
        therefore stays at a floor, and the residuals are added back to the entries. The floor
        decreases while the residual norm stalls, since some singular values are then far below it.
        """
        problem = self._problem
        residual_norm = math.inf
        stall_count = 0
        floor = tolerance * problem.max_penalty if self._truncate else problem.penalty_floor
        while True:
            previous_penalty = self._continuation_penalty
            step_norm = self._take_step(floor)
            yield self._current
            is_feasible = self._current.compute_residual_norm() <= tolerance * problem.data_norm
            can_stop = is_feasible or (self._truncate and previous_penalty < floor)
            if can_stop and self._has_converged(step_norm, tolerance):
                return
            if self._continuation_penalty < previous_penalty < floor and not self._truncate:
                previous_norm = residual_norm
                residual_norm = self._current.compute_residual_norm()
                stall_count = stall_count + 1 if residual_norm > _STALL_RATIO * previous_norm else 0
                decay = _PENALTY_DECAY if stall_count > _MAX_STALL_COUNT else 1
                floor = decay * floor
                self._bregman_offset = decay * self._current.dual

    def _solve_penalized(self, penalty: float, tolerance: float) -> Iterator[NuclearNormIterate]:
        """Solve the penalized form, starting from the current iterate."""
        problem = self._problem
        self._momentum = 1.0
        for iteration in itertools.count(1):
            step_norm = self._take_step(penalty)
            iterate = self._current
            yield iterate
            is_undersampled = iterate.is_rank_capped and problem.entries.rate < _MIN_SAMPLING_RATE
            if self._continuation_penalty > penalty:
                if is_undersampled:
                    self._continuation_penalty = penalty
                continue
            self._continuation_penalty = penalty
            if iterate.is_rank_capped or self._truncate:  # The duality gap cannot reach zero.
                if self._has_converged(step_norm, tolerance):
                    return
                if is_undersampled and self._compute_relative_change(penalty) <= tolerance / 20:
                    return
            elif iteration % _GAP_CHECK_INTERVAL == 0 and problem.is_solved(
                iterate, penalty, tolerance
            ):
                return

    def _solve_constrained(self, tolerance: float) -> Iterator[NuclearNormIterate]:
        """Find the penalty at which |R| = delta, by a bracketed secant method on a log scale."""
        problem = self._problem
        previous_log_penalty = math.log(problem.max_penalty)
        previous_log_excess = math.log(problem.data_norm / problem.delta)
        lower_bound = -math.inf
        upper_bound = previous_log_penalty + 1
        log_penalty = previous_log_penalty - previous_log_excess
        log_excess = previous_log_excess  # log(|R| / delta)
        while True:
            inner_tolerance = max(min(abs(log_excess), 1) / 100, tolerance / 4)
            yield from self._solve_penalized(math.exp(log_penalty), inner_tolerance)
            log_excess = math.log(max(self._current.compute_residual_norm() / problem.delta, 1e-3))
            if self._current.is_rank_capped or self._truncate:
                if abs(log_excess) <= tolerance:
                    return
            elif problem.is_solved(self._current, None, tolerance):
                return
            # The sign of a smaller excess may be an error of the inner solve.
            if abs(log_excess) > 10 * inner_tolerance:
                if log_excess > 0:
                    upper_bound = log_penalty
                else:
                    lower_bound = log_penalty
            slope = (log_excess - previous_log_excess) / (log_penalty - previous_log_penalty or 1)
            previous_log_penalty = log_penalty
            previous_log_excess = log_excess
            log_penalty -= log_excess / min(max(slope, 0.1), 1)
            if not lower_bound < log_penalty < upper_bound:
                log_penalty = (lower_bound + upper_bound) / 2

    def _add_bregman_offset(self, residuals: Matrix) -> Matrix:
        return residuals if self._bregman_offset is None else residuals + self._bregman_offset

    def _has_converged(self, step_norm: float, tolerance: float) -> bool:
        """Return whether the estimated relative distance to the optimum is within `tolerance`.

        One step covers about `rate / curvature` of the remaining distance.
        """
        remaining_distance = step_norm * self._curvature / self._problem.entries.rate
        return remaining_distance <= tolerance * compute_norm(self._current.singular_values)

    def _compute_relative_change(self, penalty: float) -> float:
        """Return the change of the objective in the last step, relative to its current value."""
        previous_objective, current_objective = (
            iterate.compute_residual_norm() ** 2 / (2 * penalty) + iterate.singular_values.sum()
            for iterate in (self._previous, self._current)
        )
        return float(abs(previous_objective - current_objective) / current_objective)

    def _take_step(self, min_penalty: float) -> float:
        """Advance by one iterate, and return its distance from the extrapolated point."""
        problem = self._problem
        thread_pool = problem.entries.thread_pool
        current = self._current
        momentum = (1 + math.sqrt(1 + 4 * self._momentum**2)) / 2
        momentum_weight = (self._momentum - 1) / momentum if self._accelerate else 0.0
        extrapolated, residuals = self._extrapolate_iterate(momentum_weight)
        penalty = max(self._continuation_penalty, min_penalty)
        extrapolated_squared_norm = extrapolated.inner_product(thread_pool, extrapolated)
        direction = problem.clip_residuals(self._add_bregman_offset(residuals), penalty)
        truncation_rule = _find_rank_at_gap if self._truncate else len
        while True:  # Backtrack until the curvature estimate bounds the observed curvature.
            step_size = 1 / self._curvature
            candidate = problem.shrink_singular_values(
                direction, extrapolated, step_size * penalty, truncation_rule, step_size
            )
            candidate_squared_norm = compute_norm(candidate.singular_values) ** 2
            inner_product = candidate.matrix.inner_product(thread_pool, extrapolated)
            squared_distance = (
                candidate_squared_norm - 2 * inner_product + extrapolated_squared_norm
            )
            has_cancellation = squared_distance < _CANCELLATION_THRESHOLD * candidate_squared_norm
            if has_cancellation:
                squared_distance = candidate.matrix.add_scaled(-1, extrapolated).norm() ** 2
            # The 1e-28 term keeps rounding error in the residuals from counting as curvature.
            observed_curvature = compute_squared_distance(
                thread_pool, candidate.residuals, residuals
            ) / (squared_distance + 1e-28 * candidate_squared_norm or 1)
            if observed_curvature <= self._curvature or self._curvature == 1:
                break
            self._curvature = min(max(1.25 * self._curvature, observed_curvature), 1.0)
        if self._accelerate:
            min_curvature = max(1.1 * observed_curvature, problem.entries.rate)
            self._curvature = min(max(0.9 * self._curvature, min_curvature), 1.0)
        if momentum_weight:  # Adaptive restart: reset the momentum if the step opposes it.
            reverse_step = extrapolated.add_scaled(-1, candidate.matrix)
            if has_cancellation:
                reverse_step = reverse_step.svd().to_low_rank()
                displacement = candidate.matrix.add_scaled(-1, current.matrix)
                restart_criterion = reverse_step.inner_product(thread_pool, displacement)
            else:
                current_product = current.matrix.inner_product(thread_pool, reverse_step)
                restart_criterion = inner_product - candidate_squared_norm - current_product
            if restart_criterion > 0:
                momentum = 1.0
        shifted_residuals = self._add_bregman_offset(candidate.residuals)
        dual = problem.clip_residuals(shifted_residuals, penalty)
        outliers = shifted_residuals - dual if problem.sparsity else None
        self._previous = current
        self._current = candidate._replace(dual=dual, outliers=outliers)
        self._momentum = momentum
        step_norm = math.sqrt(squared_distance)
        max_step_norm = _CONTINUATION_STEP_RATIO * step_size * self._continuation_penalty
        if self._truncate or step_norm <= max_step_norm:
            self._continuation_penalty *= _PENALTY_DECAY
        return step_norm

    def _extrapolate_iterate(self, weight: float) -> tuple[LowRank, Matrix]:
        """Return the matrix and the residuals of `current + weight * (current - previous)`."""
        current = self._current
        previous = self._previous
        if not weight:
            return current.matrix, current.residuals
        scaled = LowRank((1 + weight) * current.matrix.left, current.matrix.right)
        matrix = scaled.add_scaled(-weight, previous.matrix)
        thread_pool = self._problem.entries.thread_pool
        residuals = compute_weighted_sum(
            thread_pool, 1 + weight, current.residuals, -weight, previous.residuals
        )
        return matrix, residuals


def _find_rank_at_gap(singular_values: Matrix) -> int:
    """Return the number of singular values before the first drop by `_SPECTRAL_GAP_RATIO`."""
    gap_indices = np.flatnonzero(singular_values[:-1] >= _SPECTRAL_GAP_RATIO * singular_values[1:])
    return int(gap_indices[0]) + 1 if len(gap_indices) else len(singular_values)
