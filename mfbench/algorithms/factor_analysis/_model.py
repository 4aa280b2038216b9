"""The fitted model of `auto-complete`."""

from dataclasses import dataclass, replace

import numpy as np

from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.factor_analysis._constraints import ColumnConstraints
from mfbench.algorithms.factor_analysis._imputation import FactorImputation, Imputation, RowImputer
from mfbench.algorithms.factor_analysis._sampling import CovarianceSampler, Sampler
from mfbench.algorithms.factor_analysis._scaling import EXTREME_OUTLIER_THRESHOLD, ColumnScaling
from mfbench.data.ratings import Pairs
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.sparse import CSRMatrix, make_csr, select_entries
from mfbench.kernels.threads import ThreadPool


@dataclass(frozen=True)
class RowModel:
    """The part of a model that applies to new rows."""

    imputer: RowImputer
    calibration_factor: float
    sampler: Sampler


@dataclass(frozen=True)
class CompletionModel(Model):
    """An imputation of the missing entries of `rows`, and a model for other rows."""

    rows: CSRMatrix
    imputation: Imputation
    calibration_factor: float
    sampler: Sampler
    row_model: RowModel
    scaling: ColumnScaling
    constraints: ColumnConstraints

    def apply_to_rows(self, thread_pool: ThreadPool, rows: CSRMatrix) -> "CompletionModel":
        """Return the model with an imputation of `rows`, ignoring their extreme outliers."""
        centres = self.scaling.centres[rows.columns]
        scales = self.scaling.scales[rows.columns]
        inliers = select_entries(
            rows, np.abs(rows.values - centres) <= EXTREME_OUTLIER_THRESHOLD * scales
        )
        sampler = self.row_model.sampler
        if isinstance(sampler, CovarianceSampler):
            sampler = replace(sampler, is_training_data=False)
        return replace(
            self,
            rows=inliers,
            imputation=self.row_model.imputer.impute_rows(thread_pool, inliers),
            calibration_factor=self.row_model.calibration_factor,
            sampler=sampler,
        )

    def drop_training_rows(self) -> "CompletionModel":
        """Return the model with an empty imputation."""
        rows = make_csr(
            np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0), self.rows.n_columns
        )
        imputation = FactorImputation(LowRank.zeros(0, 0), LowRank.zeros(0, 0))
        return replace(self, rows=rows, imputation=imputation)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self.constraints.clip_means(pairs.items, self.imputation.predict(pairs, thread_pool))

    def predict_standard_errors(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self.calibration_factor * np.sqrt(
            self.imputation.predict_variances(pairs, thread_pool)
        )

    def draw_imputation(
        self, pairs: Pairs, rng: np.random.Generator, thread_pool: ThreadPool
    ) -> FloatArray:
        """Draw valid values of the missing entries `pairs`, jointly and with new parameters."""
        means = self.imputation.predict(pairs, thread_pool)
        stds = self.predict_standard_errors(pairs, thread_pool)
        draw = self.sampler.draw_entries(thread_pool, self.rows, pairs, means, stds, rng)
        constraints = self.constraints.fit_shifts(pairs.items, draw.means, self.scaling.scales)
        return constraints.draw_values(pairs, *draw, rng)

    def get_factors(self) -> LowRank | None:
        return self.imputation.get_factors()
