"""The results of evaluating a model on a problem."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from mfbench.result_types import GroupedErrors, IntervalCoverage

Columns = dict[str, NDArray[Any]]
"""A table. The columns `user` and `item` hold indices into the dataset's lists of ids."""


class ProblemSizes(NamedTuple):
    """The numbers of training and test ratings, entries, samples or points."""

    n_train: int
    n_test: int
    n_unseen: int = 0
    """Number of test pairs whose user or item has no training data."""


class Predictions(Protocol):
    """A model's output on the test set. Its methods are called only if a config needs them."""

    def build_tables(self) -> dict[str, Columns]:
        """Return the tables that `predictions: true` saves, by directory name."""

    def get_metric_arguments(self) -> dict[str, Any]:
        """Return the values that a plugin metric may take, by parameter name."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of one model. `Record` describes the fields of the same names."""

    metrics: dict[str, float]
    diagnostics: dict[str, float] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    by_activity: GroupedErrors | None = None
    by_popularity: GroupedErrors | None = None
    by_user_group: GroupedErrors | None = None
    coverage: list[IntervalCoverage] = field(default_factory=list)
    predictions: Predictions | None = None
