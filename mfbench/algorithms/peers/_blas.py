"""Dense matrix operations for the reference implementations of the neural models."""

from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from mfbench.algorithms.base import Skipped
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

_MAX_DENSE_ENTRIES = 10**9
_get_threadpool_controller = cache(ThreadpoolController)


def to_dense(matrix: CSRMatrix) -> FloatArray:
    """Return `matrix` as a dense array. Raise Skipped if it exceeds `_MAX_DENSE_ENTRIES`."""
    row_lengths = np.diff(matrix.indptr)
    row_count = len(row_lengths)
    if row_count * matrix.n_columns > _MAX_DENSE_ENTRIES:
        raise Skipped(
            f"the dense reference implementation supports at most {_MAX_DENSE_ENTRIES:,} matrix "
            f"entries; got {row_count * matrix.n_columns:,}."
        )
    dense = np.zeros((row_count, matrix.n_columns), matrix.values.dtype)
    dense[np.repeat(np.arange(row_count), row_lengths), matrix.columns] = matrix.values
    return dense


def multiply_with_blas(
    thread_pool: ThreadPool, left: FloatArray, right: FloatArray, out: FloatArray | None = None
) -> FloatArray:
    """Return `left @ right` using multithreaded BLAS, as a deep-learning framework does."""
    with _get_threadpool_controller().limit(limits=thread_pool.size, user_api="blas"):
        return np.asarray(np.matmul(left, right, out=out))
