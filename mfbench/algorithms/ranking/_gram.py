"""The weighted item co-occurrence (Gram) matrix, computed in blocks of rows."""

from typing import NamedTuple

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix, transpose_with_order
from mfbench.kernels.threads import ThreadPool


class GramOperator(NamedTuple):
    """An implicit item-item Gram matrix.

    Each user adds `user weight * lag_weights[lag]` to each pair of their items, where `lag` is the
    absolute difference between the recency ranks of the two interactions.
    """

    by_user: CSRMatrix
    by_item: CSRMatrix
    """The transpose of `by_user`. Its values are the user weights."""
    recency_ranks: IndexArray
    recency_ranks_by_item: IndexArray
    lag_weights: FloatArray

    @staticmethod
    def from_interactions(
        thread_pool: ThreadPool,
        by_user: CSRMatrix,
        recency_ranks: IndexArray,
        lag_weights: FloatArray,
    ) -> "GramOperator":
        """Build the operator. `recency_ranks` has one element for each entry of `by_user`."""
        is_in_range = 0 <= recency_ranks.min() <= recency_ranks.max() < len(lag_weights)
        if recency_ranks.shape != by_user.columns.shape or not is_in_range:
            raise ValueError(
                f"`recency_ranks` must have shape {by_user.columns.shape} and values in "
                f"[0, {len(lag_weights)}); got shape {recency_ranks.shape} and values in "
                f"[{recency_ranks.min()}, {recency_ranks.max()}]"
            )
        by_item, order = transpose_with_order(thread_pool, by_user)
        return GramOperator(by_user, by_item, recency_ranks, recency_ranks[order], lag_weights)

    def accumulate_rows(self, start: int, out: FloatArray) -> None:
        """Add rows `start` to `start + len(out)` of the Gram matrix to `out`."""
        n_items = self.by_user.n_columns
        if out.shape[1] < n_items or start + len(out) > n_items:
            raise ValueError(
                f"with start={start}, `out` must have at most {n_items - start} rows and at least "
                f"{n_items} columns; got shape {out.shape}"
            )
        _accumulate_gram_rows(self, start, out)


@kernel
def _accumulate_gram_rows(gram: GramOperator, start: int, out: FloatArray) -> None:
    for row in range(len(out)):
        accumulate_gram_row(gram, start + row, out[row])


@inline_kernel
def accumulate_gram_row(gram: GramOperator, row_item: int, out: FloatArray) -> None:
    """Add the Gram matrix row of `row_item` to the vector `out`."""
    by_user, by_item, recency_ranks, recency_ranks_by_item, lag_weights = gram
    for item_entry in range(by_item.indptr[row_item], by_item.indptr[row_item + 1]):
        user = load_scalar(by_item.columns, item_entry)
        recency_rank = load_scalar(recency_ranks_by_item, item_entry)
        weight = load_scalar(by_item.values, item_entry)
        for user_entry in range(by_user.indptr[user], by_user.indptr[user + 1]):
            item = load_scalar(by_user.columns, user_entry)
            lag = abs(load_scalar(recency_ranks, user_entry) - recency_rank)
            store_scalar(out, item, load_scalar(out, item) + weight * load_scalar(lag_weights, lag))
