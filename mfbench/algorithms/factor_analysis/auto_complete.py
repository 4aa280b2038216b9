"""Matrix completion with automatic model selection (`auto-complete`)."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mfbench.algorithms._shared.nested_algorithm import NestedAlgorithmSpec
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, Skipped
from mfbench.algorithms.factor_analysis._blending import MIN_RELATIVE_GAIN, blend_row_candidates
from mfbench.algorithms.factor_analysis._candidates import (
    CovarianceSearch,
    RowCandidate,
    fit_factor_candidate,
    fit_solver_candidate,
    is_covariance_feasible,
)
from mfbench.algorithms.factor_analysis._constraints import ColumnConstraints
from mfbench.algorithms.factor_analysis._cross_validation import (
    EntryCrossValidator,
)
from mfbench.algorithms.factor_analysis._model import CompletionModel, RowModel
from mfbench.algorithms.factor_analysis._sampling import (
    FactorSampler,
    Sampler,
)
from mfbench.algorithms.factor_analysis._scaling import (
    drop_extreme_outliers,
    estimate_column_scaling,
)
from mfbench.algorithms.factor_analysis._whole_matrix import Selection, WholeMatrixSearch
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Pairs
from mfbench.kernels.low_rank import compute_rms
from mfbench.kernels.measurement import SparseMeasurements

__all__ = ["AutoComplete", "CompletionModel"]

_EXHAUSTIVE_SEARCH_MAX_ENTRIES = 20_000  # below this, fitting every candidate is cheap
_EXACT_FIT_TOLERANCE = 0.01  # on the validation error
_DECISIVE_ERROR_RATIO = 0.85  # of a factor model to the covariance model
_PILOT_FOLD_COUNT = 2
_MAX_PILOT_ERROR_RATIO = 1.02
_FOREST_MAX_COLUMNS = 300
_FOREST_MAX_ENTRIES = 5_000_000
_MAX_WIDE_SERIES_COUNT = 500
_WIDE_SERIES_MAX_RANK = 6

_BoundPair = Annotated[tuple[float | None, float | None], Field(strict=False)]


class AutoComplete(Algorithm):
    """Matrix completion that selects and combines its models on masks like the missing entries.

    The candidates are factor analysis, a full covariance, forests on top of it, MC-NNM, and models
    of smooth series. `mfbench complete` uses this algorithm.
    """

    tasks = ("completion", "decomposition")
    takes_matrix = True
    revision = 2

    model: Literal["factors", "covariance"] | None = None
    """Use only this model family. Automatic: selected by cross-validation."""
    rank: int | None = Field(None, ge=1, le=4096)
    """Maximum rank of the factor model, including the column offsets. It selects that model."""
    solver: NestedAlgorithmSpec | None = None
    """Completion algorithm to use instead of the built-in models: a name, or a mapping with `name`
    and `params`."""
    epochs: int = Field(500, ge=1, le=10**6)
    """Maximum number of iterations of a factor model. Reaching it produces a warning."""
    bounds: list[_BoundPair] | None = None
    """The lower and upper bound of each column, or one pair for all columns. A null keeps the
    natural bound."""
    natural_bounds: bool = True
    """Keep a column non-negative, from 0 to 1, or between its only two values, if its observed
    entries are."""
    categories: list[Annotated[list[int], Field(min_length=1)]] | None = None
    """The indices of the 0/1 indicator columns of each categorical variable."""
    independent_rows: bool = False
    """Use only the models that impute a row from its own entries, as they do for new rows."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        for lower, upper in self.bounds or []:
            if lower is not None and upper is not None and lower > upper:
                raise ValueError(f"`bounds` must have lower <= upper; got ({lower}, {upper})")
        return self

    def get_nested_algorithms(self) -> list[Algorithm]:
        return [self.solver.algorithm] if self.solver else []

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: ObservedMatrix, context: FitContext) -> CompletionModel:
        self._validate_columns(train.shape[1])
        entries = SparseMeasurements(
            context.thread_pool, observed_to_csr(train, train.values.astype(np.float64))
        )
        entries = drop_extreme_outliers(entries)
        dropped_count = len(train) - len(entries.values)
        if dropped_count:
            context.warn(
                f"entries that are extreme outliers in their column are ignored: {dropped_count:,}."
            )
        scaling = estimate_column_scaling(entries)
        constraints = ColumnConstraints.from_entries(entries, self.categories or [])
        validator = EntryCrossValidator.from_entries(
            entries, scaling, constraints.categories, context.rng, 1 if self.solver else 10
        )
        candidate, sampler = self._select_row_candidate(validator, constraints, context)
        imputer, imputation = candidate.refit()
        loadings = imputer.loadings
        errors = candidate.errors
        if validator.kind == "random" and candidate.leave_one_out_errors:
            errors = candidate.leave_one_out_errors
        sampler = sampler or FactorSampler(loadings, np.diff(entries.csc.indptr))
        row_model = RowModel(imputer, errors.calibration_factor, sampler)
        selection = Selection(candidate.name, candidate.errors, errors, imputation, sampler)
        baseline_errors = {}
        if validator.pattern and validator.folds and not train.is_full:
            search = WholeMatrixSearch(validator, validator.pattern)
            baseline_errors = search.get_baseline_errors()
            if self._uses_whole_matrix() and not candidate.is_exact:
                selection = search.improve_selection(selection)
        is_exact = selection.name == candidate.name and errors.rmse < _EXACT_FIT_TOLERANCE
        is_low_rank = self.solver is not None or selection.name in ("factors", "robust factors")
        noise_stds = loadings.noise_stds * ~scaling.is_constant
        context.record_finding("model", selection.name)
        context.record_finding("rank", loadings.rank)
        context.record_finding("is_low_rank", is_low_rank or is_exact)
        context.record_finding("noise", compute_rms(noise_stds))
        context.record_finding("relative_noise", compute_rms(noise_stds / scaling.scales))
        missing_pairs = validator.sample_missing_pairs(context.rng)
        _report_errors(validator, selection, baseline_errors, missing_pairs, context)
        constraints = self._apply_bounds(constraints, is_exact)
        return CompletionModel(
            entries.csr,
            selection.imputation,
            selection.refit_errors.calibration_factor,
            selection.sampler,
            row_model,
            scaling,
            _fit_shifts(constraints, validator, selection, missing_pairs),
        )

    def _uses_whole_matrix(self) -> bool:
        return self._is_automatic() and not self.independent_rows

    def _is_automatic(self) -> bool:
        return not (self.model or self.rank or self.solver)

    def _validate_columns(self, n_columns: int) -> None:
        if self.bounds and len(self.bounds) not in (1, n_columns):
            raise Skipped(
                f"`bounds` must have one pair, or one for each of the {n_columns} columns; "
                f"got {len(self.bounds)}."
            )
        columns = [column for category in self.categories or [] for column in category]
        if len(set(columns) & set(range(n_columns))) < len(columns):
            raise Skipped(
                f"`categories` must contain distinct integers in [0, {n_columns - 1}]; "
                f"got {self.categories}."
            )

    def _apply_bounds(self, constraints: ColumnConstraints, is_exact: bool) -> ColumnConstraints:
        # An exact fit is stronger evidence than a bound that no observed entry attains.
        is_unbounded = ~constraints.attains_bound & is_exact | (not self.natural_bounds)
        constraints = constraints.drop_bounds(is_unbounded)
        return constraints.override_bounds(self.bounds) if self.bounds else constraints

    def _select_row_candidate(
        self, validator: EntryCrossValidator, constraints: ColumnConstraints, context: FitContext
    ) -> tuple[RowCandidate, Sampler | None]:
        """Return the best model of the rows, and its sampler unless that is a `FactorSampler`."""
        entries = validator.entries
        if self.solver:
            return fit_solver_candidate(self.solver.algorithm, validator, context), None
        has_covariance = (
            self._is_automatic() and validator.folds and is_covariance_feasible(entries)
        )
        if self.model != "covariance" and not has_covariance:
            return self._select_factor_candidate(validator, constraints, context), None
        search = CovarianceSearch(validator)
        linear = search.build_candidate()
        if self.model:
            return linear, search.build_sampler(is_linear=True)
        candidates = [linear]
        if self._are_factors_promising(search, linear, validator, constraints, context):
            factors = self._select_factor_candidate(validator, constraints, context)
            is_better = factors.errors.rmse <= linear.errors.rmse
            if is_better and factors.errors.mae <= _DECISIVE_ERROR_RATIO * linear.errors.mae:
                return factors, None
            candidates.append(factors)
        is_linear = True
        # The t distribution underweights rare values, which the forests' intercepts correct.
        needs_intercepts = (
            constraints.attains_bound.any() and linear.errors.rmse > _EXACT_FIT_TOLERANCE
        )
        if _are_forests_feasible(validator) and (
            forests := search.fit_forest_candidate(
                constraints.categories, bool(needs_intercepts), context.rng
            )
        ):
            linear_error = min(candidate.errors.rmse for candidate in candidates)
            is_linear = forests.errors.rmse > (1 - 2 * MIN_RELATIVE_GAIN) * linear_error
            if needs_intercepts:
                candidates[0] = forests
            elif not is_linear:
                candidates.append(forests)
        if not is_linear or validator.kind != "random":
            return blend_row_candidates(candidates), search.build_sampler(is_linear)
        best = min(candidates, key=lambda candidate: candidate.errors.rmse)
        return best, search.build_sampler(is_linear)

    def _are_factors_promising(
        self,
        search: CovarianceSearch,
        linear: RowCandidate,
        validator: EntryCrossValidator,
        constraints: ColumnConstraints,
        context: FitContext,
    ) -> bool:
        """Return whether a factor model might beat `linear`, from a few folds if it is small."""
        is_runs = validator.kind == "runs"
        if len(validator.entries.values) >= _EXHAUSTIVE_SEARCH_MAX_ENTRIES:
            return not is_runs and search.is_low_rank_plausible()
        if is_runs or len(validator.folds) <= 2 * _PILOT_FOLD_COUNT:
            return True
        pilot = replace(validator, folds=validator.folds[:_PILOT_FOLD_COUNT])
        errors = self._select_factor_candidate(pilot, constraints, context).errors
        linear_error = errors.compute_rms(linear.errors.residuals[: len(errors.residuals)])
        return errors.rmse <= _MAX_PILOT_ERROR_RATIO * linear_error

    def _select_factor_candidate(
        self, validator: EntryCrossValidator, constraints: ColumnConstraints, context: FitContext
    ) -> RowCandidate:
        rank = self.rank
        is_runs = validator.kind == "runs"
        n_rows, n_columns = validator.entries.shape
        is_large = len(validator.entries.values) >= _EXHAUSTIVE_SEARCH_MAX_ENTRIES
        is_wide = n_columns > 2 * n_rows and n_rows <= _MAX_WIDE_SERIES_COUNT
        if is_runs and is_large and is_wide and self._uses_whole_matrix():
            rank = _WIDE_SERIES_MAX_RANK  # the transposed covariance covers higher ranks sooner
        candidate = fit_factor_candidate(validator, context, rank, self.epochs, is_robust=False)
        # A robust fit would discard the rare value of a binary column. Runs have heavy tails.
        is_robust_useful = candidate.errors.is_heavy_tailed and not constraints.is_binary.any()
        if not is_robust_useful or candidate.is_exact or is_runs:
            return candidate
        robust = fit_factor_candidate(validator, context, rank, self.epochs, is_robust=True)
        return robust if robust.errors.rmse < candidate.errors.rmse else candidate


