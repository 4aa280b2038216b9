"""The squared-error loss with an identity or a logistic link between score and rating."""

import math
from typing import Any

from mfbench.kernels.jit import inline_kernel

# The maximum second derivative in s of (y - sigmoid(s))^2 / 2, over all s and all y in [0, 1].
LOGISTIC_CURVATURE = 0.0771


@inline_kernel
def compute_error_terms(target: Any, score: Any, logistic: bool) -> tuple[Any, Any]:
    """Return the prediction error and the negative gradient of error^2 / 2 in `score`."""
    if logistic:
        prediction = 1 / (1 + math.exp(-score))
        error = target - prediction
        return type(score)(error), type(score)(error * prediction * (1 - prediction))
    return target - score, target - score
