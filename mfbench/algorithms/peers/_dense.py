"""Base classes of the adapters for libraries that require a dense array."""

from abc import abstractmethod
from types import ModuleType
from typing import ClassVar

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from mfbench.algorithms._shared.completion import CompletionAlgorithm, LowRankModel, ModelFactory
from mfbench.algorithms._shared.decomposition import DecompositionAlgorithm, DecompositionModel
from mfbench.algorithms.base import FitContext, Skipped
from mfbench.algorithms.peers._peer import Peer
from mfbench.algorithms.search import SearchSpace
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements

MAX_DENSE_ENTRIES = 10**8


class DenseCompletionPeer(Peer, CompletionAlgorithm):
    search: ClassVar[SearchSpace] = {}

    def complete_matrix(
        self, entries: SparseMeasurements, context: FitContext, make_model: ModelFactory
    ) -> LowRankModel:
        library = self._import_library(context)
        row_count, column_count = entries.shape
        if row_count * column_count > MAX_DENSE_ENTRIES or min(row_count, column_count) < 3:
            raise Skipped(
                f"the library requires at least 3 rows and 3 columns, and at most "
                f"{MAX_DENSE_ENTRIES:,} entries; got shape {entries.shape}."
            )
        with context.pause_timer():
            dense = np.full(entries.shape, np.nan)
            dense[entries.get_row_indices(), entries.csr.columns] = entries.values
        imputed_matrix = self._impute_missing(library, dense)
        with context.pause_timer():
            return make_model(_to_low_rank(imputed_matrix))

    @abstractmethod
    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        """Return `dense` with its NaN entries imputed by `library`."""


class DecompositionPeer(Peer, DecompositionAlgorithm):
    search: ClassVar[SearchSpace] = {}

    tolerance: float = Field(1e-7, gt=0, lt=1)
    """Convergence tolerance on the relative residual."""
    blas_threads: int = Field(1, ge=1)
    """Number of BLAS threads. One thread is often the fastest."""

    def decompose_matrix(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        if not isinstance(entries, DenseMeasurements):
            raise Skipped("the library requires a matrix without missing entries.")
        with context.pause_timer():
            thread_count = min(self.blas_threads, context.thread_pool.size)
            blas_limit = threadpool_limits(thread_count, "blas")
        with blas_limit:
            low_rank = self._estimate_low_rank(entries.values.reshape(entries.shape), context)
        with context.pause_timer():
            return DecompositionModel(_to_low_rank(low_rank))

    @abstractmethod
    def _estimate_low_rank(self, matrix: Matrix, context: FitContext) -> Matrix: ...


def _to_low_rank(matrix: Matrix) -> LowRank:
    """Factor `matrix` exactly, with an identity matrix as the smaller factor."""
    row_count, column_count = matrix.shape
    if row_count >= column_count:
        return LowRank(matrix, np.eye(column_count))
    return LowRank(np.eye(row_count), matrix.T)
