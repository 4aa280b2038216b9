"""Tables of a score by user activity and by item popularity."""

import math
from itertools import pairwise
from statistics import fmean

from mfbench.experiment.records import Record, format_metric_title
from mfbench.reporting.formatting import ReportTable, format_number
from mfbench.reporting.grid import ResultColumn
from mfbench.reporting.ranking import get_cutoff
from mfbench.result_types import GroupedErrors


def build_breakdown_table(column: ResultColumn, table_name: str) -> ReportTable:
    """Build the table "activity" or "popularity": a score by the user's or item's training count.

    Scores are pooled over the runs. Their test sets overlap, so the confidence interval is that of
    a single run.
    """

    def get_totals(runs: list[Record]) -> list[GroupedErrors]:
        # The totals of a run with another objective are of another metric.
        matching_runs = (run for run in runs if run.objective == column.objective)
        return list(filter(None, (getattr(run, f"by_{table_name}") for run in matching_runs)))

    all_totals = get_totals(column.runs)
    if not all_totals:
        return ReportTable(table_name, "", [], [])
    lower_bounds = all_totals[0].floors or []
    bin_headings = _format_bin_headings(lower_bounds)
    nonempty_bins = [
        i for i in range(len(lower_bounds)) if any(totals.counts[i] for totals in all_totals)
    ]
    title, count_label = _describe_breakdown(column, table_name, all_totals[0])
    rows = []
    for label, results in column.cells.items():
        method_totals = get_totals(results.runs)
        if method_totals and not results.failed_run:
            rows.append([label, *(_format_group_score(method_totals, i) for i in nonempty_bins)])
    if rows:
        mean_counts = [fmean(totals.counts[i] for totals in all_totals) for i in nonempty_bins]
        rows.append([count_label, *(f"{count:,.0f}" for count in mean_counts)])

    notes = []
    if any(margin is not None for totals in all_totals for margin in totals.margins or ()):
        notes.append("± gives a 95% interval over the test users, for groups with enough users.")
    header = ["Method", *(bin_headings[i] for i in nonempty_bins)]
    return ReportTable(table_name, title, header, rows, notes)


def _describe_breakdown(
    column: ResultColumn, table_name: str, totals: GroupedErrors
) -> tuple[str, str]:
    """Return the table's title, and the label of its row of counts."""
    entity = "user" if table_name == "activity" else "item"
    grouping = f"on {column.heading} by the {entity}'s number of training"
    if totals.sums is None:
        return f"RMSE {grouping} ratings", "Test ratings in a split"
    if table_name == "activity":
        metric_title = format_metric_title(column.objective)
        return f"{metric_title} {grouping} interactions", "Test users in a split"
    cutoff = get_cutoff(column.objective)
    return f"Recall@{cutoff} {grouping} interactions", "Test interactions in a split"


def _format_bin_headings(lower_bounds: list[int]) -> list[str]:
    """Return the range of each bin, such as "0", "1 to 9" and "10 or more"."""
    headings = [
        str(start) if stop == start + 1 else f"{start} to {stop - 1}"
        for start, stop in pairwise(lower_bounds)
    ]
    if lower_bounds:
        headings.append(f"{lower_bounds[-1]} or more")
    return headings


def _format_group_score(run_totals: list[GroupedErrors], group_index: int) -> str:
    """Format one group's score, pooled over the runs, and its mean margin of error."""
    count = sum(totals.counts[group_index] for totals in run_totals)
    if not count:
        return ""
    score = sum((totals.sums or totals.squares)[group_index] for totals in run_totals) / count
    reference_value = 1.0  # A ranking metric is in [0, 1], and needs no scientific notation.
    if run_totals[0].sums is None:
        score = math.sqrt(score)
        reference_value = score
    run_margins = (totals.margins[group_index] for totals in run_totals if totals.margins)
    margins = [margin for margin in run_margins if margin is not None]
    text = format_number(score, reference_value)
    if margins:
        text += f" ± {format_number(fmean(margins), reference_value)}"
    return text
