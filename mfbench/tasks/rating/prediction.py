"""Post-processing shared by all rating models: the fallback for unseen ids, and clipping."""

from collections.abc import Callable

import numpy as np

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.outlier_clipping import clip_outliers
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.capabilities import Model
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool
from mfbench.utils.errors import DivergenceError


def fit_fallback(train: Ratings, thread_pool: ThreadPool) -> FactorModel:
    """Fit the bias model that predicts pairs with an unseen user or item."""
    return Bias().fit(clip_outliers(train), FitContext(np.random.default_rng(0), thread_pool))


def predict_with_fallback(
    model: Model, get_fallback: Callable[[], FactorModel], pairs: Pairs, thread_pool: ThreadPool
) -> FloatArray:
    """Predict `pairs` with `model`, and those with an unseen id with the fallback model.

    The fallback prediction is the training mean plus the bias of the seen user or item, if any.
    `get_fallback` is called only if it is needed.
    """
    predictions = np.empty(len(pairs))
    seen_mask = pairs.get_seen_mask()
    seen_count = int(seen_mask.sum())
    if seen_count:
        model_output = np.asarray(model.predict(pairs.select_pairs(seen_mask), thread_pool))
        # NumPy would silently broadcast a plugin's output of the wrong shape.
        if model_output.shape != (seen_count,):
            raise ValueError(
                f"`predict` returned shape {model_output.shape} for {seen_count:,} pairs"
            )
        predictions[seen_mask] = model_output
    if seen_count < len(pairs):
        fallback = get_fallback()
        unseen_pairs = pairs.select_pairs(~seen_mask)
        # UNSEEN_INDEX is -1, which selects the appended zero.
        user_biases = np.append(fallback.users.biases, 0)[unseen_pairs.users]
        item_biases = np.append(fallback.items.biases, 0)[unseen_pairs.items]
        predictions[~seen_mask] = fallback.offset + user_biases + item_biases
    return predictions


def clip_predictions(predictions: FloatArray, scale: tuple[float, float]) -> FloatArray:
    """Clip `predictions` to `scale`, after checking for divergence, which clipping would hide."""
    low, high = scale
    if not np.abs(predictions).max(initial=0) <= 1000 * max(abs(low), abs(high), 1):
        raise DivergenceError("its predictions are not finite, or are far outside the rating scale")
    return predictions.clip(low, high)
