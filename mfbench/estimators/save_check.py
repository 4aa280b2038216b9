"""An early check that a plugin's model can be saved, so that no long fit is wasted."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm, FitContext, Progress
from mfbench.algorithms.registry import find_class_by_tag
from mfbench.data.ratings import Mask, Ratings
from mfbench.data.splits import Split
from mfbench.estimators.persistence import make_unsaveable_error
from mfbench.serialization.archive import (
    CorruptFileError,
    SerializationError,
    open_archive,
    save_archive,
)
from mfbench.tasks.base import Task
from mfbench.utils.errors import InputError
from mfbench.utils.files import open_temporary_directory

_SAMPLE_ENTITY_COUNT = 150  # users, and items
_MAX_SAMPLE_SIZE = 5000


class _FirstModelReported(Exception):
    """Ends the trial fit. Its argument is the model of the first epoch."""


def check_model_is_saveable(algorithm: Algorithm, task: type[Task], ratings: Ratings) -> None:
    """Fit `algorithm` to a sample of `ratings`. Raise InputError unless that model reloads."""
    model = _fit_sample(algorithm, task, ratings)
    with open_temporary_directory(Path(gettempdir())) as directory:
        path = directory / "model.npz"
        try:
            save_archive(path, {}, model, durable=False)
        except SerializationError as error:
            raise make_unsaveable_error(algorithm.get_name(), f"it holds a {error}") from None
        try:
            with open_archive(path) as archive:
                archive.load_value(find_class_by_tag)
        except (CorruptFileError, InputError):
            reason = (
                "it would not load, because a class in it is not at the top level of the plugin, "
                "or its constructor does not take all its fields"
            )
            raise make_unsaveable_error(algorithm.get_name(), reason) from None


def _fit_sample(algorithm: Algorithm, task: type[Task], ratings: Ratings) -> Any:
    """Return the first model of a fit to a small sample, or None if that fit fails."""

    def stop_at_first_model(progress: Progress) -> None:
        if progress.model is not None:
            raise _FirstModelReported(progress.model)

    sample_mask = _sample_dense_block(ratings)
    problem = task.from_split(ratings, Split(sample_mask, np.zeros_like(sample_mask)), None)
    traits = algorithm.get_training_task(task.get_traits())
    context = FitContext(np.random.default_rng(0), report=stop_at_first_model, task=traits)
    # The sample may be too small for the algorithm. Any other error recurs in the actual fit.
    with suppress(Exception), np.errstate(all="ignore"):
        try:
            algorithm, train = algorithm.prepare_fit(traits, problem.get_training_data(algorithm))
            return algorithm.fit(train, replace(context, query_pairs=problem.get_query_pairs()))
        except _FirstModelReported as signal:
            return signal.args[0]
    return None


def _sample_dense_block(ratings: Ratings) -> Mask:
    """Select evenly spaced ratings of the most active users on their most rated items."""
    top_users = np.argsort(-ratings.user_counts)[:_SAMPLE_ENTITY_COUNT]
    indices = np.flatnonzero(np.isin(ratings.users, top_users, kind="table"))
    items = ratings.items[indices]
    top_items = np.argsort(-np.bincount(items))[:_SAMPLE_ENTITY_COUNT]
    indices = indices[np.isin(items, top_items)]
    sample_mask = np.zeros(len(ratings), np.bool_)
    sample_mask[indices[:: 1 + len(indices) // _MAX_SAMPLE_SIZE]] = True
    return sample_mask
