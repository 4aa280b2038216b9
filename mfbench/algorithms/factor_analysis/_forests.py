"""The non-linear stage: forests that correct the covariance model's imputation of each column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.factor_analysis._covariance import MIN_VARIANCE_WEIGHT, CovarianceEstimate
from mfbench.algorithms.factor_analysis._cross_validation import ValidationErrors
from mfbench.algorithms.factor_analysis._imputation import (
    CovarianceImputer,
    DenseImputation,
    to_standardized_dense,
)
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._trees import GROUP_COUNT, NO_GROUP, Forest
from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.random import draw_seeds
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

_FEATURE_COUNT = 16
_TREE_COUNT = 24  # in each of a column's two forests
_SMALL_TABLE_TREE_COUNT = 64
_SMALL_TABLE_ENTRIES = 25_000
_MIN_TRAINING_ROWS = 20
_MAX_TRAINING_ENTRIES = 400_000
_MIN_ROWS_PER_COLUMN = 10  # with fewer, the out-of-bag errors are too optimistic to report
_PILOT_COLUMN_COUNT = 16
_PILOT_ENTRIES = 60_000
_MIN_PILOT_GAIN = 0.015  # the relative decrease of the mean squared error
_WEIGHT_PENALTY = 4  # in residual variances
_MAX_CHUNK_SIZE = 1 << 20  # elements of a temporary array


class _ColumnCorrection(NamedTuple):
    """Predicts the error of the linear imputation of one column."""

    feature_columns: Matrix
    """The first is the column itself, which holds its linear imputation."""
    forests: tuple[Forest, ...]
    """One of the column's values and one of its linear residuals, or none."""
    weights: Matrix
    intercept: float
    variance_ratio: float
    """The out-of-bag mean squared error, divided by that of the linear imputation."""

    def predict_terms(self, features: Matrix, groups: Matrix) -> Matrix:
        """Return each forest's estimate of the linear residuals, with one column per forest."""
        if not self.forests:
            return np.zeros((len(features), 0))
        values, residuals = (forest.predict(features, groups) for forest in self.forests)
        return np.column_stack([values - features[:, 0], residuals])


@dataclass(frozen=True)
class ForestImputer:
    """Imputes rows with a covariance model, and adds a correction for each column."""

    linear: CovarianceImputer
    corrections: list[_ColumnCorrection]

    @property
    def loadings(self) -> FactorLoadings:
        return self.linear.loadings

    @property
    def variance_ratios(self) -> Matrix:
        return np.array([correction.variance_ratio for correction in self.corrections])

    def impute_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> DenseImputation:
        data = to_standardized_dense(rows, self.linear.scaling)
        moments = self.linear.covariance.compute_conditional_moments(thread_pool, data)
        groups = np.full(len(data), NO_GROUP)
        imputed = self.correct_entries(thread_pool, moments.imputed, np.isnan(data), groups)
        variances = moments.variances * self.variance_ratios
        return self.linear.build_imputation(thread_pool, np.isnan(data), imputed, variances)

    def correct_entries(
        self, thread_pool: ThreadPool, imputed: Matrix, mask: Mask, groups: Matrix
    ) -> Matrix:
        """Return the standardized linear imputation `imputed`, corrected where `mask` is true."""
        corrected = imputed.copy()

        def correct_column(chunk: slice) -> None:
            correction = self.corrections[chunk.start]
            rows = np.flatnonzero(mask[:, chunk.start])
            features = imputed[np.ix_(rows, correction.feature_columns)].astype(np.float32, "C")
            terms = correction.predict_terms(features, groups[rows])
            corrected[rows, chunk.start] += terms @ correction.weights + correction.intercept

        thread_pool.parallel_for(len(self.corrections), 1, correct_column)
        return corrected


