"""Fitted row imputers, and the imputations that they produce."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfbench.algorithms._shared.completion import LowRankModel
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.factor_analysis._covariance import CovarianceEstimate
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._scaling import ColumnScaling
from mfbench.data.ratings import Mask, Pairs
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool


class Imputation(Model):
    """The estimates for a set of incomplete rows."""

    low_rank: LowRank

    @abstractmethod
    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        """Return the mean at a missing entry, and the low-rank component at an observed entry."""

    @abstractmethod
    def predict_variances(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        """Return the uncalibrated predictive variances at missing entries."""


class RowImputer(Protocol):
    """A model of the columns that can impute rows outside its training set."""

    @property
    def loadings(self) -> FactorLoadings: ...

    def impute_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> Imputation:
        """Impute each row independently from its observed entries."""


@dataclass
class FactorImputation(Imputation):
    """An imputation whose means and variances are stored in factored form."""

    low_rank: LowRank
    _variances: LowRank

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return LowRankModel(self.low_rank).predict(pairs, thread_pool)

    def predict_variances(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return LowRankModel(self._variances).predict(pairs, thread_pool)

    def get_factors(self) -> LowRank:
        return self.low_rank


@dataclass(frozen=True)
class FactorImputer:
    """Imputes rows with a factor model."""

    loadings: FactorLoadings

    def impute_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> FactorImputation:
        return self.impute_from_scores(self.loadings.estimate_scores(thread_pool, rows), rows)

    def impute_from_scores(self, scores: Matrix, rows: CSRMatrix) -> FactorImputation:
        """Impute `rows` from their precomputed factor `scores`."""
        variances = self.loadings.compute_variances(scores, np.diff(rows.indptr))
        return FactorImputation(self.loadings.reconstruct_matrix(scores), variances)


@dataclass
class DenseImputation(Imputation):
    """An imputation whose means and variances are stored as dense matrices."""

    low_rank: LowRank
    _values: Matrix
    _variances: Matrix

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self._values[pairs.users, pairs.items]

    def predict_variances(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self._variances[pairs.users, pairs.items]


@dataclass(frozen=True)
class CovarianceImputer:
    """Imputes rows by their conditional means under a full covariance."""

    covariance: CovarianceEstimate
    scaling: ColumnScaling

    @property
    def loadings(self) -> FactorLoadings:
        return self.covariance.to_loadings(self.scaling)

    def impute_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> DenseImputation:
        data = to_standardized_dense(rows, self.scaling)
        moments = self.covariance.compute_conditional_moments(thread_pool, data)
        return self.build_imputation(
            thread_pool, np.isnan(data), moments.imputed, moments.variances
        )

    def build_imputation(
        self, thread_pool: ThreadPool, is_missing: Mask, imputed: Matrix, variances: Matrix
    ) -> DenseImputation:
        """Convert the standardized `imputed` and `variances` to the original column scales."""
        centres, scales, _, is_constant = self.scaling
        loadings = self.loadings
        values = np.where(is_constant, centres, centres + scales * imputed)
        low_rank = loadings.reconstruct_matrix(loadings.estimate_dense_scores(thread_pool, values))
        values = np.where(is_missing, values, low_rank.left @ low_rank.right.T)
        return DenseImputation(low_rank, values, variances * np.square(scales * ~is_constant))


def to_dense(rows: CSRMatrix) -> Matrix:
    """Return `rows` as a dense matrix with NaN at missing entries."""
    entry_counts = np.diff(rows.indptr)
    dense = np.full((len(entry_counts), rows.n_columns), np.nan)
    dense[np.arange(len(entry_counts)).repeat(entry_counts), rows.columns] = rows.values
    return dense


def to_standardized_dense(rows: CSRMatrix, scaling: ColumnScaling) -> Matrix:
    """Return `to_dense(rows)` with standardized columns."""
    return np.asarray((to_dense(rows) - scaling.centres) / scaling.scales)
