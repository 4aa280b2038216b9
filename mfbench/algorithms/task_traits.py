"""The properties of a task on which an algorithm's defaults and behaviour may depend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskTraits:
    """What an algorithm knows about its task. `Task.get_traits` returns it."""

    name: str = ""
    """The name that `Algorithm.tasks` lists."""
    predicts_ratings: bool = False
    """Whether the values are noisy ratings with user and item biases, and not a general matrix."""
    ranks_items: bool = False
    """Whether a model must score all items for a user."""
    substitute: "TaskTraits | None" = None
    """Another task whose models this task can also evaluate."""
