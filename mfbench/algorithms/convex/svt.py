"""Singular value thresholding for matrix completion (`svt`)."""

import math
from collections.abc import Iterator

from pydantic import Field

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.algorithms.convex._nuclear_norm import NuclearNormAlgorithm
from mfbench.kernels.low_rank import Matrix, compute_norm
from mfbench.kernels.products import compute_weighted_sum

_STABLE_STEP_SIZE = 1.0


class SVT(NuclearNormAlgorithm):
    """Singular value thresholding.

    Gradient ascent on the dual of tau |X|_* + |X|^2 / 2, whose minimiser tends to that of the
    nuclear norm as tau grows (Cai, Candès and Shen 2010). In the `ball` form it stops at the first
    feasible iterate.
    """

    threshold: float = Field(1.58, gt=0)
    """Threshold tau, in units of sqrt(rows * columns) times the root mean square of the entries.
    The paper uses 5 / sqrt(rank)."""
    step: float = Field(1.2, gt=0)
    """Step size, multiplied by the sampling rate. It is halved when the iterates diverge."""

    def generate_iterates(
        self, problem: NuclearNormProblem, tolerance: float
    ) -> Iterator[NuclearNormIterate]:
        entries = problem.entries
        step_size = self.step / entries.rate
        tau = self.threshold * problem.data_norm / math.sqrt(entries.rate)
        # X stays zero during the first steps, so they are taken in closed form.
        skipped_steps = math.ceil(tau / (step_size * problem.max_penalty))
        dual: Matrix = skipped_steps * step_size * entries.values
        best_dual = tau / problem.max_penalty * entries.values
        min_gradient_norm = problem.data_norm
        while True:
            iterate = problem.shrink_singular_values(dual, None, tau)._replace(dual=dual)
            gradient = iterate.residuals
            if problem.penalty:
                gradient = compute_weighted_sum(
                    entries.thread_pool, 1, gradient, -problem.penalty / tau, dual
                )
            gradient_norm = compute_norm(gradient)
            if gradient_norm > 1.5 * min_gradient_norm and step_size > _STABLE_STEP_SIZE:
                dual = best_dual
                step_size = max(step_size / 2, _STABLE_STEP_SIZE)
                continue
            yield iterate
            if gradient_norm <= max(tolerance * problem.data_norm, problem.delta):
                return
            if gradient_norm < min_gradient_norm:
                best_dual = dual
                min_gradient_norm = gradient_norm
            damped_step_size = step_size / (1 + step_size * (problem.penalty or 0) / tau)
            dual = compute_weighted_sum(entries.thread_pool, 1, dual, damped_step_size, gradient)
