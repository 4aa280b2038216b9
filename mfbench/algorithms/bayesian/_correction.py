"""A linear correction of a posterior's predictions, from features of its training residuals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array, validate_csr
from mfbench.algorithms._shared.side_features import SelectionBiasModel
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.bayesian._neighbours import NeighbourFeatures
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.algorithms.bayesian._temporal_features import TemporalFeatures
from mfbench.algorithms.capabilities import Embeddings, Model, PredictionIntervals
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings, compute_row_sums, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

# The category of a pair depends on its timestamp, relative to its user's training ratings.
TIME_CATEGORIES = range(3)
NO_TIMESTAMP, IN_TRAINING_PERIOD, AFTER_TRAINING_PERIOD = TIME_CATEGORIES

_PAIRS_PER_TASK = 1 << 13
_RESIDUAL_CHUNK_SIZE = 1 << 21


@serializable("CorrectionWeights")
class CorrectionWeights(NamedTuple):
    """Arrays of shape (time categories, features).

    Each feature is clipped to the bounds that were observed when `coefficients` were fitted.
    """

    coefficients: FloatArray
    lower_bounds: FloatArray
    upper_bounds: FloatArray


@serializable("Evidence")
@dataclass(frozen=True)
class ResidualFeatures:
    """The data from which the correction's features are computed, in standardized units."""

    residuals: CSRMatrix
    ratings: FloatArray
    user_statistics: FloatArray
    item_statistics: FloatArray
    """Shape (2, rows), like `user_statistics`: the log rating count and the mean rating."""
    neighbours: NeighbourFeatures | None
    temporal_features: TemporalFeatures | None
    use_sequence: bool

    @staticmethod
    def from_posterior(
        posterior: Posterior,
        train: Ratings,
        thread_pool: ThreadPool,
        use_neighbours: bool,
        use_sequence: bool,
    ) -> "ResidualFeatures":
        """Build the features from the residuals of `posterior` on `train`."""
        residuals, ratings = _compute_residuals(posterior, train, thread_pool)
        user_statistics = _compute_row_statistics(train.users, ratings)
        item_statistics = _compute_row_statistics(train.items, ratings)
        neighbours = None
        if use_neighbours:
            neighbours = NeighbourFeatures.from_factors(
                thread_pool,
                posterior.users.window_means,
                posterior.items.window_means,
                residuals,
                train.item_counts.astype(np.float32),
            )
        temporal_features = None
        if train.times is not None:
            temporal_features = TemporalFeatures.from_residuals(train, train.times, residuals)
        return ResidualFeatures(
            residuals,
            ratings,
            user_statistics,
            item_statistics,
            neighbours,
            temporal_features,
            use_sequence,
        )

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_csr(self.residuals, n_users, n_items)
        validate_array(self.ratings, len(self.residuals.values))
        validate_array(self.user_statistics, 2, n_users)
        validate_array(self.item_statistics, 2, n_items)
        if self.neighbours:
            self.neighbours.validate_shapes(n_items)
        if self.temporal_features:
            self.temporal_features.validate_shapes(n_users, n_items, len(self.ratings))

    def get_time_categories(self, pairs: Pairs) -> NDArray[np.intp]:
        if self.temporal_features is None or pairs.times is None:
            return np.full(len(pairs), NO_TIMESTAMP)
        is_future = self.temporal_features.is_future(pairs.users, pairs.times)
        return np.where(is_future, AFTER_TRAINING_PERIOD, IN_TRAINING_PERIOD)

    def compute_features(self, pairs: Pairs, predictions: FloatArray) -> FloatArray:
        """Return an array of shape (features, pairs), with the temporal features last.

        `pairs` are sorted by user, and `predictions` are their standardized posterior means.
        """
        features = [
            np.ones(len(pairs)),
            predictions,
            *self.user_statistics[:, pairs.users],
            *self.item_statistics[:, pairs.items],
        ]
        if self.neighbours:
            features += self.neighbours.compute_features(
                self.residuals, self.ratings, pairs.users, pairs.items, predictions
            )
        if self.temporal_features and pairs.times is not None:
            drift_features, sequence_features = self.temporal_features.compute_features(
                self.residuals, pairs, pairs.times
            )
            features += drift_features
            if self.use_sequence:
                features += sequence_features
        return np.array(features, np.float32)


