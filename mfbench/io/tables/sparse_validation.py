"""Validation of the index arrays of a sparse matrix from a file."""

from typing import Any

import numpy as np


def check_sparse_indices(matrix: Any) -> None:
    """Raise `ValueError` if an index of a SciPy sparse `matrix` is out of bounds.

    SciPy's constructors check only the lengths of compressed formats, and its compiled routines
    then read and write at any index. The COO constructor checks its bounds.
    """
    if matrix.format == "dia":
        if np.abs(matrix.offsets.astype(np.float64)).max(initial=0) > sum(matrix.shape):
            raise ValueError("the matrix is damaged: `offsets` is out of bounds")
    elif matrix.format in ("csr", "csc", "bsr"):
        index_limit = matrix.shape[0 if matrix.format == "csc" else -1]
        if matrix.format == "bsr":
            if np.mod(matrix.shape, matrix.blocksize).any():
                raise ValueError("the matrix is damaged: its block size does not divide `shape`")
            index_limit //= matrix.blocksize[1]
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the matrix is damaged: `indptr` decreases")
        if ((matrix.indices < 0) | (matrix.indices >= index_limit)).any():
            raise ValueError("the matrix is damaged: `indices` is out of bounds")
