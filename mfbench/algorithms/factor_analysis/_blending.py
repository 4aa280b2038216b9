"""Convex combinations of candidates, weighted to minimize the validation error."""

from dataclasses import dataclass, replace

import numpy as np

from mfbench.algorithms.factor_analysis._candidates import RowCandidate
from mfbench.algorithms.factor_analysis._cross_validation import ValidationErrors
from mfbench.algorithms.factor_analysis._imputation import Imputation, RowImputer
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.data.ratings import Pairs
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

MIN_RELATIVE_GAIN = 0.005  # in the validation error, for which a model is added
_MIN_WEIGHT = 0.05
_RIDGE_PENALTY = 0.05  # relative to the smallest mean squared error; it spreads the weights
_COLUMN_PRIOR_SIZE = 100  # validation entries


def compute_blend_weights(errors: list[ValidationErrors]) -> Matrix:
    """Return the nonnegative weights with sum 1 that minimize the combination's error."""
    residuals = np.array([element.residuals for element in errors])
    return _minimize_on_simplex(residuals * errors[0].weights @ residuals.T)


def compute_column_blend_weights(
    errors: list[ValidationErrors], columns: Matrix, n_columns: int
) -> Matrix:
    """Return a row of weights for each column, shrunk towards the weights of all columns.

    `columns` has the column of each validation entry.
    """
    residuals = np.array([element.residuals for element in errors])
    prior = _COLUMN_PRIOR_SIZE * residuals @ residuals.T / len(columns)
    column_residuals = (residuals[:, columns == column] for column in range(n_columns))
    return np.array([_minimize_on_simplex(block @ block.T + prior) for block in column_residuals])


def _minimize_on_simplex(gram: Matrix) -> Matrix:
    """Minimize `w @ gram @ w`, eliminating the smallest weight while it is below `_MIN_WEIGHT`."""
    gram = gram + (_RIDGE_PENALTY * np.diag(gram).min() + 1e-9 * np.diag(gram) + 1e-300) * np.eye(
        len(gram)
    )
    active = np.flatnonzero(np.isfinite(np.diag(gram)))
    while True:
        active_weights = np.linalg.solve(gram[np.ix_(active, active)], np.ones(len(active)))
        active_weights /= active_weights.sum()
        if active_weights.min() >= _MIN_WEIGHT:
            return np.bincount(active, active_weights, len(gram))
        active = np.delete(active, active_weights.argmin())


def format_blend_name(names: list[str], weights: Matrix) -> str:
    """Join the names that have a weight, starting with the largest weight."""
    return " + ".join(
        names[index] for index in np.argsort(-weights) if weights[index] >= _MIN_WEIGHT
    )


@dataclass
class _BlendImputation(Imputation):
    low_rank: LowRank
    _members: list[tuple[float, Imputation]]

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        terms = [weight * member.predict(pairs, thread_pool) for weight, member in self._members]
        return np.asarray(np.sum(terms, axis=0))

    def predict_variances(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        terms = [
            weight * member.predict_variances(pairs, thread_pool)
            for weight, member in self._members
        ]
        return np.asarray(np.sum(terms, axis=0))


@dataclass(frozen=True)
class _BlendImputer:
    """A weighted mean of imputers. The first one provides the low-rank component."""

    weights: list[float]
    members: list[RowImputer]

    @property
    def loadings(self) -> FactorLoadings:
        return self.members[0].loadings

    def impute_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> Imputation:
        return self.combine_imputations(
            [member.impute_rows(thread_pool, rows) for member in self.members]
        )

    def combine_imputations(self, imputations: list[Imputation]) -> Imputation:
        members = list(zip(self.weights, imputations, strict=True))
        return _BlendImputation(imputations[0].low_rank, members)


def blend_row_candidates(candidates: list[RowCandidate]) -> RowCandidate:
    """Return the best combination of `candidates`, or the best of them if that is about as good."""
    candidates = sorted(candidates, key=lambda candidate: candidate.errors.rmse)
    all_errors = [candidate.errors for candidate in candidates]
    weights = compute_blend_weights(all_errors)
    errors = replace(
        all_errors[0],
        residuals=weights @ [element.residuals for element in all_errors],
        standard_errors=np.sqrt(
            weights @ np.square([element.standard_errors for element in all_errors])
        ),
    )
    if not errors.rmse < (1 - MIN_RELATIVE_GAIN) * all_errors[0].rmse:
        return candidates[0]

    def refit() -> tuple[RowImputer, Imputation]:
        fits = [candidates[index].refit() for index in np.flatnonzero(weights)]
        imputer = _BlendImputer(weights[weights > 0].tolist(), [fit[0] for fit in fits])
        return imputer, imputer.combine_imputations([fit[1] for fit in fits])

    name = format_blend_name([candidate.name for candidate in candidates], weights)
    return RowCandidate(name, errors, refit)
