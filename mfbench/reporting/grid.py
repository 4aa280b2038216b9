"""Records grouped into a grid, with one row per method and one column per dataset."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mfbench.experiment.records import Record
from mfbench.experiment.store import select_latest_records
from mfbench.reporting.labels import assign_display_names, filter_records, group_by
from mfbench.result_types import ReportLayout

MAX_CPU_WAIT_SECONDS = 1
MAX_CPU_WAIT_FRACTION = 0.05

# These metrics describe the lists, and have no best value.
_DESCRIPTIVE_METRICS = ("novelty@", "gini@", "average_popularity@")


def is_under_load(run: Record) -> bool:
    """Return whether the fit waited for a core long enough to distort its time."""
    max_wait_seconds = max(MAX_CPU_WAIT_SECONDS, MAX_CPU_WAIT_FRACTION * (run.fit_seconds or 0))
    return (run.cpu_wait_seconds or 0) > max_wait_seconds


def is_external(run: Record) -> bool:
    """Return whether `run` scored the output of another tool, and so has no fit."""
    return run.status == "ok" and run.fit_seconds is None


def get_primary_metric(runs: Sequence[Record]) -> str:
    """Return the objective of the newest successful run, or its first metric if it has none."""
    newest_run = max(runs, key=lambda run: (bool(run.metrics), run.written))
    if newest_run.objective in newest_run.metrics:
        return newest_run.objective
    return next(iter(newest_run.metrics), newest_run.objective)


@dataclass(frozen=True)
class ResultCell:
    """The runs of one method on one dataset: one run per split and seed."""

    runs: list[Record]
    n_splits: int = 1
    """The largest number of splits planned for any method on this dataset."""

    @property
    def first_run(self) -> Record:
        return self.runs[0]

    @property
    def failed_run(self) -> Record | None:
        """The first run whose status is not "ok", if any."""
        return next((run for run in self.runs if run.status != "ok"), None)

    @cached_property
    def runs_by_split(self) -> dict[int, list[Record]]:
        return group_by(self.runs, lambda run: run.split_index)

    def get_values(self, measure: str) -> list[float]:
        """Return the metric or record field `measure` of each run that has it."""
        values = (run.metrics.get(measure, vars(run).get(measure)) for run in self.runs)
        return [value for value in values if value is not None]

    def compute_mean(self, measure: str) -> float | None:
        """Return the mean of `measure`, weighting splits equally whatever their seed counts.

        Return None if any run failed, because a mean of the other runs would be optimistic.
        """
        if self.failed_run:
            return None
        split_means = []
        for runs in self.runs_by_split.values():
            values = ResultCell(runs).get_values(measure)
            if values:
                split_means.append(statistics.fmean(values))
        return statistics.fmean(split_means) if split_means else None

    def compute_median(self, measure: str) -> float | None:
        """Return the median of `measure` over the runs, or None if any run failed."""
        values = [] if self.failed_run else self.get_values(measure)
        return statistics.median(values) if values else None

    def compute_median_finding(self, name: str) -> float | None:
        """Return the median of `findings[name]` over the runs that have it."""
        findings = (run.findings.get(name) for run in self.runs)
        values = [value for value in findings if value is not None]
        return float(statistics.median(values)) if values else None

    @property
    def is_under_load(self) -> bool:
        return any(map(is_under_load, self.runs))

    def has_same_invocation(self, other: "ResultCell") -> bool:
        """Return whether one `mfbench run` produced both results, so their times are comparable."""
        return len({run.started for run in self.runs + other.runs}) == 1


@dataclass(frozen=True)
class ResultColumn:
    """The runs of all methods on the same data under the same protocol."""

    cells: dict[str, ResultCell]
    """Maps each method's label to its results."""

    @staticmethod
    def from_records(runs: list[Record]) -> "ResultColumn":
        n_splits = max(run.n_splits for run in runs)
        runs_by_label = group_by(runs, lambda run: run.label)
        return ResultColumn(
            {
                label: ResultCell(method_runs, n_splits)
                for label, method_runs in runs_by_label.items()
            }
        )

    @property
    def runs(self) -> list[Record]:
        return [run for results in self.cells.values() for run in results.runs]

    @cached_property
    def reference_run(self) -> Record:
        """A run with the largest `n_splits`, whose protocol therefore describes the column."""
        first_runs = (results.first_run for results in self.cells.values())
        return max(first_runs, key=lambda run: run.n_splits)

    @property
    def heading(self) -> str:
        """The dataset name, followed by its flag (such as "synthetic") unless it contains it."""
        name = self.reference_run.dataset
        flag = self.reference_run.dataset_flag
        return name if flag in name else f"{name} ({flag})"

    @property
    def objective(self) -> str:
        """The primary metric of the newest record."""
        return max(self.runs, key=lambda run: run.written).objective

    @property
    def greater_is_better(self) -> bool:
        """Whether a higher value of the `objective` is better."""
        return self.reference_run.greater_is_better

    def is_greater_better(self, metric: str) -> bool | None:
        """Return whether a higher `metric` is better, or None if that is unknown.

        Records state the direction of the objective. The other accuracy metrics of predictions and
        of lists share it, but a solver's metrics and those of plugins may not.
        """
        if metric == self.objective:
            return self.greater_is_better
        if self.reference_run.report_layout == "problems" or metric not in self.task_metrics:
            return None
        return None if metric.startswith(_DESCRIPTIVE_METRICS) else self.greater_is_better

    @cached_property
    def plugin_metrics(self) -> list[tuple[str, str]]:
        """The distinct (name, revision) pairs of the plugin metrics."""
        pairs = (pair for run in self.runs for pair in run.plugin_metrics.items())
        return list(dict.fromkeys(pairs))

    @cached_property
    def task_metrics(self) -> list[str]:
        """The distinct names of the metrics that the task computed, excluding plugin metrics."""
        plugin_names = {name for name, _ in self.plugin_metrics}
        names = dict.fromkeys(name for run in self.runs for name in run.metrics)
        return [name for name in names if name not in plugin_names]


