"""The adapter for scikit-learn's IterativeImputer."""

import warnings
from importlib import import_module
from types import ModuleType

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._dense import DenseCompletionPeer
from mfbench.kernels.low_rank import Matrix


class IterativeImputer(DenseCompletionPeer):
    """scikit-learn's IterativeImputer: round-robin Bayesian ridge regression of each column."""

    tasks = ("completion",)
    package_name = "scikit-learn"
    module_name = "sklearn.experimental.enable_iterative_imputer"

    epochs: int = Field(10, ge=1, le=10**6)
    """The library's `max_iter`."""

    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        imputer = import_module("sklearn.impute").IterativeImputer(max_iter=self.epochs)
        with warnings.catch_warnings(action="ignore"):  # ConvergenceWarning at `max_iter`
            return np.asarray(imputer.fit_transform(dense))
