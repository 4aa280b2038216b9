"""Tables of times and memory: speed ratios, Divide-Factor-Combine and resource usage."""

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    ReportTable,
    build_hardware_notes,
    format_duration,
    format_mean_duration,
    format_number,
    mark_load,
)
from mfbench.reporting.grid import ResultCell, ResultGrid, is_external
from mfbench.reporting.published_results import find_published_result

_PUBLISHED_TIME_HEADINGS = ("Published time", "Published speedup")


def build_speed_table(grid: ResultGrid) -> ReportTable:
    """Build the table that compares each method's times with those of its `versus` method."""
    rows = []
    metric_titles = []
    for column in grid.columns:
        for results in column.cells.values():
            reference_results = column.cells.get(results.first_run.versus or "")
            if not reference_results:
                continue
            if results.compute_median_finding("total_work_seconds"):
                continue  # DFC runs have a separate table.
            metric_titles.append(format_metric_title(column.objective))
            rows.append(
                [
                    column.heading,
                    results.first_run.label,
                    reference_results.first_run.label,
                    _format_score_pair(results, reference_results, column.objective),
                    *_format_speedup(results, reference_results, "fit_seconds"),
                    *_format_speedup(results, reference_results, "epoch_seconds"),
                ]
            )
    metric_heading = " or ".join(dict.fromkeys(metric_titles))
    header = ["Dataset", "Method", "Versus", metric_heading, "Fit", "Faster", "Epoch", "Faster"]
    return ReportTable("speed", "Speed: both sides measured in one run", header, rows)


def _format_score_pair(results: ResultCell, reference_results: ResultCell, metric: str) -> str:
    """Return "score / reference score", or an empty string if neither method has a score."""
    score = format_number(results.compute_mean(metric))
    reference_score = format_number(reference_results.compute_mean(metric))
    if not score and not reference_score:
        return ""
    return f"{score or 'none'} / {reference_score or 'none'}"


def _format_speedup(results: ResultCell, reference_results: ResultCell, measure: str) -> list[str]:
    """Return the two durations and their ratio, if one invocation measured both."""
    seconds = results.compute_mean(measure) or 0
    reference_seconds = reference_results.compute_mean(measure) or 0
    if min(seconds, reference_seconds) > 0 and results.has_same_invocation(reference_results):
        durations = " / ".join(
            format_mean_duration(timed, measure) for timed in (results, reference_results)
        )
        return [
            durations,
            mark_load(f"{reference_seconds / seconds:.1f}x", results, reference_results),
        ]
    return ["not run", ""]


def build_dfc_table(grid: ResultGrid) -> ReportTable:
    """Build the table of Divide-Factor-Combine times, each compared with its `versus` method."""
    rows = []
    for column in grid.columns:
        for label, results in column.cells.items():
            work_seconds = results.compute_median_finding("total_work_seconds")
            parallel_seconds = results.compute_median_finding("slowest_block_plus_combine_seconds")
            if results.failed_run or not work_seconds or not parallel_seconds:
                continue
            oversampling = results.compute_median_finding("block_oversampling")
            reference_results = column.cells.get(results.first_run.versus or "")
            rows.append(
                [
                    column.heading,
                    label,
                    f"{oversampling:.2g}" if oversampling else "",
                    format_mean_duration(results),
                    mark_load(format_duration(work_seconds), results),
                    mark_load(format_duration(parallel_seconds), results),
                    *_format_dfc_comparison(results, reference_results, parallel_seconds),
                    *_format_published_times(results, reference_results),
                ]
            )
    header = ["Dataset", "Method", "Block oversampling", "Wall time", "Total work"]
    header += ["Slowest block plus combine", "Versus", "Faster by that", "RMSE against it"]
    header += _PUBLISHED_TIME_HEADINGS
    note = (
        "Slowest block plus combine is the paper's measure, including the divide step. It is the "
        "estimated time with one machine per block; only the wall time is actual elapsed time."
    )
    table = ReportTable("dfc", "Divide-Factor-Combine", header, rows, [note])
    if not any(row[header.index(_PUBLISHED_TIME_HEADINGS[0])] for row in rows):
        return table.drop_columns(_PUBLISHED_TIME_HEADINGS)
    table.notes.append(
        "The published times are that measure on the authors' hardware, so only the speedups "
        "are comparable."
    )
    return table


def _format_published_times(results: ResultCell, reference_results: ResultCell | None) -> list[str]:
    """Return the method's published time, and its published speedup over the reference method."""
    seconds = _find_published_seconds(results)
    if not seconds:
        return ["", ""]
    reference_seconds = reference_results and _find_published_seconds(reference_results)
    speedup_text = f"{reference_seconds / seconds:.1f}x" if reference_seconds else ""
    return [f"{seconds:.1f} s", speedup_text]


def _find_published_seconds(results: ResultCell) -> float | None:
    match = find_published_result(results.first_run)
    if match is None:
        return None
    _, result = match
    return result.seconds


def _format_dfc_comparison(
    results: ResultCell, reference_results: ResultCell | None, parallel_seconds: float
) -> list[str]:
    """Return the reference method's label, the speedup over it, and the ratio of the RMSEs."""
    if reference_results is None:
        return ["", "", ""]
    reference_seconds = reference_results.compute_mean("fit_seconds")
    if not reference_seconds:
        return ["", "", ""]
    speedup_text = "not run"
    if results.has_same_invocation(reference_results):
        speedup = reference_seconds / parallel_seconds
        speedup_text = mark_load(f"{speedup:.1f}x", results, reference_results)
    # For a real video the ground truth is the undivided solution, whose error is therefore zero.
    has_nonzero_error = (reference_results.compute_mean("relative_error") or 1) > 1e-6
    reference_rmse = reference_results.compute_mean("rmse")
    ratio_text = ""
    if has_nonzero_error and reference_rmse:
        ratio_text = f"{(results.compute_mean('rmse') or 0) / reference_rmse:.3f}x"
    return [reference_results.first_run.label, speedup_text, ratio_text]


def build_resource_table(grid: ResultGrid) -> ReportTable:
    rows = [
        [column.heading, label, *_format_resource_usage(results)]
        for column in grid.columns
        for label, results in column.cells.items()
        if not results.failed_run and not is_external(results.first_run)
    ]
    header = ["Dataset", "Method", "On validation", "Fit", "Epoch", "For a rating", "Peak memory"]
    return ReportTable(
        "resources", "Time and memory", header, rows, [], build_hardware_notes(grid.runs)
    )


def _format_resource_usage(results: ResultCell) -> list[str]:
    """Return the times of model selection, the fit, an epoch and a rating, and the peak memory."""
    run = results.first_run
    elapsed_seconds = run.trace.seconds
    epoch_seconds = None
    if len(elapsed_seconds) > 1:
        epoch_seconds = (elapsed_seconds[-1] - elapsed_seconds[0]) / (len(elapsed_seconds) - 1)
    rating_time_text = f"{1e9 * epoch_seconds / run.n_train:,.0f} ns" if epoch_seconds else ""
    peak_memory_mib = max(results.get_values("peak_memory_mib"), default=0)
    return [
        format_duration(results.compute_mean("selection_seconds")),
        format_mean_duration(results),
        mark_load(format_duration(epoch_seconds), ResultCell([run])),
        mark_load(rating_time_text, ResultCell([run])),
        f"{peak_memory_mib / 1024:.1f} GiB" if peak_memory_mib else "",
    ]
