"""Pairwise similarities and deviations of users or items, for `knn` and `slope-one`.

The entities that are compared are the rows of a sparse matrix, and those they rated are columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray, check_indices
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

COSINE, MSD, PEARSON, DEVIATION = range(4)

_MAX_TABLE_SIZE = 1 << 28  # 1 GiB of float32
_VALUES_PER_TASK = 1 << 17


@serializable("Comparison")
class PairwiseSimilarity(NamedTuple):
    """A sparse matrix, its transpose, and the metric that compares its rows."""

    by_row: CSRMatrix
    by_column: CSRMatrix
    metric: int
    shrinkage: float = 0.0

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the table. `DEVIATION` stores a co-rating count and a sum for each pair."""
        n_rows = self.by_column.n_columns
        return n_rows, n_rows, 2 if self.metric == DEVIATION else 1

    def compute_rows(self, rows: IndexArray) -> FloatArray:
        """Return the `rows` of the table."""
        table_rows = np.empty((len(rows), *self.shape[1:]), np.float32)
        _compare_rows(self, rows, table_rows)
        return table_rows

    def compute_table(self, thread_pool: ThreadPool) -> FloatArray | None:
        """Return the full table, or None if it exceeds 1 GiB. Rows are then computed on demand."""
        if np.prod(self.shape) > _MAX_TABLE_SIZE:
            return None
        table = np.empty(self.shape, np.float32)
        rows = np.arange(self.shape[0], dtype=np.int32)
        thread_pool.parallel_for(
            len(rows),
            self._get_chunk_size(),
            lambda chunk: _compare_rows(self, rows[chunk], table[chunk]),
        )
        return table

    def aggregate_pairs(
        self,
        thread_pool: ThreadPool,
        table: FloatArray | None,
        rows: IndexArray,
        columns: IndexArray,
        aggregate_chunk: Callable[[FloatArray, IndexArray, IndexArray, IndexArray], FloatArray],
    ) -> FloatArray:
        """Return one value per (row, column) pair, computed in chunks of distinct rows.

        `aggregate_chunk(table_rows, table_indices, rows, columns)` returns a chunk's values.
        `table_indices` holds the index of each pair's row in `table_rows`.
        """
        check_indices(rows, self.shape[0])
        check_indices(columns, self.by_row.n_columns)
        sort_order = rows.argsort(kind="stable")
        results = np.empty(len(rows), np.float32)
        indptr = np.flatnonzero(np.diff(rows[sort_order], prepend=-1, append=-1))

        def process_chunk(chunk: slice) -> None:
            bounds = indptr[chunk.start : chunk.stop + 1]
            pair_indices = sort_order[bounds[0] : bounds[-1]]
            pair_rows = rows[pair_indices]
            if table is None:
                unique_rows = rows[sort_order[bounds[:-1]]]
                table_rows = self.compute_rows(unique_rows)
                table_indices = unique_rows.searchsorted(pair_rows).astype(np.int32)
            else:
                table_rows = table
                table_indices = pair_rows
            results[pair_indices] = aggregate_chunk(
                table_rows, table_indices, pair_rows, columns[pair_indices]
            )

        thread_pool.parallel_for(len(indptr) - 1, self._get_chunk_size(), process_chunk)
        return results

    def _get_chunk_size(self) -> int:
        return _VALUES_PER_TASK // self.shape[0] + 1


@kernel
def _compare_rows(similarity: PairwiseSimilarity, rows: IndexArray, output: FloatArray) -> None:
    """Write the table's `rows` to `output`.

    For values a and b in co-rated columns, `COSINE` and `PEARSON` sum 1, a b, a^2 and b^2.
    `MSD` sums 1 and (a - b)^2, and `DEVIATION` sums 1 and a - b.
    """
    by_row, by_column, metric, shrinkage = similarity
    indptr, row_indices, values, n_rows = by_column
    sums = np.empty(4 * n_rows, np.float32)
    increment = np.float32(1)
    for index, row in enumerate(rows):
        sums[:] = 0
        for entry in range(by_row.indptr[row], by_row.indptr[row + 1]):
            column = load_scalar(by_row.columns, entry)
            a = load_scalar(by_row.values, entry)
            if metric in (COSINE, PEARSON):
                for column_entry in range(indptr[column], indptr[column + 1]):
                    offset = 4 * load_scalar(row_indices, column_entry)
                    b = load_scalar(values, column_entry)
                    _accumulate_pair(sums, offset, increment, a * b)
                    _accumulate_pair(sums, offset + 2, a * a, b * b)
            else:
                for column_entry in range(indptr[column], indptr[column + 1]):
                    difference = a - load_scalar(values, column_entry)
                    _accumulate_pair(
                        sums,
                        2 * load_scalar(row_indices, column_entry),
                        increment,
                        difference * difference if metric == MSD else difference,
                    )
        for neighbor in range(n_rows):
            if metric == DEVIATION:
                output[index, neighbor, 0] = sums[2 * neighbor]
                output[index, neighbor, 1] = sums[2 * neighbor + 1]
            else:
                output[index, neighbor, 0] = _compute_similarity(sums, neighbor, metric, shrinkage)


