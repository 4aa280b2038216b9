"""MissForest, as scikit-learn's IterativeImputer with a forest for each column."""

import warnings
from importlib import import_module
from types import ModuleType
from typing import Literal

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._dense import DenseCompletionPeer
from mfbench.kernels.low_rank import Matrix


class MissForest(DenseCompletionPeer):
    """MissForest (Stekhoven and Bühlmann 2012), as scikit-learn's IterativeImputer with forests.

    Unlike the R package, it treats every column as numeric and runs a fixed number of rounds.
    """

    tasks = ("completion",)
    package_name = "scikit-learn"
    module_name = "sklearn.experimental.enable_iterative_imputer"

    forest: Literal["random", "extra-trees"] = "random"
    """`random` tries the square root of the column count at each split, as MissForest does.
    `extra-trees` is scikit-learn's ExtraTreesRegressor, which tries every column."""
    trees: int = Field(100, ge=1, le=10**4)
    """The library's `n_estimators`."""
    epochs: int = Field(5, ge=1, le=10**6)
    """The library's `max_iter`."""

    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        ensemble = import_module("sklearn.ensemble")
        if self.forest == "random":
            forest = ensemble.RandomForestRegressor(self.trees, max_features="sqrt", random_state=0)
        else:
            forest = ensemble.ExtraTreesRegressor(self.trees, random_state=0)
        imputer = import_module("sklearn.impute").IterativeImputer(
            forest, max_iter=self.epochs, skip_complete=True
        )
        with warnings.catch_warnings(action="ignore"):  # ConvergenceWarning at `max_iter`
            return np.asarray(imputer.fit_transform(dense))
