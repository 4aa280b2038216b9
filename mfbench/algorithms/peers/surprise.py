"""The adapter for Surprise's SVD and SVD++."""

from collections import defaultdict
from functools import partial
from typing import Any

from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel, as_factors
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._peer import Peer
from mfbench.data.ratings import Ratings


class Surprise(Peer):
    """Surprise's SVD or SVD++: biased matrix factorization by SGD, on one thread (Hug 2020)."""

    package_name = "scikit-surprise"
    module_name = "surprise"

    rank: int = Field(32, ge=1, le=4096)
    """Surprise's `n_factors`."""
    epochs: int = Field(22, ge=1, le=10**6)
    """Surprise's `n_epochs`."""
    learning_rate: float = Field(0.01, gt=0)
    """Surprise's `lr_all`."""
    reg: float = Field(0.04, ge=0)
    """Surprise's `reg_all`, per rating."""
    init_scale: float = Field(0.02, gt=0)
    """Surprise's `init_std_dev`."""

    implicit: bool = False
    """Use Surprise's `SVDpp`."""

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        library = self._import_library(context)
        with context.pause_timer():
            trainset = build_trainset(library, train)
        make_estimator = (
            partial(library.SVDpp, cache_ratings=True) if self.implicit else library.SVD
        )
        model = make_estimator(
            n_factors=self.rank,
            n_epochs=self.epochs,
            lr_all=self.learning_rate,
            reg_all=self.reg,
            init_std_dev=self.init_scale,
            random_state=int(context.rng.integers(2**31)),
        ).fit(trainset)
        with context.pause_timer():
            users = as_factors(model.pu, model.bu)
            items = as_factors(model.qi, model.bi)
            if self.implicit:
                for user, user_ratings in trainset.ur.items():
                    rated_items = [item for item, _ in user_ratings]
                    implicit_vector = model.yj[rated_items].sum(0) / len(rated_items) ** 0.5
                    users.vectors[user, : self.rank] += implicit_vector
            return FactorModel(users, items, float(trainset.global_mean))


def build_trainset(library: Any, train: Ratings) -> Any:
    """Return `train` as a Surprise `Trainset` whose raw ids equal its inner ids."""
    ratings_by_user = defaultdict(list)
    ratings_by_item = defaultdict(list)
    columns = (train.users.tolist(), train.items.tolist(), train.values.tolist())
    for user, item, rating in zip(*columns, strict=True):
        ratings_by_user[user].append((item, rating))
        ratings_by_item[item].append((user, rating))
    return library.Trainset(
        ur=ratings_by_user,
        ir=ratings_by_item,
        n_users=train.n_users,
        n_items=train.n_items,
        n_ratings=len(train),
        rating_scale=train.range,
        raw2inner_id_users={index: index for index in range(train.n_users)},
        raw2inner_id_items={index: index for index in range(train.n_items)},
    )
