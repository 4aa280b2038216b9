"""A dense reference implementation of AutoRec."""

from typing import ClassVar

import numpy as np

from mfbench.algorithms.neural.autorec import AutoRec, AutoRecBackend
from mfbench.algorithms.peers._blas import multiply_with_blas, to_dense
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.optimizers import WeightDict
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool


class DenseAutoRecBackend(AutoRecBackend):
    """Forward and backward passes on the dense matrix of shape (samples, visible units)."""

    def __init__(
        self, thread_pool: ThreadPool, ratings_by_unit: CSRMatrix, hidden_size: int
    ) -> None:
        self.thread_pool = thread_pool
        self.hidden_size = hidden_size
        self.ratings = to_dense(transpose(thread_pool, ratings_by_unit))
        self.observed_mask = self.ratings != 0  # scaled ratings are never zero

    def compute_hidden(self, weights: WeightDict, out: FloatArray) -> None:
        multiply_with_blas(self.thread_pool, self.ratings, weights["encoder"], out)
        self.apply_activation(weights, out)

    def compute_gradients(self, weights: WeightDict, hidden: FloatArray, out: WeightDict) -> float:
        errors = multiply_with_blas(self.thread_pool, hidden, weights["decoder"].T)
        errors += weights["output_bias"]
        errors -= self.ratings
        errors *= self.observed_mask
        out["output_bias"][:] = 2 * errors.sum(axis=0)
        multiply_with_blas(self.thread_pool, errors.T, 2 * hidden, out["decoder"])
        hidden_gradients = multiply_with_blas(self.thread_pool, errors, weights["decoder"])
        hidden_gradients *= 2 * hidden * (1 - hidden)
        hidden_gradients.sum(axis=0, out=out["hidden_bias"])
        multiply_with_blas(self.thread_pool, self.ratings.T, hidden_gradients, out["encoder"])
        return float(np.einsum("cu,cu->c", errors, errors).sum(dtype=np.float64))


class DenseAutoRec(AutoRec):
    """Reference implementation of `autorec` with dense float32 BLAS, as in a neural framework.

    It stores the full user-by-item matrix, which limits it to about the size of MovieLens 1M.
    """

    backend_class: ClassVar[type[AutoRecBackend]] = DenseAutoRecBackend
