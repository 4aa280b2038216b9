"""Winsorization and learning-rate scaling for heavy-tailed ratings, such as play counts."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.ratings import Ratings

_CLIP_Z_SCORE = 6  # Star ratings have z-scores of up to about 4.
_MAX_CLIPPED_FRACTION = 0.005
_MAX_STABLE_Z_SCORE = 10  # Above it, one SGD update at the default learning rate can overshoot.


class WinsorizeMixin(Algorithm):
    """Clips extreme training ratings before `fit`."""

    cap_outliers: bool | None = None
    """Clip training ratings to six standard deviations from the mean, so that one extreme value,
    such as a play count, cannot dominate the loss. Automatic: true in the rating task if any
    rating is outside that range, which star ratings never are."""

    def prepare_fit(self, task: TaskTraits, train: Any) -> tuple[Self, Any]:
        should_clip = task.predicts_ratings if self.cap_outliers is None else self.cap_outliers
        clipped = clip_outliers(train) if should_clip and isinstance(train, Ratings) else train
        self = self._fill_defaults(cap_outliers=clipped is not train)
        return super().prepare_fit(task, clipped)


def clip_outliers(train: Ratings) -> Ratings:
    """Return `train` clipped to z-scores of `_CLIP_Z_SCORE`, or `train` itself if none exceeds it.

    The mean and standard deviation are those of the clipped ratings (Huber's proposal 2). At most
    `_MAX_CLIPPED_FRACTION` of the ratings is clipped in each tail. Binary ratings are never
    clipped, however imbalanced they are.
    """
    if compute_max_z_score(train) <= _CLIP_Z_SCORE or len(train.unique_values) <= 2:
        return train
    lower_quantile, upper_quantile = np.quantile(
        train.values, [_MAX_CLIPPED_FRACTION, 1 - _MAX_CLIPPED_FRACTION], method="nearest"
    )
    clipped = train
    for _ in range(20):
        previous_std = clipped.spread
        lower_limit = min(clipped.mean - _CLIP_Z_SCORE * previous_std, lower_quantile)
        upper_limit = max(clipped.mean + _CLIP_Z_SCORE * previous_std, upper_quantile)
        values = train.values.clip(lower_limit, upper_limit)
        clipped = replace(train, values=values.astype(np.float32))
        if clipped.spread > 0.99 * previous_std:
            break
    return clipped


def compute_max_z_score(train: Ratings) -> float:
    """Return the largest distance of a rating from the mean, in standard deviations."""
    return max(abs(extreme - train.mean) for extreme in train.range) / train.spread


def compute_learning_rate_scale(train: Ratings) -> float:
    """Return the factor in (0, 1] that multiplies the default SGD learning rate.

    It is below 1 when the largest z-score exceeds `_MAX_STABLE_Z_SCORE`.
    """
    return min(1, _MAX_STABLE_Z_SCORE / (compute_max_z_score(train) or 1))
