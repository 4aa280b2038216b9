"""MC-NNM: row and column effects, plus a matrix with a nuclear-norm penalty (Athey et al. 2021)."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from mfbench.algorithms.factor_analysis._cross_validation import (
    EntryCrossValidator,
    ValidationErrors,
)
from mfbench.algorithms.factor_analysis._imputation import to_dense
from mfbench.kernels.low_rank import Matrix

_PENALTY_RATIO = 0.4  # between consecutive penalties
_PATH_LENGTH = 8
_TOLERANCE = 0.01  # on the norm of a step, relative to the penalty
_MAX_ITERATIONS = 60  # for each penalty


def fit_two_way_effects(
    validator: EntryCrossValidator, scales: Matrix | float
) -> tuple[ValidationErrors, Callable[[], Matrix]]:
    """Select the penalty, and return its errors and a function that fits all observed entries.

    The model is fitted to the matrix whose columns are divided by `scales`.
    """
    data = to_dense(validator.entries.csr) / scales
    residuals = np.nan_to_num(data - np.nanmean(data, axis=0))
    max_penalty = float(np.linalg.norm(_remove_effects(residuals), 2))
    paths = [_iter_path(to_dense(fold.train.csr) / scales, max_penalty) for fold in validator.folds]
    path_errors: list[ValidationErrors] = []
    for estimates in zip(*paths, strict=True):
        predictions = validator.select_held_out(estimate * scales for estimate in estimates)
        path_errors.append(validator.build_errors(predictions))
        if len(path_errors) > 2 and path_errors[-1].rmse > 0.995 * path_errors[-2].rmse:
            break
    best_index = int(np.argmin([errors.rmse for errors in path_errors]))

    def refit() -> Matrix:
        return next(itertools.islice(_iter_path(data, max_penalty), best_index, None)) * scales

    return path_errors[best_index], refit


def _iter_path(data: Matrix, max_penalty: float) -> Iterator[Matrix]:
    """Yield the estimates for decreasing penalties, each initialized from the previous one."""
    estimate = np.broadcast_to(np.nanmean(data, axis=0), data.shape)
    for index in range(_PATH_LENGTH):
        estimate = solve_two_way_effects(data, estimate, max_penalty * _PENALTY_RATIO**index)
        yield estimate


def solve_two_way_effects(
    data: Matrix, estimate: Matrix, penalty: float, tolerance: float = _TOLERANCE
) -> Matrix:
    """Minimize half the squared error plus `penalty` times the nuclear norm, from `estimate`."""
    is_missing = np.isnan(data)
    extrapolated = estimate
    for iteration in range(_MAX_ITERATIONS):
        filled = np.where(is_missing, extrapolated, data)
        interactions = _remove_effects(filled)
        updated = filled - interactions + _shrink_singular_values(interactions, penalty)
        step = updated - estimate
        estimate = updated
        if math.sqrt(np.vdot(step, step)) <= tolerance * penalty:
            break
        extrapolated = estimate + iteration / (iteration + 3) * step
    return estimate


def _remove_effects(matrix: Matrix) -> Matrix:
    centred = matrix - matrix.mean(axis=0)
    return np.asarray(centred - centred.mean(axis=1, keepdims=True))


def _shrink_singular_values(matrix: Matrix, penalty: float) -> Matrix:
    if len(matrix) < matrix.shape[1]:
        return _shrink_singular_values(matrix.T, penalty).T
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    is_retained = eigenvalues > penalty**2
    basis = eigenvectors[:, is_retained]
    return np.asarray(matrix @ basis * (1 - penalty / np.sqrt(eigenvalues[is_retained])) @ basis.T)
