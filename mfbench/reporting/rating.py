"""The tables of predicted ratings: RMSE, cold-start categories and interval calibration."""

from collections.abc import Iterator
from statistics import fmean

from mfbench.reporting.formatting import (
    ReportTable,
    build_flag_notes,
    build_hardware_notes,
    compute_cell_mean,
    find_best_indices,
    format_mean_duration,
    format_number,
    format_score_with_flags,
)
from mfbench.reporting.grid import ResultCell, ResultColumn, ResultGrid
from mfbench.reporting.labels import find_mixed_revisions
from mfbench.reporting.published_tables import format_published_score
from mfbench.reporting.solvers import iter_status_notes

_MIN_REPORTED_UNSEEN_FRACTION = 0.01
_COLD_START_HEADINGS = {
    "warm_rmse": "Warm",
    "new_user_rmse": "New user",
    "new_item_rmse": "New item",
    "both_new_rmse": "Both new",
}


def build_rmse_table(grid: ResultGrid) -> ReportTable:
    """Build the main table: one row per method, and a group of columns per dataset."""
    table_columns = [("Method", grid.labels)]
    best_cells = set()
    objective_cells = {}
    notes: list[str] = []
    for column in grid.columns:
        method_results = [column.cells.get(label) for label in grid.labels]
        column_index = len(table_columns)
        rmses = [compute_cell_mean(results, "rmse") for results in method_results]
        for row_index in find_best_indices(rmses, greater_is_better=False):
            best_cells.add((row_index, column_index))
        for row_index, label in enumerate(grid.labels):
            objective_cells[column.heading, label] = (row_index, column_index)
        table_columns += _iter_dataset_columns(column, method_results)
        notes += _iter_dataset_notes(column)
    header = [heading for heading, _ in table_columns]
    rows = [list(row) for row in zip(*(values for _, values in table_columns), strict=True)]

    notes += build_flag_notes(grid.runs)
    for name, revisions in find_mixed_revisions(grid.runs).items():
        notes.append(
            f"{name} was run in {len(revisions)} revisions. The latest is {revisions[-1]}."
        )

    title = "RMSE: mean ± standard deviation over the splits"
    has_multiple_seeds = any(
        len(results.runs) > len(results.runs_by_split)
        for column in grid.columns
        for results in column.cells.values()
    )
    if has_multiple_seeds:
        title += " and seeds"
    hardware_notes = build_hardware_notes(grid.runs)
    return ReportTable(
        "rmse",
        title,
        header,
        rows,
        notes,
        hardware_notes,
        best_cells,
        objective_cells=objective_cells,
    )


def _iter_dataset_columns(
    column: ResultColumn, method_results: list[ResultCell | None]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the heading and the values of each of one dataset's columns in the RMSE table."""
    yield column.heading, [format_score_with_flags(results) for results in method_results]
    if _compute_unseen_fraction(column) >= _MIN_REPORTED_UNSEEN_FRACTION:
        seen_rmses = [compute_cell_mean(results, "rmse_seen") for results in method_results]
        yield "Seen only", [format_number(rmse) for rmse in seen_rmses]
    yield "Fit", [format_mean_duration(results) for results in method_results]
    published_rmses = [format_published_score(results, "rmse") for results in method_results]
    if any(published_rmses):
        yield "Published", published_rmses


def build_cold_start_table(column: ResultColumn) -> ReportTable:
    """Build the table of RMSE by cold-start category. It has no rows for other split methods."""
    metrics = [
        metric
        for metric in _COLD_START_HEADINGS
        if any(metric in run.metrics for run in column.runs)
    ]
    rows = []
    if metrics:
        for label, results in column.cells.items():
            rows.append([label, *(format_score_with_flags(results, metric) for metric in metrics)])
    title = f"RMSE on {column.heading}, by cold-start category"
    header = ["Method", *(_COLD_START_HEADINGS[metric] for metric in metrics)]
    return ReportTable("cold-start", title, header, rows)


def build_calibration_table(grid: ResultGrid) -> ReportTable:
    """Build the table of empirical and stated coverage of the prediction intervals."""
    rows = []
    for column in grid.columns:
        for label, results in column.cells.items():
            if not results.first_run.coverage or results.failed_run:
                continue
            row = [column.heading, label]
            run_coverages = [run.coverage for run in results.runs if run.coverage]
            for level_coverages in zip(*run_coverages, strict=True):
                empirical_coverage = fmean(coverage.covered for coverage in level_coverages)
                stated_coverage = fmean(coverage.stated for coverage in level_coverages)
                width = fmean(coverage.width for coverage in level_coverages)
                row.append(f"{empirical_coverage:.1%} of {stated_coverage:.1%}, {width:.3g} wide")
            rows.append(row)
    coverages = next((run.coverage for run in grid.runs if run.coverage), [])
    header = ["Dataset", "Method", *(f"{coverage.level:.0%} interval" for coverage in coverages)]
    note = (
        "An interval of discrete rating levels cannot end between two levels, so its stated "
        "probability exceeds the nominal one. Pairs with an unseen user or item have no interval."
    )
    title = "Intervals: empirical coverage and stated probability"
    return ReportTable("intervals", title, header, rows, [note])


def _iter_dataset_notes(column: ResultColumn) -> Iterator[str]:
    reference_run = column.reference_run
    yield (
        f"{column.heading}: {reference_run.protocol}. {reference_run.n_train:,} training ratings "
        f"and {reference_run.n_test:,} scored ratings."
    )
    unseen_fraction = _compute_unseen_fraction(column)
    if unseen_fraction >= _MIN_REPORTED_UNSEEN_FRACTION:
        uses_features = any("features" in run.flags for run in column.runs)
        qualifier = " without features" if uses_features else ""
        yield (
            f"{column.heading}: {unseen_fraction:.1%} of the scored pairs have an unseen user or "
            f"item, and get the same fallback prediction from every method{qualifier}. "
            "'Seen only' excludes them."
        )
    if len({frozenset(results.runs_by_split) for results in column.cells.values()}) > 1:
        yield (
            f"{column.heading}: the methods were not all run on the same splits, and splits "
            "differ in difficulty."
        )
    yield from iter_status_notes(column)


def _compute_unseen_fraction(column: ResultColumn) -> float:
    return sum(run.n_unseen for run in column.runs) / (sum(run.n_test for run in column.runs) or 1)
