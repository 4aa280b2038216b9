"""The fitted model: a summary of the chain whose size is independent of the number of sweeps."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy  # loads `scipy.special` lazily
from numpy.typing import NDArray

from mfbench.algorithms._shared.factor_model import as_factors
from mfbench.algorithms._shared.shape_validation import validate_array, validate_factors
from mfbench.algorithms._shared.side_features import (
    AxisMetadata,
    FeatureMap,
    SelectionBiasModel,
    append_unseen_factors,
    has_side_features,
)
from mfbench.algorithms.bayesian._fold_in import UserNoiseModel, UserPrior, compute_posterior_means
from mfbench.algorithms.capabilities import (
    Embeddings,
    FoldInUnsupportedError,
    Model,
    PredictionIntervals,
)
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import Factors, FloatArray, IndexArray, make_zero_factors, score_pairs
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_PAIRS_PER_TASK = 1 << 15


class LegacyTimeEffect(Protocol):
    """The interface of `_legacy.TimeEffectSummary`, whose module imports this one."""

    def validate_shapes(self, row_count: int) -> None: ...

    def compute_moments(
        self,
        thread_pool: ThreadPool,
        row_indices: IndexArray,
        pairs: Pairs,
        covariates: dict[str, FloatArray],
    ) -> tuple[FloatArray | float, FloatArray | float]: ...


class LegacyTimeIndex(Protocol):
    """The interface of `_legacy.RatingTimeIndex`, whose module imports this one."""

    def validate_shapes(self) -> None: ...

    def compute_covariates(
        self, thread_pool: ThreadPool, users: IndexArray, timestamps: NDArray[np.int64]
    ) -> dict[str, FloatArray]: ...


@serializable("SideSummary")
@dataclass(frozen=True)
class AxisSummary:
    """The posterior summary of the user axis or the item axis."""

    noise_variances: FloatArray
    """The noise variance of a rating is the product of its user's and its item's."""
    score_variances: FloatArray
    """The posterior variance of a score is about the product of its user's and its item's."""
    time_effects: list[LegacyTimeEffect]
    """Empty, except in a model that was saved before version 0.3."""
    window_means: list[Factors] = field(default_factory=list)
    """The mean factors of each window of consecutive sweeps. The factors are identified only up to
    a rotation, which drifts too far for a mean over all sweeps but very little within a window."""

    def validate_shapes(self, row_count: int) -> None:
        validate_array(self.noise_variances, row_count)
        validate_array(self.score_variances, row_count)
        for effect in self.time_effects:
            effect.validate_shapes(row_count)

    def compute_unexplained_variance(
        self, feature_map: FeatureMap, metadata: AxisMetadata, other_axis: "AxisSummary"
    ) -> float:
        """Return the score variance that `feature_map` leaves unexplained.

        It is divided by the mean noise variance of `other_axis`, so that it can be added to
        `noise_variances`.
        """
        factors = self.window_means[-1]
        other_factors = other_axis.window_means[-1]
        row_count = len(metadata.rating_counts)
        residuals = (
            np.c_[*factors] - np.c_[*feature_map.predict_factors(row_count, metadata.features)]
        )
        design = np.c_[other_factors.vectors, np.ones(len(other_factors.biases))]
        covariance = np.cov(residuals.T, aweights=metadata.rating_counts, bias=True)
        score_variance = (covariance * (design.T @ design)).sum() / len(design)
        return float(score_variance / other_axis.noise_variances.mean())

    def append_unseen_rows(
        self, feature_maps: list[FeatureMap], unexplained_variance: float, unseen_rows: EntityTable
    ) -> "AxisSummary":
        """Return a copy with `unseen_rows` appended; their noise gains `unexplained_variance`."""
        unseen_count = len(unseen_rows.ids)
        unseen_noise_variance = self.noise_variances.mean() + unexplained_variance
        noise_variances = np.append(
            self.noise_variances, np.full(unseen_count, unseen_noise_variance, np.float32)
        )
        score_variances = np.append(
            self.score_variances, np.full(unseen_count, np.median(self.score_variances))
        )
        window_means = [
            append_unseen_factors(factors, feature_map, unseen_rows)
            for factors, feature_map in zip(self.window_means, feature_maps, strict=True)
        ]
        return AxisSummary(noise_variances, score_variances, [], window_means)


def _merge_windows(
    windows: list[Factors], vector_weights: FloatArray, bias_weights: FloatArray
) -> Factors:
    """Return the concatenation of the weighted vectors, and the weighted sum of the biases."""
    vectors = [
        weight * window.vectors for weight, window in zip(vector_weights, windows, strict=True)
    ]
    return as_factors(
        np.hstack(vectors), bias_weights @ np.array([window.biases for window in windows])
    )


@serializable("Posterior")
@dataclass(frozen=True)
class Posterior(Model):
    """The posterior predictive distribution of the ratings.

    Without `cutpoints`, a rating is `offset + scale * (score + noise)`. With them, it is the entry
    of `levels` whose interval between the user's cutpoints contains `score + noise`.
    """

    users: AxisSummary
    items: AxisSummary
    window_sizes: list[int]
    offset: float
    scale: float
    time_index: LegacyTimeIndex | None
    cutpoints: FloatArray | None
    levels: FloatArray
    user_priors: list[UserPrior] = field(default_factory=list)
    """One for each window."""
    axis_features: tuple[AxisMetadata, AxisMetadata] | None = None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        self.users.validate_shapes(n_users)
        self.items.validate_shapes(n_items)
        for _, user_factors, item_factors in zip(
            self.window_sizes, self.users.window_means, self.items.window_means, strict=True
        ):
            validate_factors(user_factors, item_factors, n_users, n_items)
        if self.time_index:
            self.time_index.validate_shapes()
        if self.cutpoints is not None:
            level_count = len(self.levels)
            validate_array(self.levels, level_count)
            validate_array(self.cutpoints, n_users, level_count + 1)
        for metadata, row_count in zip(self.axis_features or (), (n_users, n_items), strict=False):
            metadata.validate_shapes(row_count)
        for prior in self.user_priors:
            prior.validate_shapes(n_items, self.items.window_means[0].vectors.shape[1])

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "Posterior":
        """Return the posterior of the new users in `history`, with the items held fixed.

        Its single window is the concatenation of all windows, which is faster for a few users.
        """
        if not self.user_priors:
            raise FoldInUnsupportedError
        rank = len(self.user_priors[0].global_mean) - 1
        user_count = history.n_users
        (item_factors,) = self._merged_items.window_means
        user_factors = make_zero_factors(user_count, item_factors.vectors.shape[1])
        users = AxisSummary(
            noise_variances=np.empty(user_count, np.float32),
            score_variances=np.empty(user_count, np.float32),
            time_effects=[],
            window_means=[user_factors],
        )
        window_weights = self._window_weights
        targets: NDArray[Any]
        if self.cutpoints is None:
            cutpoints = None
            targets = self.standardize_ratings(history.values)
        else:
            cutpoints = np.empty((user_count, self.cutpoints.shape[1]), np.float32)
            targets = ((self.levels[1:] + self.levels[:-1]) / 2).searchsorted(history.values)
        reference_users, min_variance = self._reference_noise_models
        mean_noise_variance = reference_users.noise_variance.mean()
        for user, entries in enumerate(history.get_user_slices()):
            items = history.items[entries]
            features = None if history.user_features is None else history.user_features[user]
            noise_scales = (
                self.items.noise_variances[items]
                + min_variance * self.items.score_variances[items] / mean_noise_variance
            )
            posterior_means, sites = compute_posterior_means(
                self.user_priors,
                self.items.window_means,
                items,
                features,
                noise_scales,
                targets[entries],
                reference_users,
            )
            window_vectors = user_factors.vectors[user].reshape(len(window_weights), -1)
            window_vectors[:, :rank] = window_weights[:, None] * posterior_means[:, :-1]
            user_factors.biases[user] = window_weights @ posterior_means[:, -1]
            users.noise_variances[user] = sites.noise_model.noise_variance
            users.score_variances[user] = sites.score_variance + min_variance
            if cutpoints is not None:
                cutpoints[user] = sites.noise_model.cutpoints
        return replace(
            self,
            users=users,
            items=self._merged_items,
            window_sizes=[1],
            cutpoints=cutpoints,
            user_priors=[],
            axis_features=None,
        )

    def get_embeddings(self) -> Embeddings:
        """Return the concatenated factors of all windows, which give the mean latent score."""
        weights = self._window_weights
        (items,) = self._merged_items.window_means
        return Embeddings(_merge_windows(self.users.window_means, weights, weights), items)

    @cached_property
    def _window_weights(self) -> FloatArray:
        return np.array(self.window_sizes, np.float32) / sum(self.window_sizes)

    @cached_property
    def _merged_items(self) -> AxisSummary:
        weights = self._window_weights
        factors = _merge_windows(self.items.window_means, np.ones_like(weights), weights)
        return replace(self.items, window_means=[factors])

    def extended(self, users: EntityTable, items: EntityTable) -> SelectionBiasModel | None:
        """Return a model that also covers these unseen rows, or None without side features."""
        if not has_side_features(self.axis_features):
            return None
        return SelectionBiasModel(self._append_unseen_rows(users, items), self._cold_start_offsets)

    @cached_property
    def _cold_start_offsets(self) -> list[FloatArray]:
        return SelectionBiasModel.compute_offsets(
            self._append_unseen_rows, self.axis_features or ()
        )

    def _append_unseen_rows(self, users: EntityTable, items: EntityTable) -> "Posterior":
        assert self.axis_features
        user_metadata, item_metadata = self.axis_features
        user_maps, item_maps = self._cold_start_maps
        user_variance = self.users.compute_unexplained_variance(
            user_maps[-1], user_metadata, self.items
        )
        item_variance = self.items.compute_unexplained_variance(
            item_maps[-1], item_metadata, self.users
        )
        cutpoints = self.cutpoints
        if cutpoints is not None:
            user_variance += float(cutpoints[:, 1:-1].var(axis=0).mean())
            cutpoints = np.r_[cutpoints, np.tile(cutpoints.mean(axis=0), (len(users.ids), 1))]
        return replace(
            self,
            users=self.users.append_unseen_rows(user_maps, user_variance, users),
            items=self.items.append_unseen_rows(item_maps, item_variance, items),
            cutpoints=cutpoints,
            user_priors=[],
            axis_features=None,
        )

    @cached_property
    def _reference_noise_models(self) -> tuple[UserNoiseModel, float]:
        """The reference users for fold-in, and the score variance due to the items alone.

        That variance is estimated from the users whose factors are best determined.
        """
        min_variance = float(np.quantile(self.users.score_variances, 0.05))
        noise_models = UserNoiseModel(self.users.noise_variances, self.cutpoints)
        return noise_models.subsample_users(), min_variance

    @cached_property
    def _cold_start_maps(self) -> list[list[FeatureMap]]:
        """For each axis and window, the regression from side features to factors."""
        axes = zip(self.axis_features or (), (self.users, self.items), strict=True)
        return [
            [metadata.fit_cold_start_map(factors) for factors in summary.window_means]
            for metadata, summary in axes
        ]

    def standardize_ratings(self, ratings: FloatArray) -> FloatArray:
        return (ratings - self.offset) / self.scale

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        scores, stds = self._compute_score_moments(pairs, thread_pool)
        if self.cutpoints is None:
            return self.offset + self.scale * scores
        predictions = np.empty(len(pairs))

        def predict_chunk(chunk: slice) -> None:
            cdf = self._compute_cutpoint_cdf(pairs.users[chunk], scores[chunk], stds[chunk])
            predictions[chunk] = self.levels[-1] - cdf[:, 1:-1] @ np.diff(self.levels)

        thread_pool.parallel_for(len(pairs), _PAIRS_PER_TASK, predict_chunk)
        return predictions

    def predict_intervals(
        self,
        pairs: Pairs,
        thread_pool: ThreadPool,
        levels: list[float],
        corrections: FloatArray | float = 0.0,
    ) -> list[PredictionIntervals]:
        """Return the central prediction intervals for each of the confidence `levels`.

        `corrections`, on the original rating scale, are added to the scores first.
        """
        scores, stds = self._compute_score_moments(pairs, thread_pool)
        scores += corrections / self.scale
        intervals = []
        if self.cutpoints is None:
            means = self.offset + self.scale * scores
            rating_stds = self.scale * stds
            for level in levels:
                margins = scipy.special.ndtri((1 + level) / 2) * rating_stds
                probabilities = np.full(len(pairs), level)
                intervals.append(
                    PredictionIntervals(means - margins, means + margins, probabilities)
                )
            return intervals
        cdf = self._compute_cutpoint_cdf(pairs.users, scores, stds)
        pair_indices = np.arange(len(pairs))
        for level in levels:
            lower_indices = (cdf[:, 1:-1] < (1 - level) / 2).sum(axis=1)
            upper_indices = (cdf[:, 1:-1] < (1 + level) / 2).sum(axis=1)
            probabilities = cdf[pair_indices, upper_indices + 1] - cdf[pair_indices, lower_indices]
            intervals.append(
                PredictionIntervals(
                    self.levels[lower_indices], self.levels[upper_indices], probabilities
                )
            )
        return intervals

    def _compute_cutpoint_cdf(
        self, users: IndexArray, scores: FloatArray, stds: FloatArray
    ) -> FloatArray:
        """Return each pair's predictive CDF at its user's cutpoints: shape (pairs, levels + 1)."""
        assert self.cutpoints is not None
        z_scores = (self.cutpoints[users] - scores[:, None]) / stds[:, None]
        return np.asarray(scipy.special.ndtr(z_scores))

    def _compute_score_moments(
        self, pairs: Pairs, thread_pool: ThreadPool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation of score plus noise for each pair."""
        users = self.users
        items = self.items
        means = np.zeros(len(pairs), np.float32)
        for window_size, user_factors, item_factors in zip(
            self.window_sizes, users.window_means, items.window_means, strict=True
        ):
            scores = score_pairs(thread_pool, user_factors, item_factors, pairs.users, pairs.items)
            means += window_size / sum(self.window_sizes) * scores
        variances = users.noise_variances[pairs.users] * items.noise_variances[pairs.items]
        variances += users.score_variances[pairs.users] * items.score_variances[pairs.items]
        covariates = {}
        if self.time_index and pairs.times is not None:
            covariates = self.time_index.compute_covariates(thread_pool, pairs.users, pairs.times)
        for summary, row_indices in (users, pairs.users), (items, pairs.items):
            for effect in summary.time_effects:
                effect_means, effect_variances = effect.compute_moments(
                    thread_pool, row_indices, pairs, covariates
                )
                means += effect_means
                variances += effect_variances
        return means, np.sqrt(variances)
