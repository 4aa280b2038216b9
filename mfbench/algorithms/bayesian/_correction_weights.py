"""Ridge regression of the correction's weights, on ratings held out during the burn-in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms.bayesian._correction import (
    AFTER_TRAINING_PERIOD,
    IN_TRAINING_PERIOD,
    NO_TIMESTAMP,
    TIME_CATEGORIES,
    CorrectionWeights,
    ResidualFeatures,
)
from mfbench.algorithms.bayesian._posterior import Posterior
from mfbench.data.ratings import Mask, Pairs, Ratings, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool

_HOLDOUT_FRACTION = 0.15
_MIN_HOLDOUT_SIZE = 300
_MAX_HOLDOUT_SIZE = 200_000
_TEMPORAL_HOLDOUT_FRACTION = 0.1
_FOLD_COUNT = 16
# The weights are zero unless their cross-validated gain exceeds this many standard errors.
_MIN_Z_SCORE = 2
_MIN_TEMPORAL_Z_SCORE = 1.5
_MIN_VARIANCE = 1e-4  # keeps standardization from amplifying a nearly constant feature
_REGULARIZATION_GRID = 10 ** np.arange(8, 0, -0.5)  # descending, in pseudo-observations


class CorrectionHoldout(NamedTuple):
    """A split of the training ratings for fitting the correction."""

    train_mask: Mask
    """Selects at least one rating of every user and item, so that their indices do not change."""
    random_holdout: Ratings
    temporal_holdout: Ratings
    """The most recent ratings. Empty if there are no timestamps."""


class _RegressionSamples(NamedTuple):
    """One row for each held-out rating."""

    features: FloatArray
    residuals: FloatArray
    users: IndexArray
    time_categories: NDArray[np.intp]


def split_holdout(train: Ratings, rng: np.random.Generator) -> CorrectionHoldout | None:
    """Split `train`, or return None if the random holdout is smaller than `_MIN_HOLDOUT_SIZE`."""
    is_random, is_recent = np.zeros((2, len(train)), np.bool_)
    draw_count = min(int(_HOLDOUT_FRACTION * len(train)), _MAX_HOLDOUT_SIZE)
    is_random[rng.integers(len(train), size=draw_count)] = True
    if train.times is not None:
        stride = len(train) // _MAX_HOLDOUT_SIZE + 1
        cutoff_time = np.quantile(train.times[::stride], 1 - _TEMPORAL_HOLDOUT_FRACTION)
        is_recent = train.times > cutoff_time
    is_held_out = train.symmetrize_mask(is_random | is_recent)
    is_warm_start = np.ones(len(train), np.bool_)
    for row_indices, row_count in (train.users, train.n_users), (train.items, train.n_items):
        has_training_rating = np.zeros(row_count, np.bool_)
        for chunk in make_chunk_slices(len(train)):
            has_training_rating[row_indices[chunk][~is_held_out[chunk]]] = True
        # A row without training ratings gets its first rating back, and is not evaluated.
        cold_entries = np.flatnonzero(is_held_out)
        cold_entries = cold_entries[~has_training_rating[row_indices[cold_entries]]]
        is_warm_start[cold_entries] = False
        _, first_occurrences = np.unique(row_indices[cold_entries], return_index=True)
        is_held_out[cold_entries[first_occurrences]] = False
    is_random = is_held_out & is_warm_start & is_random & ~is_recent
    is_recent = is_held_out & is_warm_start & is_recent
    if is_random.sum() < _MIN_HOLDOUT_SIZE:
        return None
    recent_entries = np.flatnonzero(is_recent)[:: int(is_recent.sum()) // _MAX_HOLDOUT_SIZE + 1]
    return CorrectionHoldout(~is_held_out, train.select(is_random), train.select(recent_entries))


def fit_correction_weights(
    posterior: Posterior,
    residual_features: ResidualFeatures,
    holdout: CorrectionHoldout,
    thread_pool: ThreadPool,
) -> CorrectionWeights:
    """Fit the weights of each time category to the residuals of `posterior` on `holdout`.

    The weights for `NO_TIMESTAMP` are fitted first. The other categories add a second regression,
    which includes the temporal features, on the residuals of the first.
    """

    def build_samples(ratings: Ratings, pairs: Pairs) -> _RegressionSamples:
        predictions = posterior.standardize_ratings(posterior.predict(pairs, thread_pool))
        return _RegressionSamples(
            residual_features.compute_features(pairs, predictions).T,
            posterior.standardize_ratings(ratings.values) - predictions,
            pairs.users,
            residual_features.get_time_categories(pairs),
        )

    random_holdout = holdout.random_holdout
    untimed_pairs = Pairs(random_holdout.users, random_holdout.items, None)
    untimed_samples = build_samples(random_holdout, untimed_pairs)
    samples = untimed_samples
    if residual_features.temporal_features:
        sample_sets = [
            build_samples(ratings, ratings)
            for ratings in (random_holdout, holdout.temporal_holdout)
            if len(ratings)
        ]
        samples = _RegressionSamples(*map(np.concatenate, zip(*sample_sets, strict=True)))
    weight_shape = (len(TIME_CATEGORIES), samples.features.shape[1])
    weights = CorrectionWeights(*np.zeros((3, *weight_shape), np.float32))
    untimed_columns = slice(untimed_samples.features.shape[1])
    weights.coefficients[:, untimed_columns] = fit_ridge_weights(
        untimed_samples.features, untimed_samples.residuals, untimed_samples.users
    )
    weights.lower_bounds[:, untimed_columns] = untimed_samples.features.min(0)
    weights.upper_bounds[:, untimed_columns] = untimed_samples.features.max(0)
    for category in IN_TRAINING_PERIOD, AFTER_TRAINING_PERIOD:
        is_in_category = samples.time_categories == category
        features, residuals, users, _ = (array[is_in_category] for array in samples)
        if len(residuals) >= _MIN_HOLDOUT_SIZE:
            residuals = residuals - features @ weights.coefficients[NO_TIMESTAMP]
            weights.coefficients[category] += fit_ridge_weights(
                features, residuals, users, _MIN_TEMPORAL_Z_SCORE
            )
            weights.lower_bounds[category] = features.min(0)
            weights.upper_bounds[category] = features.max(0)
    return weights


def fit_ridge_weights(
    features: FloatArray, targets: FloatArray, users: IndexArray, min_z_score: float = _MIN_Z_SCORE
) -> FloatArray:
    """Return the coefficients of a ridge regression of `targets` on `features`.

    Column 0 of `features` is the intercept. The regularization is selected by cross-validation
    grouped by `users`. The coefficients are then scaled by `max(1 - (min_z_score / z) ** 2, 0)`,
    where z is the z-score of the gain across folds.
    """
    feature_means = np.append(0, features[:, 1:].mean(axis=0, dtype=np.float64))
    feature_stds = np.sqrt(np.square(features - feature_means).mean(axis=0) + _MIN_VARIANCE)
    augmented_design = np.c_[(features - feature_means) / feature_stds, targets]

    def compute_fold_gram(fold_index: int) -> FloatArray:
        fold_design = augmented_design[users % _FOLD_COUNT == fold_index]
        return np.asarray(fold_design.T @ fold_design)

    def solve_ridge(augmented_gram: FloatArray, regularization: float) -> FloatArray:
        gram = augmented_gram[..., :-1, :-1] + regularization * np.eye(len(feature_means))
        return np.linalg.solve(gram, augmented_gram[..., :-1, -1:])[..., 0]

    fold_grams = np.array([compute_fold_gram(fold_index) for fold_index in range(_FOLD_COUNT)])
    total_gram = fold_grams.sum(axis=0)
    # With a coefficient of -1 on the target, the squared error is a quadratic form in the Gram.
    fold_coefficients = [
        np.c_[solve_ridge(total_gram - fold_grams, regularization), -np.ones(_FOLD_COUNT)]
        for regularization in _REGULARIZATION_GRID
    ]
    losses = np.einsum("pfi,fij,pfj->pf", fold_coefficients, fold_grams, fold_coefficients)
    best_index = losses.sum(axis=1).argmin()
    gains = losses[0] - losses[best_index]
    shrinkage = min_z_score**2 * gains.var(ddof=1) / _FOLD_COUNT / (gains.mean() ** 2 or 1)
    standardized_coefficients = solve_ridge(total_gram, _REGULARIZATION_GRID[best_index])
    coefficients: FloatArray = max(1 - shrinkage, 0) * standardized_coefficients / feature_stds
    coefficients[0] -= feature_means @ coefficients
    return coefficients
