"""Candidates that use the order of the rows or the other rows, and so cannot impute new rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.factor_analysis._blending import (
    MIN_RELATIVE_GAIN,
    compute_blend_weights,
    compute_column_blend_weights,
    format_blend_name,
)
from mfbench.algorithms.factor_analysis._candidates import (
    CovarianceSearch,
    is_covariance_feasible,
)
from mfbench.algorithms.factor_analysis._cross_validation import (
    EntryCrossValidator,
    ValidationErrors,
    transpose_entries,
)
from mfbench.algorithms.factor_analysis._imputation import DenseImputation, Imputation, to_dense
from mfbench.algorithms.factor_analysis._missing_pattern import MissingPattern
from mfbench.algorithms.factor_analysis._sampling import CovarianceSampler, Sampler, SeriesSampler
from mfbench.algorithms.factor_analysis._scaling import estimate_column_scaling
from mfbench.algorithms.factor_analysis._series import carry_last_value, interpolate_linearly
from mfbench.algorithms.factor_analysis._series_model import impute_series
from mfbench.algorithms.factor_analysis._series_variance import (
    compute_variance_features,
    fit_variance_coefficients,
)
from mfbench.algorithms.factor_analysis._two_way_effects import fit_two_way_effects
from mfbench.data.ratings import Pairs
from mfbench.kernels.low_rank import Matrix

_MAX_SERIES_MODEL_SIZE = 2_000_000
_MAX_TWO_WAY_SIZE = 100_000
_MAX_TWO_WAY_ASPECT_RATIO = 5  # without runs; a longer matrix is a table and not a panel
_MAX_INTERPOLATION_ERROR_RATIO = 1.5  # above it, the series models are not worth their time
_MAX_WEIGHTED_COLUMNS = 200
_MIN_ROW_SAMPLER_WEIGHT = 0.5  # from it, draws keep the correlations within a row and not in time


class Selection(NamedTuple):
    """The model that imputes the training matrix."""

    name: str
    errors: ValidationErrors
    """The errors on the validator's folds."""
    refit_errors: ValidationErrors
    """The best estimate of the errors of `imputation`."""
    imputation: Imputation
    sampler: Sampler


class _Estimate(NamedTuple):
    """The means at the missing entries in row-major order, and their variances if there are any."""

    means: Matrix
    variances: Matrix | None = None


class _MatrixCandidate(NamedTuple):
    name: str
    errors: ValidationErrors
    refit: Callable[[], _Estimate]


