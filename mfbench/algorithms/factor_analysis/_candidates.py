"""Cross-validation of the models that impute each row from its own observed entries."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfbench.algorithms._shared.nested_fit import fit_nested
from mfbench.algorithms.base import (
    Algorithm,
    FitContext,
    Skipped,
    format_convergence_warning,
)
from mfbench.algorithms.capabilities import get_model_factors
from mfbench.algorithms.factor_analysis._covariance import CovarianceEstimate
from mfbench.algorithms.factor_analysis._cross_validation import (
    EntryCrossValidator,
    ValidationErrors,
)
from mfbench.algorithms.factor_analysis._forests import ForestTrainer, are_forests_promising
from mfbench.algorithms.factor_analysis._imputation import (
    CovarianceImputer,
    FactorImputation,
    FactorImputer,
    Imputation,
    RowImputer,
    to_standardized_dense,
)
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._sampling import CovarianceSampler
from mfbench.algorithms.factor_analysis._scaling import ColumnScaling
from mfbench.algorithms.factor_analysis._variational import FactorAnalysisSolver, compute_max_rank
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import SparseMeasurements, compute_residuals
from mfbench.utils.errors import DivergenceError

_SHRINKAGE_GRID = (0.7, 0.4, 0.2, 0.1, 0.04, 0.015, 5e-3, 1.5e-3, 4e-4, 1e-4, 1e-5, 1e-6)
_INITIAL_SHRINKAGE_INDEX = 3
_REFIT_EM_STEPS = 3
_COVARIANCE_MAX_COLUMNS = 2000
_COVARIANCE_MIN_DENSITY = 0.3
_COVARIANCE_MAX_FLOPS = 4e10


class RowCandidate(NamedTuple):
    """A cross-validated model."""

    name: str
    errors: ValidationErrors
    refit: Callable[[], tuple[RowImputer, Imputation]]
    """Fits the model to all observed entries."""
    is_exact: bool = False
    leave_one_out_errors: ValidationErrors | None = None
    """Errors with fewer entries held out than in a fold, and so closer to those of the refit."""


class _ShrinkageTrial(NamedTuple):
    """The result of EM at one value of `_SHRINKAGE_GRID`, with one estimate for each fold."""

    errors: ValidationErrors
    estimates: list[CovarianceEstimate]
    grid_index: int


def fit_factor_candidate(
    validator: EntryCrossValidator,
    context: FitContext,
    rank: int | None,
    epochs: int,
    is_robust: bool,
) -> RowCandidate:
    """Cross-validate factor analysis. The refit is warm-started from the best fold."""

    def fit_solver(train: SparseMeasurements, scaling: ColumnScaling) -> FactorAnalysisSolver:
        max_rank = rank or compute_max_rank(train)
        return FactorAnalysisSolver(train, scaling, is_robust, max_rank).run_iterations(epochs)

    def build_imputation(
        solver: FactorAnalysisSolver, train: SparseMeasurements
    ) -> tuple[FactorImputer, Imputation]:
        loadings, scores = solver.build_solution()
        imputer = FactorImputer(loadings)
        return imputer, imputer.impute_from_scores(scores, train.csr)

    def refit() -> tuple[RowImputer, Imputation]:
        if best_solver is None:
            solver = fit_solver(validator.entries, validator.scaling)
        else:
            solver = best_solver.create_warm_start(validator.entries).run_iterations(epochs)
        if not solver.is_converged:
            context.warn(format_convergence_warning(epochs))
        return build_imputation(solver, validator.entries)

    solvers = [fit_solver(fold.train, fold.scaling) for fold in validator.folds]
    imputations = [
        build_imputation(solver, fold.train)[1]
        for solver, fold in zip(solvers, validator.folds, strict=True)
    ]
    best_solver = min(
        solvers, key=lambda solver: solver.mean_log_noise + 0.1 * solver.rank, default=None
    )
    name = "robust factors" if is_robust else "factors"
    is_exact = best_solver is not None and best_solver.is_exact
    return RowCandidate(name, validator.compute_errors(imputations), refit, is_exact)


def is_covariance_feasible(entries: SparseMeasurements) -> bool:
    """Return whether there are enough entries for a full covariance, and its cost is acceptable."""
    n_rows, n_columns = entries.shape
    missing_counts = n_columns - np.diff(entries.csr.indptr)
    return bool(
        n_columns <= _COVARIANCE_MAX_COLUMNS
        and np.sum((missing_counts + 0.01 * n_columns) ** 3) <= _COVARIANCE_MAX_FLOPS
        and entries.rate >= _COVARIANCE_MIN_DENSITY
        and 2 * n_rows >= n_columns
    )


class CovarianceSearch:
    """Selects the covariance shrinkage by running EM on all folds along `_SHRINKAGE_GRID`."""

    def __init__(self, validator: EntryCrossValidator) -> None:
        if not validator.folds:
            raise Skipped(
                "`model: covariance` cannot select its shrinkage, because none of the "
                f"{len(validator.entries.values):,} observed entries can be held out. "
                "Use `model: factors`."
            )
        self._validator = validator
        self._thread_pool = validator.entries.thread_pool
        self._train_matrices = [
            to_standardized_dense(fold.train.csr, fold.scaling) for fold in validator.folds
        ]
        self._errors, self._estimates, grid_index = self._find_best_trial()
        self._shrinkage = _SHRINKAGE_GRID[grid_index]
        self._variance_ratios: Matrix | None = None
        self._shrunk_estimates = [
            estimate.shrink_to_diagonal(self._shrinkage) for estimate in self._estimates
        ]

    @cached_property
    def imputer(self) -> CovarianceImputer:
        """The model of all observed entries."""
        estimate = self._estimates[0]
        data = to_standardized_dense(self._validator.entries.csr, self._validator.scaling)
        for _ in range(_REFIT_EM_STEPS):
            moments = estimate.shrink_to_diagonal(self._shrinkage).compute_conditional_moments(
                self._thread_pool, data
            )
            estimate = estimate.update_parameters(self._thread_pool, moments)
            del moments  # it holds two arrays of the size of `data`
        return CovarianceImputer(
            estimate.shrink_to_diagonal(self._shrinkage), self._validator.scaling
        )

    def build_candidate(self) -> RowCandidate:
        return RowCandidate("covariance", self._errors, lambda: self._impute_all_rows(self.imputer))

    def fit_forest_candidate(
        self, categories: list[list[int]], needs_intercepts: bool, rng: np.random.Generator
    ) -> RowCandidate | None:
        """Fit the forests once, and validate them with the trees that omit each row.

        If trees are not promising, fit only their intercepts, or return None.
        """
        thread_pool = self._thread_pool
        rows = self._validator.entries.csr
        has_trees = are_forests_promising(thread_pool, self.imputer, rows, categories, rng)
        if not has_trees and not needs_intercepts:
            return None
        trainer = ForestTrainer(thread_pool, self.imputer, rows, categories, rng)
        imputer, leave_one_out_errors = trainer.fit_imputer(has_trees)
        self._variance_ratios = imputer.variance_ratios
        imputed_matrices = []
        variances = []
        for fold, data, estimate in zip(
            self._validator.folds, self._train_matrices, self._shrunk_estimates, strict=True
        ):
            moments = estimate.compute_conditional_moments(thread_pool, data)
            mask = np.zeros(data.shape, np.bool_)
            mask[fold.pairs.users, fold.pairs.items] = True
            imputed_matrices.append(
                imputer.correct_entries(thread_pool, moments.imputed, mask, trainer.groups)
            )
            variances.append(moments.variances * imputer.variance_ratios)
        errors = self._build_errors(imputed_matrices, variances)
        return RowCandidate(
            "forests" if has_trees else "covariance",
            errors,
            lambda: self._impute_all_rows(imputer),
            leave_one_out_errors=leave_one_out_errors,
        )

    def build_sampler(self, is_linear: bool) -> CovarianceSampler | None:
        """Return the sampler, or None if there are too few rows for a weak prior."""
        n_rows, n_columns = self._validator.entries.shape
        if n_rows < 2 * n_columns:
            return None
        variance_ratios = None if is_linear else self._variance_ratios
        return CovarianceSampler(self.imputer, self._shrinkage, variance_ratios)

    def is_low_rank_plausible(self) -> bool:
        """Return whether a factor model might have a lower error."""
        errors = self._errors
        if self._shrunk_estimates[0].rank >= self._validator.entries.shape[1] // 2:
            return False
        if errors.is_heavy_tailed or errors.rmse < 0.1:
            return True
        factor_errors, _ = self._run_em_step(
            [estimate.to_factor_approximation() for estimate in self._shrunk_estimates]
        )
        return factor_errors.rmse < errors.rmse

    def _impute_all_rows(self, imputer: RowImputer) -> tuple[RowImputer, Imputation]:
        return imputer, imputer.impute_rows(self._thread_pool, self._validator.entries.csr)

    def _find_best_trial(self) -> _ShrinkageTrial:
        """Decrease the shrinkage while the error improves; if it never does, increase it."""
        best_trial = self._run_trial(
            [CovarianceEstimate.from_incomplete_matrix(data) for data in self._train_matrices],
            _INITIAL_SHRINKAGE_INDEX,
            step_count=3,
        )
        for direction in (1, -1):
            while 0 <= best_trial.grid_index + direction < len(_SHRINKAGE_GRID):
                trial = self._run_trial(
                    best_trial.estimates, best_trial.grid_index + direction, step_count=2
                )
                if not trial.errors.rmse < best_trial.errors.rmse:
                    break
                best_trial = trial
            if best_trial.grid_index > _INITIAL_SHRINKAGE_INDEX:
                break
        return best_trial

    def _run_em_step(
        self, estimates: list[CovarianceEstimate]
    ) -> tuple[ValidationErrors, list[CovarianceEstimate]]:
        """Return the validation errors of `estimates`, and the estimates after one EM step."""
        imputed_matrices = []
        variances = []
        updated_estimates = []
        for data, estimate in zip(self._train_matrices, estimates, strict=True):
            moments = estimate.compute_conditional_moments(self._thread_pool, data)
            updated_estimates.append(estimate.update_parameters(self._thread_pool, moments))
            imputed_matrices.append(moments.imputed)
            variances.append(moments.variances)
        return self._build_errors(imputed_matrices, variances), updated_estimates

    def _build_errors(
        self, imputed_matrices: list[Matrix], variances: list[Matrix]
    ) -> ValidationErrors:
        """Return the validation errors of each fold's standardized imputation."""
        validator = self._validator
        held_out_means = validator.select_held_out(imputed_matrices)
        held_out_variances = validator.select_held_out(variances)
        for fold, fold_means, fold_variances in zip(
            validator.folds, held_out_means, held_out_variances, strict=True
        ):
            scales = fold.scaling.scales[fold.pairs.items]
            fold_means[:] = fold.scaling.centres[fold.pairs.items] + scales * fold_means
            fold_variances *= np.square(scales)
        return validator.build_errors(held_out_means, held_out_variances)

    def _run_trial(
        self, estimates: list[CovarianceEstimate], grid_index: int, step_count: int
    ) -> _ShrinkageTrial:
        shrinkage = _SHRINKAGE_GRID[grid_index]
        for _ in range(step_count):
            errors, estimates = self._run_em_step(
                [estimate.shrink_to_diagonal(shrinkage) for estimate in estimates]
            )
        return _ShrinkageTrial(errors, estimates, grid_index)


