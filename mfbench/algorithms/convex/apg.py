"""Accelerated proximal gradient for matrix completion (`apg`)."""

from collections.abc import Iterator

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.algorithms._shared.proximal_gradient import ProximalGradient
from mfbench.algorithms.convex._nuclear_norm import NuclearNormAlgorithm


class APG(NuclearNormAlgorithm):
    """Nuclear-norm completion by accelerated proximal gradient: the fastest convex solver here.

    Shrinks the singular values after each gradient step, with momentum, a line search and
    continuation on the penalty (Toh and Yun 2010).
    """

    revision = 2

    truncate: bool = False
    """Whether to drop the singular values after a spectral gap of ratio 5, as the authors' code
    does. It recovers the rank of noisy planted problems, but the result is not a minimiser."""

    def generate_iterates(
        self, problem: NuclearNormProblem, tolerance: float
    ) -> Iterator[NuclearNormIterate]:
        return ProximalGradient(problem, True, self.truncate).generate_iterates(tolerance)
