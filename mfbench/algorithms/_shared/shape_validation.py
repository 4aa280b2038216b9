"""Validation of the array shapes of a loaded model, since the kernels do no bounds checking.

Each function raises ValueError. Every built-in model calls them from its method
`validate_shapes(n_users, n_items)`.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mfbench.algorithms.capabilities import adapt_model
from mfbench.kernels.factors import Factors, check_indices, round_up_to_lanes
from mfbench.kernels.sparse import CSRMatrix


def validate_model(model: Any, n_users: int, n_items: int) -> None:
    """Validate a built-in or a plugin's model."""
    adapt_model(model).validate_shapes(n_users, n_items)


def require_consistent(condition: object) -> None:
    """Raise ValueError unless `condition` is true."""
    if not condition:
        raise ValueError("the model's arrays have inconsistent shapes, dtypes or values")


def validate_array(array: Any, *shape: int, dtype: DTypeLike = np.float32) -> None:
    """Require a C-contiguous array with exactly this `shape` and `dtype`."""
    require_consistent(array.shape == shape and array.dtype == dtype and array.flags.c_contiguous)


def validate_padded_array(vectors: Any, *leading_shape: int) -> int:
    """Require a last axis whose length is a multiple of the SIMD width, and return that length."""
    width = round_up_to_lanes(vectors.shape[-1])
    validate_array(vectors, *leading_shape, width)
    return width


def validate_factors(left: Factors, right: Factors, n_rows: int, n_columns: int) -> int:
    """Require factors of an `n_rows` by `n_columns` matrix, and return their padded width."""
    width = validate_padded_array(left.vectors, n_rows)
    validate_array(left.biases, n_rows)
    validate_array(right.vectors, n_columns, width)
    validate_array(right.biases, n_columns)
    return width


def validate_csr(matrix: CSRMatrix, n_rows: int, n_columns: int) -> None:
    """Require a well-formed `n_rows` by `n_columns` CSR matrix without empty rows."""
    indptr = matrix.indptr
    entry_count = len(matrix.values)
    validate_array(indptr, n_rows + 1, dtype=np.int64)
    validate_array(matrix.columns, entry_count, dtype=np.int32)
    validate_array(matrix.values, entry_count)
    require_consistent((indptr[0], indptr[-1], matrix.n_columns) == (0, entry_count, n_columns))
    require_consistent((indptr[1:] > indptr[:-1]).all())
    check_indices(matrix.columns, n_columns)
