"""The tables of a study: the results of its checks, its setup and the data of its plots."""

import math
from collections.abc import Iterator

from mfbench.experiment.config.study import RunFilter, StudyCheck, SuccessMapPlot, SweepPlot
from mfbench.reporting.formatting import LOAD_MARK, ReportTable
from mfbench.reporting.labels import group_by
from mfbench.reporting.studies.estimates import (
    IntervalEstimate,
    estimate_median,
    estimate_rate,
    estimate_rate_difference,
)
from mfbench.reporting.studies.sweeps import (
    Sweep,
    SweepRun,
    format_interval_note,
    format_measure_title,
    is_measured_under_load,
)

PairingKey = tuple[int, str]


def build_check_table(sweep: Sweep) -> ReportTable:
    """Build the table of check results. The conclusion in its title ignores `study.also`."""
    study = sweep.study
    rows = [_build_check_row(sweep, check, check.says) for check in study.checks]
    check_results = {row[-1] for row in rows}
    if "fails" in check_results:
        conclusion = "Refuted"
    elif check_results == {"holds"}:
        conclusion = "Confirmed"
    else:
        conclusion = "Undecided"
    rows += [_build_check_row(sweep, check, f"Also: {check.says}") for check in study.also]
    note = (
        "Medians or rates, with 95% intervals over the runs; a median of fewer than six runs has "
        "their range. A check holds if its entire interval satisfies the rule, and fails if none "
        f"of it does. Success is a relative error below {study.success:g}."
    )
    header = ["Check", "Rule", "Measured", "Runs", "Result"]
    return ReportTable("study", f"{conclusion}: {study.claim or sweep.name}", header, rows, [note])


def _build_check_row(sweep: Sweep, check: StudyCheck, description: str) -> list[str]:
    estimate = estimate_check_statistic(sweep, check)
    estimate_fields = [str(estimate), str(estimate.n_samples)] if estimate else ["", ""]
    run_filters = [check.of, check.minus, check.over]
    runs = [
        run
        for run_filter in run_filters
        if run_filter is not None
        for run in sweep.select_runs(run_filter)
    ]
    if estimate and is_measured_under_load(check.measure, runs):
        estimate_fields[0] += LOAD_MARK
    rule = _format_check_rule(check, format_measure_title(check.measure, runs))
    return [description, rule, *estimate_fields, evaluate_check(check, estimate)]


def estimate_check_statistic(sweep: Sweep, check: StudyCheck) -> IntervalEstimate | None:
    """Estimate `(of - minus) / (over - minus)` from paired runs.

    Without `check.minus` nothing is subtracted, and without `check.over` the divisor is 1. Return
    None if any selected run lacks the measure or a required paired run.
    """
    differing_names = {
        name
        for run_filter in (check.minus, check.over)
        if run_filter is not None
        for name in check.of | run_filter
        if check.of.get(name) != run_filter.get(name)
    }
    offsets = _index_by_pairing_key(sweep, check.measure, check.minus, differing_names)
    reference_values = _index_by_pairing_key(sweep, check.measure, check.over, differing_names)
    statistics = []
    for run in sweep.select_runs(check.of):
        pairing_key = _get_pairing_key(run, differing_names)
        value = sweep.compute_value(check.measure, run)
        offset = 0.0 if offsets is None else offsets.get(pairing_key)
        if value is None or offset is None:
            return None
        divisor = 1.0
        if reference_values is not None:
            reference_value = reference_values.get(pairing_key)
            if reference_value is None:
                return None
            divisor = reference_value - offset
        statistics.append((value - offset) / divisor if divisor else math.nan)
    # NaN also results from inf / inf, as in a ratio of two runs that never reached success.
    if not statistics or any(map(math.isnan, statistics)):
        return None
    if check.measure != "success":
        return estimate_median(statistics)
    return estimate_rate(statistics) if offsets is None else estimate_rate_difference(statistics)


def evaluate_check(check: StudyCheck, estimate: IntervalEstimate | None) -> str:
    """Return "holds", "fails", "undecided" or "not measured" for the interval of `estimate`."""
    if estimate is None:
        return "not measured"
    min_value = -math.inf if check.at_least is None else check.at_least
    max_value = math.inf if check.at_most is None else check.at_most
    if min_value <= estimate.lower_bound and estimate.upper_bound <= max_value:
        return "holds"
    if estimate.upper_bound < min_value or estimate.lower_bound > max_value:
        return "fails"
    return "undecided"


def build_plot_data_tables(sweep: Sweep) -> Iterator[ReportTable]:
    """Yield the values of each sweep plot and success map, one table per panel and measure."""
    for plot_spec in sweep.study.plots:
        if isinstance(plot_spec, SweepPlot):
            yield from _build_sweep_tables(sweep, plot_spec, plot_spec.y)
            if plot_spec.x:
                yield from _build_sweep_tables(sweep, plot_spec, plot_spec.x)
        elif isinstance(plot_spec, SuccessMapPlot):
            yield from _build_success_map_tables(sweep, plot_spec)


