"""The inexact augmented Lagrangian method for matrix completion (`alm`)."""

import math
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.algorithms.convex._nuclear_norm import NuclearNormAlgorithm
from mfbench.kernels.low_rank import compute_norm
from mfbench.kernels.products import compute_weighted_sum

_GAP_CHECK_INTERVAL = 5


class ALM(NuclearNormAlgorithm):
    """Nuclear-norm completion by the inexact augmented Lagrangian method.

    Alternates between singular value shrinkage and an update of the Lagrange multipliers of the
    observed entries (Lin, Chen and Ma 2010).
    """

    weight: float = Field(0.3, gt=0)
    """Initial penalty parameter mu, multiplied by the spectral norm of the observed entries."""
    growth: float = Field(1.1, ge=1, le=10)
    """Factor that multiplies mu while the constraint violation dominates the iterates' change."""

    def generate_iterates(
        self, problem: NuclearNormProblem, tolerance: float
    ) -> Iterator[NuclearNormIterate]:
        entries = problem.entries
        thread_pool = entries.thread_pool
        has_slack = bool(problem.penalty or problem.delta)
        weight = self.weight / problem.max_penalty
        iterate = problem.make_initial_iterate()
        dual = np.zeros_like(entries.values)
        violations = iterate.residuals
        iteration_count = 0
        while True:
            iteration_count += 1
            previous_iterate = iterate
            update = compute_weighted_sum(thread_pool, 1, violations, 1 / weight, dual)
            iterate = problem.shrink_singular_values(update, iterate.matrix, 1 / weight)
            violations = iterate.residuals
            if has_slack:
                slack = problem.compute_slack(
                    compute_weighted_sum(thread_pool, 1, violations, 1 / weight, dual), weight
                )
                violations = compute_weighted_sum(thread_pool, 1, violations, -1, slack)
            dual = compute_weighted_sum(thread_pool, 1, dual, weight, violations)
            yield iterate._replace(dual=dual)
            squared_norms = (
                compute_norm(iterate.singular_values) ** 2
                + compute_norm(previous_iterate.singular_values) ** 2
            )
            inner_product = iterate.matrix.inner_product(thread_pool, previous_iterate.matrix)
            step_norm = math.sqrt(max(squared_norms - 2 * inner_product, 0))
            observed_step_norm = step_norm * math.sqrt(entries.rate)
            violation_norm = compute_norm(violations)
            if not has_slack or iterate.is_rank_capped:
                if max(violation_norm, observed_step_norm) <= tolerance * problem.data_norm:
                    return
            elif iteration_count % _GAP_CHECK_INTERVAL == 0 and problem.is_solved(
                iterate._replace(dual=dual), problem.penalty, tolerance
            ):
                return
            if violation_norm > observed_step_norm * 2:
                weight *= self.growth
