"""In-place inversion of a large positive definite matrix."""

from collections.abc import Iterator

import numpy as np

from mfbench.data.ratings import make_chunk_slices
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.products import dense_matmul
from mfbench.kernels.threads import ThreadPool

_BLOCK_SIZE = 512


def invert_in_place(thread_pool: ThreadPool, matrix: FloatArray) -> Iterator[tuple[int, int]]:
    """Overwrite `matrix` with its inverse, yielding (completed steps, total steps).

    The result is valid once the iterator is exhausted. The method is the block sweep operator on
    the lower triangle (Goodnight 1979). It takes as many operations as LAPACK's inverse, but runs
    on `thread_pool` and is not limited to 32-bit offsets.
    """
    blocks = make_chunk_slices(len(matrix), _BLOCK_SIZE)
    for completed_steps, pivot in enumerate(blocks, 1):
        _sweep_pivot_block(thread_pool, matrix, pivot)
        yield completed_steps, len(blocks)

    def negate_and_symmetrize(rows: slice) -> None:
        matrix[rows, : rows.stop] *= -1
        for columns in blocks[: rows.start // _BLOCK_SIZE]:
            matrix[columns, rows] = matrix[rows, columns].T

    thread_pool.parallel_for(len(matrix), _BLOCK_SIZE, negate_and_symmetrize)


def _sweep_pivot_block(thread_pool: ThreadPool, matrix: FloatArray, pivot: slice) -> None:
    """Apply the sweep operator for the diagonal block `pivot` to the lower triangle."""
    panel = np.concatenate([matrix[pivot, : pivot.start].T, matrix[pivot.start :, pivot]])
    pivot_inverse = np.linalg.inv(panel[pivot].astype(np.float64)).astype(matrix.dtype)
    scaled_panel = dense_matmul(thread_pool, panel, pivot_inverse)
    last_block_start = (len(matrix) - 1) // _BLOCK_SIZE * _BLOCK_SIZE

    def eliminate_rows(task: slice) -> None:
        row_start = last_block_start - task.start  # schedule the longest rows first
        rows = slice(row_start, row_start + _BLOCK_SIZE)
        for chunk in make_chunk_slices(rows.stop, 4 * _BLOCK_SIZE):
            columns = slice(chunk.start, min(chunk.stop, rows.stop))
            matrix[rows, columns] -= scaled_panel[rows] @ panel[columns].T

    thread_pool.parallel_for(len(matrix), _BLOCK_SIZE, eliminate_rows)
    matrix[pivot, : pivot.start] = scaled_panel[: pivot.start].T
    matrix[pivot.start :, pivot] = scaled_panel[pivot.start :]
    matrix[pivot, pivot] = -pivot_inverse
