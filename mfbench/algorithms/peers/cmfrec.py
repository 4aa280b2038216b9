"""The adapter for cmfrec."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from mfbench.algorithms._shared.factor_model import FactorModel, as_factors
from mfbench.algorithms._shared.side_features import SideFeaturesMixin
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.peers._peer import Peer
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import Factors, FloatArray
from mfbench.kernels.threads import ThreadPool


@dataclass(frozen=True)
class _CollectiveModel(Model):
    factor_model: FactorModel
    estimator: Any

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self.factor_model.predict(pairs, thread_pool)

    def extended(self, users: EntityTable, items: EntityTable) -> FactorModel:
        """Return a model with cmfrec's cold-start factors, and zero biases, for the new ids."""
        self.estimator.force_precompute_for_predictions()
        model = self.factor_model
        user_factors = self._extend_factors(model.users, users, self.estimator.factors_cold)
        item_factors = self._extend_factors(model.items, items, self.estimator.item_factors_cold)
        return FactorModel(user_factors, item_factors, model.offset)

    def _extend_factors(
        self, factors: Factors, new_entities: EntityTable, infer_vector: Callable[[Any], Any]
    ) -> Factors:
        rank = self.estimator.k
        new_vectors = np.zeros((len(new_entities.ids), rank))
        if new_entities.features is not None:
            for row, features in enumerate(new_entities.features):
                new_vectors[row] = infer_vector(features)
        vectors = np.r_[factors.vectors[:, :rank], new_vectors]
        return as_factors(vectors, np.append(factors.biases, np.zeros(len(new_vectors))))


class Cmfrec(SideFeaturesMixin, Peer):
    """cmfrec: biased matrix factorization by ALS, in float32 (Cortes 2018)."""

    package_name = "cmfrec"
    module_name = "cmfrec"

    rank: int = Field(32, ge=1, le=4096)
    """cmfrec's `k`."""
    epochs: int = Field(15, ge=1, le=10**6)
    """cmfrec's `niter`."""
    reg: float = Field(0.07, ge=0)
    """L2 regularization per rating."""
    solver: Literal["cg", "cholesky"] = "cg"
    """`cg` takes three conjugate-gradient steps per row; `cholesky` solves each row exactly."""
    plain: bool = False
    """Fixed-rank completion: no biases or centering, and regularization once per vector."""
    feature_weight: float = Field(1.0, gt=0)
    """cmfrec's `w_user` and `w_item`."""

    def fit(self, train: Ratings, context: FitContext) -> FactorModel | _CollectiveModel:
        side_features = {}
        if self.features:
            side_features = {"U": train.user_features, "I": train.item_features}
        library = self._import_library(context)
        with context.pause_timer():
            from scipy.sparse import coo_matrix

            matrix = coo_matrix((train.values, (train.users, train.items)))
            blas_limit = threadpool_limits(1, "blas")  # cmfrec's threads call BLAS
        with blas_limit:
            estimator = library.CMF(
                k=self.rank,
                niter=self.epochs,
                lambda_=self.reg,
                scale_lam=not self.plain,
                user_bias=not self.plain,
                item_bias=not self.plain,
                center=not self.plain,
                use_cg=self.solver == "cg",
                finalize_chol=False,
                use_float=True,
                precompute_for_predictions=False,
                nthreads=context.thread_pool.size,
                random_state=int(context.rng.integers(2**31)),
                w_user=self.feature_weight,
                w_item=self.feature_weight,
                verbose=False,
            ).fit(matrix, **side_features)
        with context.pause_timer():
            users = as_factors(estimator.A_, 0.0 if self.plain else estimator.user_bias_)
            items = as_factors(estimator.B_, 0.0 if self.plain else estimator.item_bias_)
            model = FactorModel(users, items, float(estimator.glob_mean_))
            return _CollectiveModel(model, estimator) if self.features else model
