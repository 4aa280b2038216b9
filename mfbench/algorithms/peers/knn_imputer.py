"""The adapter for scikit-learn's KNNImputer."""

from types import ModuleType

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._dense import DenseCompletionPeer
from mfbench.kernels.low_rank import Matrix


class KNNImputer(DenseCompletionPeer):
    """scikit-learn's KNNImputer: the mean of the nearest rows in which the entry is observed."""

    tasks = ("completion",)
    package_name = "scikit-learn"
    module_name = "sklearn.impute"

    neighbours: int = Field(5, ge=1, le=10**4)
    """The library's `n_neighbors`."""

    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        return np.asarray(library.KNNImputer(n_neighbors=self.neighbours).fit_transform(dense))
