"""The model and the base class of the low-rank plus sparse decompositions."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from mfbench.algorithms._shared.completion import IterativeAlgorithm, LowRankModel
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements


@dataclass(frozen=True)
class DecompositionModel(LowRankModel):
    """A low-rank component, which is predicted, and a sparse component."""

    outliers: Matrix | None = None
    """The sparse component at the observed entries, in row-major order."""

    def get_outliers(self) -> Matrix | None:
        return self.outliers


class DecompositionAlgorithm(IterativeAlgorithm):
    """The base class of the decomposition solvers, which implement `decompose_matrix`."""

    tasks = ("decomposition", "completion")
    takes_matrix = True

    def fit(self, train: ObservedMatrix, context: FitContext) -> DecompositionModel:
        values = train.values.astype(np.float64, copy=False)
        if not values.any():
            return DecompositionModel(LowRank.zeros(*train.shape), outliers=np.zeros(len(train)))
        entries: SparseMeasurements | DenseMeasurements
        if train.is_full:
            entries = DenseMeasurements(context.thread_pool, values.reshape(train.shape))
        else:
            entries = SparseMeasurements(context.thread_pool, observed_to_csr(train, values))
        return self.decompose_matrix(entries, context)

    @abstractmethod
    def decompose_matrix(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        """Decompose `entries`, at least one of which is nonzero."""
