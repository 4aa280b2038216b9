"""Alternating least squares for implicit feedback (`ials`)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.algorithms._shared.rankers import DotProductRanker
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, Progress, require_resolved
from mfbench.algorithms.ranking._confidence import (
    UNIFORM_WEIGHTING,
    ConfidenceMixin,
    ConfidenceWeighting,
)
from mfbench.algorithms.ranking._conjugate_gradient import DiagonalTerms, run_conjugate_gradient
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray, IndexArray, make_random_factors
from mfbench.kernels.products import transposed_matmul
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("LeastSquaresRanker")
@dataclass(frozen=True)
class LeastSquaresRanker(DotProductRanker):
    """Latent factors fitted by `ImplicitALS`, with the hyperparameters that fold-in reuses."""

    unobserved_weight: float
    reg: float
    reg_exponent: float
    weighting: ConfidenceWeighting = UNIFORM_WEIGHTING

    def compute_penalties(
        self, interaction_counts: NDArray[np.int64], n_columns: int
    ) -> FloatArray:
        """Return each row's L2 penalty. `n_columns` is the length of the opposite axis."""
        row_weights = interaction_counts + self.unobserved_weight * n_columns
        return np.asarray(self.reg * row_weights**self.reg_exponent, np.float32)

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Self:
        """Fold in each user of `history` by solving their least-squares problem exactly."""
        user_factors = np.empty((history.n_users, self.item_factors.shape[1]), np.float32)
        weights = self.weighting.compute_weights(history)
        for user, entries in enumerate(history.get_user_slices()):
            normal_matrix, vectors = self._build_system(history.items[entries], weights[entries])
            user_factors[user] = np.linalg.solve(normal_matrix, vectors.sum(axis=0))
        return replace(self, user_factors=user_factors)

    def count_events(self, interactions: Ratings) -> FloatArray:
        return self.weighting.count_events(interactions)

    def compute_contributions(self, history: Ratings, items: IndexArray) -> FloatArray:
        weights = self.weighting.compute_weights(history)
        normal_matrix, vectors = self._build_system(history.items, weights)
        return np.asarray(vectors @ np.linalg.solve(normal_matrix, self.item_factors[items].T))

    def _build_system(
        self, items: IndexArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return one user's normal matrix, and the rows whose sum is the right-hand side."""
        n_items, width = self.item_factors.shape
        (penalty,) = self.compute_penalties(np.array([len(items)]), n_items)
        vectors = self.item_factors[items]
        weighted_vectors = weights[:, None] * vectors
        gram = self._weighted_item_gram + weighted_vectors.T @ vectors
        return gram + penalty * np.eye(width), weighted_vectors

    @cached_property
    def _weighted_item_gram(self) -> FloatArray:
        gram = transposed_matmul(ThreadPool(), self.item_factors, self.item_factors)
        return self.unobserved_weight * gram


class ImplicitALS(ConfidenceMixin):
    """Matrix factorization for implicit feedback, by alternating least squares.

    With s = p_u . q_i, it minimises (s - 1)^2 over the interactions, plus `unobserved` times s^2
    over all pairs, plus L2 regularization (Hu, Koren and Volinsky 2008, in the form of Rendle et
    al. 2022). With `confidence`, each interaction's term is multiplied by its weight.
    """

    search: ClassVar[SearchSpace] = {"unobserved": Around(4), "reg": Around(3)}

    rank: int = Field(128, ge=1, le=4096)
    """Number of latent factors."""
    unobserved: float | None = Field(None, gt=0)
    """Weight of the squared score of every user-item pair. Automatic: increases with the density
    of the data."""
    reg: float | None = Field(None, gt=0)
    """L2 regularization. A user's penalty is `reg * (interactions + unobserved * items) ** power`,
    and an item's is analogous. Automatic: approximately the level that suppresses noise."""
    power: float = Field(1.0, ge=0, le=1)
    """Exponent of the frequency scaling of `reg`. 0 gives a uniform penalty, as in Hu et al."""
    epochs: int = Field(12, ge=1, le=10**6)
    """Number of sweeps over the users and the items."""
    steps: int = Field(2, ge=1, le=4096)
    """Number of preconditioned conjugate gradient steps for each user or item in a sweep."""

    def resolve(self, train: Ratings) -> Self:
        density = len(train) / (train.n_users * train.n_items)
        self = self._fill_defaults(unobserved=1.2 * math.sqrt(density))
        total_weight = (
            len(train) + require_resolved(self.unobserved) * train.n_users * train.n_items
        )
        typical_row_weight = (total_weight / math.sqrt(train.n_users * train.n_items)) ** self.power
        # At equal rank, a smaller dataset needs stronger regularization.
        reg_scale = min(0.4 * (1e6 / len(train)) ** 0.15, 0.8)
        return self._fill_defaults(reg=reg_scale * train.typical_sqrt_count / typical_row_weight)

    def fit(self, train: Ratings, context: FitContext) -> LeastSquaresRanker:
        thread_pool = context.thread_pool
        init_std = 0.1 / self.rank**0.5
        user_factors = make_random_factors(context.rng, train.n_users, self.rank, init_std).vectors
        item_factors = make_random_factors(context.rng, train.n_items, self.rank, init_std).vectors
        model = LeastSquaresRanker(
            user_factors,
            item_factors,
            require_resolved(self.unobserved),
            require_resolved(self.reg),
            self.power,
            self._fit_confidence_weighting(train),
        )
        by_user = ratings_to_csr(train, model.weighting.compute_weights(train))
        by_item = transpose(thread_pool, by_user)
        user_penalties = model.compute_penalties(train.user_counts, train.n_items)
        item_penalties = model.compute_penalties(train.item_counts, train.n_users)
        user_frequencies = (train.user_counts / len(train)).astype(np.float32)
        item_frequencies = (train.item_counts / len(train)).astype(np.float32)
        for epoch in context.epochs(self.epochs, user_factors, item_factors):
            self._update_factors(
                thread_pool, by_user, user_factors, item_factors, user_penalties, item_frequencies
            )
            loss = self._update_factors(
                thread_pool, by_item, item_factors, user_factors, item_penalties, user_frequencies
            )
            context.report(Progress(epoch + 1, self.epochs, model, math.sqrt(loss / len(train))))
        return model

    def _update_factors(
        self,
        thread_pool: ThreadPool,
        matrix: CSRMatrix,
        factors: FloatArray,
        fixed_factors: FloatArray,
        penalties: FloatArray,
        column_frequencies: FloatArray,
    ) -> float:
        """Update `factors` in place, and return the loss on `matrix` before the update.

        Both factor matrices are first rotated so that the Gram matrix of `fixed_factors` is
        diagonal. That preserves the scores, and saves a product with that matrix in every step.
        """
        rank = self.rank
        rotation = np.eye(factors.shape[1], dtype=np.float32)
        eigenvalues = np.zeros(len(rotation), np.float32)
        gram = transposed_matmul(thread_pool, fixed_factors, fixed_factors)[:rank, :rank]
        if np.isfinite(gram).all():
            eigenvalues[:rank], rotation[:rank, :rank] = np.linalg.eigh(gram)
        shared_diagonal = require_resolved(self.unobserved) * eigenvalues.clip(0)
        _rotate_factors(thread_pool, factors, rotation)
        _rotate_factors(thread_pool, fixed_factors, rotation)
        # A subsample is accurate enough for the preconditioner.
        subsample = slice(None, None, len(fixed_factors) // 2048 + 1)
        sample_weights = column_frequencies[subsample]
        mean_squares = sample_weights @ np.square(fixed_factors[subsample]) / sample_weights.sum()
        diagonals = DiagonalTerms(penalties, shared_diagonal, mean_squares)
        return run_conjugate_gradient(
            thread_pool, matrix, factors, fixed_factors, diagonals, self.steps
        )


def _rotate_factors(thread_pool: ThreadPool, factors: FloatArray, rotation: FloatArray) -> None:
    def rotate_rows(rows: slice) -> None:
        factors[rows] = factors[rows] @ rotation

    thread_pool.parallel_for(len(factors), 512, rotate_rows)
