"""Item-based and user-based k-nearest-neighbor rating prediction."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms._shared.shape_validation import (
    require_consistent,
    validate_array,
    validate_csr,
)
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.baselines._similarity import (
    COSINE,
    MSD,
    PEARSON,
    PairwiseSimilarity,
    compute_neighbor_means,
)
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, IndexArray, make_zero_factors
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_SIMILARITY_METRICS = {"cosine": COSINE, "msd": MSD, "pearson": PEARSON}


@serializable("NeighbourModel")
@dataclass(frozen=True)
class KNNModel(Model):
    """Predicts `baseline` plus the similarity-weighted mean of the nearest neighbors' residuals."""

    baseline: FactorModel
    is_user_based: bool
    similarity: PairwiseSimilarity
    similarity_table: FloatArray | None
    residuals: CSRMatrix
    """The residuals of `baseline`, with a row per item if `is_user_based`, or else per user."""
    n_neighbors: int
    damping: float

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        self.baseline.validate_shapes(n_users, n_items)
        n_rows, n_columns = (n_users, n_items) if self.is_user_based else (n_items, n_users)
        validate_csr(self.similarity.by_row, n_rows, n_columns)
        validate_csr(self.similarity.by_column, n_columns, n_rows)
        validate_csr(self.residuals, n_columns, n_rows)
        require_consistent(self.similarity.metric in _SIMILARITY_METRICS.values())
        require_consistent(self.n_neighbors > 0)
        if self.similarity_table is not None:
            validate_array(self.similarity_table, *self.similarity.shape)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        def aggregate_chunk(
            similarities: FloatArray,
            table_indices: IndexArray,
            rows: IndexArray,
            columns: IndexArray,
        ) -> FloatArray:
            return compute_neighbor_means(
                similarities,
                table_indices,
                rows,
                columns,
                self.residuals,
                self.n_neighbors,
                self.damping,
            )

        indices = (pairs.users, pairs.items) if self.is_user_based else (pairs.items, pairs.users)
        return self.baseline.predict(pairs, thread_pool) + self.similarity.aggregate_pairs(
            thread_pool, self.similarity_table, *indices, aggregate_chunk
        )


class KNN(WinsorizeMixin):
    """The weighted mean of the ratings of the most similar items, or users.

    An item's neighbors are selected among the items that the user has rated, and must have a
    positive similarity (Koren 2010).
    """

    search: ClassVar[SearchSpace] = {"neighbours": Around(2), "damping": Around(4)}

    based: Literal["item", "user"] = "item"
    """Whether the neighbors are items or users."""
    centre: Literal["bias", "mean", "none"] = "bias"
    """The baseline whose residuals are averaged: the `bias` model, the mean rating of each
    compared item or user, or none."""
    similarity: Literal["pearson", "cosine", "msd"] = "pearson"
    """The similarity over co-rated entries: the shrunk correlation of the `bias` model's residuals,
    the cosine of the ratings, or 1 / (1 + mean squared difference) on a five-star scale."""
    neighbours: int = Field(40, ge=1, le=10**5)
    """Maximum number of neighbors per prediction."""
    shrinkage: float = Field(100.0, ge=0)
    """A correlation over n co-rated entries is multiplied by (n - 1) / (n - 1 + shrinkage)."""
    damping: float | None = Field(None, ge=0)
    """A constant added to the sum of the similarities, which shrinks predictions from a few weak
    neighbors toward the baseline. Automatic: 0.3 for `pearson`, otherwise 2."""
    reg_user: float = Field(4.0, ge=0)
    """L2 regularization of the user biases of the `bias` model."""
    reg_item: float = Field(4.0, ge=0)
    """L2 regularization of the item biases of the `bias` model."""

    def supports_early_stopping(self) -> bool:
        return False

    def resolve(self, train: Ratings) -> Self:
        return self._fill_defaults(damping=0.3 if self.similarity == "pearson" else 2.0)

    def fit(self, train: Ratings, context: FitContext) -> KNNModel:
        thread_pool = context.thread_pool
        is_user_based = self.based == "user"

        def build_matrices(values: FloatArray) -> tuple[CSRMatrix, CSRMatrix]:
            """Return the matrix with a row per compared entity, and its transpose."""
            by_user = ratings_to_csr(train, values.astype(np.float32))
            by_item = transpose(thread_pool, by_user)
            return (by_user, by_item) if is_user_based else (by_item, by_user)

        bias_algorithm = Bias(reg_user=self.reg_user, reg_item=self.reg_item)
        bias_model = fit_auxiliary(bias_algorithm, train, context)
        baseline = bias_model if self.centre == "bias" else self._fit_mean_baseline(train)
        offsets = bias_model.predict(train, thread_pool) if self.similarity == "pearson" else 0
        scale = RatingScaler.from_ratings(train).scale
        by_row, by_column = build_matrices((train.values - offsets) / scale)
        similarity = PairwiseSimilarity(
            by_row, by_column, _SIMILARITY_METRICS[self.similarity], float(self.shrinkage)
        )
        _, residuals = build_matrices(train.values - baseline.predict(train, thread_pool))
        return KNNModel(
            baseline=baseline,
            is_user_based=is_user_based,
            similarity=similarity,
            similarity_table=similarity.compute_table(thread_pool),
            residuals=residuals,
            n_neighbors=self.neighbours,
            damping=float(require_resolved(self.damping)),
        )

    def _fit_mean_baseline(self, train: Ratings) -> FactorModel:
        """Return each compared entity's mean if `centre` is "mean", or else the global mean."""
        users = make_zero_factors(train.n_users, 0)
        items = make_zero_factors(train.n_items, 0)
        if self.centre == "mean":
            factors, rows = (users, train.users) if self.based == "user" else (items, train.items)
            factors.biases[:] = np.bincount(rows, train.values) / np.bincount(rows) - train.mean
        return FactorModel(users, items, train.mean)
