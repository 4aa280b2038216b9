"""The algorithm and model interfaces, and the context that the harness passes to `fit`."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from mfbench.algorithms.search import SearchSpace
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask, Pairs, Ratings
from mfbench.data.splits import RandomSplitter
from mfbench.kernels.threads import ThreadPool
from mfbench.utils.settings import Settings

Number = TypeVar("Number", int, float)
InputFlag = Literal["time", "features", "pairs"]
"""An optional input: rating timestamps, user and item features, or the test set's pairs."""

TaskMapper = Callable[[Callable[[Any, ThreadPool], Any], Iterable[Any]], Iterable[Any]]
"""Takes `function` and `tasks`, and yields `function(task, thread_pool)` for each task in order."""


class Skipped(Exception):
    """Raised by `fit` when the algorithm does not support the data. The message is the reason."""


@dataclass(frozen=True)
class Progress:
    """The state that an algorithm passes to `context.report` after each epoch.

    Attributes
    ----------
    epoch : int
        The number of completed epochs, starting at 1.
    epochs : int
        The maximum number of epochs.
    model : object or None
        The model that `fit` would return now, or None while a submodel is being fitted.
    train_rmse : float
        The training RMSE accumulated during the epoch, which approximates that of `model`.
    stage : str
        The name of the nested fit that the epochs belong to, or empty for the fit itself.
    """

    epoch: int
    epochs: int
    model: Any
    train_rmse: float
    stage: str = ""


class EpochIterator(Protocol):
    """The signature of `FitContext.epochs`."""

    def __call__(self, count: int, *state: Any) -> Iterable[int]:
        """Iterate over `range(count)`, with periodic checkpoints from which a later run resumes.

        `state` is everything that the loop mutates, except `rng`: arrays, and lists, dicts and
        objects that hold arrays and numbers. If an object has `state_fields`, only those
        attributes are saved.
        """


@dataclass(frozen=True)
class FitContext:
    """The resources and callbacks that `fit` receives in addition to its training data."""

    rng: np.random.Generator
    thread_pool: ThreadPool = field(default_factory=ThreadPool)
    report: Callable[[Progress], None] = lambda _: None
    pause_timer: Callable[[], AbstractContextManager[object]] = nullcontext
    """Excludes a block from the fit time, such as data conversion for another library."""
    sample_validation_mask: Callable[[Ratings, np.random.Generator], Mask] = (
        RandomSplitter().make_validation_mask
    )
    """Samples a validation set from the training ratings with the experiment's split method."""
    record_finding: Callable[[str, Any], None] = lambda name, value: None
    """Stores a named value, such as a rank, in the record. A callable is evaluated after `fit`."""
    warn: Callable[[str], None] = lambda message: None
    """Attaches a warning to the result, which every report of it shows."""
    map_tasks: TaskMapper | None = None
    """Runs independent tasks on other workers. None if there are no workers."""
    query_pairs: Pairs | None = None
    """The test pairs without their ratings. None unless the algorithm's `flags` include `pairs`."""
    epochs: EpochIterator = lambda count, *state: range(count)
    task: TaskTraits = field(default_factory=TaskTraits)

    def make_nested_context(self) -> "FitContext":
        """Return a context for a nested fit whose findings and warnings are discarded."""
        return FitContext(
            self.rng, self.thread_pool, self.report, epochs=self.epochs, task=self.task
        )

    def record_block_times(self, serial_seconds: float, block_seconds: list[float]) -> None:
        """Record the total and the critical-path time of a divide-and-conquer fit.

        `serial_seconds` is the time spent dividing and combining, and `block_seconds` has the fit
        time of each block.
        """
        self.record_finding("total_work_seconds", serial_seconds + sum(block_seconds))
        self.record_finding(
            "slowest_block_plus_combine_seconds", serial_seconds + max(block_seconds)
        )


class PluginOrigin(NamedTuple):
    """The registered name of a plugin algorithm, and an identifier derived from its source."""

    name: str
    implementation_id: str


