"""The runs of one config, grouped by their coordinates in its parameter grids."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mfbench.experiment.config.study import (
    MeasureName,
    PlotSpec,
    RunFilter,
    Study,
    SuccessMapPlot,
    SweepPlot,
    TracePlot,
    matches_filter,
)
from mfbench.experiment.records import GridPoint, Record, format_metric_title, get_grid_coordinates
from mfbench.reporting.grid import get_primary_metric, is_under_load
from mfbench.reporting.labels import group_by
from mfbench.reporting.studies.estimates import (
    MIN_INTERVAL_SAMPLES,
    IntervalEstimate,
    estimate_median,
    estimate_rate,
)
from mfbench.reporting.studies.measures import MEASURES, TIME_MEASURES, compute_measure


@dataclass(frozen=True)
class SweepRun:
    """A record, with its points in the dataset grid and the algorithm grid."""

    record: Record
    problem: GridPoint
    method: GridPoint
    coordinates: dict[str, Any]


Series = dict[Any, list[SweepRun]]
"""The runs of one plotted line, keyed by the swept parameter's value, or by None if it has none."""


@dataclass(frozen=True)
class Sweep:
    """The runs of the config `name`, with its study settings."""

    name: str
    study: Study
    runs: list[SweepRun]

    def select_runs(self, run_filter: RunFilter) -> list[SweepRun]:
        return [run for run in self.runs if matches_filter(run_filter, run.coordinates)]

    def compute_value(self, measure: str, run: SweepRun) -> float | None:
        return compute_measure(measure, run.record, self.study.success)

    def estimate_measure(self, measure: str, runs: Iterable[SweepRun]) -> IntervalEstimate | None:
        """Return the success rate, or the median of any other `measure`, over `runs`."""
        run_values = (self.compute_value(measure, run) for run in runs)
        values = [value for value in run_values if value is not None]
        if not values:
            return None
        return estimate_rate(values) if measure == "success" else estimate_median(values)

    def group_by_series(
        self, run_filter: RunFilter, parameter: str = ""
    ) -> dict[str, dict[str, Series]]:
        """Group the selected runs by problem title, method title and value of `parameter`.

        Problems in which no run has `parameter` are omitted, unless `parameter` is empty.
        """

        def format_problem_title(run: SweepRun) -> str:
            if parameter in run.method.values:
                return run.problem.format_title()
            return run.problem.format_title(parameter.removeprefix("planted "))

        def get_parameter_value(run: SweepRun) -> Any:
            return _to_axis_value(run.coordinates.get(parameter))

        panels = {}
        for title, runs in group_by(self.select_runs(run_filter), format_problem_title).items():
            if parameter and not any(parameter in run.coordinates for run in runs):
                continue
            runs_by_method = group_by(runs, lambda run: run.method.format_title(parameter))
            panels[title] = {
                label: group_by(method_runs, get_parameter_value)
                for label, method_runs in runs_by_method.items()
            }
        return panels

    def group_by_grid_point(
        self, plot_spec: SuccessMapPlot
    ) -> dict[str, dict[tuple[Any, ...], list[SweepRun]]]:
        """Group the selected runs by panel title (method and problem), and then by (x, y)."""
        axis_names = (plot_spec.x, plot_spec.y)
        runs = [
            run
            for run in self.select_runs(plot_spec.only)
            if run.coordinates.keys() >= set(axis_names)
        ]
        has_multiple_problems = len({run.problem.format_title(*axis_names) for run in runs}) > 1

        def format_panel_title(run: SweepRun) -> str:
            title = run.method.format_title(*axis_names)
            if has_multiple_problems:
                title += f" on {run.problem.format_title(*axis_names)}"
            return title

        def get_point(run: SweepRun) -> tuple[Any, ...]:
            return tuple(_to_axis_value(run.coordinates[name]) for name in axis_names)

        return {
            title: group_by(panel_runs, get_point)
            for title, panel_runs in group_by(runs, format_panel_title).items()
        }

    def get_plot_specs(self) -> list[PlotSpec]:
        """Return the study's plots, or by default all that the grids and curves support."""
        if self.study.plots:
            return self.study.plots
        plot_specs: list[PlotSpec] = []
        for dataset_name, runs in group_by(self.runs, lambda run: run.problem.name).items():
            plot_specs += _iter_default_plot_specs(dataset_name, runs)
        return plot_specs


