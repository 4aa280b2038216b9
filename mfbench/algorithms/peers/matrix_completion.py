"""The adapter for the matrix-completion package."""

from types import ModuleType

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._dense import DenseCompletionPeer
from mfbench.kernels.low_rank import Matrix


class MatrixCompletion(DenseCompletionPeer):
    """matrix-completion: singular value thresholding of a dense array, by ARPACK (Duan 2020)."""

    package_name = "matrix-completion"
    module_name = "matrix_completion"

    threshold: float = Field(1.58, gt=0)
    """Singular value threshold, as in `svt`. The default equals the library's tau at rank 10."""
    tolerance: float = Field(1e-2, gt=0, lt=1)
    """The library's `epsilon`: the convergence tolerance on the relative residual."""

    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        tau = self.threshold * np.sqrt(dense.size * np.nanmean(dense**2))
        options = {"tau": tau, "epsilon": self.tolerance, "max_iterations": self.epochs}
        return np.asarray(library.svt_solve(np.nan_to_num(dense), ~np.isnan(dense), **options))
