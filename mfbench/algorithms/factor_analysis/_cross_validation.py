"""Cross-validation over observed entries, for model selection and error calibration."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mfbench.algorithms.factor_analysis._imputation import Imputation, to_dense
from mfbench.algorithms.factor_analysis._missing_pattern import MissingPattern
from mfbench.algorithms.factor_analysis._scaling import ColumnScaling, estimate_column_scaling
from mfbench.data.ratings import Mask, Pairs
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.measurement import SparseMeasurements
from mfbench.kernels.sparse import select_entries, transpose

_FOLD_FRACTION = 0.1  # of the observed entries
_TARGET_VALIDATION_SIZE = 3000  # entries, summed over the folds
_MAX_FOLD_SIZE = 20_000
_MIN_PATTERN_DENSITY = 0.1
_MAX_PATTERN_SIZE = 30_000_000
_MIN_RUN_FOLD_COUNT = 3
_TARGET_RUN_FOLD_ENTRIES = 300_000  # training entries, summed over the folds
_MAX_MISSING_SAMPLE_SIZE = 50_000
_INTERVAL_COVERAGE = 0.9
_NORMAL_QUANTILE = 1.6449  # half-width of the standard normal interval with that coverage


@dataclass(frozen=True)
class ValidationFold:
    """The training entries of a fold, and the coordinates and values of its validation entries."""

    train: SparseMeasurements
    scaling: ColumnScaling
    pairs: Pairs
    values: Matrix
    scales: Matrix
    """The unit of each validation entry's error: the standard deviation of its column."""
    weights: Matrix
    """Importance weights, which make the validation entries representative of the missing ones."""

    def transpose(self) -> "ValidationFold":
        pairs = Pairs(self.pairs.items, self.pairs.users, None)
        train = transpose_entries(self.train)
        return replace(self, train=train, scaling=estimate_column_scaling(train), pairs=pairs)


@dataclass(frozen=True)
class ValidationErrors:
    """Errors at the validation entries of all folds, divided by their column's scale."""

    residuals: Matrix
    standard_errors: Matrix
    """The standard errors that the model predicted."""
    weights: Matrix

    def compute_rms(self, values: Matrix) -> float:
        """Return the weighted root mean square of `values`, one for each validation entry."""
        if not len(values):
            return math.nan
        return math.sqrt(np.average(np.square(values), weights=self.weights))

    @property
    def rmse(self) -> float:
        return self.compute_rms(self.residuals)

    @property
    def mae(self) -> float:
        return self.compute_rms(np.sqrt(np.abs(self.residuals))) ** 2

    @property
    def is_heavy_tailed(self) -> bool:
        """Whether MAE / RMSE is far below 0.8, its value for normal errors."""
        return self.mae < 0.55 * self.rmse

    @property
    def calibration_factor(self) -> float:
        """The multiplier of `standard_errors` that gives 90% intervals their nominal coverage."""
        if not len(self.residuals):
            return 1.0
        z_scores = np.abs(self.residuals) / self.standard_errors.clip(1e-12)
        order = np.argsort(z_scores)
        coverages = np.cumsum(self.weights[order]) / self.weights.sum()
        index = np.searchsorted(coverages, _INTERVAL_COVERAGE, side="right")
        return float(z_scores[order[index]] / _NORMAL_QUANTILE)


