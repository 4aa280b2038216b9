"""The adapter for fancyimpute."""

from types import ModuleType
from unittest.mock import patch

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._dense import DenseCompletionPeer
from mfbench.kernels.low_rank import Matrix


class FancyImpute(DenseCompletionPeer):
    """fancyimpute: SoftImpute on a dense array (Rubinsteyn and Feldman 2016).

    It preserves the observed entries, so its training error is zero.
    """

    package_name = "fancyimpute"
    module_name = "fancyimpute"

    penalty: float = Field(20.0, gt=0)
    """The library's `shrinkage_value`."""
    max_rank: int = Field(50, ge=1, le=4096)
    """Maximum number of singular values to retain."""
    tolerance: float = Field(1e-3, gt=0, lt=1)
    """The library's `convergence_threshold`."""

    def _impute_missing(self, library: ModuleType, dense: Matrix) -> Matrix:
        solver = library.SoftImpute(
            shrinkage_value=self.penalty,
            max_rank=self.max_rank,
            max_iters=self.epochs,
            convergence_threshold=self.tolerance,
            verbose=False,
        )
        # fancyimpute calls `check_array` with an argument that scikit-learn has removed.
        replacements = {"check_array": lambda array, **_: array}
        with (
            patch.dict(vars(library.solver), replacements),
            patch.dict(vars(library.soft_impute), replacements),
        ):
            return np.asarray(solver.fit_transform(dense))
