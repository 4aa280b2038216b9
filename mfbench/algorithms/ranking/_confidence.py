"""Confidence weights of interactions, from their counts and event types."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import Algorithm, Skipped
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.serialization.tags import serializable
from mfbench.utils.errors import format_suggestion

_MAX_EVENT_WEIGHT = 20.0


@serializable("ConfidenceWeighting")
class ConfidenceWeighting(NamedTuple):
    """The weight `(1 + strength * log(1 + count / median_count)) / mean_weight` of a pair.

    The count is the sum of the pair's events, each multiplied by the weight of its type.
    """

    strength: float = 0.0
    median_count: float = 1.0
    mean_weight: float = 1.0
    event_weights: Mapping[str, float] | None = None

    def count_events(self, interactions: Ratings) -> FloatArray:
        """Return the count of each pair. An unknown event type has the weight 1."""
        if not self.event_weights or interactions.type_counts is None:
            return interactions.values
        type_weights = [self.event_weights.get(name, 1) for name in interactions.type_names]
        return interactions.type_counts @ np.array(type_weights, np.float32)

    def compute_weights(self, interactions: Ratings) -> FloatArray:
        """Return the weight of each pair, which is 1 if `strength` is 0."""
        if not self.strength:
            return np.ones(len(interactions), np.float32)
        log_counts = np.log1p(self.count_events(interactions).clip(0) / self.median_count)
        return np.asarray((1 + self.strength * log_counts) / self.mean_weight, np.float32)


UNIFORM_WEIGHTING = ConfidenceWeighting()


class ConfidenceMixin(Algorithm):
    """Adds the parameters `confidence` and `event_weights` to a ranking algorithm."""

    tasks: ClassVar[tuple[str, ...]] = ("ranking",)

    confidence: float = Field(0.0, ge=0)
    """Weights each pair by `1 + confidence * log(1 + count / median count)`, scaled to a mean of 1
    (Hu, Koren and Volinsky 2008). 0 gives all pairs the same weight."""
    event_weights: dict[str, Annotated[float, Field(gt=0)]] | None = None
    """With `confidence`, what one event of each type counts as; 1 for a type that is not listed.
    Automatic: the square root of how many times rarer the type is than the commonest, up to 20."""

    def _fit_confidence_weighting(self, train: Ratings) -> ConfidenceWeighting:
        if self.event_weights and not self.confidence:
            raise Skipped("`event_weights` has no effect with confidence=0. Set `confidence`.")
        if not self.confidence:
            return UNIFORM_WEIGHTING
        weighting = ConfidenceWeighting(self.confidence, event_weights=self._weigh_types(train))
        median_count = float(np.median(weighting.count_events(train).clip(0))) or 1.0
        weighting = weighting._replace(median_count=median_count)
        return weighting._replace(mean_weight=float(weighting.compute_weights(train).mean()))

    def _weigh_types(self, train: Ratings) -> dict[str, float] | None:
        for name in self.event_weights or ():
            if name not in train.type_names:
                hint = "The data has no column of event types."
                if train.type_names:
                    hint = format_suggestion(name, train.type_names)
                raise Skipped(f"`event_weights` has the unknown event type '{name}'. {hint}")
        if self.event_weights is not None or train.type_counts is None:
            return self.event_weights
        pair_counts = np.count_nonzero(train.type_counts, axis=0).clip(1)
        weights = np.sqrt(pair_counts.max() / pair_counts).clip(max=_MAX_EVENT_WEIGHT)
        return dict(zip(train.type_names, weights.tolist(), strict=True))