@dataclass(frozen=True)
class EntryCrossValidator:
    """Validation folds that imitate the missing entries: one for a large matrix, more otherwise."""

    entries: SparseMeasurements
    scaling: ColumnScaling
    folds: list[ValidationFold]
    pattern: MissingPattern | None
    """None for a matrix that is too sparse or too large to analyse. Its folds are random."""
    is_representative: bool
    """Whether the validation errors estimate the errors at the missing entries."""

    @staticmethod
    def from_entries(
        entries: SparseMeasurements,
        scaling: ColumnScaling,
        categories: list[list[int]],
        rng: np.random.Generator,
        max_folds: int = 10,
    ) -> "EntryCrossValidator":
        """Sample the folds. The indicator columns of each category are held out together."""
        pattern = None
        if entries.rate >= _MIN_PATTERN_DENSITY and math.prod(entries.shape) <= _MAX_PATTERN_SIZE:
            pattern = MissingPattern.from_dense(to_dense(entries.csr))
        if pattern and pattern.kind != "random":
            masks = _sample_pattern_masks(entries, pattern, categories, rng, max_folds)
            if masks:
                dense_masks = [_scatter_mask(mask, ~pattern.is_missing) for mask in masks]
                folds = [
                    _build_fold(entries, scaling, mask, weights, pattern.kind == "runs")
                    for mask, weights in zip(
                        masks, pattern.compute_weights(dense_masks), strict=True
                    )
                ]
                is_imitated = pattern.is_imitated_by(dense_masks)
                return EntryCrossValidator(entries, scaling, folds, pattern, is_imitated)
        masks = list(
            _iter_valid_masks(entries, _iter_random_masks(entries, rng, max_folds), categories)
        )
        folds = [_build_fold(entries, scaling, mask, np.ones(mask.sum()), False) for mask in masks]
        is_random = not pattern or pattern.kind == "random"
        return EntryCrossValidator(entries, scaling, folds, pattern, is_random and bool(folds))

    @property
    def kind(self) -> str:
        return self.pattern.kind if self.pattern else "random"

    def sample_missing_pairs(self, rng: np.random.Generator) -> Pairs:
        """Return a sample of the missing entries. It is empty if there is no `pattern`."""
        indices = np.flatnonzero(self.pattern.is_missing if self.pattern else [])
        if len(indices) > _MAX_MISSING_SAMPLE_SIZE:
            indices = rng.choice(indices, _MAX_MISSING_SAMPLE_SIZE)
        rows, columns = np.divmod(indices, self.entries.shape[1])
        return Pairs(rows.astype(np.int32), columns.astype(np.int32), None)

    def build_errors(
        self, predictions: Iterable[Matrix], variances: Iterable[Matrix] | None = None
    ) -> ValidationErrors:
        """Return the errors of each fold's `predictions`. `variances` default to the columns'."""
        scales = _concatenate_folds(fold.scales for fold in self.folds)
        values = _concatenate_folds(fold.values for fold in self.folds)
        stds = scales if variances is None else np.sqrt(_concatenate_folds(variances))
        return ValidationErrors(
            (_concatenate_folds(predictions) - values) / scales,
            stds / scales,
            _concatenate_folds(fold.weights for fold in self.folds),
        )

    def compute_errors(self, imputations: list[Imputation]) -> ValidationErrors:
        """Return the validation errors of `imputations`, which has one element for each fold."""
        thread_pool = self.entries.thread_pool
        queries = list(zip(imputations, (fold.pairs for fold in self.folds), strict=True))
        return self.build_errors(
            [imputation.predict(pairs, thread_pool) for imputation, pairs in queries],
            [imputation.predict_variances(pairs, thread_pool) for imputation, pairs in queries],
        )

    def select_held_out(self, matrices: Iterable[Matrix]) -> list[Matrix]:
        """Return the validation entries of `matrices`, which has a dense matrix for each fold."""
        return [
            matrix[fold.pairs.users, fold.pairs.items]
            for fold, matrix in zip(self.folds, matrices, strict=True)
        ]

    def compute_column_mean_errors(self) -> ValidationErrors:
        """Return the validation errors of the baseline that imputes each column's mean."""
        return self.build_errors(
            _compute_column_means(fold.train)[fold.pairs.items] for fold in self.folds
        )


def _concatenate_folds(arrays: Iterable[Matrix]) -> Matrix:
    return np.concatenate([np.zeros(0), *arrays])


def transpose_entries(entries: SparseMeasurements) -> SparseMeasurements:
    return SparseMeasurements(entries.thread_pool, transpose(entries.thread_pool, entries.csr))