def _are_forests_feasible(validator: EntryCrossValidator) -> bool:
    n_rows, n_columns = validator.entries.shape
    is_affordable = n_columns <= _FOREST_MAX_COLUMNS and n_rows * n_columns <= _FOREST_MAX_ENTRIES
    # Out-of-bag trees have seen the neighbours of a held-out entry, which a run would hide.
    return is_affordable and validator.kind != "runs"


def _report_errors(
    validator: EntryCrossValidator,
    selection: Selection,
    baseline_errors: dict[str, float],
    missing_pairs: Pairs,
    context: FitContext,
) -> None:
    """Record the estimated errors at the missing entries, or warn that they are unknown."""
    if not validator.is_representative:
        reason = "there are too few observed entries for a validation set"
        if validator.folds:
            reason = f"no validation mask can imitate the {validator.kind} of the missing entries"
        if validator.entries.rate < 1:
            context.warn(f"{reason}, so the error is unknown and standard errors are unreliable.")
        return
    errors = selection.refit_errors
    difficulty = 1.0
    validation_std = errors.compute_rms(errors.standard_errors)
    if validator.kind != "random" and validation_std:
        # The missing entries can be harder or easier than those that imitate them.
        variances = selection.imputation.predict_variances(missing_pairs, context.thread_pool)
        missing_stds = np.sqrt(variances) / validator.scaling.scales[missing_pairs.items]
        difficulty = compute_rms(missing_stds) / validation_std
    context.record_finding("validation", validator.kind)
    context.record_finding("held_out_error", difficulty * errors.rmse)
    column_means_error = validator.compute_column_mean_errors().rmse
    for name, error in ({"column_means_error": column_means_error} | baseline_errors).items():
        context.record_finding(name, difficulty * error)


def _fit_shifts(
    constraints: ColumnConstraints,
    validator: EntryCrossValidator,
    selection: Selection,
    missing_pairs: Pairs,
) -> ColumnConstraints:
    """Fit the shifts of `constraints` to the predictions at the validation and missing entries."""
    if not validator.folds or not constraints.attains_bound.any():
        return constraints
    values = np.concatenate([fold.values for fold in validator.folds])
    scales = np.concatenate([fold.scales for fold in validator.folds])
    columns = np.concatenate([*(fold.pairs.items for fold in validator.folds), missing_pairs.items])
    missing_predictions = selection.imputation.predict(missing_pairs, validator.entries.thread_pool)
    predictions = np.r_[values + scales * selection.errors.residuals, missing_predictions]
    return constraints.fit_shifts(columns, predictions, validator.scaling.scales)