class Algorithm(Settings):
    """The base class of algorithms. A subclass declares parameters as fields and implements `fit`.

    A parameter's docstring is its help text. A default of None marks a value that `resolve`
    computes from the training data. The manual's page on plugins has a complete example.
    """

    tasks: ClassVar[tuple[str, ...]] = ("rating", "completion", "decomposition")
    """The names of the supported tasks."""
    revision: ClassVar[int] = 1
    """Increment it when the same parameters give different results, to invalidate old records."""
    takes_matrix: ClassVar[bool] = False
    """Whether `fit` receives an `ObservedMatrix` instead of `Ratings`."""
    search: ClassVar[SearchSpace] = {}
    """The parameters that `tune` searches, except those that the config sets."""
    reconstruction_label: ClassVar[str] = ""
    """The label that every table must show for a method implemented without its paper."""
    uses_workers: ClassVar[bool] = False
    """Whether it submits subproblems to the workers, and therefore does not run on a worker."""
    plugin_origin: ClassVar[PluginOrigin | None] = None
    """Set when a plugin is registered. None for built-in algorithms."""
    deferred_imports: ClassVar[tuple[str, ...]] = ()
    """Modules imported on instantiation, so that they slow neither listing nor the timed fit."""

    def model_post_init(self, _: Any, /) -> None:
        for module_name in self.deferred_imports:
            import_module(module_name)

    @classmethod
    def get_name(cls) -> str:
        """Return the name that selects this algorithm in a config."""
        if cls.plugin_origin:
            return cls.plugin_origin.name
        return cls.__module__.rpartition(".")[2].replace("_", "-")

    def get_implementation_id(self) -> str:
        """Return an identifier that changes whenever the algorithm's results do.

        Raises `Skipped` if a required library is not installed.
        """
        return self.plugin_origin.implementation_id if self.plugin_origin else str(self.revision)

    def get_nested_algorithms(self) -> list["Algorithm"]:
        """Return the algorithms that are parameters of this one."""
        return []

    def get_revisions(self) -> dict[str, str]:
        """Return the implementation ids of this algorithm and of its nested ones, by name."""
        nested_revisions: dict[str, str] = {}
        for algorithm in self.get_nested_algorithms():
            nested_revisions |= algorithm.get_revisions()
        return {self.get_name(): self.get_implementation_id()} | nested_revisions

    def has_plugin(self) -> bool:
        """Return whether this algorithm or a nested one is a plugin."""
        return bool(self.plugin_origin) or any(
            algorithm.has_plugin() for algorithm in self.get_nested_algorithms()
        )

    def get_training_task(self, task: TaskTraits) -> TaskTraits:
        """Return the task to fit for when the model is evaluated on `task`.

        For example, the ranking task evaluates a rating model by sorting its predicted ratings.
        """
        return task if task.name in self.tasks else task.substitute or task

    def supports_task(self, task: TaskTraits) -> bool:
        """Return whether this algorithm and all its nested ones can be evaluated on `task`."""
        return self.get_training_task(task).name in self.tasks and all(
            algorithm.supports_task(task) for algorithm in self.get_nested_algorithms()
        )

    def supports_early_stopping(self) -> bool:
        """Return whether `fit` reports a usable model after each epoch."""
        return True

    def flags(self) -> set[InputFlag]:
        """Return the optional inputs that `fit` uses. Reports show them; others are withheld."""
        return set()

    def get_departures(self) -> dict[str, Any]:
        """Return the resolved parameters by which the algorithm departs from its paper."""
        return {}

    def uses_validation_split(self) -> bool:
        """Return whether `fit` calls `context.sample_validation_mask`."""
        return False

    def get_search_space(self) -> SearchSpace:
        """Return the entries of `search` whose parameters were not set explicitly."""
        return {
            name: search_range
            for name, search_range in self.search.items()
            if name not in self.model_fields_set
        }

    def resolve_search_center(self) -> Self:
        """Return a copy with a value for each searched parameter that `resolve` leaves as None."""
        return self

    def prepare_fit(self, task: TaskTraits, train: Any) -> tuple[Self, Any]:
        """Return the resolved algorithm, and `train` converted to the type that `fit` takes."""
        if self.takes_matrix and isinstance(train, Ratings):
            train = ObservedMatrix.from_ratings(train)
        elif not self.takes_matrix and isinstance(train, ObservedMatrix):
            train = train.as_ratings()
        return self.resolve_for_task(task).resolve(train), train

    def resolve_for_task(self, task: TaskTraits) -> Self:
        """Return a copy with the automatic parameters that depend on `task` set."""
        return self

    def resolve(self, train: Any) -> Self:
        """Return a copy with the automatic parameters that depend on the training data set."""
        return self

    @abstractmethod
    def fit(self, train: Any, context: FitContext, /) -> Any:
        """Fit a model to the training data.

        Parameters
        ----------
        train : Ratings or the task's input type
            The training data. Every user and item, or row and column, has at least one entry.
        context : FitContext
            The random generator, the thread pool and the progress callback.

        Returns
        -------
        object
            The model that the task evaluates.
        """

    def _fill_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each named parameter that is None has the given value."""
        updates = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=updates)


def require_resolved(value: Number | None) -> Number:
    """Return the automatic parameter `value`, or raise ValueError if it is still None."""
    if value is None:
        raise ValueError("an automatic parameter is None. Call `resolve` before `fit`")
    return value


def format_convergence_warning(epochs: int) -> str:
    """Return the warning for a solver that reached its limit of `epochs` iterations."""
    return f"the solver did not converge within epochs={epochs}. Increase `epochs`."
