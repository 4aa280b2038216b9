"""Item-neighbourhood features: weighted sums of a user's residuals on similar items.

A low-rank model misses local item-item correlations, such as those between sequels, so the
residuals of such items remain correlated.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms.bayesian._residual_kernels import (
    sum_corating_products,
    sum_neighbour_residuals,
)
from mfbench.kernels.factors import Factors, FloatArray, IndexArray, check_indices
from mfbench.kernels.products import transposed_matmul
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.kernels.top_k import ExcludedItems, select_top_k
from mfbench.serialization.tags import serializable

_NEIGHBOUR_COUNT = 128
_MAX_ITEMS = 20_000
# Multiplies the log rating count that is added to the cosine: few users have rated a rare item.
_POPULARITY_WEIGHT = 0.05
_ITEMS_PER_TASK = 256
_MAX_TASKS = 16


@serializable("Neighbours")
class NeighbourFeatures(NamedTuple):
    """The nearest neighbours of the `_MAX_ITEMS` most rated items.

    These items are indexed from 1. Index 0 represents all other items, and has zero weights.
    """

    item_to_index: IndexArray
    """Shape (items,)."""
    neighbour_indices: IndexArray
    """Shape (indexed items + 1, neighbours)."""
    weights: FloatArray
    """Three per neighbour: factor similarity, rater overlap and residual correlation."""
    median_weight_sums: FloatArray
    """The median sum, over a user's rated neighbours, of the similarity and overlap weights."""

    @staticmethod
    def from_factors(
        thread_pool: ThreadPool,
        user_windows: list[Factors],
        item_windows: list[Factors],
        residuals: CSRMatrix,
        item_counts: FloatArray,
    ) -> "NeighbourFeatures":
        """Build the index from each window's mean factors and each item's rating count."""
        indexed_count = min((item_counts > 1).sum() + 1, _MAX_ITEMS)
        indexed_items = np.argsort(-item_counts, kind="stable")[:indexed_count]
        item_to_index = np.zeros(len(item_counts), np.int32)
        item_to_index[indexed_items] = np.arange(1, len(indexed_items) + 1)
        rating_counts = item_counts[indexed_items]
        embeddings = _compute_item_embeddings(
            thread_pool, user_windows, item_windows, indexed_items, rating_counts
        )
        neighbour_indices, cosines = _find_nearest_neighbours(
            thread_pool, embeddings, _POPULARITY_WEIGHT * np.log(rating_counts)
        )
        rating_counts = np.append(1, rating_counts)
        corating_sums = np.zeros((*neighbour_indices.shape, 2), np.float32)
        task_count = min(len(residuals.values) // 20_000 + 1, _MAX_TASKS)
        thread_pool.run_kernel(
            sum_corating_products,
            task_count,
            residuals,
            item_to_index,
            neighbour_indices,
            corating_sums,
        )
        corating_counts = corating_sums[..., 0]
        product_sums = corating_sums[..., 1]
        product_sums /= np.mean(np.square(residuals.values[:: task_count**2])) or 1
        overlaps = (
            np.square(corating_counts) / rating_counts[:, None] / rating_counts[neighbour_indices]
        )
        correlations = product_sums / (corating_counts + 100)
        squared_z_scores = np.square(product_sums) / (corating_counts + 10)
        weights = np.empty((*neighbour_indices.shape, 3), np.float32)
        weights[..., 0] = np.exp(9 * (cosines - 1) + 4 * correlations.clip(-1, 1))
        weights[..., 1] = np.exp(6 * (cosines - 1)) * overlaps
        weights[..., 2] = correlations * squared_z_scores / (squared_z_scores + 16)
        weights[0] = 0
        features = NeighbourFeatures(
            item_to_index, neighbour_indices, weights, np.ones(2, np.float32)
        )
        return features._replace(median_weight_sums=features._compute_median_weight_sums(residuals))

    def validate_shapes(self, n_items: int) -> None:
        validate_array(self.item_to_index, n_items, dtype=np.int32)
        validate_array(self.neighbour_indices, *self.weights.shape[:2], dtype=np.int32)
        validate_array(self.weights, *self.neighbour_indices.shape, 3)
        validate_array(self.median_weight_sums, 2)
        for indices in self.item_to_index, self.neighbour_indices.ravel():
            check_indices(indices, len(self.neighbour_indices))

    def compute_features(
        self,
        residuals: CSRMatrix,
        ratings: FloatArray,
        users: IndexArray,
        items: IndexArray,
        predictions: FloatArray,
    ) -> list[FloatArray]:
        """Return five features of pairs sorted by user, given their uncorrected `predictions`."""
        sums = self._sum_over_neighbours(residuals, ratings, users, items)
        similarity_sums, overlap_sums, correlation_sums, rating_sums = sums[:4]
        weight_sums = sums[4:]
        normalizers = 1 / (weight_sums + self.median_weight_sums[:, None])
        rating_differences = rating_sums - weight_sums[0] * predictions
        return [
            similarity_sums * normalizers[0],
            overlap_sums * normalizers[1],
            correlation_sums,
            rating_differences * normalizers[0],
            weight_sums[0] * normalizers[0],
        ]

    def _sum_over_neighbours(
        self, residuals: CSRMatrix, ratings: FloatArray, users: IndexArray, items: IndexArray
    ) -> FloatArray:
        return sum_neighbour_residuals(
            self.item_to_index,
            self.neighbour_indices,
            self.weights,
            residuals,
            ratings,
            users,
            items,
        )

    def _compute_median_weight_sums(self, residuals: CSRMatrix) -> FloatArray:
        """Estimate the medians of the positive weight sums from at most 5000 training pairs."""
        entries = np.arange(0, len(residuals.values), len(residuals.values) // 5000 + 1)
        users = (residuals.indptr.searchsorted(entries, "right") - 1).astype(np.int32)
        items = residuals.columns[entries]
        sums = self._sum_over_neighbours(residuals, residuals.values, users, items)
        medians = np.ones(2, np.float32)
        for i, weight_sums in enumerate(sums[4:]):
            if weight_sums.any():
                medians[i] = np.median(weight_sums[weight_sums > 0])
        return medians


def _compute_item_embeddings(
    thread_pool: ThreadPool,
    user_windows: list[Factors],
    item_windows: list[Factors],
    indexed_items: NDArray[np.intp],
    rating_counts: FloatArray,
) -> FloatArray:
    """Return unit-norm embeddings, partly whitened so that weak factors also affect cosines."""
    embeddings = np.zeros_like(item_windows[0].vectors[indexed_items])
    for user_factors, item_factors in zip(user_windows, item_windows, strict=True):
        user_sample = user_factors.vectors[:: len(user_factors.vectors) // 20_000 + 1]
        user_sample = user_sample - user_sample.mean(axis=0)
        item_vectors = item_factors.vectors[indexed_items]
        item_vectors -= np.average(item_vectors, axis=0, weights=rating_counts).astype(np.float32)
        user_scatter = transposed_matmul(thread_pool, user_sample, user_sample)
        item_vectors = item_vectors @ _compute_matrix_power(user_scatter, 0.5)
        if embeddings.any():
            # Orthogonal Procrustes alignment: the factors rotate slowly between windows.
            left_vectors, _, right_vectors = np.linalg.svd(item_vectors.T @ embeddings)
            item_vectors = item_vectors @ (left_vectors @ right_vectors)
        embeddings += item_vectors
    item_scatter = transposed_matmul(thread_pool, embeddings * rating_counts[:, None], embeddings)
    embeddings = embeddings @ _compute_matrix_power(item_scatter, -0.25)
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-20))


def _compute_matrix_power(scatter: FloatArray, exponent: float) -> FloatArray:
    """Return `(scatter / largest eigenvalue) ** exponent`, ignoring the null space of padding."""
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    is_nonzero = eigenvalues > 1e-7 * eigenvalues[-1]
    basis = eigenvectors[:, is_nonzero]
    powers = (eigenvalues[is_nonzero] / eigenvalues[-1]) ** exponent
    return np.asarray((basis * powers) @ basis.T, np.float32)


def _find_nearest_neighbours(
    thread_pool: ThreadPool, embeddings: FloatArray, score_offsets: FloatArray
) -> tuple[IndexArray, FloatArray]:
    """Return the 1-based indices and the cosines of each item's neighbours; row 0 is zero.

    Candidates are ranked by their cosine plus `score_offsets`.
    """
    item_count = len(embeddings)
    neighbour_count = max(min(_NEIGHBOUR_COUNT, item_count - 1), 1)
    neighbour_indices = np.zeros((item_count + 1, neighbour_count), np.int32)
    cosines = np.zeros((item_count + 1, neighbour_count), np.float32)
    candidates = np.c_[embeddings, score_offsets].astype(np.float32)
    queries = np.c_[embeddings, np.ones(item_count)].astype(np.float32)
    starts = np.arange(item_count)
    items = np.arange(item_count, dtype=np.int32)
    is_always_excluded = np.zeros(item_count, bool)

    def search_chunk(chunk: slice) -> None:
        self_matches = ExcludedItems(starts[chunk], starts[chunk] + 1, items, is_always_excluded)
        top_items, top_scores = select_top_k(
            candidates @ queries[chunk].T, self_matches, neighbour_count
        )
        neighbour_indices[1:][chunk] = top_items + 1
        cosines[1:][chunk] = top_scores - score_offsets[top_items]

    thread_pool.parallel_for(item_count, _ITEMS_PER_TASK, search_chunk)
    return neighbour_indices, cosines
