"""The truncated SVD baseline for robust PCA (`pca`)."""

from pydantic import Field

from mfbench.algorithms._shared.decomposition import DecompositionAlgorithm, DecompositionModel
from mfbench.algorithms.base import FitContext
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements
from mfbench.kernels.svd import PartialSVD


class PCA(DecompositionAlgorithm):
    """Truncated SVD without centring: the non-robust baseline for `rpca`.

    Missing entries are set to zero, and the observed entries are divided by the sampling rate.
    """

    rank: int = Field(10, ge=1, le=4096)
    """Rank of the solution."""

    def supports_early_stopping(self) -> bool:
        return False

    def decompose_matrix(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        operator = entries.adjoint(entries.values / entries.rate)
        rank = min(self.rank, *entries.shape)
        solver = PartialSVD(entries.thread_pool, entries.shape[1], context.rng)
        context.record_finding("rank", rank)
        svd = solver.compute_fixed_rank(operator, rank, 1e-9, self.epochs)
        return DecompositionModel(svd.to_low_rank())