class WholeMatrixSearch:
    """Cross-validates the candidates, and combines them with the best model of the rows."""

    def __init__(self, validator: EntryCrossValidator, pattern: MissingPattern) -> None:
        self._validator = validator
        self._pattern = pattern
        self._thread_pool = validator.entries.thread_pool
        self._data = to_dense(validator.entries.csr)
        self._rows, self._columns = np.array(np.nonzero(pattern.is_missing), np.int32)
        self._baselines = []
        if pattern.time_axis is not None:
            self._baselines = [
                self._fit_series_candidate("interpolation", interpolate_linearly),
                self._fit_series_candidate("last value", carry_last_value),
            ]

    def get_baseline_errors(self) -> dict[str, float]:
        """Return the validation error of each baseline for series, by the name of its finding."""
        return {
            f"{baseline.name.replace(' ', '_')}_error": baseline.errors.rmse
            for baseline in self._baselines
        }

    def improve_selection(self, row_selection: Selection) -> Selection:
        """Return the best blend of `row_selection` and the candidates, if it has a lower error."""
        row_errors = row_selection.errors
        row_imputation = row_selection.imputation
        candidates = list(self._iter_candidates(row_errors.rmse))
        if not candidates:
            return row_selection
        pairs = Pairs(self._rows, self._columns, None)
        row_estimate = _Estimate(
            row_imputation.predict(pairs, self._thread_pool),
            row_imputation.predict_variances(pairs, self._thread_pool),
        )
        candidates.insert(0, _MatrixCandidate(row_selection.name, row_errors, lambda: row_estimate))
        columns = np.concatenate([fold.pairs.items for fold in self._validator.folds])
        weights = self._compute_weights([candidate.errors for candidate in candidates], columns)
        all_residuals = [candidate.errors.residuals for candidate in candidates]
        residuals = np.einsum("ec,ce->e", weights[columns], all_residuals)
        if not row_errors.compute_rms(residuals) < (1 - 2 * MIN_RELATIVE_GAIN) * row_errors.rmse:
            return row_selection
        mean_weights = weights.mean(axis=0)
        means = np.zeros(len(self._rows))
        errors = row_errors
        variances = row_estimate.variances
        for index in np.flatnonzero(mean_weights):
            estimate = candidates[index].refit()
            means += weights[self._columns, index] * estimate.means
            if estimate.variances is not None and mean_weights[index] > mean_weights[0]:
                errors = candidates[index].errors
                variances = estimate.variances
        errors = replace(errors, residuals=residuals)
        sampler = row_selection.sampler
        if self._pattern.time_axis is not None:
            errors, variances = self._fit_series_variances(errors, np.asarray(variances))
            if self._pattern.kind == "runs" or mean_weights[0] < _MIN_ROW_SAMPLER_WEIGHT:
                sampler = SeriesSampler(self._pattern.time_axis, self._compute_persistence(errors))
            elif isinstance(sampler, CovarianceSampler):
                gain = row_errors.compute_rms(residuals) / row_errors.rmse
                sampler = sampler.scale_variances(gain**2)
        is_constant = self._validator.scaling.is_constant[self._columns]
        means = np.where(is_constant, row_estimate.means, means)
        variances = np.asarray(variances) * ~is_constant
        left, right = row_imputation.low_rank
        dense_means = left @ right.T
        dense_means[self._rows, self._columns] = means
        dense_variances = np.zeros_like(dense_means)
        dense_variances[self._rows, self._columns] = variances
        name = format_blend_name([candidate.name for candidate in candidates], mean_weights)
        imputation = DenseImputation(row_imputation.low_rank, dense_means, dense_variances)
        return Selection(name, errors, errors, imputation, sampler)

    def _compute_persistence(self, errors: ValidationErrors) -> float:
        """Return the correlation, within [0, 1], of the errors at consecutive time points."""
        z_scores = errors.residuals / errors.standard_errors.clip(1e-300)
        products = 0.0
        squares = 1e-300
        for fold, values in zip(self._validator.folds, self._split_folds(z_scores), strict=True):
            matrix = np.full(self._data.shape, np.nan)
            matrix[fold.pairs.users, fold.pairs.items] = values
            series = self._pattern.orient(matrix)
            products += np.nansum(series[1:] * series[:-1])
            squares += np.nansum(np.square(series[1:]) + np.square(series[:-1])) / 2
        return float(np.clip(products / squares, 0, 1))

    def _split_folds(self, values: Matrix) -> list[Matrix]:
        return np.split(
            values, np.cumsum([len(fold.values) for fold in self._validator.folds])[:-1]
        )

    def _compute_weights(self, errors: list[ValidationErrors], columns: Matrix) -> Matrix:
        """Return a row of weights for each column. They differ if only some may be smooth."""
        n_columns = self._data.shape[1]
        pattern = self._pattern
        if pattern.time_axis == 0 and pattern.kind != "runs" and n_columns <= _MAX_WEIGHTED_COLUMNS:
            return compute_column_blend_weights(errors, columns, n_columns)
        return np.tile(compute_blend_weights(errors), (n_columns, 1))

    def _iter_candidates(self, row_error: float) -> Iterator[_MatrixCandidate]:
        n_rows, n_columns = self._data.shape
        kind = self._pattern.kind
        is_smooth = any(
            kind == "runs" or baseline.errors.rmse < _MAX_INTERPOLATION_ERROR_RATIO * row_error
            for baseline in self._baselines
        )
        if is_smooth:
            yield from self._baselines
        if is_smooth and self._data.size <= _MAX_SERIES_MODEL_SIZE:
            yield from self._iter_series_models()
        is_panel = kind != "random" and n_rows <= _MAX_TWO_WAY_ASPECT_RATIO * n_columns
        if (kind == "runs" or is_panel) and self._data.size <= _MAX_TWO_WAY_SIZE:
            errors, refit = fit_two_way_effects(self._validator, 1.0)
            yield _MatrixCandidate("MC-NNM", errors, lambda: self._select_missing(refit()))
        is_wide = n_columns > 2 * n_rows
        if 2 * n_columns >= n_rows and (is_wide or is_smooth or kind != "random"):
            yield from self._iter_transposed_candidates()

    def _iter_series_models(self) -> Iterator[_MatrixCandidate]:
        impute_with_both = partial(impute_series, has_time_effects=True, has_factors=True)
        yield self._fit_series_candidate(
            "series with factors", partial(impute_series, has_time_effects=False, has_factors=True)
        )
        yield self._fit_series_candidate(
            "series with time effects",
            partial(impute_series, has_time_effects=True, has_factors=False),
        )
        if self._validator.entries.values.min() > 0:
            yield self._fit_series_candidate(
                "log series", lambda series: np.exp(impute_with_both(np.log(series)))
            )
        else:
            yield self._fit_series_candidate("series", impute_with_both)

    def _fit_series_candidate(
        self, name: str, impute: Callable[[Matrix], Matrix]
    ) -> _MatrixCandidate:
        validator = self._validator
        orient = self._pattern.orient

        def impute_matrix(data: Matrix) -> Matrix:
            return orient(impute(np.ascontiguousarray(orient(data))))

        imputed = (impute_matrix(to_dense(fold.train.csr)) for fold in validator.folds)
        errors = validator.build_errors(validator.select_held_out(imputed))
        return _MatrixCandidate(
            name, errors, lambda: self._select_missing(impute_matrix(self._data))
        )

    def _iter_transposed_candidates(self) -> Iterator[_MatrixCandidate]:
        entries = transpose_entries(self._validator.entries)
        if not is_covariance_feasible(entries):
            return
        validator = replace(
            self._validator,
            entries=entries,
            scaling=estimate_column_scaling(entries),
            folds=[fold.transpose() for fold in self._validator.folds],
        )
        candidate = CovarianceSearch(validator).build_candidate()

        def refit() -> _Estimate:
            _, imputation = candidate.refit()
            pairs = Pairs(self._columns, self._rows, None)
            return _Estimate(
                imputation.predict(pairs, self._thread_pool),
                imputation.predict_variances(pairs, self._thread_pool),
            )

        yield _MatrixCandidate("transposed covariance", candidate.errors, refit)

    def _select_missing(self, matrix: Matrix) -> _Estimate:
        return _Estimate(matrix[self._rows, self._columns])

    def _fit_series_variances(
        self, errors: ValidationErrors, variances: Matrix
    ) -> tuple[ValidationErrors, Matrix]:
        """Replace the variances at the validation and missing entries by those of a series."""
        folds = self._validator.folds
        scales = np.concatenate([fold.scales for fold in folds])
        fold_variances = self._split_folds(np.square(errors.standard_errors * scales))
        features = np.concatenate(
            [
                compute_variance_features(
                    self._pattern,
                    to_dense(fold.train.csr),
                    fold.pairs.users,
                    fold.pairs.items,
                    values,
                )
                for fold, values in zip(folds, fold_variances, strict=True)
            ]
        )
        coefficients = fit_variance_coefficients(
            features, errors.residuals * scales, errors.weights
        )
        missing_features = compute_variance_features(
            self._pattern, self._data, self._rows, self._columns, variances
        )
        errors = replace(errors, standard_errors=np.exp(features @ coefficients / 2) / scales)
        return errors, np.exp(missing_features @ coefficients)
