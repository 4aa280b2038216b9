"""Tables for tasks other than rating and ranking, and tables of solver diagnostics."""

import math
from collections.abc import Iterable, Iterator
from statistics import median

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    ReportTable,
    build_hardware_notes,
    find_best_indices,
    format_failure,
    format_mean_duration,
)
from mfbench.reporting.grid import ResultCell, ResultColumn, ResultGrid
from mfbench.reporting.labels import group_by

RECOVERY_THRESHOLD = 1e-4
_RELATIVE_ERROR_HEADING = "Relative error"
# The column heading and the format specification of each finding.
_FINDING_FORMATS = {
    "iterations": ("Iterations", ".10g"),
    "rank": ("Rank", ".10g"),
    "outliers": ("Outliers", ",.0f"),
    "objective": ("Objective", ".8g"),
    "duality_gap": ("Duality gap", ".1e"),
}


def build_problem_tables(grid: ResultGrid) -> Iterator[ReportTable]:
    """Yield one table for each group of problems that have the same metrics."""
    columns_by_metrics = group_by(
        grid.columns, lambda column: _collect_metric_names(column.cells.values())
    )
    for columns in columns_by_metrics.values():
        yield _build_problem_table(columns)


def _build_problem_table(columns: list[ResultColumn]) -> ReportTable:
    row_values = []
    notes = []
    for column in columns:
        for label, results in column.cells.items():
            row_values.append(
                {"Problem": column.heading, "Method": label} | _format_row_values(results)
            )
        notes.append(_format_problem_note(column))
        notes += iter_status_notes(column)
    header = list(dict.fromkeys(heading for values in row_values for heading in values))
    header.sort(key=lambda heading: heading == "Mean fit")  # Move the time to the last column.
    rows = [[values.get(heading, "") for heading in header] for values in row_values]
    hardware_notes = build_hardware_notes([run for column in columns for run in column.runs])
    table = ReportTable("problems", "Medians over the draws", header, rows, notes, hardware_notes)
    _locate_objectives(table, columns)
    return table


def _locate_objectives(table: ReportTable, columns: list[ResultColumn]) -> None:
    """Fill `objective_cells` and `best_cells` of a table with a row per problem and method."""
    next_row_index = 0
    for column in columns:
        first_row_index = next_row_index
        next_row_index += len(column.cells)
        heading = format_metric_title(column.objective)
        if heading not in table.header:
            heading = _RELATIVE_ERROR_HEADING  # It replaces an RMSE that is equal to it.
        if heading not in table.header:
            continue
        column_index = table.header.index(heading)
        for row_index, label in enumerate(column.cells, first_row_index):
            table.objective_cells[column.heading, label] = (row_index, column_index)
        medians = [results.compute_median(column.objective) for results in column.cells.values()]
        for index in find_best_indices(medians, column.greater_is_better):
            table.best_cells.add((first_row_index + index, column_index))


def _collect_metric_names(method_results: Iterable[ResultCell]) -> frozenset[str]:
    return frozenset(name for results in method_results for name in _get_task_metric_names(results))


def _get_task_metric_names(results: ResultCell) -> list[str]:
    """Return the names of the metrics that have no dedicated column."""
    metrics = results.first_run.metrics
    excluded_names = {"train_rmse", "relative_error", "subspace_distance"}
    # If the true entries have unit scale, the RMSE equals the relative error.
    if math.isclose(metrics.get("rmse", 0), metrics.get("relative_error", -1)):
        excluded_names.add("rmse")
    return [name for name in metrics if name not in excluded_names]


def _format_row_values(results: ResultCell) -> dict[str, str]:
    """Return the formatted values of one table row, keyed by column heading."""
    if results.failed_run:
        return {"Status": format_failure(results)}
    row_values = {}
    relative_errors = results.get_values("relative_error")
    if relative_errors:
        row_values[_RELATIVE_ERROR_HEADING] = f"{median(relative_errors):.2e}"
    subspace_distances = results.get_values("subspace_distance")
    if subspace_distances:
        recovered_count = sum(error < RECOVERY_THRESHOLD for error in relative_errors)
        row_values["Worst"] = f"{max(relative_errors):.2e}"
        row_values["Below 1e-4"] = f"{recovered_count} of {len(relative_errors)}"
        row_values["Subspace distance"] = f"{median(subspace_distances):.1e}"
    for metric in _get_task_metric_names(results):
        value = median(results.get_values(metric))
        format_spec = ",.0f" if abs(value) >= 1000 else ".5g"
        row_values[format_metric_title(metric)] = format(value, format_spec)
    row_values |= _format_findings(results)
    row_values["Mean fit"] = format_mean_duration(results)
    return row_values


def build_convergence_table(grid: ResultGrid) -> ReportTable:
    """Build the table of iterations, rank and duality gap for the methods that report a rank."""
    headings = [_FINDING_FORMATS[name][0] for name in ("iterations", "rank", "duality_gap")]
    rows = []
    for column in grid.columns:
        for label, results in column.cells.items():
            if "rank" in results.first_run.findings and not results.failed_run:
                findings = _format_findings(results)
                values = [findings.get(heading, "") for heading in headings]
                rows.append([column.heading, label, *values])
    header = ["Dataset", "Method", *headings]
    return ReportTable("solvers", "Solvers: medians over the splits", header, rows)


def iter_status_notes(column: ResultColumn) -> Iterator[str]:
    """Yield a note for each method's first failure and for each of its distinct warnings."""
    for label, results in column.cells.items():
        prefix = f"{label} on {column.heading}"
        if results.failed_run:
            yield f"{prefix}: {results.failed_run.status}: {results.failed_run.message}"
        for warning in dict.fromkeys(warning for run in results.runs for warning in run.warnings):
            run_count = sum(warning in run.warnings for run in results.runs)
            yield f"{prefix}, {run_count} of {len(results.runs)} runs: {warning}"


def _format_problem_note(column: ResultColumn) -> str:
    run = column.reference_run
    note = f"{column.heading}: {run.protocol}. {run.n_train:,} observations."
    incoherence = _compute_median_diagnostic(column, "incoherence")
    if incoherence:
        note += (
            f" Incoherence {incoherence:.3g}; its square root (Jain's definition) is "
            f"{incoherence**0.5:.3g}."
        )
    rip_lower_bound = _compute_median_diagnostic(column, "rip_lower_bound")
    if rip_lower_bound:
        note += f" The RIP constant at twice the rank is at least {rip_lower_bound:.3g}."
    return note


def _format_findings(results: ResultCell) -> dict[str, str]:
    """Return the formatted median of each finding in `_FINDING_FORMATS`, keyed by heading."""
    formatted_findings = {}
    for name, (heading, format_spec) in _FINDING_FORMATS.items():
        value = results.compute_median_finding(name)
        if value is not None:
            formatted_findings[heading] = format(value, format_spec)
    return formatted_findings


def _compute_median_diagnostic(column: ResultColumn, name: str) -> float | None:
    values = [run.diagnostics[name] for run in column.runs if name in run.diagnostics]
    return median(values) if values else None