def fit_solver_candidate(
    solver: Algorithm,
    validator: EntryCrossValidator,
    context: FitContext,
) -> RowCandidate:
    """Cross-validate the user-specified `solver`."""

    def fit_solver(
        observed: SparseMeasurements, fit_context: FitContext
    ) -> tuple[RowImputer, Imputation]:
        n_rows, n_columns = observed.shape
        columns = observed.csr.columns
        matrix = ObservedMatrix(
            observed.values, observed.shape, (observed.get_row_indices(), columns)
        )
        completion_context = replace(fit_context, task=TaskTraits("completion"))
        factors = get_model_factors(fit_nested(solver, matrix, completion_context))
        if factors is None:
            raise Skipped(
                f"`solver` must produce low-rank factors; `{solver.get_name()}` does not. "
                "Use a low-rank solver, such as `apg`."
            )
        if not all(np.isfinite(factor).all() for factor in factors):
            raise DivergenceError(f"the factors of `{solver.get_name()}` are not finite")
        sums_of_squares = np.bincount(
            columns, np.square(compute_residuals(observed, factors)), n_columns
        )
        noise_stds = np.sqrt(sums_of_squares / np.diff(observed.csc.indptr).clip(1))
        loadings = FactorLoadings.from_svd(factors.svd(), noise_stds)
        variances = LowRank(np.ones((n_rows, 1)), np.square(loadings.noise_stds)[:, None])
        return FactorImputer(loadings), FactorImputation(factors, variances)

    imputations = [
        fit_solver(fold.train, context.make_nested_context())[1] for fold in validator.folds
    ]
    errors = validator.compute_errors(imputations)
    return RowCandidate(solver.get_name(), errors, lambda: fit_solver(validator.entries, context))
