"""Spectral filtering on the item graph (`graph-filter`)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike
from pydantic import Field

from mfbench.algorithms._shared.shape_validation import (
    validate_array,
    validate_csr,
    validate_padded_array,
)
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.ranking._confidence import ConfidenceMixin
from mfbench.algorithms.ranking._eigensolver import ItemGraph, compute_leading_eigenpairs
from mfbench.algorithms.ranking._history import HistoryAlgorithm, HistoryRanker, take_rows
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings, compute_row_sums
from mfbench.kernels.factors import FloatArray, IndexArray, round_up_to_lanes
from mfbench.kernels.products import sparse_matmul_padded
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_USER_BATCH_SIZE = 32  # small enough that a batch's signals stay in the cache


@serializable("GraphRanker")
@dataclass(frozen=True)
class GraphRanker(HistoryRanker):
    """A polynomial filter plus a low-rank filter. The scores for a history x are:

    (x * input_scales) @ polynomial(R'R) * output_scales + x @ input_factors @ output_factors'
    """

    graph: ItemGraph
    coefficients: FloatArray
    """Polynomial coefficients in ascending order, starting at the first power of R'R."""
    input_scales: FloatArray
    output_scales: FloatArray
    input_factors: FloatArray
    output_factors: FloatArray

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_csr(self.history, n_users, n_items)
        validate_csr(self.graph.by_user, n_users, n_items)
        validate_csr(self.graph.by_item, n_items, n_users)
        width = validate_padded_array(self.input_factors, n_items)
        validate_array(self.output_factors, n_items, width)
        validate_array(self.input_scales, n_items)
        validate_array(self.output_scales, n_items)

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        history = take_rows(self.history, users)
        user_factors = sparse_matmul_padded(thread_pool, history, self.input_factors)
        scores = self.output_factors @ user_factors.T
        if len(self.coefficients):
            for start in range(0, len(users), _USER_BATCH_SIZE):
                batch = slice(start, start + _USER_BATCH_SIZE)
                batch_history = take_rows(self.history, users[batch])
                scores[:, batch] += self._apply_polynomial_filter(thread_pool, batch_history)
        return scores.T

    def _apply_polynomial_filter(self, thread_pool: ThreadPool, history: CSRMatrix) -> FloatArray:
        """Evaluate the polynomial term by Horner's rule. The result has shape (items, users)."""
        n_users = len(history.indptr) - 1
        items = history.columns
        users = np.arange(n_users).repeat(np.diff(history.indptr))
        width = round_up_to_lanes(n_users) if n_users > 1 else 1
        signals = np.zeros((history.n_columns, width), np.float32)
        for coefficient in self.coefficients[::-1]:
            signals[items, users] += coefficient * self.input_scales[items] * history.values
            signals = self.graph.multiply_signals(thread_pool, signals)
        return signals[:, :n_users] * self.output_scales[:, None]


class GraphFilter(ConfidenceMixin, HistoryAlgorithm):
    """Propagates a user's history over the item graph through a spectral filter.

    R is the interaction matrix divided by the square roots of its row and column sums, and the
    graph is R'R. An eigenvalue v gets the gain v (1 + c) / (v + c), and the `rank` largest get an
    additional gain of `weight`. There is no training loop. PureSVD (Cremonesi et al. 2010) and
    GF-CF (Shen et al. 2021) are special cases, whose parameters the manual lists. With
    `confidence`, the interaction matrix and the histories hold the weights instead of ones.
    """

    search: ClassVar[SearchSpace] = {
        "rank": Around(4),
        "weight": Around(4),
        "saturation": Around(3),
        "popularity": Around(1.6),
    }

    rank: int | None = Field(None, ge=1, le=4096)
    """Number of eigenvectors to compute. Automatic: increases with the user and item counts."""
    weight: float | None = Field(None, ge=0)
    """Additional gain of the computed eigenvectors. Automatic: from 0.2 on dense data to 0.45 on
    sparse data."""
    saturation: float | None = Field(None, ge=0)
    """Ratio of the constant c to the smallest computed eigenvalue. 0 makes the gain equal to v.
    Automatic: from 0.5 on dense data to 1.5 on sparse data."""
    order: int = Field(1, ge=0, le=4)
    """Degree of the polynomial that approximates the gain of the remaining eigenvectors. 0 keeps
    only the `weight` term."""
    popularity: float = Field(0.25, ge=0, le=1)
    """Popularity exponent: the history is divided, and the scores are multiplied, by the item
    counts to this power."""
    weight_popularity: float | None = Field(None, ge=0, le=1)
    """Popularity exponent of the `weight` term. Automatic: `popularity`."""
    tilt: float = Field(0.05, ge=-1, le=1)
    """Additional exponent of the item counts that multiply the scores."""
    normalise: bool = True
    """Whether to normalise R by its row and column sums. `false` uses the interaction matrix."""
    passes: int = Field(5, ge=1, le=1000)
    """Number of subspace iterations of the eigensolver."""

    def resolve(self, train: Ratings) -> Self:
        rank = int(np.clip(min(train.n_users, train.n_items) // 32, 8, 512))
        # Below a density of 1%, an item has too few direct neighbours for a reliable estimate.
        sparsity = float(np.clip(np.log10(0.01 * train.n_users * train.n_items / len(train)), 0, 1))
        return self._fill_defaults(
            rank=rank,
            weight_popularity=self.popularity,
            weight=0.2 + 0.25 * sparsity,
            saturation=0.5 + sparsity,
        )

    def fit(self, train: Ratings, context: FitContext) -> GraphRanker:
        thread_pool = context.thread_pool
        recency_decay = self._build_recency_decay(train)
        weighting = self._fit_confidence_weighting(train)
        weights = weighting.compute_weights(train)
        item_counts = compute_row_sums(train.items, weights, train.n_items)
        user_counts = compute_row_sums(train.users, weights, train.n_users)
        degree_products = user_counts[train.users] * item_counts[train.items]
        degree_exponent = -0.5 if self.normalise else 0.0
        by_user = ratings_to_csr(train, _as_float32(weights * degree_products**degree_exponent))
        graph = ItemGraph(by_user, transpose(thread_pool, by_user))
        eigenvalues, eigenvectors = compute_leading_eigenpairs(
            thread_pool, graph, require_resolved(self.rank), self.passes, context.rng
        )
        coefficients, residual_gains = self._fit_gain_polynomial(eigenvalues)

        def compute_input_scales(exponent: float) -> FloatArray:
            return _as_float32(item_counts**-exponent)

        def compute_output_scales(exponent: float) -> FloatArray:
            return _as_float32(item_counts ** (exponent + self.tilt))

        gains_by_exponent: dict[float, FloatArray] = {}
        if residual_gains.any():
            gains_by_exponent[self.popularity] = residual_gains
        weight_exponent = require_resolved(self.weight_popularity)
        base_gains = gains_by_exponent.get(weight_exponent, np.zeros_like(residual_gains))
        gains_by_exponent[weight_exponent] = base_gains + require_resolved(self.weight)
        input_blocks = [
            eigenvectors * compute_input_scales(exponent)[:, None] for exponent in gains_by_exponent
        ]
        output_blocks = [
            eigenvectors * gains * compute_output_scales(exponent)[:, None]
            for exponent, gains in gains_by_exponent.items()
        ]
        return GraphRanker(
            recency_decay.build_history_matrix(train, weighting),
            recency_decay,
            graph,
            coefficients,
            compute_input_scales(self.popularity),
            compute_output_scales(self.popularity),
            _pad_columns(np.hstack(input_blocks)),
            _pad_columns(np.hstack(output_blocks)),
            weighting=weighting,
        )

    def _fit_gain_polynomial(self, eigenvalues: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Fit the gain on [0, `eigenvalues[-1]`].

        Return the polynomial's coefficients and its residual at each of `eigenvalues`.
        """
        if not (self.order and self.saturation):
            linear_coefficients = [1 / eigenvalues[0]] if self.order else []
            return _as_float32(linear_coefficients), np.zeros(len(eigenvalues), np.float32)

        def compute_gains(points: FloatArray) -> FloatArray:
            half_saturation = require_resolved(self.saturation) * eigenvalues[-1]
            return np.asarray(
                points * (1 + half_saturation / eigenvalues[0]) / (points + half_saturation)
            )

        grid = np.linspace(0, eigenvalues[-1], 32)
        coefficients = polynomial.polyfit(grid, compute_gains(grid), range(1, self.order + 1))
        residual_gains = compute_gains(eigenvalues) - polynomial.polyval(eigenvalues, coefficients)
        return _as_float32(coefficients[1:]), _as_float32(residual_gains)


def _as_float32(values: ArrayLike) -> FloatArray:
    return np.asarray(values, np.float32)


def _pad_columns(vectors: FloatArray) -> FloatArray:
    return np.pad(vectors, [(0, 0), (0, -vectors.shape[1] % 16)])
