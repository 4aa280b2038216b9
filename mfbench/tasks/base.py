"""The abstract base class of tasks, and helpers that several tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.cold_start import COLD_START_GROUPS
from mfbench.data.ratings import Dataset, Mask, Pairs, Ratings
from mfbench.data.scored_pairs import ScoredPairs
from mfbench.data.splits import RandomSplitter, Split, Splitter
from mfbench.datasets.planted import PlantedMatrix
from mfbench.datasets.source import RatingsSource
from mfbench.kernels.threads import ThreadPool
from mfbench.result_types import ReportLayout
from mfbench.tasks.evaluation import Evaluation, ProblemSizes
from mfbench.tasks.provider import ProblemProvider
from mfbench.utils.errors import InputError

Metrics = dict[str, float]
Candidate = tuple[str, dict[str, Any]]
"""An algorithm's name and parameters."""

COUNT_BIN_EDGES = [0, 1, 10, 30, 100, 300, 1000]  # lower edges, in training ratings
USER_GROUP_COUNT = 32  # user groups over which two methods are compared in a paired test


class ScoringOptions(NamedTuple):
    """The values of the config keys `metric` and `cutoffs`."""

    metric: str
    cutoffs: list[int]


class Task(ABC):
    """A learning task, named after its subpackage.

    The class makes every decision that depends on the task. An instance is one problem: the
    training data, and the held-out data that scores a model.
    """

    revision: ClassVar[int] = 1
    """Increment it whenever the same data, split and model produce different scores."""
    objective: str = "rmse"
    """The metric by which methods are compared, tuned and stopped early."""
    greater_is_better: ClassVar[bool] = False
    report_layout: ClassVar[ReportLayout] = "problems"
    providers: ClassVar[dict[str, type[ProblemProvider]]] = {}
    """The dataset types that provide problems of this task, by config key."""
    comparison_config: ClassVar[str] = ""
    """The bundled config that `run` applies to a rating file. Empty if there is none."""
    may_have_ground_truth: ClassVar[bool] = False
    """Whether `has_ground_truth` is true for some problems."""
    uses_scoring_options: ClassVar[bool] = False
    """Whether the `ScoringOptions` of a config apply."""
    prediction_tables: ClassVar[tuple[str, ...]] = ()
    """The keys of `Predictions.build_tables`. Empty if the task saves no predictions."""
    metric_arguments: ClassVar[tuple[str, ...]] = ()
    """The keys of `Predictions.get_metric_arguments`. Empty if plugin metrics are unsupported."""

    train: Any

    @classmethod
    def get_name(cls) -> str:
        return cls.__module__.split(".")[2]

    @classmethod
    def get_traits(cls) -> TaskTraits:
        """Return the properties of this task that algorithms may depend on."""
        return TaskTraits(cls.get_name())

    @classmethod
    def accepts_ratings(cls) -> bool:
        """Return whether a rating dataset can provide problems of this task."""
        return "from_split" in vars(cls)

    @classmethod
    def supports_validation(cls) -> bool:
        """Return whether problems have a validation set, for tuning and early stopping."""
        return cls.create_validation_problem is not Task.create_validation_problem

    @classmethod
    def get_objective(cls, options: ScoringOptions) -> str:
        """Return the `objective` of the problems of a config with these `options`."""
        return options.metric if cls.uses_scoring_options else cls.objective

    @classmethod
    def prepare_dataset(cls, source: RatingsSource, dataset: Dataset) -> Dataset:
        """Check that `dataset`, as `source` read it, suits this task, and apply its filters."""
        if not dataset.has_value_column:
            raise InputError(
                f"{source.name}: No column is a rating: it was read as "
                f"{dataset.format_description}. Add a column of ratings, or use a ranking model "
                "with `task: ranking`."
            )
        if source.threshold is not None:
            raise InputError(
                f"{source.name}: `threshold` is for `task: ranking`; got `task: {cls.get_name()}`. "
                "Change the task, or remove `threshold`."
            )
        return source.apply_filters(dataset)

    @classmethod
    def get_default_split(cls, dataset: Dataset) -> dict[str, Any] | None:
        """Return the `split` that replaces the one of `comparison_config` for `dataset`, if any."""
        return None

    @classmethod
    def validate_split(cls, split: Split, options: ScoringOptions) -> None:
        """Raise InputError if `split` cannot be scored with `options`."""
        if split.history is not None:
            raise InputError(
                f"held-out users are for `task: ranking`; got `task: {cls.get_name()}`. "
                "Change the task, or use the `cold-start` split with `reveal`."
            )

    @classmethod
    def from_split(cls, ratings: Ratings, split: Split, scale: tuple[float, float] | None) -> Self:
        """Create a problem from ratings. Overriding this allows the task for rating datasets."""
        raise NotImplementedError

    @classmethod
    def from_planted(cls, planted: PlantedMatrix) -> Self:
        """Create a problem from a planted matrix."""
        raise NotImplementedError

    @property
    def has_ground_truth(self) -> bool:
        """Whether models are scored against a ground truth, which a learning curve may track."""
        return False

    def with_scoring_options(self, options: ScoringOptions) -> Self:
        """Return the problem scored with `options`. Required if `uses_scoring_options` is set."""
        return self

    def get_training_data(self, algorithm: Algorithm) -> Any:
        """Return the training data that `algorithm` may access."""
        return self.train

    def get_query_pairs(self) -> Pairs | None:
        """Return the user-item pairs that the model will predict, if the task has any."""
        return None

    def list_candidates(self) -> list[Candidate]:
        """Return the algorithms among which `fit` selects. The first is the default."""
        return []

    def make_validation_splitter(self) -> Splitter:
        """Return the splitter with which `fit` selects and tunes an algorithm."""
        return RandomSplitter()

    def create_validation_problem(self, splitter: Splitter, rng: np.random.Generator) -> Self:
        """Create a problem from the training data only. Overriding this allows tuning."""
        raise NotImplementedError

    @abstractmethod
    def get_sizes(self) -> ProblemSizes:
        """Return the sizes of the training and test sets."""

    @abstractmethod
    def compute_metrics(self, model: Any, thread_pool: ThreadPool, /) -> Metrics:
        """Compute all metrics of `model`, by name."""

    def compute_epoch_metrics(self, model: Any, thread_pool: ThreadPool, /) -> Metrics:
        """Compute the metrics that are cheap enough for every epoch, including the `objective`."""
        return self.compute_metrics(model, thread_pool)

    def evaluate_model(self, model: Any, thread_pool: ThreadPool, /) -> Evaluation:
        """Return the metrics of `model`, with the breakdowns and predictions that the task has."""
        return Evaluation(self.compute_metrics(model, thread_pool))

    def evaluate_output(self, output: ScoredPairs) -> Evaluation:
        """Score another tool's `output`. Raise InputError if it does not match this problem."""
        raise InputError(
            f"`evaluate` does not support the {self.get_name()} task. Use --task rating or ranking."
        )


