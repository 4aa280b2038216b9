"""Baselines for ordered rows or columns (`interpolation`)."""

from typing import Literal

import numpy as np

from mfbench.algorithms.base import Algorithm, FitContext
from mfbench.algorithms.factor_analysis._dense_model import DenseModel, require_dense_size
from mfbench.algorithms.factor_analysis._missing_pattern import MissingPattern
from mfbench.algorithms.factor_analysis._series import carry_last_value, interpolate_linearly
from mfbench.data.observed_matrix import ObservedMatrix


class Interpolation(Algorithm):
    """Imputes each series from its own neighbouring entries: a baseline for ordered data."""

    tasks = ("completion",)
    takes_matrix = True

    method: Literal["linear", "last-value"] = "linear"
    """Interpolate linearly, or carry the last value forward. Both extend the outermost values."""
    along: Literal["rows", "columns"] | None = None
    """The ordered axis. With `rows`, each column is a series. Automatic: the axis along which the
    values are smooth, or else `rows`."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: ObservedMatrix, context: FitContext) -> DenseModel:
        require_dense_size(train)
        data = np.full(train.shape, np.nan)
        data[train.pairs.users, train.pairs.items] = train.values
        impute = interpolate_linearly if self.method == "linear" else carry_last_value
        if self.along:
            is_transposed = self.along == "columns"
        else:
            is_transposed = MissingPattern.from_dense(data).time_axis == 1
        return DenseModel(impute(data.T).T if is_transposed else impute(data))
