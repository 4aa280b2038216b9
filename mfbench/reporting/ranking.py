"""The tables of top-k lists, for trained users and for new users."""

from collections.abc import Iterator
from dataclasses import replace

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    ReportTable,
    build_flag_notes,
    build_hardware_notes,
    find_best_indices,
    format_mean_duration,
    format_number,
    format_score_with_flags,
)
from mfbench.reporting.grid import ResultColumn, ResultGrid
from mfbench.reporting.labels import group_by
from mfbench.reporting.published_tables import format_published_score
from mfbench.reporting.solvers import iter_status_notes

_MIN_REPORTED_UNSEEN_FRACTION = 0.01
_NEW_USER_PREFIX = "new_user_"
_SAMPLED_METRIC_NOTE = (
    "A sampled metric ranks the test item among the dataset's negative samples only. It is much "
    "higher than the same metric over all items, and can order the methods differently."
)


def build_ranking_tables(grid: ResultGrid, is_primary_cutoff: bool) -> Iterator[ReportTable]:
    """Yield a table per dataset and cutoff k.

    `is_primary_cutoff` selects the cutoff of the objective metric if true, and all others if false.
    """
    for column in grid.columns:
        metrics = [name for name in column.task_metrics if not name.startswith(_NEW_USER_PREFIX)]
        metrics_by_cutoff = group_by(dict.fromkeys([column.objective, *metrics]), get_cutoff)
        primary_metrics = metrics_by_cutoff.pop(get_cutoff(column.objective))
        if is_primary_cutoff:
            yield _build_primary_table(column, primary_metrics)
            continue
        for cutoff in sorted(metrics_by_cutoff):
            title = f"Top-{cutoff} lists on {column.heading}"
            yield _build_list_table("metrics", title, column, metrics_by_cutoff[cutoff])


def get_cutoff(metric: str) -> int:
    """Return the k of a metric name such as "ndcg@k"."""
    return int(metric.partition("@")[2])


def build_new_user_table(column: ResultColumn) -> ReportTable:
    """Build the table of the new users' scores. It has no rows if there are no new users."""
    metrics = [
        name.removeprefix(_NEW_USER_PREFIX)
        for name in column.task_metrics
        if name.startswith(_NEW_USER_PREFIX) and get_cutoff(name) == get_cutoff(column.objective)
    ]
    if not metrics:
        return ReportTable("new-users", "", [], [])
    metrics.sort(key=lambda name: name != column.objective)
    title = f"Top-{get_cutoff(column.objective)} lists on {column.heading}, for new users"
    table = _build_list_table("new-users", title, column, metrics, _NEW_USER_PREFIX)
    _, new_user_count = _count_users(column)
    if new_user_count:
        table.notes.append(
            "A user with no training data or history gets the most popular items, unless the "
            "model supports cold start."
        )
    return table


def _count_users(column: ResultColumn) -> tuple[float, float]:
    """Return the numbers of users in the main table and of new users."""
    user_counts = [
        (
            results.compute_median_finding("users_scored") or 0,
            results.compute_median_finding("new_users_scored") or 0,
        )
        for results in column.cells.values()
    ]
    # A failed run has no counts, and the records of earlier releases have none of new users.
    return max(user_counts, key=lambda counts: counts[::-1])


def _build_primary_table(column: ResultColumn, metrics: list[str]) -> ReportTable:
    """Build the table of `metrics`, the first of which is the objective, and the fit times."""
    title = f"Top-{get_cutoff(column.objective)} lists on {column.heading}"
    table = _build_list_table("ranking", title, column, metrics)
    published_scores = [
        format_published_score(results, column.objective) for results in column.cells.values()
    ]
    rows = [
        [*row, format_mean_duration(results), published_score]
        for row, results, published_score in zip(
            table.rows, column.cells.values(), published_scores, strict=True
        )
    ]
    table = replace(
        table,
        header=[*table.header, "Fit", "Published"],
        rows=rows,
        notes=list(_iter_ranking_notes(column, metrics)),
        hardware_notes=build_hardware_notes(column.runs),
        objective_cells={(column.heading, label): (i, 1) for i, label in enumerate(column.cells)},
    )
    return table if any(published_scores) else table.drop_columns(["Published"])


def _build_list_table(
    table_name: str, title: str, column: ResultColumn, metrics: list[str], prefix: str = ""
) -> ReportTable:
    """Build a table of methods by `metrics`, whose recorded names start with `prefix`.

    Only the objective has a standard deviation.
    """
    rows = [[label] for label in column.cells]
    best_cells = set()
    for column_index, metric in enumerate(metrics, 1):
        means = [results.compute_mean(prefix + metric) for results in column.cells.values()]
        for row, results, mean in zip(rows, column.cells.values(), means, strict=True):
            if metric == column.objective:
                row.append(format_score_with_flags(results, prefix + metric))
            else:
                row.append(format_number(mean, reference_value=1))
        for row_index in find_best_indices(means, column.is_greater_better(metric)):
            best_cells.add((row_index, column_index))
    header = ["Method", *map(format_metric_title, metrics)]
    return ReportTable(table_name, title, header, rows, best_cells=best_cells)


def _iter_ranking_notes(column: ResultColumn, metrics: list[str]) -> Iterator[str]:
    run = column.reference_run
    user_count, new_user_count = _count_users(column)
    if user_count == new_user_count and run.n_unseen == run.n_test:
        new_user_count = 0  # Every user is new, so the main table has them, with a warning.
    yield (
        f"{column.heading}: {run.protocol}. {run.n_train:,} training interactions, and "
        f"{run.n_test:,} interactions of {user_count + new_user_count:,.0f} users scored against "
        "all items."
    )
    unseen_fraction = run.n_unseen / (run.n_test or 1)
    if new_user_count:
        yield (
            f"This table and the significance tests cover the {user_count:,.0f} users with "
            f"training data or a history. The {new_user_count:,.0f} new users have their own table."
        )
        # The breakdown by activity was added in the revision that excluded the new users.
        outdated_labels = [
            label
            for label, results in column.cells.items()
            if not results.failed_run and not results.first_run.by_activity
        ]
        if outdated_labels:
            yield (
                f"{', '.join(outdated_labels)}: these scores include the new users, because an "
                "earlier release computed them. Rerun these methods."
            )
    if unseen_fraction >= _MIN_REPORTED_UNSEEN_FRACTION:
        yield (
            f"{unseen_fraction:.1%} of the scored pairs have an unseen item, which is never "
            "recommended, or an unseen user, who gets the most popular items, unless the model "
            "supports cold start."
        )
    if any(metric.startswith("sampled") for metric in metrics):
        yield _SAMPLED_METRIC_NOTE
    yield from build_flag_notes(column.runs)
    yield from iter_status_notes(column)
