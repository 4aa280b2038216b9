"""The record of one run, and the types of its fields."""

import json
import re
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from mfbench.result_types import GroupedErrors, IntervalCoverage, ReportLayout
from mfbench.training.trace import Trace

RECORD_FORMAT_VERSION = 2
PLANTED_SPLIT_METHOD = "planted"  # `split["method"]` of every problem that is not a ratings split

RunStatus = Literal["ok", "diverged", "failed", "skipped"]

TOP_LEVEL_METRICS = ("rmse", "mae", "rmse_seen", "train_rmse", "relative_error")

_METRIC_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "covered_by_90": "Covered by 90% intervals",
    "scaled_rmse": "RMSE in columns' spreads",
    "train_rmse": "Training RMSE",
    "support_f1": "F1 of the support",
    "edge_f1": "F1 of the edges",
    "log_likelihood": "Held-out log-likelihood",
    "majority_accuracy": "By majority vote",
}


def format_metric_title(name: str) -> str:
    """Return the display title of the metric `name`, such as `NDCG@10` for `ndcg@10`."""
    title = _METRIC_TITLES.get(name) or name.replace("_", " ").capitalize()
    return re.sub(r"(?i)\b(ndcg|mrr|map)@", lambda match: match[0].upper(), title)


class GridPoint(BaseModel):
    """A dataset or method, identified by its config entry's name and its grid values."""

    name: str
    values: dict[str, Any] = Field(default_factory=dict)
    key: str = ""
    """Digest of the entry's settings, excluding the grid values."""

    def format_title(self, *excluded_names: str) -> str:
        values = {name: value for name, value in self.values.items() if name not in excluded_names}
        return format_label(self.name, values)


def format_label(name: str, values: dict[str, Any], *annotations: str) -> str:
    """Return `name (key=value, ..., annotation, ...)`, or `name` if there are no details."""
    assignments = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in values.items()
    ]
    details = ", ".join([*assignments, *annotations])
    return f"{name} ({details})" if details else name


def get_grid_coordinates(problem: GridPoint, method: GridPoint) -> dict[str, Any]:
    """Return the values by which a study filters runs.

    If both grids have a parameter NAME, the problem's value has the key `planted NAME`.
    """
    problem_values = {
        f"planted {name}" if name in method.values else name: value
        for name, value in problem.values.items()
    }
    return {"dataset": problem.name, "label": method.name} | problem_values | method.values


class RunMetadata(BaseModel):
    """The fields that position a result in a report. None of them affects the result."""

    config: str
    """Name of the config."""
    dataset: str
    """Name of the dataset."""
    dataset_flag: str
    """A qualifier that every table shows beside the dataset's name, such as `synthetic`."""
    edition: str
    """The catalogue name of the data before any `filters`, if its content was recognized."""
    filters: dict[str, float] = Field(default_factory=dict)
    """Settings of the filters that removed rows from the dataset, such as `threshold`."""
    column: int
    """Index of the dataset in the config."""
    protocol: str
    """Description of the split method and its settings."""
    protocol_name: str
    """The split method and its proportions, such as `random 90/10`."""
    protocol_without_repeats: str
    """`protocol` without the repeat count. Runs that share it and the data are pooled."""
    repeats: int | None = None
    """Number of random splits or generated problems, if the protocol has that setting."""
    test_sets: list[str] = Field(default_factory=list)
    """Names of the predefined test sets that the protocol uses, such as `probe`."""
    split: dict[str, Any]
    """Settings of the split."""
    validation_set: str = ""
    """Description of the validation set, if the method used one."""
    n_splits: int
    """Number of splits that the config plans for this method and dataset."""
    label: str
    """Label of the method."""
    row: int
    """Index of the method in the config."""
    versus: str | None
    """Label of the method that is the reference for this method's speed."""
    baseline: str | None
    """Label of the method that all others are compared with."""
    problem: GridPoint | None = None
    """The dataset's config entry and its grid values."""
    method: GridPoint | None = None
    """The method's config entry and its grid values."""
    study: dict[str, Any] | None = None
    """The config's study, if it has one."""
    command: str = ""
    """The command that produced the record, with paths reduced to file names."""


class RunIdentity(BaseModel):
    """The fields that identify a computation. All are known before it runs."""

    key: str
    """Digest of everything that determines the result."""
    variant: str
    """Like `key`, but excluding the data, split and seed. Only runs that share it are pooled."""
    task: str
    """Name of the task, such as `rating` or `completion`."""
    objective: str = "rmse"
    """The metric by which methods are compared."""
    greater_is_better: bool
    """Whether a larger value of `objective` is better."""
    report_layout: ReportLayout
    """The tables that show the run: prediction `errors`, top-N `lists`, or solver `problems`."""
    algorithm: str
    """Name of the algorithm."""
    revisions: dict[str, str]
    """Revision, plugin digest or peer library version of each algorithm, including nested ones."""
    is_stand_in: bool
    """Whether the method was implemented without its paper, and so is not a reproduction of it."""
    seed: int
    """The config's seed."""
    seed_index: int = 0
    """Zero-based index among the config's `seeds`."""
    scale: tuple[float, float] | None = None
    """The rating scale, if the config declared one."""
    extras: list[str] = Field(default_factory=list)
    """Additional outputs requested from the run: a curve, predictions or plugin metrics."""
    plugin_metrics: dict[str, str] = Field(default_factory=dict)
    """Digest of the plugin file that defines each custom metric, by the metric's name."""
    data_digest: str
    """Digest of the data."""
    split_index: int
    """Zero-based index of the split or generated problem."""
    split_digest: str
    """Digest of the assignment of ratings to the training and test sets."""


