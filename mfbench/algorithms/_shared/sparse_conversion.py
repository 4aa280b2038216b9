"""Conversion of ratings and observed matrix entries to the kernels' CSR format."""

import numpy as np

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.sparse import CSRMatrix, make_csr


def ratings_to_csr(train: Ratings, values: FloatArray) -> CSRMatrix:
    """Return the user-by-item matrix with the sparsity pattern of `train` and the `values`."""
    return make_csr(train.user_counts, train.items, values, train.n_items)


def observed_to_csr(train: ObservedMatrix, values: FloatArray) -> CSRMatrix:
    """Return the matrix with `values` at the observed entries of `train`, in row-major order."""
    n_rows, n_columns = train.shape
    row_indices = train.pairs.users
    row_counts = np.diff(row_indices.searchsorted(np.arange(n_rows + 1, dtype=np.int32)))
    return make_csr(row_counts, train.pairs.items, values, n_columns)
