"""The model of the completion algorithms that build the whole matrix."""

import math
from dataclasses import dataclass

from mfbench.algorithms.base import Skipped
from mfbench.algorithms.capabilities import Model
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Pairs
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.threads import ThreadPool

_MAX_DENSE_SIZE = 30_000_000


@dataclass(frozen=True)
class DenseModel(Model):
    """Predicts the entries of `matrix`."""

    matrix: Matrix

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self.matrix[pairs.users, pairs.items]


def require_dense_size(matrix: ObservedMatrix) -> None:
    """Raise `Skipped` if `matrix` is too large for dense arrays."""
    if math.prod(matrix.shape) > _MAX_DENSE_SIZE:
        raise Skipped(
            f"it supports at most {_MAX_DENSE_SIZE:,} matrix entries; got shape {matrix.shape}."
        )
