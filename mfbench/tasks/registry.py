"""Discovery of tasks by subpackage, so that adding a task changes no other file."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

from mfbench.algorithms.registry import find_algorithm
from mfbench.data.ratings import Dataset
from mfbench.datasets.planted import PlantedConfig
from mfbench.datasets.source import RatingsSource
from mfbench.tasks.base import Task
from mfbench.tasks.provider import ProblemProvider
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError, format_suggestion

DEFAULT_TASK_NAME = "rating"


@cache
def list_task_names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/task.py"))


@cache
def find_task(name: str) -> type[Task]:
    """Return the Task subclass that `mfbench.tasks.<name>.task` defines."""
    module = import_module(f"{__package__}.{name}.task")
    classes = (value for value in vars(module).values() if isinstance(value, type))
    return next(
        cls for cls in classes if issubclass(cls, Task) and cls.__module__ == module.__name__
    )


def find_ratings_task(name: object) -> type[Task]:
    """Return the task `name`, or raise InputError unless it accepts a rating dataset."""
    if name in list_task_names() and find_task(name).accepts_ratings():
        return find_task(name)
    valid_names = [name for name in list_task_names() if find_task(name).accepts_ratings()]
    hint = format_suggestion(str(name), valid_names)
    raise InputError(f"a rating dataset does not support the task '{name}'. {hint}")


def find_planted_task(settings: PlantedConfig) -> type[Task]:
    """Return the task of the planted problems with these `settings`."""
    if settings.sampling == "gaussian":
        return find_task("sensing")
    return find_task("decomposition" if settings.outliers else "completion")


def infer_task(
    source: RatingsSource, dataset: Dataset, algorithm_names: Sequence[str] = ()
) -> type[Task]:
    """Return the ranking task for implicit feedback or a `threshold`, and else the rating task.

    A column of counts is fitted as ratings if the user named only rating algorithms.
    """
    requests_ratings = (
        dataset.is_implicit
        and dataset.has_value_column
        and algorithm_names
        and all(DEFAULT_TASK_NAME in find_algorithm(name).tasks for name in algorithm_names)
    )
    if source.threshold is not None:
        reason = "`threshold` is set"
    elif requests_ratings:
        log_info(f"{source.name}: The counts are fitted as ratings. To rank, set the task.")
        return find_task(DEFAULT_TASK_NAME)
    elif dataset.value_kind == "count":
        reason = "The values are counts"
    elif dataset.is_implicit:
        reason = "There is no rating column"
    else:
        return find_task(DEFAULT_TASK_NAME)
    log_info(f"{source.name}: {reason}, so the task is ranking.")
    return find_task("ranking")


def get_providers() -> dict[str, tuple[type[Task], type[ProblemProvider]]]:
    """Return the task and provider classes of each dataset type, by config key."""
    tasks = map(find_task, list_task_names())
    return {key: (task, provider) for task in tasks for key, provider in task.providers.items()}