class RunResult(BaseModel):
    """The fields that result from fitting and scoring a model."""

    flags: list[str] = Field(default_factory=list)
    """Extra inputs that the method used: `time`, `features`, or `pairs` for the test pairs."""
    params: dict[str, Any]
    """All parameters, with automatic and tuned values resolved."""
    stop_after: int | None = None
    """The epoch after which the fit was stopped early."""
    departures: dict[str, Any] = Field(default_factory=dict)
    """The parameters by which the run departs from the algorithm's paper, with their values."""
    n_train: int
    """Number of training ratings, entries, samples or points."""
    n_test: int
    """Number of ratings, entries, samples or points that were scored."""
    n_unseen: int = 0
    """Number of test pairs whose user or item has no training rating."""

    status: RunStatus
    """Outcome of the run. Only an `ok` run has metrics."""
    message: str = ""
    """The reason for a `status` other than `ok`."""
    warnings: list[str] = Field(default_factory=list)
    """Warnings about the result, such as an iteration limit that was reached."""
    metrics: dict[str, float] = Field(default_factory=dict)
    """The task's metrics, by name."""
    diagnostics: dict[str, float] = Field(default_factory=dict)
    """For a planted problem: its oversampling, incoherence and a bound on its RIP constant."""
    by_activity: GroupedErrors | None = None
    """Squared errors, or the ranking objective, binned by the user's number of training ratings."""
    by_popularity: GroupedErrors | None = None
    """Squared errors, or hits in the lists, binned by the item's number of training ratings."""
    by_user_group: GroupedErrors | None = None
    """Errors or ranking scores in fixed user groups, for paired comparisons of methods."""
    findings: dict[str, Any] = Field(default_factory=dict)
    """Values that the algorithm estimated, such as a rank or blend weights."""
    coverage: list[IntervalCoverage] = Field(default_factory=list)
    """Empirical coverage of the model's prediction intervals, if it has any."""
    validation: dict[str, float] = Field(default_factory=dict)
    """The validation metric that tuning or early stopping optimized."""
    tuning: dict[str, Any] = Field(default_factory=dict)
    """The number of `trials`, the search `space`, and the `patience` of early stopping."""
    curve: Trace | None = None
    """Metrics by epoch, on the validation set or against a planted ground truth."""
    selection_seconds: float | None = None
    """Duration of model selection on the validation set."""
    fit_seconds: float | None = None
    """Duration of the final fit, excluding compilation and scoring."""
    cpu_wait_seconds: float | None = None
    """On Linux: the time that the final fit waited for cores that other work was using."""
    epoch_seconds: float | None = None
    """With `timing`: the marginal time of one epoch."""
    peak_memory_mib: int | None = None
    """On Linux: the peak resident memory of the whole process."""
    trace: Trace = Field(default_factory=Trace)
    """Elapsed time and training error after each epoch of the final fit."""

    threads: int
    """Number of threads that the run used."""
    environment: dict[str, str]
    """The processor, the operating system and the library versions."""


class Record(RunResult, RunIdentity, RunMetadata):
    """One run of one algorithm on one split. The manual's reference describes each field."""

    format: int = RECORD_FORMAT_VERSION
    """Version of the record format."""
    started: datetime
    """Start time of the `run` invocation that computed the record."""
    written: datetime
    """When a `run` invocation last computed or reused the record."""

    # TOP_LEVEL_METRICS are copied from `metrics`, and are None if absent there.
    rmse: float | None = None
    """Root mean square error on the test set, or against a planted ground truth."""
    rmse_seen: float | None = None
    """Test RMSE excluding the pairs with an unseen user or item."""
    train_rmse: float | None = None
    """RMSE on the training data."""
    mae: float | None = None
    """Mean absolute error on the test set."""
    relative_error: float | None = None
    """For a planted problem: the Frobenius norm of the error divided by that of the truth."""

    @classmethod
    def from_parts(
        cls, metadata: RunMetadata, identity: RunIdentity, result: RunResult, started: datetime
    ) -> Self:
        """Combine the three groups of fields into a record that is written now."""
        written = datetime.now(UTC)
        return cls(
            **dict(metadata), **dict(identity), **dict(result), started=started, written=written
        )

    def model_post_init(self, _: Any) -> None:
        vars(self).update({name: self.metrics.get(name) for name in TOP_LEVEL_METRICS})

    @property
    def dataset_key(self) -> tuple[Any, ...]:
        """A key shared by runs with the same data and protocol, regardless of the split count."""
        test_set_digest = self.split_digest if self.split["method"] == "given" else ""
        protocol = self.protocol_without_repeats
        return self.task, self.data_digest, self.scale, protocol, test_set_digest

    @property
    def method_key(self) -> str:
        """A key shared by the runs of one method of a config, regardless of its label."""
        method = self.method or GridPoint(name=self.label)
        return f"{method.key} {json.dumps(method.values, sort_keys=True)}"