@dataclass(frozen=True)
class ResultGrid:
    """All runs of a report."""

    runs: list[Record]
    """The latest record of each computation, in config order, with display names assigned."""

    @staticmethod
    def from_records(
        records: Iterable[Record], labels: Sequence[str] = (), datasets: Sequence[str] = ()
    ) -> "ResultGrid":
        """Build a grid from the records that match the patterns in `labels` and `datasets`."""
        named_records = assign_display_names(select_latest_records(records))
        runs = filter_records(named_records, labels, datasets)
        runs.sort(key=lambda run: (run.config, run.column, run.dataset, run.row, run.label))
        ordered_runs = []
        for repetitions in group_by(runs, lambda run: (run.dataset, run.label)).values():
            ordered_runs += sorted(repetitions, key=_get_repetition_key)
        return ResultGrid(ordered_runs)

    @cached_property
    def labels(self) -> list[str]:
        """The distinct method labels, in config order."""
        ordered_runs = sorted(self.runs, key=lambda run: (run.config, run.row))
        return list(dict.fromkeys(run.label for run in ordered_runs))

    @cached_property
    def columns(self) -> list[ResultColumn]:
        runs_by_dataset = group_by(self.runs, lambda run: run.dataset)
        return [ResultColumn.from_records(runs) for runs in runs_by_dataset.values()]

    def exclude_studies(self) -> "ResultGrid":
        """Return the grid without duplicate runs and without studies that define plots.

        Such a study has thousands of method-dataset pairs, which the study tables summarize.
        """
        unique_runs = {
            (run.key, run.dataset): run
            for run in self.runs
            if not (run.study and run.study["plots"])
        }
        return ResultGrid(list(unique_runs.values()))

    def filter_by_layout(self, layout: ReportLayout) -> "ResultGrid":
        """Return the runs of the tasks whose results have this `layout`."""
        return ResultGrid([run for run in self.runs if run.report_layout == layout])


def _get_repetition_key(run: Record) -> tuple[int, int, int]:
    return run.split_index, run.seed, run.seed_index
