"""Regression of latent factors and biases on user and item features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms.base import Algorithm, InputFlag, Skipped
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import Factors, FloatArray, make_zero_factors
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_RIDGE_PENALTY_GRID = 10.0 ** np.arange(-0.5, 6, 0.5)
_SHRINKAGE_COUNT = 10  # A user or item with this many ratings has a weight of 1/2.


@dataclass(frozen=True)
class FeatureMap:
    """A linear map from an entity's features to its expected factors and bias."""

    weights: FloatArray
    """Shape (n_features + 1, width + 1). The last row is the intercept; the last column, biases."""

    def predict_factors(self, row_count: int, features: FloatArray | None) -> Factors:
        """Return the factors of `row_count` entities. Without `features`, all are the intercept."""
        predictions = np.tile(self.weights[-1], (row_count, 1))
        if len(self.weights) > 1 and features is not None:
            predictions += features @ self.weights[:-1]
        factors = make_zero_factors(row_count, predictions.shape[1] - 1)
        factors.vectors[:] = predictions[:, :-1]
        factors.biases[:] = predictions[:, -1]
        return factors


class FeatureRegression:
    """A weighted ridge regression on fixed features, eigendecomposed once for many targets."""

    def __init__(self, features: FloatArray | None, weights: FloatArray) -> None:
        self._weights = weights / weights.mean()
        if features is None:
            features = np.zeros((len(weights), 0))
        self._feature_mean = np.average(features, axis=0, weights=weights)
        design = (features - self._feature_mean) * np.sqrt(self._weights)[:, None]
        eigenvalues, self._eigenvectors = np.linalg.eigh(design.T @ design)
        self._design = design @ self._eigenvectors
        self._eigenvalues = eigenvalues.clip(0)

    def select_penalties(self, factors: Factors) -> FloatArray:
        """Return the two penalties, for vectors and biases, with the lowest leave-one-out error."""
        _, targets = self._center_targets(factors)
        projected_targets = self._design.T @ targets
        subsample = slice(None, None, len(targets) // 20_000 + 1)
        design = self._design[subsample]
        intercept_leverages = self._weights[subsample] / len(targets)
        errors = []
        for inverse_eigenvalues in 1 / (self._eigenvalues + _RIDGE_PENALTY_GRID[:, None]):
            leverages = np.square(design) @ inverse_eigenvalues
            denominators = (1 - leverages - intercept_leverages).clip(1e-3)
            residuals = targets[subsample] - design * inverse_eigenvalues @ projected_targets
            squared_errors = np.einsum("r,rk,rk->k", denominators**-2, residuals, residuals)
            errors.append([squared_errors[:-1].sum(), squared_errors[-1]])
        return np.asarray(_RIDGE_PENALTY_GRID[np.argmin(errors, axis=0)])

    def fit_map(self, factors: Factors, penalties: FloatArray | None) -> FeatureMap:
        """Regress `factors` on the features. If `penalties` is None, select them first."""
        if penalties is None:
            penalties = self.select_penalties(factors)
        target_mean, targets = self._center_targets(factors)
        width = factors.vectors.shape[1]
        inverse_eigenvalues = 1 / (self._eigenvalues[:, None] + penalties.repeat([width, 1]))
        coefficients = self._eigenvectors @ (inverse_eigenvalues * (self._design.T @ targets))
        intercept = target_mean - self._feature_mean @ coefficients
        return FeatureMap(np.vstack([coefficients, intercept]).astype(np.float32))

    def _center_targets(self, factors: Factors) -> tuple[FloatArray, FloatArray]:
        """Return the weighted mean of the vectors and biases, and their weighted deviations."""
        targets = np.c_[factors.vectors, factors.biases].astype(np.float64)
        target_mean = np.average(targets, axis=0, weights=self._weights)
        return target_mean, (targets - target_mean) * np.sqrt(self._weights)[:, None]


@serializable("Described")
@dataclass(frozen=True)
class AxisMetadata:
    """The rating counts and the optional features of the training users, or of the items."""

    rating_counts: NDArray[np.int64]
    features: FloatArray | None
    ridge_penalties: FloatArray | None = None
    """For vectors and biases. If None, each regression on the features selects its penalties."""
    interaction_means: FloatArray | None = None
    """Per row, the mean rating and then the mean features of the entities that it interacted with.
    None if neither users nor items have features."""

    @staticmethod
    def build_for_axes(
        train: Ratings, uses_features: bool | None
    ) -> tuple["AxisMetadata", "AxisMetadata"]:
        """Return the metadata of the users and of the items of `train`."""
        if not uses_features:
            return AxisMetadata(train.user_counts, None), AxisMetadata(train.item_counts, None)
        from scipy.sparse import coo_array

        def build_metadata(
            row_features: FloatArray | None, column_features: FloatArray | None, interactions: Any
        ) -> AxisMetadata:
            rating_counts = np.bincount(interactions.row)
            sums = np.bincount(interactions.row, train.values)[:, None]
            if column_features is not None:
                sums = np.c_[sums, interactions @ column_features]
            means = (sums / rating_counts[:, None]).astype(np.float32)
            return AxisMetadata(rating_counts, row_features, None, means)

        interactions = coo_array((np.ones(len(train), np.float32), (train.users, train.items)))
        return (
            build_metadata(train.user_features, train.item_features, interactions),
            build_metadata(train.item_features, train.user_features, interactions.T),
        )

    def validate_shapes(self, n_rows: int) -> None:
        validate_array(self.rating_counts, n_rows, dtype=np.int64)
        if self.features is not None:
            validate_array(self.features, n_rows, self.features.shape[-1])
        if self.ridge_penalties is not None:
            validate_array(self.ridge_penalties, 2, dtype=np.float64)
        if self.interaction_means is not None:
            validate_array(self.interaction_means, n_rows, self.interaction_means.shape[-1])

    def select_ridge_penalties(self, pilot_factors: Factors) -> "AxisMetadata":
        """Return a copy with `ridge_penalties` selected on `pilot_factors`.

        They must come from a fit without features, or the selection would be biased by the prior.
        """
        penalties = self._prior_regression.select_penalties(pilot_factors)
        return replace(self, ridge_penalties=penalties)

    @cached_property
    def _cold_start_regression(self) -> FeatureRegression:
        """The regression for unseen ids, whose row weights grow with the rating count.

        Test pairs are distributed like ratings. The weights are sublinear so that a few popular
        rows do not dominate the fit.
        """
        weighted_mean_count = np.average(self.rating_counts, weights=self.rating_counts)
        weights = 1 / (1 / self.rating_counts + 0.5 / weighted_mean_count)
        return FeatureRegression(self.features, weights)

    @cached_property
    def _prior_regression(self) -> FeatureRegression:
        weights = self.rating_counts / (self.rating_counts + _SHRINKAGE_COUNT)
        return FeatureRegression(self.features, weights)

    def fit_cold_start_map(self, factors: Factors) -> FeatureMap:
        """Fit the map that predicts the factors of unseen ids from their features."""
        return self._cold_start_regression.fit_map(factors, self.ridge_penalties)

    def fit_prior_map(self, factors: Factors) -> FeatureMap:
        """Fit the map from features to prior means.

        Its intercept is zero, since the default prior and the other axis's biases account for it.
        """
        feature_map = self._prior_regression.fit_map(factors, self.ridge_penalties)
        feature_map.weights[-1] = 0
        return feature_map


@dataclass(frozen=True)
class SelectionBiasModel(Model):
    """A cold-start model corrected for selection bias: users rate items they expect to like.

    For unseen users, a trained item's predictions are shifted by the residual of its mean rating
    under its raters' mean features. The same applies to a trained user and unseen items.
    """

    model: Any
    offsets: list[FloatArray]
    """The shifts of the trained users and of the trained items. Each array ends with a zero."""

    @staticmethod
    def compute_offsets(
        extend_model: Callable[[EntityTable, EntityTable], Any],
        axis_metadata: Sequence[AxisMetadata],
    ) -> list[FloatArray]:
        """Return `offsets`. `extend_model(users, items)` appends unseen ids to the fitted model."""
        user_means, item_means = (
            cast(FloatArray, metadata.interaction_means) for metadata in axis_metadata
        )
        # Append one average rater per trained item, and one average rated item per trained user.
        model = extend_model(
            EntityTable([""] * len(item_means), item_means[:, 1:]),
            EntityTable([""] * len(user_means), user_means[:, 1:]),
        )
        user_indices = np.arange(len(user_means), dtype=np.int32)
        item_indices = np.arange(len(item_means), dtype=np.int32)
        pairs_by_axis = (
            Pairs(user_indices, user_indices + np.int32(len(item_means)), None),
            Pairs(item_indices + np.int32(len(user_means)), item_indices, None),
        )
        offsets = []
        for metadata, means, pairs in zip(
            axis_metadata, (user_means, item_means), pairs_by_axis, strict=True
        ):
            residuals = means[:, 0] - model.predict(pairs, ThreadPool())
            counts = metadata.rating_counts
            offsets.append(np.append(residuals * counts / (counts + _SHRINKAGE_COUNT), 0))
        return offsets

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        user_offsets, item_offsets = self.offsets
        n_users = len(user_offsets) - 1
        n_items = len(item_offsets) - 1
        corrections = user_offsets.take(pairs.users, mode="clip") * (pairs.items >= n_items)
        corrections += item_offsets.take(pairs.items, mode="clip") * (pairs.users >= n_users)
        return np.asarray(self.model.predict(pairs, thread_pool) + corrections)


def has_side_features(axis_metadata: tuple[AxisMetadata, AxisMetadata] | None) -> bool:
    """Return whether the users or the items have features."""
    return any(metadata.features is not None for metadata in axis_metadata or ())


def append_unseen_factors(
    factors: Factors, feature_map: FeatureMap, unseen_entities: EntityTable
) -> Factors:
    """Return `factors` followed by those that `feature_map` predicts for `unseen_entities`."""
    unseen_factors = feature_map.predict_factors(len(unseen_entities.ids), unseen_entities.features)
    row_count = len(factors.biases) + len(unseen_factors.biases)
    combined = make_zero_factors(row_count, factors.vectors.shape[1])
    np.concatenate([factors.vectors, unseen_factors.vectors], out=combined.vectors)
    np.concatenate([factors.biases, unseen_factors.biases], out=combined.biases)
    return combined


class SideFeaturesMixin(Algorithm):
    """Adds the parameter `features`, and resolves it from the training data."""

    features: bool | None = None
    """Learn prior means from user and item features, which also gives predictions for ids without
    ratings. Automatic: true if the dataset has features."""

    def flags(self) -> set[InputFlag]:
        return set() if self.features is False else {"features"}

    def prepare_fit(self, task: TaskTraits, train: Any) -> tuple[Self, Any]:
        has_features = getattr(train, "has_features", False) and "features" in self.flags()
        if self.features and not has_features:
            raise Skipped("`features` needs a dataset with `user_features` or `item_features`.")
        self = self._fill_defaults(features=has_features)
        return super().prepare_fit(task, train)
