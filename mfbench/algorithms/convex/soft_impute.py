"""Soft-Impute for matrix completion (`soft-impute`)."""

from collections.abc import Iterator

from mfbench.algorithms._shared.nuclear_norm import NuclearNormIterate, NuclearNormProblem
from mfbench.algorithms._shared.proximal_gradient import ProximalGradient
from mfbench.algorithms.convex._nuclear_norm import NuclearNormAlgorithm


class SoftImpute(NuclearNormAlgorithm):
    """Nuclear-norm completion by alternating imputation and singular value shrinkage.

    The objective decreases monotonically, but the effective step size is the sampling rate, so
    `apg` reaches the same solution faster (Mazumder, Hastie and Tibshirani 2010).
    """

    revision = 2

    def generate_iterates(
        self, problem: NuclearNormProblem, tolerance: float
    ) -> Iterator[NuclearNormIterate]:
        return ProximalGradient(problem, accelerate=False).generate_iterates(tolerance)
