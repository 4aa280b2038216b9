"""The baseline with a global mean, user biases and item biases."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel, TrainingMetadata
from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.side_features import AxisMetadata
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, Progress
from mfbench.algorithms.baselines._bias_als import run_bias_sweep
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import make_zero_factors, make_zero_mean_prior


class Bias(WinsorizeMixin):
    """The global mean plus a bias for each user and each item.

    Minimizes the squared error plus reg_user * b_u^2 + reg_item * b_i^2 by alternating least
    squares (Koren 2008).
    """

    search: ClassVar[SearchSpace] = {"reg_user": Around(10), "reg_item": Around(10)}

    reg_user: float = Field(4.0, ge=0)
    """L2 regularization of user biases, equivalent to this many ratings with zero residual."""
    reg_item: float = Field(4.0, ge=0)
    """L2 regularization of item biases, equivalent to this many ratings with zero residual."""
    epochs: int = Field(15, ge=1, le=10**6)
    """Number of passes over the training ratings."""

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        users = make_zero_factors(train.n_users, 0)
        items = make_zero_factors(train.n_items, 0)
        metadata = TrainingMetadata(
            user_prior=make_zero_mean_prior(users, 0, self.reg_user),
            penalty_exponent=0,
            axis_metadata=AxisMetadata.build_for_axes(train, False),
        )
        model = FactorModel(users, items, train.mean, training_metadata=metadata)
        matrix = ratings_to_csr(train, model.compute_targets(train.values))
        weights = (
            np.reciprocal(train.user_counts + float(self.reg_user)),
            np.reciprocal(train.item_counts + float(self.reg_item)),
        )
        for epoch in range(self.epochs):
            loss = run_bias_sweep(context.thread_pool, matrix, weights, users.biases, items.biases)
            context.report(Progress(epoch + 1, self.epochs, model, math.sqrt(loss / len(train))))
        return model
