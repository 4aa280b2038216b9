# ruff: noqa: RUF012
from dataclasses import dataclass

import numpy as np

import mfbench


@dataclass(frozen=True)
class Means:
    of_item: np.ndarray

    def predict(self, pairs, team):
        return self.of_item[pairs.items]


class ItemMean(mfbench.Algorithm):
    """Each item's mean rating, pulled towards the mean of all ratings."""

    search = {"damping": mfbench.Around(10)}  # tuning tries from a tenth to ten times the default

    damping: float = 5.0
    """Counts as this many average ratings."""

    def fit(self, train, context):
        sums = np.bincount(train.items, train.values)
        return Means((sums + self.damping * train.mean) / (train.item_counts + self.damping))
