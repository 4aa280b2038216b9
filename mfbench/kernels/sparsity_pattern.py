"""A fixed sparsity pattern, for repeated products in which only the values change."""

from collections.abc import Callable
from functools import cached_property, partial

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.products import sparse_matmul, sparse_transposed_matmul
from mfbench.kernels.sparse import CSRMatrix, gather_values, transpose_with_order
from mfbench.kernels.threads import ThreadPool

MatmulFunction = Callable[[FloatArray, FloatArray], FloatArray]
"""A function of `(dense, out)` that writes its product with `dense` to `out` and returns `out`."""

_MIN_ENTRIES_PER_COLUMN = 512
_MIN_SCATTER_ROWS = 20_000
_MIN_ASPECT_RATIO = 4


class SparsityPattern:
    """The pattern of `csr` and its cached transpose. All `values` arguments are in CSR order."""

    def __init__(self, thread_pool: ThreadPool, csr: CSRMatrix) -> None:
        self.thread_pool = thread_pool
        self.csr = csr
        self.shape = (len(csr.indptr) - 1, csr.n_columns)

    @cached_property
    def _csc_and_order(self) -> tuple[CSRMatrix, IndexArray]:
        return transpose_with_order(self.thread_pool, self.csr)

    @property
    def csc(self) -> CSRMatrix:
        return self._csc_and_order[0]

    @property
    def csc_order(self) -> IndexArray:
        """For each entry of `csc`, its index in `csr`."""
        return self._csc_and_order[1]

    def make_transpose(self, values: FloatArray) -> CSRMatrix:
        return self.csc._replace(values=gather_values(self.thread_pool, values, self.csc_order))

    def make_matmul(self, values: FloatArray) -> MatmulFunction:
        return partial(sparse_matmul, self.thread_pool, self.csr._replace(values=values))

    def make_transposed_matmul(self, values: FloatArray) -> MatmulFunction:
        """Return a function that multiplies by the transpose of the matrix with `values`.

        A tall matrix scatters by row, because gathering along its long columns misses the cache.
        """
        row_count, column_count = self.shape
        is_tall = row_count > max(_MIN_SCATTER_ROWS, _MIN_ASPECT_RATIO * column_count)
        if is_tall and len(values) >= _MIN_ENTRIES_PER_COLUMN * column_count:
            matrix = self.csr._replace(values=values)
            return partial(sparse_transposed_matmul, self.thread_pool, matrix)
        return partial(sparse_matmul, self.thread_pool, self.make_transpose(values))