def _iter_default_plot_specs(dataset_name: str, runs: list[SweepRun]) -> Iterator[PlotSpec]:
    run_filter = {"dataset": dataset_name}
    has_ground_truth = any(run.record.relative_error is not None for run in runs)
    coordinate_names = dict.fromkeys(name for run in runs for name in run.coordinates)
    parameters = [name for name in coordinate_names if _is_numeric_sweep_parameter(runs, name)]
    problem_parameters = [name for name in parameters if name in runs[0].problem.values]
    if has_ground_truth and any(run.record.curve for run in runs):
        yield TracePlot(only=run_filter)
    if has_ground_truth and len(problem_parameters) == 2:
        yield SuccessMapPlot(x=problem_parameters[1], y=problem_parameters[0], only=run_filter)
    measure: MeasureName = "relative_error" if has_ground_truth else "objective"
    for parameter in parameters:
        yield SweepPlot(along=parameter, y=measure, only=run_filter)


def iter_sweeps(records: Iterable[Record]) -> Iterator[Sweep]:
    """Yield a sweep for each config, with the study settings of its newest record."""
    for config_name, config_records in group_by(records, lambda record: record.config).items():
        runs = []
        for record in config_records:
            if record.problem and record.method:
                coordinates = get_grid_coordinates(record.problem, record.method)
                runs.append(SweepRun(record, record.problem, record.method, coordinates))
        newest_record = max(config_records, key=lambda record: record.written)
        yield Sweep(config_name, Study.model_validate(newest_record.study or {}), runs)


def format_measure_title(measure: str, runs: list[SweepRun]) -> str:
    """Return the title of `measure`. That of "objective" depends on the task of `runs`."""
    title = MEASURES[measure].title
    if title:
        return title
    if not runs:
        return "Objective"
    return format_metric_title(get_primary_metric([run.record for run in runs]))


def is_measured_under_load(measure: str | None, runs: Iterable[SweepRun]) -> bool:
    """Return whether `measure` is a time, and any of `runs` ran under other load."""
    return measure in TIME_MEASURES and any(is_under_load(run.record) for run in runs)


def format_interval_note(measure: str, run_groups: Iterable[list[SweepRun]]) -> str:
    """Describe the statistic and the interval that `measure` has for groups of these sizes."""
    if measure == "success":
        return "Rates, with 95% intervals over the runs"
    group_sizes = {len(runs) for runs in run_groups}
    if min(group_sizes) >= MIN_INTERVAL_SAMPLES:
        return "Medians, with 95% intervals over the runs"
    if max(group_sizes) >= MIN_INTERVAL_SAMPLES:
        return f"Medians, with 95% intervals; under {MIN_INTERVAL_SAMPLES} runs, with their range"
    if group_sizes == {1}:
        return "One run each"
    return f"Medians, with the range of up to {max(group_sizes)} runs"


def _to_axis_value(value: Any) -> Any:
    """Return a hashable axis value: lists, mappings and booleans become JSON strings."""
    return value if value is None or type(value) in (int, float, str) else json.dumps(value)


def _is_numeric_sweep_parameter(runs: list[SweepRun], name: str) -> bool:
    """Return whether the coordinate `name` is numeric and has several values in `runs`."""
    values = [run.coordinates[name] for run in runs if name in run.coordinates]
    return all(type(value) in (int, float) for value in values) and len(set(values)) > 1
