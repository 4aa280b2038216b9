"""The adapter for Surprise's neighbourhood models, Slope One and NMF."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.peers._peer import Peer
from mfbench.algorithms.peers.surprise import build_trainset
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool


@dataclass(frozen=True)
class _SurpriseModel(Model):
    estimator: Any

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        query_pairs = zip(pairs.users.tolist(), pairs.items.tolist(), strict=True)
        return np.array([self.estimator.predict(user, item).est for user, item in query_pairs])


class SurpriseClassic(Peer):
    """Surprise's neighbourhood models, Slope One and NMF, with its default settings (Hug 2020)."""

    tasks = ("rating",)
    package_name = "scikit-surprise"
    module_name = "surprise"
    search = {}  # noqa: RUF012

    algorithm: Literal["KNNBasic", "KNNWithMeans", "KNNBaseline", "SlopeOne", "NMF"] = "KNNBaseline"
    """The name of Surprise's algorithm class."""
    similarity: Literal["msd", "cosine", "pearson_baseline"] = "msd"
    """The `name` in Surprise's `sim_options`."""
    user_based: bool = True
    """The `user_based` in Surprise's `sim_options`."""

    def fit(self, train: Ratings, context: FitContext) -> _SurpriseModel:
        library = self._import_library(context)
        options: dict[str, Any] = {}
        with context.pause_timer():
            trainset = build_trainset(library, train)
        if self.algorithm.startswith("KNN"):
            options["sim_options"] = {"name": self.similarity, "user_based": self.user_based}
            options["verbose"] = False
        if self.algorithm == "NMF":
            options["random_state"] = int(context.rng.integers(2**31))
        return _SurpriseModel(getattr(library, self.algorithm)(**options).fit(trainset))
