"""Kernels of `item-knn`. Callers are responsible for validating array shapes."""

import numpy as np

from mfbench.algorithms.ranking._gram import GramOperator, accumulate_gram_row
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix

# With at most n_items / _SPARSE_SCAN_RATIO candidates, sorting them is faster than a full scan.
_SPARSE_SCAN_RATIO = 64


@kernel
def select_nearest_neighbours(
    gram: GramOperator,
    start: int,
    item_norms: FloatArray,
    shrinkage: float,
    neighbour_indices: IndexArray,
    similarities: FloatArray,
) -> None:
    """Find the neighbours with the largest cosine similarity for each item from `start` on.

    `neighbour_indices` and `similarities` are outputs of shape (items, neighbours), in descending
    order of similarity. Unused slots get a similarity of zero.
    """
    max_slot = neighbour_indices.shape[1] - 1
    gram_row = np.zeros(len(item_norms), np.float32)
    candidates = np.empty(len(item_norms) // _SPARSE_SCAN_RATIO, np.int32)
    neighbour_indices[:] = 0
    similarities[:] = 0
    for row in range(len(neighbour_indices)):
        query_item = start + row
        top_items = neighbour_indices[row]
        top_similarities = similarities[row]
        accumulate_gram_row(gram, query_item, gram_row)
        gram_row[query_item] = 0
        candidate_count = _collect_candidate_items(gram, query_item, candidates)
        candidates[: max(candidate_count, 0)].sort()  # ties resolve to the lower item index
        for i in range(candidate_count if candidate_count >= 0 else len(gram_row)):
            item = load_scalar(candidates, i) if candidate_count >= 0 else i
            cooccurrence = load_scalar(gram_row, item)
            if not cooccurrence:
                continue
            store_scalar(gram_row, item, np.float32(0))
            slot = max_slot
            cosine = cooccurrence / (
                item_norms[query_item] * load_scalar(item_norms, item) + shrinkage
            )
            if cosine > load_scalar(top_similarities, max_slot):
                while slot > 0 and load_scalar(top_similarities, slot - 1) < cosine:
                    store_scalar(top_items, slot, load_scalar(top_items, slot - 1))
                    store_scalar(top_similarities, slot, load_scalar(top_similarities, slot - 1))
                    slot -= 1
                top_items[slot] = item
                top_similarities[slot] = cosine


@inline_kernel
def _collect_candidate_items(gram: GramOperator, query_item: int, candidates: IndexArray) -> int:
    """Fill `candidates` with the items that co-occur with `query_item`, including duplicates.

    Return their count, or -1 if they exceed the capacity of `candidates`.
    """
    by_user = gram.by_user
    by_item = gram.by_item
    candidate_count = 0
    for item_entry in range(by_item.indptr[query_item], by_item.indptr[query_item + 1]):
        user = load_scalar(by_item.columns, item_entry)
        for user_entry in range(by_user.indptr[user], by_user.indptr[user + 1]):
            if candidate_count == len(candidates):
                return -1
            store_scalar(candidates, candidate_count, load_scalar(by_user.columns, user_entry))
            candidate_count += 1
    return candidate_count


@kernel
def compute_neighbour_scores(history: CSRMatrix, neighbours: CSRMatrix) -> FloatArray:
    """Return the transpose of `history @ neighbours`, with shape (items, users)."""
    n_users = len(history.indptr) - 1
    scores = np.zeros((neighbours.n_columns, n_users), np.float32)
    for user in range(n_users):
        for entry in range(history.indptr[user], history.indptr[user + 1]):
            item = load_scalar(history.columns, entry)
            weight = load_scalar(history.values, entry)
            for edge in range(neighbours.indptr[item], neighbours.indptr[item + 1]):
                offset = load_scalar(neighbours.columns, edge) * n_users + user
                score = load_scalar(scores, offset) + weight * load_scalar(neighbours.values, edge)
                store_scalar(scores, offset, score)
    return scores