def restrict_training_data(train: Ratings, algorithm: Algorithm) -> Ratings:
    """Return `train` without the timestamps and features that `algorithm` does not use."""
    uses_times = "time" in algorithm.flags() or algorithm.uses_validation_split()
    entity_tables = train.entity_tables
    if entity_tables and "features" not in algorithm.flags():
        entity_tables = entity_tables[0].drop_features(), entity_tables[1].drop_features()
    # `replace` also drops cached counts, so that every fit's time includes computing them.
    train = replace(train, times=train.times if uses_times else None, entity_tables=entity_tables)
    # A plugin that mutates its input must not affect the other methods.
    return deepcopy(train) if algorithm.plugin_origin else train


def iter_cold_start_masks(group_indices: NDArray[np.int8] | None) -> Iterator[tuple[str, Mask]]:
    """Yield the name and test-pair mask of each non-empty cold-start group."""
    if group_indices is None:
        return
    for group_index, name in enumerate(COLD_START_GROUPS):
        mask = np.asarray(group_indices == group_index)
        if mask.any():
            yield name, mask


def compute_f1_score(predicted_mask: np.ndarray, true_mask: np.ndarray) -> float:
    """Compute the F1 score of two boolean arrays. It is 1 if both are all False."""
    positive_count = predicted_mask.sum() + true_mask.sum()
    if not positive_count:
        return 1.0
    return float(2 * (predicted_mask & true_mask).sum() / positive_count)