@inline_kernel
def _accumulate_pair(
    sums: FloatArray, offset: int, first_term: np.float32, second_term: np.float32
) -> None:
    store_scalar(sums, offset, load_scalar(sums, offset) + first_term)
    store_scalar(sums, offset + 1, load_scalar(sums, offset + 1) + second_term)


@inline_kernel
def _compute_similarity(sums: FloatArray, neighbor: int, metric: int, shrinkage: float) -> float:
    """Return the similarity to the row `neighbor` from the `sums` of `_compare_rows`."""
    if metric == MSD:
        count = load_scalar(sums, 2 * neighbor)
        squared_distance = load_scalar(sums, 2 * neighbor + 1)
        return float(count / (count + squared_distance)) if count else 0.0
    count = load_scalar(sums, 4 * neighbor)
    norm_product = load_scalar(sums, 4 * neighbor + 2) * load_scalar(sums, 4 * neighbor + 3)
    cosine = (
        load_scalar(sums, 4 * neighbor + 1) / np.sqrt(norm_product) if norm_product > 0 else 0.0
    )
    return float(
        cosine if metric == COSINE else cosine * (count - 1) / max(count - 1 + shrinkage, 1e-9)
    )


@kernel
def compute_neighbor_means(
    similarities: FloatArray,
    table_indices: IndexArray,
    rows: IndexArray,
    columns: IndexArray,
    by_column: CSRMatrix,
    n_neighbors: int,
    damping: float,
) -> FloatArray:
    """Return each pair's similarity-weighted mean over its `n_neighbors` nearest rows.

    The candidates are the other rows with a positive similarity and a value in the pair's column.
    `damping` is added to the sum of the weights.
    """
    means = np.zeros(len(rows), np.float32)
    n_rows = similarities.shape[1]
    heap_keys = np.empty(n_neighbors, np.float32)
    heap_values = np.empty(n_neighbors, np.float32)
    for pair in range(len(rows)):
        heap_keys[:] = 0
        heap_values[:] = 0
        row_offset = np.int64(table_indices[pair]) * n_rows
        for entry in range(by_column.indptr[columns[pair]], by_column.indptr[columns[pair] + 1]):
            neighbor = load_scalar(by_column.columns, entry)
            similarity = load_scalar(similarities, row_offset + neighbor)
            if similarity > load_scalar(heap_keys, 0) and neighbor != rows[pair]:
                value = load_scalar(by_column.values, entry)
                _replace_heap_min(heap_keys, heap_values, similarity, value)
        total_weight = 0.0
        weighted_sum = 0.0
        for index in range(n_neighbors):
            total_weight += load_scalar(heap_keys, index)
            weighted_sum += load_scalar(heap_keys, index) * load_scalar(heap_values, index)
        means[pair] = weighted_sum / (total_weight + damping) if total_weight else 0
    return means


@inline_kernel
def _replace_heap_min(
    keys: FloatArray, values: FloatArray, key: np.float32, value: np.float32
) -> None:
    """Replace the root of the min-heap (`keys`, `values`) and sift the new element down."""
    parent = 0
    child = 1
    while child < len(keys):
        # Select the smaller child without a branch.
        child += child + 1 < len(keys) and load_scalar(keys, child + 1) < load_scalar(keys, child)
        if load_scalar(keys, child) >= key:
            break
        store_scalar(keys, parent, load_scalar(keys, child))
        store_scalar(values, parent, load_scalar(values, child))
        parent = child
        child = 2 * child + 1
    store_scalar(keys, parent, key)
    store_scalar(values, parent, value)


@kernel
def compute_deviation_means(
    deviations: FloatArray,
    table_indices: IndexArray,
    rows: IndexArray,
    columns: IndexArray,
    by_column: CSRMatrix,
    is_weighted: bool,
) -> NDArray[np.float32]:
    """Return each pair's mean deviation from the other rows that have a value in its column.

    With `is_weighted`, that value is added to each deviation, and the co-rating counts are weights.
    """
    means = np.zeros(len(rows), np.float32)
    n_rows = deviations.shape[1]
    for pair in range(len(rows)):
        weighted_sum = 0.0
        total_weight = 0.0
        for entry in range(by_column.indptr[columns[pair]], by_column.indptr[columns[pair] + 1]):
            neighbor = load_scalar(by_column.columns, entry)
            offset = 2 * (np.int64(table_indices[pair]) * n_rows + neighbor)
            count = load_scalar(deviations, offset)
            deviation_sum = load_scalar(deviations, offset + 1)
            if count and neighbor != rows[pair]:
                if is_weighted:
                    weighted_sum += deviation_sum + count * load_scalar(by_column.values, entry)
                    total_weight += count
                else:
                    weighted_sum += deviation_sum / count
                    total_weight += 1
        means[pair] = weighted_sum / total_weight if total_weight else 0
    return means
