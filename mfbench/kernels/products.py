"""Multithreaded products of sparse and dense matrices."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import (
    FloatArray,
    Real,
    aligned_empty,
    dot_product_x4,
    get_row_offsets_x4,
)
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, partition_rows, partition_rows_coarsely
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

_PRODUCTS_PER_TASK = 1 << 22
_ELEMENTS_PER_TASK = 1 << 15
_MAX_PARTIAL_SUMS = 256
_PANEL_WIDTH = 2 * LANES
_MAX_CACHED_ROWS = 20_000  # a panel with this many rows fits in a core's cache


def sparse_matmul(
    thread_pool: ThreadPool, matrix: CSRMatrix, dense: FloatArray, out: FloatArray
) -> FloatArray:
    """Compute `out = matrix @ dense`. The width of `dense` must be a multiple of `LANES`."""
    _check_operand_shapes(matrix, out, dense)
    if (
        dense.shape[1] % _PANEL_WIDTH == 0
        and dense.shape[1] >= 4 * _PANEL_WIDTH
        and len(dense) <= _MAX_CACHED_ROWS
    ):
        panels = split_column_panels(thread_pool, dense, _PANEL_WIDTH)
        thread_pool.run_kernel(_panel_matmul_kernel, partition_rows(matrix), matrix, panels, out)
    else:
        thread_pool.run_kernel(_sparse_matmul_kernel, partition_rows(matrix), matrix, dense, out)
    return out


def sparse_transposed_matmul(
    thread_pool: ThreadPool, matrix: CSRMatrix, dense: FloatArray, out: FloatArray
) -> FloatArray:
    """Compute `out = matrix.T @ dense` without transposing `matrix`.

    Each task accumulates its rows into a private copy of one column panel of `out`.
    """
    _check_operand_shapes(matrix, dense, out)
    bounds = partition_rows_coarsely(matrix)
    width = dense.shape[1]
    panel_width = LANES if width % _PANEL_WIDTH or dense.itemsize > 4 else _PANEL_WIDTH
    partial_sums = aligned_empty((len(bounds) - 1, len(out), panel_width), out.dtype)
    for panel_start in range(0, width, panel_width):
        thread_pool.run_kernel(
            _scatter_matmul_kernel, bounds, matrix, dense, panel_start, partial_sums
        )
        out_panel = out[:, panel_start : panel_start + panel_width]
        reduce_partial_sums(thread_pool, partial_sums, out_panel)
    return out


def reduce_partial_sums(
    thread_pool: ThreadPool, partial_sums: FloatArray, out: FloatArray
) -> FloatArray:
    """Compute `out = partial_sums.sum(axis=0)`."""
    chunk_size = 8 * _ELEMENTS_PER_TASK // partial_sums[:, 0].size + 1
    thread_pool.parallel_for(
        len(out), chunk_size, lambda rows: partial_sums[:, rows].sum(axis=0, out=out[rows])
    )
    return out


def sparse_matmul_padded(
    thread_pool: ThreadPool, matrix: CSRMatrix, dense: FloatArray
) -> FloatArray:
    """Return `matrix @ dense`, where `dense` may have any width and memory order."""
    width = dense.shape[1]
    padding = -width % LANES
    if padding:
        dense = np.pad(dense, [(0, 0), (0, padding)])
    dense = np.ascontiguousarray(dense)
    out = aligned_empty((len(matrix.indptr) - 1, width + padding), dense.dtype)
    return sparse_matmul(thread_pool, matrix, dense, out)[:, :width]


def sampled_matmul(
    thread_pool: ThreadPool, pattern: CSRMatrix, left: FloatArray, right: FloatArray
) -> FloatArray:
    """Return the entries of `left @ right.T` at the stored positions of `pattern`."""
    _check_operand_shapes(pattern, left, right)
    out = np.empty(len(pattern.columns), left.dtype)
    thread_pool.run_kernel(
        _sampled_matmul_kernel, partition_rows(pattern), pattern, left, right, out
    )
    return out


def dense_matmul(
    thread_pool: ThreadPool, left: FloatArray, right: FloatArray, out: FloatArray | None = None
) -> FloatArray:
    """Return `left @ right`, calling single-threaded BLAS from `thread_pool`.

    BLAS's own threads would busy-wait while the kernels run.
    """
    if out is None:
        out = aligned_empty((len(left), right.shape[1]), left.dtype)
    chunk_size = _compute_rows_per_task(right.size)
    thread_pool.parallel_for(
        len(left), chunk_size, lambda rows: np.matmul(left[rows], right, out=out[rows])
    )
    return out


def transposed_matmul(
    thread_pool: ThreadPool, left: FloatArray, right: FloatArray
) -> NDArray[np.float64]:
    """Return `left.T @ right` for tall matrices, summing the partial products in float64."""
    chunk_size = max(
        _compute_rows_per_task(left.shape[1] * right.shape[1]), len(left) // _MAX_PARTIAL_SUMS + 1
    )
    chunk_count = -(-len(left) // chunk_size)
    partial_sums = np.empty((chunk_count, left.shape[1], right.shape[1]), left.dtype)

    def multiply_chunk(rows: slice) -> None:
        np.matmul(left[rows].T, right[rows], out=partial_sums[rows.start // chunk_size])

    thread_pool.parallel_for(len(left), chunk_size, multiply_chunk)
    return np.asarray(partial_sums.sum(axis=0, dtype=np.float64))


def split_column_panels(thread_pool: ThreadPool, matrix: FloatArray, width: int) -> FloatArray:
    """Return `matrix` as a contiguous array of shape (panels, rows, width).

    Unlike the rows of a strided view, a contiguous panel's rows use all cache sets evenly.
    """
    panels = matrix.reshape(len(matrix), -1, width).swapaxes(0, 1)
    if panels.flags.c_contiguous:
        return panels
    out = aligned_empty(panels.shape, matrix.dtype)
    chunk_size = 4 * _ELEMENTS_PER_TASK // matrix.shape[1] + 1
    thread_pool.parallel_for(
        len(matrix), chunk_size, lambda rows: np.copyto(out[:, rows], panels[:, rows])
    )
    return out


def compute_weighted_sum(
    thread_pool: ThreadPool, alpha: float, x: FloatArray, beta: float, y: FloatArray
) -> FloatArray:
    """Return `alpha * x + beta * y`, computed in chunks that fit in the cache."""
    out = np.empty_like(x)

    def add_chunk(chunk: slice) -> None:
        np.add(alpha * x[chunk], beta * y[chunk], out=out[chunk])

    thread_pool.parallel_for(len(out), _ELEMENTS_PER_TASK, add_chunk)
    return out


def compute_squared_distance(thread_pool: ThreadPool, x: FloatArray, y: FloatArray) -> float:
    """Return the squared Euclidean distance between the vectors `x` and `y`."""
    partial_sums = np.zeros(len(x) // _ELEMENTS_PER_TASK + 1)

    def sum_chunk(chunk: slice) -> None:
        differences = x[chunk] - y[chunk]
        partial_sums[chunk.start // _ELEMENTS_PER_TASK] = differences @ differences

    thread_pool.parallel_for(len(x), _ELEMENTS_PER_TASK, sum_chunk)
    return float(partial_sums.sum())


def _compute_rows_per_task(products_per_row: int) -> int:
    return max(_PRODUCTS_PER_TASK // max(products_per_row, 1), 128)


def _check_operand_shapes(
    matrix: CSRMatrix, row_operand: FloatArray, column_operand: FloatArray
) -> None:
    """Check that the dense operands have one row per row, and per column, of `matrix`."""
    width = row_operand.shape[1]
    actual_shapes = (row_operand.shape, column_operand.shape)
    expected_shapes = ((len(matrix.indptr) - 1, width), (matrix.n_columns, width))
    if width % LANES or actual_shapes != expected_shapes:
        raise ValueError(
            f"the dense operands must have shapes {expected_shapes} and a width that is a "
            f"multiple of {LANES}; got {actual_shapes}"
        )


@inline_kernel
def fill_zeros(array: FloatArray, offset: int, width: int) -> None:
    """Zero the `width` elements at `offset`. `width` must be a multiple of `LANES`."""
    for k in range(width // LANES):
        store_vector(array, offset + k * LANES, make_zero_vector(array))


@inline_kernel
def add_scaled(
    target: FloatArray,
    target_offset: int,
    scale: Real,
    source: FloatArray,
    source_offset: int,
    width: int,
) -> None:
    """Compute `target += scale * source` on the `width` elements at the two flat offsets."""
    for vector_index in range(width // LANES):
        k = vector_index * LANES
        target_vector = load_vector(target, target_offset + k)
        source_vector = load_vector(source, source_offset + k)
        store_vector(target, target_offset + k, target_vector + scale * source_vector)


@kernel
def _sparse_matmul_kernel(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    dense: FloatArray,
    out: FloatArray,
) -> None:
    width = dense.shape[1]
    columns = matrix.columns
    values = matrix.values
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(bounds) - 1:
            return
        for row in range(bounds[task], bounds[task + 1]):
            entry = matrix.indptr[row]
            stop = matrix.indptr[row + 1]
            out_offset = row * width
            fill_zeros(out, out_offset, width)
            while entry + 4 <= stop:  # unrolled by four, for a quarter of the stores
                for vector_index in range(width // LANES):
                    k = vector_index * LANES
                    accumulator = load_vector(out, out_offset + k)
                    for n in range(4):
                        offset = load_scalar(columns, entry + n) * width + k
                        accumulator += load_scalar(values, entry + n) * load_vector(dense, offset)
                    store_vector(out, out_offset + k, accumulator)
                entry += 4
            for tail_entry in range(entry, stop):
                value = load_scalar(values, tail_entry)
                row_offset = load_scalar(columns, tail_entry) * width
                add_scaled(out, out_offset, value, dense, row_offset, width)


@kernel
def _panel_matmul_kernel(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    panels: FloatArray,
    out: FloatArray,
) -> None:
    """Multiply by one panel per task. Separate sums for even and odd entries hide latency."""
    columns = matrix.columns
    values = matrix.values
    while True:
        panel_index, task = divmod(atomic_fetch_add(counter), len(bounds) - 1)
        if panel_index >= len(panels):
            return
        panel = panels[panel_index]
        for row in range(bounds[task], bounds[task + 1]):
            start = matrix.indptr[row]
            stop = matrix.indptr[row + 1]
            even_sum_0 = even_sum_1 = odd_sum_0 = odd_sum_1 = make_zero_vector(out)
            for entry in range(start, stop - 1, 2):
                value = load_scalar(values, entry)
                offset = load_scalar(columns, entry) * _PANEL_WIDTH
                even_sum_0 += value * load_vector(panel, offset)
                even_sum_1 += value * load_vector(panel, offset + LANES)
                value = load_scalar(values, entry + 1)
                offset = load_scalar(columns, entry + 1) * _PANEL_WIDTH
                odd_sum_0 += value * load_vector(panel, offset)
                odd_sum_1 += value * load_vector(panel, offset + LANES)
            if (stop - start) % 2:
                value = load_scalar(values, stop - 1)
                offset = load_scalar(columns, stop - 1) * _PANEL_WIDTH
                even_sum_0 += value * load_vector(panel, offset)
                even_sum_1 += value * load_vector(panel, offset + LANES)
            out_offset = row * out.shape[1] + panel_index * _PANEL_WIDTH
            store_vector(out, out_offset, even_sum_0 + odd_sum_0)
            store_vector(out, out_offset + LANES, even_sum_1 + odd_sum_1)


@kernel
def _scatter_matmul_kernel(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    dense: FloatArray,
    panel_start: int,
    partial_sums: FloatArray,
) -> None:
    _, column_count, panel_width = partial_sums.shape
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(partial_sums):
            return
        fill_zeros(partial_sums, task * column_count * panel_width, column_count * panel_width)
        for row in range(bounds[task], bounds[task + 1]):
            source_offset = row * dense.shape[1] + panel_start
            low_vector = load_vector(dense, source_offset)
            high_vector = load_vector(dense, source_offset + panel_width - LANES)
            for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
                value = load_scalar(matrix.values, entry)
                offset = (task * column_count + load_scalar(matrix.columns, entry)) * panel_width
                low_sum = load_vector(partial_sums, offset) + value * low_vector
                store_vector(partial_sums, offset, low_sum)
                if panel_width > LANES:
                    high_sum = load_vector(partial_sums, offset + LANES) + value * high_vector
                    store_vector(partial_sums, offset + LANES, high_sum)


@kernel
def _sampled_matmul_kernel(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    pattern: CSRMatrix,
    left: FloatArray,
    right: FloatArray,
    out: FloatArray,
) -> None:
    width = left.shape[1]
    columns = pattern.columns
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(bounds) - 1:
            return
        for row in range(bounds[task], bounds[task + 1]):
            last_entry = pattern.indptr[row + 1] - 1
            for entry in range(pattern.indptr[row], last_entry + 1, 4):
                right_offsets = get_row_offsets_x4(columns, entry, last_entry, width)
                dot_products = dot_product_x4(left, row * width, right, right_offsets, width)
                for n in range(4):
                    store_scalar(out, min(entry + n, last_entry), dot_products[n])