def _iter_random_masks(
    entries: SparseMeasurements, rng: np.random.Generator, max_folds: int
) -> Iterator[Mask]:
    """Yield disjoint masks of entries. One entry of each row and column is in none of them."""
    entry_count = len(entries.values)
    order = rng.permutation(entry_count)
    is_eligible = np.ones(entry_count, np.bool_)
    coordinates = (entries.get_row_indices(), entries.csr.columns)
    for axis_indices, axis_length in zip(coordinates, entries.shape, strict=True):
        reserved_entries = np.full(axis_length, -1)
        reserved_entries[axis_indices[order]] = order
        is_eligible[reserved_entries[reserved_entries >= 0]] = False
    order = order[is_eligible[order]]
    fold_size = min(math.ceil(_FOLD_FRACTION * entry_count), _MAX_FOLD_SIZE)
    fold_count = min(math.ceil(_TARGET_VALIDATION_SIZE / fold_size), max_folds)
    for start in range(0, min(fold_count * fold_size, len(order)), fold_size):
        mask = np.zeros(entry_count, np.bool_)
        mask[order[start : start + fold_size]] = True
        yield mask


def _sample_pattern_masks(
    entries: SparseMeasurements,
    pattern: MissingPattern,
    categories: list[list[int]],
    rng: np.random.Generator,
    max_folds: int,
) -> list[Mask]:
    """Return masks of entries that imitate `pattern`.

    The errors within a run are correlated, so the number of entries does not limit their folds.
    """
    target_size: float = _TARGET_VALIDATION_SIZE
    if pattern.kind == "runs":
        affordable_count = _TARGET_RUN_FOLD_ENTRIES // len(entries.values)
        max_folds = max(min(affordable_count, max_folds), _MIN_RUN_FOLD_COUNT)
        target_size = math.inf
    entry_masks = (mask[~pattern.is_missing] for mask in pattern.iter_masks(rng, max_folds))
    masks = []
    for mask in _iter_valid_masks(entries, entry_masks, categories):
        masks.append(mask)
        if sum(map(np.count_nonzero, masks)) >= target_size:
            break
    return masks


def _iter_valid_masks(
    entries: SparseMeasurements, masks: Iterable[Mask], categories: list[list[int]]
) -> Iterator[Mask]:
    """Yield the nonempty `masks`, adjusted to split no category and to empty no row or column."""
    rows = entries.get_row_indices()
    columns = entries.csr.columns
    for mask in masks:
        for category in categories:
            is_held_out = np.zeros(entries.shape[0], np.bool_)
            is_held_out[rows[mask & (columns == category[0])]] = True
            mask[:] = np.where(np.isin(columns, category), is_held_out[rows], mask)
        indices = np.flatnonzero(mask)
        for axis_indices, indptr in (rows, entries.csr.indptr), (columns, entries.csc.indptr):
            counts = np.bincount(axis_indices[indices], minlength=len(indptr) - 1)
            mask[indices] &= (counts < np.diff(indptr))[axis_indices[indices]]
        if mask.any():
            yield mask


def _scatter_mask(entry_mask: Mask, is_observed: Mask) -> Mask:
    dense_mask = np.zeros_like(is_observed)
    dense_mask[is_observed] = entry_mask
    return dense_mask


def _build_fold(
    entries: SparseMeasurements,
    scaling: ColumnScaling,
    mask: Mask,
    weights: Matrix,
    is_runs: bool,
) -> ValidationFold:
    train = SparseMeasurements(entries.thread_pool, select_entries(entries.csr, ~mask))
    pairs = Pairs(entries.get_row_indices()[mask], entries.csr.columns[mask], None)
    scales = scaling.scales
    if is_runs:
        # The centre and scale of all entries would leak the trend of a held-out run.
        scaling = estimate_column_scaling(train)
        scales = scaling.scales.clip(scales / 10)
    return ValidationFold(train, scaling, pairs, entries.values[mask], scales[pairs.items], weights)


def _compute_column_means(entries: SparseMeasurements) -> Matrix:
    columns = entries.csr.columns
    n_columns = entries.shape[1]
    entry_counts = np.bincount(columns, minlength=n_columns).clip(1)
    return np.asarray(np.bincount(columns, entries.values, n_columns) / entry_counts)