@serializable("Corrected")
@dataclass(frozen=True)
class CorrectedPosterior(Model):
    """A model that adds a weighted sum of residual features to the posterior mean."""

    posterior: Posterior
    residual_features: ResidualFeatures
    weights: CorrectionWeights

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        self.posterior.validate_shapes(n_users, n_items)
        self.residual_features.validate_shapes(n_users, n_items)
        indices = np.zeros(1, np.int32)
        probe_pair = Pairs(indices, indices, np.zeros(1, np.int64))
        feature_count = len(self.residual_features.compute_features(probe_pair, np.zeros(1)))
        for array in self.weights:
            validate_array(array, len(TIME_CATEGORIES), feature_count)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        predictions = self.posterior.predict(pairs, thread_pool)
        return predictions + self._compute_corrections(pairs, predictions, thread_pool)

    def predict_intervals(
        self, pairs: Pairs, thread_pool: ThreadPool, levels: list[float]
    ) -> list[PredictionIntervals]:
        corrections = self._compute_corrections(
            pairs, self.posterior.predict(pairs, thread_pool), thread_pool
        )
        return self.posterior.predict_intervals(pairs, thread_pool, levels, corrections)

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "CorrectedPosterior":
        """Return a model of the new users in `history`, without temporal features."""
        posterior = self.posterior.folded(history, thread_pool)
        residuals, ratings = _compute_residuals(posterior, history, thread_pool)
        residual_features = ResidualFeatures(
            residuals,
            ratings,
            _compute_row_statistics(history.users, ratings),
            self.residual_features.item_statistics,
            self.residual_features.neighbours,
            temporal_features=None,
            use_sequence=False,
        )
        return CorrectedPosterior(posterior, residual_features, self.weights)

    def get_embeddings(self) -> Embeddings:
        return self.posterior.get_embeddings()

    def extended(self, users: EntityTable, items: EntityTable) -> SelectionBiasModel | None:
        return self.posterior.extended(users, items)

    def _compute_corrections(
        self, pairs: Pairs, predictions: FloatArray, thread_pool: ThreadPool
    ) -> FloatArray:
        """Return the offset to add to each of `predictions`, on the original rating scale."""
        user_order = np.argsort(pairs.users, kind="stable")
        corrections = np.empty(len(pairs))
        predictions = self.posterior.standardize_ratings(predictions)

        def correct_chunk(chunk: slice) -> None:
            indices = user_order[chunk]
            chunk_pairs = pairs.select_pairs(indices)
            features = self.residual_features.compute_features(chunk_pairs, predictions[indices]).T
            categories = self.residual_features.get_time_categories(chunk_pairs)
            coefficients, lower_bounds, upper_bounds = (
                array[categories, : features.shape[1]] for array in self.weights
            )
            features = features.clip(lower_bounds, upper_bounds)
            corrections[indices] = np.vecdot(coefficients, features)

        thread_pool.parallel_for(len(pairs), _PAIRS_PER_TASK, correct_chunk)
        return self.posterior.scale * corrections


def _compute_residuals(
    posterior: Posterior, train: Ratings, thread_pool: ThreadPool
) -> tuple[CSRMatrix, FloatArray]:
    """Return the residuals of `posterior` on `train` and the ratings, both standardized."""
    ratings = posterior.standardize_ratings(train.values)
    residuals = np.empty_like(ratings)
    for chunk in make_chunk_slices(len(train), _RESIDUAL_CHUNK_SIZE):
        predictions = posterior.predict(train.select_pairs(chunk), thread_pool)
        residuals[chunk] = ratings[chunk] - posterior.standardize_ratings(predictions)
    return ratings_to_csr(train, residuals), ratings


def _compute_row_statistics(row_indices: IndexArray, ratings: FloatArray) -> FloatArray:
    """Return the log rating count and the mean rating of each row, with shape (2, rows)."""
    row_count = int(row_indices.max()) + 1
    rating_counts = compute_row_sums(row_indices, None, row_count)
    rating_sums = compute_row_sums(row_indices, ratings, row_count)
    return np.array([np.log(rating_counts), rating_sums / rating_counts], np.float32)
