"""Mapping of any rating scale to the five-star scale that published hyperparameters assume."""

from dataclasses import dataclass, replace

import numpy as np

from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.serialization.tags import serializable


@serializable("Stars")
@dataclass(frozen=True)
class RatingScaler:
    """The affine map `rating = offset + scale * star_rating`."""

    offset: float
    scale: float

    @staticmethod
    def from_ratings(train: Ratings) -> "RatingScaler":
        """Map the range of `train` to [1, 5]. The range [0.5, 5] is left unchanged."""
        min_rating, max_rating = train.range
        if (min_rating, max_rating) in ((1, 5), (0.5, 5)):
            return RatingScaler(0.0, 1.0)
        scale = (max_rating - min_rating) / 4 or 1.0
        return RatingScaler(min_rating - scale, scale)

    def transform(self, train: Ratings) -> Ratings:
        """Return a copy of `train` on the five-star scale."""
        values = (train.values - np.float32(self.offset)) / np.float32(self.scale)
        return replace(train, values=values)

    def inverse_transform(self, star_ratings: FloatArray) -> FloatArray:
        """Return `star_ratings` on the original scale."""
        return self.offset + self.scale * star_ratings
