"""Scores for items that have features and no ratings, from a model without cold start."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.capabilities import Ranker
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

_RIDGE_PENALTY = 1.0


class ScoreRegression(NamedTuple):
    """A ridge regression of one user's scores on the item features, with an intercept."""

    projection: FloatArray
    """Maps the scores of the trained items to the coefficients."""
    new_design: FloatArray
    """The centred features of each new item, followed by a 1."""

    @staticmethod
    def from_features(trained_features: FloatArray, new_features: FloatArray) -> "ScoreRegression":
        means = trained_features.mean(axis=0, dtype=np.float64)
        design = trained_features - means
        gram = design.T @ design + _RIDGE_PENALTY * np.eye(len(means))
        intercept_weights = np.full(len(design), 1 / len(design))
        projection = np.c_[np.linalg.solve(gram, design.T).T, intercept_weights]
        new_design = np.c_[new_features - means, np.ones(len(new_features))]
        return ScoreRegression(projection.astype(np.float32), new_design.astype(np.float32))


@dataclass(frozen=True)
class NewItemRanker(Ranker):
    """Appends to the scores of `ranker` those that `regression` predicts for the new items."""

    ranker: Ranker
    regression: ScoreRegression
    positives: CSRMatrix
    """Each user's positive interactions with trained items."""

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        trained_scores = self.ranker.scores(users, thread_pool)
        targets = np.array(trained_scores, np.float32, order="C")
        if self.ranker.is_collaborative:
            # A ranking model's scores of the user's own items are on another scale.
            indptr = self.positives.indptr
            for row, user in zip(targets, users, strict=True):
                own_items = self.positives.columns[indptr[user] : indptr[user + 1]]
                row[own_items] = row.min()
                row[own_items] = row.max()
        new_scores = targets @ self.regression.projection @ self.regression.new_design.T
        return np.hstack([trained_scores, new_scores])
