"""The adapter for myFM."""

import io
from contextlib import redirect_stderr
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import scipy
from pydantic import Field

from mfbench.algorithms.base import FitContext, Skipped
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.peers._peer import Peer
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool

_BURN_IN_SWEEPS = 5
_MAX_ORDINAL_LEVELS = 21


@dataclass(frozen=True)
class MyFMModel(Model):
    library: ModuleType
    estimator: Any
    user_features: Any
    """A sparse matrix with one feature row per user."""
    item_features: Any
    """A sparse matrix with one feature row per item."""
    levels: FloatArray | None
    """The rating levels of the ordered probit model, or None for regression."""

    def build_design_matrices(self, pairs: Pairs) -> dict[str, Any]:
        """Return the keyword arguments that describe `pairs` to myFM."""
        relation_blocks = [
            self.library.RelationBlock(pairs.users, self.user_features),
            self.library.RelationBlock(pairs.items, self.item_features),
        ]
        return {"X": scipy.sparse.csr_matrix((len(pairs), 0)), "X_rel": relation_blocks}

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        design_matrices = self.build_design_matrices(pairs)
        if self.levels is None:
            return np.asarray(self.estimator.predict(**design_matrices))
        return np.asarray(self.estimator.predict_proba(**design_matrices) @ self.levels)


class MyFM(Peer):
    """myFM: a Bayesian factorization machine, on one thread (Ohtsuki 2020)."""

    package_name = "myfm"
    module_name = "myfm"
    search: ClassVar[SearchSpace] = {"init_scale": Around(3)}

    rank: int = Field(32, ge=1, le=4096)
    """myFM's `rank`."""
    epochs: int = Field(200, ge=1, le=10**4)
    """Number of Gibbs sweeps. The first five are burn-in."""
    implicit: bool = True
    """Add implicit-feedback features: each user's rated items and each item's raters."""
    ordinal: bool | None = None
    """Use the ordered probit model. By default it is used if there are 2 to 21 rating levels."""
    init_scale: float = Field(0.1, gt=0)
    """myFM's `init_stdev`."""

    def fit(self, train: Ratings, context: FitContext) -> MyFMModel:
        library = self._import_library(context)
        with context.pause_timer():
            if len(train.unique_values) < 2:
                raise Skipped("myFM cannot fit ratings that are all equal.")
            is_ordinal = self.ordinal
            if is_ordinal is None:
                is_ordinal = len(train.unique_values) <= _MAX_ORDINAL_LEVELS
            estimator_class = library.MyFMOrderedProbit if is_ordinal else library.MyFMRegressor
            seed = int(context.rng.integers(2**31))
            estimator = estimator_class(
                rank=self.rank, init_stdev=self.init_scale, random_seed=seed
            )
            interactions = scipy.sparse.csr_matrix(
                (np.ones(len(train)), (train.users, train.items))
            )
            user_groups = self._build_feature_groups(interactions)
            item_groups = self._build_feature_groups(interactions.T.tocsr())
            model = MyFMModel(
                library,
                estimator,
                user_features=scipy.sparse.hstack(user_groups, format="csr"),
                item_features=scipy.sparse.hstack(item_groups, format="csr"),
                levels=train.unique_values if is_ordinal else None,
            )
            design_matrices = model.build_design_matrices(train)
            targets = train.unique_values.searchsorted(train.values) if is_ordinal else train.values
        with redirect_stderr(io.StringIO()):  # myFM's progress bar cannot be disabled
            estimator.fit(
                **design_matrices,
                y=targets,
                n_iter=self.epochs,
                n_kept_samples=max(self.epochs - _BURN_IN_SWEEPS, 1),
                group_shapes=[group.shape[1] for group in user_groups + item_groups],
                callback=lambda *_: (False, None),
            )
        return model

    def _build_feature_groups(self, interactions: Any) -> list[Any]:
        """Return the one-hot ids of the rows and, if `implicit`, their normalized interactions."""
        feature_groups = [scipy.sparse.eye(interactions.shape[0])]
        if self.implicit:
            normalization = scipy.sparse.diags(interactions.getnnz(axis=1) ** -0.5)
            feature_groups.append(normalization @ interactions)
        return feature_groups