def build_setup_table(sweep: Sweep) -> ReportTable:
    """Build the table of each dataset's first problem and its run counts by status."""
    # Datasets are ordered by their last run.
    runs_by_dataset = group_by(reversed(sweep.runs), lambda run: run.problem.name)
    rows = []
    for dataset_name, reversed_runs in reversed(runs_by_dataset.items()):
        first_record = reversed_runs[-1].record
        records = [run.record for run in sweep.select_runs({"dataset": dataset_name})]
        run_counts = (
            len(records),
            sum(bool(record.warnings) for record in records),
            sum(record.status == "diverged" for record in records),
            sum(record.status in ("failed", "skipped") for record in records),
        )
        suffix = f" ({first_record.dataset_flag})" if first_record.dataset_flag else ""
        rows.append([dataset_name + suffix, first_record.protocol, *map(str, run_counts)])
    header = ["Dataset", "Its first problem", "Runs"]
    header += ["With a warning", "Diverged", "Failed or skipped"]
    hardware = {f"{run.record.threads} on {run.record.environment['cpu']}" for run in sweep.runs}
    hardware_note = f"Threads: {', '.join(sorted(hardware))}."
    return ReportTable("study", "What was run", header, rows, hardware_notes=[hardware_note])


def _build_sweep_tables(sweep: Sweep, plot_spec: SweepPlot, measure: str) -> Iterator[ReportTable]:
    for panel_title, panel in sweep.group_by_series(plot_spec.only, plot_spec.along).items():
        x_values = dict.fromkeys(x for series in panel.values() for x in series if x is not None)
        rows = []
        for x in x_values:
            # A method without the swept parameter has the same value in every row.
            method_runs = [series.get(x, series.get(None)) for series in panel.values()]
            rows.append([str(x), *(_format_estimate(sweep, measure, runs) for runs in method_runs)])
        run_groups = [runs for series in panel.values() for runs in series.values()]
        note = f"{format_interval_note(measure, run_groups)}."
        title = f"{format_measure_title(measure, run_groups[0])} on {panel_title}"
        yield ReportTable("study", title, [plot_spec.along, *panel], rows, [note])


def _build_success_map_tables(sweep: Sweep, plot_spec: SuccessMapPlot) -> Iterator[ReportTable]:
    for panel_title, runs_by_point in sweep.group_by_grid_point(plot_spec).items():
        x_values = sorted({x for x, _ in runs_by_point})
        y_values = sorted({y for _, y in runs_by_point})
        rows = []
        for y in y_values:
            rates = [
                _format_estimate(sweep, "success", runs_by_point.get((x, y))) for x in x_values
            ]
            rows.append([str(y), *rates])
        header = [f"{plot_spec.y} \\ {plot_spec.x}", *map(str, x_values)]
        yield ReportTable("study", f"Success rate of {panel_title}", header, rows)


def _format_estimate(sweep: Sweep, measure: str, runs: list[SweepRun] | None) -> str:
    estimate = sweep.estimate_measure(measure, runs or [])
    if estimate is None:
        return "not run"
    return (
        f"{estimate}{LOAD_MARK}" if is_measured_under_load(measure, runs or []) else str(estimate)
    )


def _index_by_pairing_key(
    sweep: Sweep, measure: str, run_filter: RunFilter | None, differing_names: set[str]
) -> dict[PairingKey, float | None] | None:
    """Map each selected run's pairing key to its `measure`. Return None if `run_filter` is None."""
    if run_filter is None:
        return None
    return {
        _get_pairing_key(run, differing_names): sweep.compute_value(measure, run)
        for run in sweep.select_runs(run_filter)
    }


def _get_pairing_key(run: SweepRun, differing_names: set[str]) -> PairingKey:
    """Return the split index and the coordinates not in `differing_names`."""
    common_coordinates = [
        (name, value) for name, value in run.coordinates.items() if name not in differing_names
    ]
    return run.record.split_index, repr(sorted(common_coordinates))


def _format_check_rule(check: StudyCheck, measure_title: str) -> str:
    """Format a rule such as "RMSE: difference at least 0 and at most 0.1"."""
    if check.minus is not None and check.over is not None:
        prefix = "fraction "
    elif check.minus is not None:
        prefix = "difference "
    elif check.over is not None:
        prefix = "ratio "
    else:
        prefix = ""
    conditions = []
    if check.at_least is not None:
        conditions.append(f"at least {check.at_least:g}")
    if check.at_most is not None:
        conditions.append(f"at most {check.at_most:g}")
    return f"{measure_title}: {prefix}{' and '.join(conditions)}"