class ForestTrainer:
    """Fits the corrections to a random sample of `rows`, with at most `max_entries` entries."""

    def __init__(
        self,
        thread_pool: ThreadPool,
        linear: CovarianceImputer,
        rows: CSRMatrix,
        categories: list[list[int]],
        rng: np.random.Generator,
        max_entries: int = _MAX_TRAINING_ENTRIES,
    ) -> None:
        self._thread_pool = thread_pool
        self._linear = linear
        data = to_standardized_dense(rows, linear.scaling)
        n_rows, n_columns = data.shape
        sample = rng.permutation(n_rows)[: max_entries // n_columns]
        self._data = data[sample]
        self._sample_groups = np.arange(len(sample)) % GROUP_COUNT
        self.groups = np.full(n_rows, NO_GROUP)
        self.groups[sample] = self._sample_groups
        self._seeds = draw_seeds(rng, n_columns)
        self._feature_columns = _select_features(linear.covariance.matrix)
        self._features, self._variances = compute_leave_one_out_features(
            thread_pool, linear.covariance, self._data, self._feature_columns
        )
        for columns in categories:  # the indicators of a category are missing together
            masked = np.where(np.isin(np.arange(n_columns), columns), np.nan, self._data)
            moments = linear.covariance.compute_conditional_moments(thread_pool, masked)
            features = moments.imputed[:, self._feature_columns[columns]]
            self._features[columns] = features.transpose(1, 0, 2)
            self._variances[:, columns] = moments.variances[:, columns]

    def fit_imputer(self, has_trees: bool) -> tuple[ForestImputer, ValidationErrors | None]:
        """Return the imputer and its out-of-bag errors. Without trees, it has only intercepts."""
        n_rows, n_columns = self._data.shape
        corrections, residuals = self.fit_columns(np.arange(n_columns), has_trees)
        imputer = ForestImputer(self._linear, corrections)
        if n_rows < _MIN_ROWS_PER_COLUMN * n_columns:
            return imputer, None
        residuals *= 1 + n_columns / (2 * n_rows)  # the covariance was fitted to these entries
        is_observed = ~np.isnan(self._data)
        stds = np.sqrt((self._variances * imputer.variance_ratios)[is_observed])
        return imputer, ValidationErrors(residuals[is_observed], stds, np.ones(len(stds)))

    def fit_columns(
        self, columns: Matrix, has_trees: bool
    ) -> tuple[list[_ColumnCorrection], Matrix]:
        """Return the corrections of `columns`, and a matrix with their out-of-bag errors."""
        tree_count = (
            _SMALL_TABLE_TREE_COUNT if self._data.size <= _SMALL_TABLE_ENTRIES else _TREE_COUNT
        )
        corrections = {}
        residuals = np.full(self._data.shape, np.nan)

        def fit_column(chunk: slice) -> None:
            column = columns[chunk.start]
            is_observed = ~np.isnan(self._data[:, column])
            corrections[column], residuals[is_observed, column] = _fit_correction(
                self._feature_columns[column],
                self._features[column][is_observed],
                self._data[is_observed, column],
                self._sample_groups[is_observed],
                tree_count if has_trees else 0,
                int(self._seeds[column]),
            )

        self._thread_pool.parallel_for(len(columns), 1, fit_column)
        return [corrections[column] for column in columns], residuals


def are_forests_promising(
    thread_pool: ThreadPool,
    linear: CovarianceImputer,
    rows: CSRMatrix,
    categories: list[list[int]],
    rng: np.random.Generator,
) -> bool:
    """Return whether the matrix is small, or forests improve a sample of its rows and columns."""
    if len(rows.values) <= _PILOT_ENTRIES:
        return True
    trainer = ForestTrainer(thread_pool, linear, rows, categories, rng, _PILOT_ENTRIES)
    columns = rng.permutation(rows.n_columns)[:_PILOT_COLUMN_COUNT]
    corrections, _ = trainer.fit_columns(columns, has_trees=True)
    mean_ratio = np.mean([correction.variance_ratio for correction in corrections])
    return bool(mean_ratio < 1 - _MIN_PILOT_GAIN)


def _fit_correction(
    feature_columns: Matrix,
    features: Matrix,
    targets: Matrix,
    groups: Matrix,
    tree_count: int,
    seed: int,
) -> tuple[_ColumnCorrection, Matrix]:
    """Grow and weight a column's forests, and return them with their out-of-bag errors."""
    residuals = targets - features[:, 0]
    mean_residual = residuals.sum() / max(len(residuals), 1)
    correction = _ColumnCorrection(feature_columns, (), np.zeros(0), mean_residual, 1.0)
    if not tree_count or len(targets) < _MIN_TRAINING_ROWS or not np.ptp(targets):
        return correction, residuals - mean_residual
    forests = tuple(
        Forest.from_samples(features, values, groups, tree_count, seed ^ index)
        for index, values in enumerate((targets, residuals))
    )
    correction = correction._replace(forests=forests)
    terms = correction.predict_terms(features, groups)
    centred_terms = terms - terms.mean(axis=0)
    gram = centred_terms.T @ centred_terms
    gram += (_WEIGHT_PENALTY * residuals.var() + 1e-12) * np.eye(2)
    weights = np.linalg.solve(gram, centred_terms.T @ residuals)
    if weights.min() < 0:
        weights = np.where(weights > 0, centred_terms.T @ residuals / np.diag(gram), 0).clip(0)
    errors = residuals - terms @ weights
    correction = correction._replace(
        weights=weights,
        intercept=errors.mean(),
        variance_ratio=errors.var() / max(residuals.var(), 1e-24),
    )
    return correction, errors - errors.mean()


def _select_features(covariance: Matrix) -> Matrix:
    """Return, for each column, itself and those with the largest correlations with it."""
    relevance = np.zeros_like(covariance)
    for matrix in covariance, np.linalg.inv(covariance):  # the inverse has partial correlations
        scales = np.sqrt(np.diag(matrix))
        relevance += np.abs(matrix) / np.outer(scales, scales)
    np.fill_diagonal(relevance, np.inf)
    return np.argsort(-relevance, axis=1, kind="stable")[:, :_FEATURE_COUNT]


def compute_leave_one_out_features(
    thread_pool: ThreadPool, estimate: CovarianceEstimate, data: Matrix, feature_columns: Matrix
) -> tuple[Matrix, Matrix]:
    """Return at [j, i] the `feature_columns[j]` of row i, imputed as if entry (i, j) were missing.

    An imputation that had used the entry would leak the target into the features. Removing one
    entry is a rank-one update of the row's conditional mean. The second array has at [i, j] the
    conditional variance of the observed entry (i, j).
    """
    n_rows, n_columns = data.shape
    precision = np.linalg.inv(estimate.matrix)
    imputed = estimate.compute_conditional_moments(thread_pool, data).imputed
    gradients = (imputed - estimate.mean) @ precision
    squared_distances = np.einsum("rc,rc->r", imputed - estimate.mean, gradients)
    variances = np.zeros(data.shape)
    is_missing = np.isnan(data)
    missing_counts = is_missing.sum(axis=1)
    order = np.argsort(missing_counts, kind="stable")
    features = np.zeros((n_columns, n_rows, feature_columns.shape[1]), np.float32)
    columns = np.arange(n_columns)

    def fill_rows(chunk: slice) -> None:
        rows = order[chunk]
        width = missing_counts[rows].max()
        # Each row's missing columns, padded to `width` with observed ones that get no weight.
        indices = np.argsort(~is_missing[rows], axis=1, kind="stable")[:, :width]
        is_valid = np.arange(width) < missing_counts[rows, None]
        couplings = precision[indices] * is_valid[:, :, None]
        blocks = np.take_along_axis(couplings, indices[:, None, :], axis=2) * is_valid[:, None, :]
        slopes = np.linalg.inv(blocks + np.eye(width) * ~is_valid[:, :, None]) @ couplings
        conditional_precisions = np.diag(precision) - np.einsum("rmc,rmc->rc", couplings, slopes)
        conditional_precisions[is_missing[rows]] = np.inf
        residuals = gradients[rows] / conditional_precisions
        row_weights = estimate.compute_row_weights(
            n_columns - 1 - missing_counts[rows, None],
            squared_distances[rows, None] - residuals * gradients[rows],
        )
        variances[rows] = 1 / (conditional_precisions * row_weights.clip(MIN_VARIANCE_WEIGHT))
        positions = np.where(is_missing[rows], is_missing[rows].cumsum(axis=1) - 1, width)
        slopes = np.concatenate([slopes, np.zeros((len(rows), 1, n_columns))], axis=1)
        updates = slopes[
            np.arange(len(rows))[:, None, None], positions[:, feature_columns], columns[:, None]
        ]
        updates[:, :, 0] = -1
        values = imputed[rows][:, feature_columns] + updates * residuals[:, :, None]
        features[:, rows] = values.transpose(1, 0, 2)

    row_size = n_columns * (missing_counts.max() + _FEATURE_COUNT)
    thread_pool.parallel_for(n_rows, _MAX_CHUNK_SIZE // row_size + 1, fill_rows)
    return features, variances
