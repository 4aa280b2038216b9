"""Tables of methods by datasets for any task: chosen metrics, and the metrics of plugins."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    ReportTable,
    build_flag_notes,
    compute_cell_mean,
    find_best_indices,
    format_score,
    format_score_with_flags,
)
from mfbench.reporting.grid import (
    ResultCell,
    ResultColumn,
    ResultGrid,
    get_primary_metric,
)
from mfbench.reporting.solvers import iter_status_notes


def build_summary_table(grid: ResultGrid, metrics: Sequence[str]) -> ReportTable:
    """Build one table of methods by datasets, with a column for each dataset and metric.

    Without `metrics`, each dataset has its primary metric. A dataset has no column for a metric
    that none of its runs has.
    """
    header = ["Method"]
    rows = [[label] for label in grid.labels]
    best_cells = set()
    objective_cells = {}
    notes = []
    for column in grid.columns:
        method_results = [column.cells.get(label) for label in grid.labels]
        recorded_metrics = {name for run in column.runs for name in run.metrics}
        column_metrics = [name for name in metrics if name in recorded_metrics]
        if not metrics or not recorded_metrics:  # Failed runs still show their status.
            column_metrics = list(metrics or [get_primary_metric(column.runs)])
        for metric in column_metrics:
            column_index = len(header)
            header.append(f"{column.heading}: {format_metric_title(metric)}")
            format_cell = format_score_with_flags if metric == column_metrics[0] else format_score
            for row_index, label in enumerate(grid.labels):
                rows[row_index].append(format_cell(method_results[row_index], metric))
                if metric == column.objective:
                    objective_cells[column.heading, label] = (row_index, column_index)
            means = [compute_cell_mean(results, metric) for results in method_results]
            for row_index in find_best_indices(means, column.is_greater_better(metric)):
                best_cells.add((row_index, column_index))
        if column_metrics:
            notes.append(f"{column.heading}: {column.reference_run.protocol}.")
            notes += iter_status_notes(column)
    notes += build_flag_notes(grid.runs)
    title = "Methods by datasets: mean ± standard deviation over the splits and seeds"
    return ReportTable(
        "summary", title, header, rows, notes, [], best_cells, objective_cells=objective_cells
    )


def build_metric_table(grid: ResultGrid, metric: str) -> ReportTable:
    """Build the table of methods by datasets for one `metric` of the task."""
    rows = [
        [label, *(format_score(column.cells.get(label), metric) for column in grid.columns)]
        for label in grid.labels
    ]
    header = ["Method", *(column.heading for column in grid.columns)]
    return ReportTable("metrics", format_metric_title(metric), header, rows)


def build_plugin_metric_tables(grid: ResultGrid) -> Iterator[ReportTable]:
    """Yield one table for each revision of each plugin metric."""
    plugin_metrics = dict.fromkeys(
        pair for column in grid.columns for pair in column.plugin_metrics
    )
    revision_counts = Counter(name for name, _ in plugin_metrics)
    for name, revision in plugin_metrics:
        title = format_metric_title(name)
        if revision_counts[name] > 1:
            title += f" [revision {revision[:6]}]"
        columns = [column for column in grid.columns if (name, revision) in column.plugin_metrics]
        rows = [
            [label, *(_format_plugin_score(column, label, name, revision) for column in columns)]
            for label in grid.labels
            if any(label in column.cells for column in columns)
        ]
        header = ["Method", *(column.heading for column in columns)]
        yield ReportTable("metrics", title, header, rows)


def _format_plugin_score(column: ResultColumn, label: str, name: str, revision: str) -> str:
    """Format the method's plugin metric `name`, from the runs that have this `revision` of it."""
    results = column.cells.get(label)
    if results:
        runs = [run for run in results.runs if run.plugin_metrics.get(name) == revision]
        results = ResultCell(runs, results.n_splits) if runs else None
    return format_score(results, name)
