"""Tables that compare runs with published results."""

from collections.abc import Iterator

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    CAVEAT_MARK,
    ReportTable,
    build_flag_notes,
    format_score_with_flags,
)
from mfbench.reporting.grid import ResultCell, ResultColumn, ResultGrid
from mfbench.reporting.published_results import (
    PublishedBenchmark,
    PublishedResult,
    find_benchmarks,
    find_published_result,
    load_benchmarks,
)

SCORE_TOLERANCE = 0.003  # The 95% interval that Sedhain et al. report for a mean of five splits.


def format_published_score(results: ResultCell | None, metric: str) -> str:
    """Return the method's published `metric`, followed by `CAVEAT_MARK` if it has a caveat."""
    if results is None:
        return ""
    match = find_published_result(results.first_run)
    if match is None:
        return ""
    benchmark, result = match
    score = result.scores.get(metric, "")
    if score and benchmark.format_caveats(result, results.first_run):
        return score + CAVEAT_MARK
    return score


def build_published_table(grid: ResultGrid) -> ReportTable:
    """Build the table that compares each method's scores with its published result."""
    rows: list[list[str]] = []
    for column in grid.columns:
        for results in column.cells.values():
            match = find_published_result(results.first_run)
            if match:
                rows += _iter_comparison_rows(column, results, *match)
    if rows:
        rows += _iter_missing_dataset_rows(grid)
    header = ["Dataset", "Method", "Metric", "Ours", "Published", "Difference", "Verdict"]
    header += ["Source", "Caveats"]
    note = (
        f"A difference of at most {SCORE_TOLERANCE} counts as reproduced. A method implemented "
        "without access to its paper is then reported as level, never as reproduced."
    )
    table = ReportTable("published", "Against published results", header, rows, [note])
    metric_titles = {row[header.index("Metric")] for row in rows}
    return table.drop_columns(["Metric"]) if metric_titles == {"RMSE"} else table


def _iter_comparison_rows(
    column: ResultColumn,
    results: ResultCell,
    benchmark: PublishedBenchmark,
    result: PublishedResult,
) -> Iterator[list[str]]:
    """Yield a row for each published metric."""
    run = results.first_run
    for metric, published_score in result.scores.items():
        score = results.compute_mean(metric)
        difference_text = ""
        classification = "not run"
        if score is not None:
            difference = score - float(published_score)
            difference_text = f"{difference:+.4f}"
            improvement = difference if column.greater_is_better else -difference
            classification = _classify_improvement(improvement, run.is_stand_in)
        yield [
            column.heading,
            run.label,
            format_metric_title(metric),
            format_score_with_flags(results, metric),
            published_score,
            difference_text,
            classification,
            result.source,
            benchmark.format_caveats(result, run),
        ]


def _classify_improvement(improvement: float, is_reconstruction: bool) -> str:
    """Return "better", "worse", "level" or "reproduced" for an `improvement` on a published score.

    `is_reconstruction` means that the method was implemented without access to its paper.
    """
    if abs(round(improvement, 4)) > SCORE_TOLERANCE:  # The precision that the table shows.
        return "better" if improvement > 0 else "worse"
    return "level" if is_reconstruction else "reproduced"


def _iter_missing_dataset_rows(grid: ResultGrid) -> Iterator[list[str]]:
    """Yield "not run" rows for the published results of these methods on other datasets.

    Without these rows, a reader could assume that every published result was reproduced.
    """
    editions = {column.reference_run.edition for column in grid.columns}
    runs = [results.first_run for column in grid.columns for results in column.cells.values()]
    for benchmark in sorted(load_benchmarks(), key=lambda benchmark: benchmark.edition):
        if benchmark.edition in editions:
            continue
        matching_results = [benchmark.find_result(run) for run in runs]
        for result in benchmark.results:
            if result not in matching_results:
                continue
            for metric, score in result.scores.items():
                yield [
                    *(benchmark.edition, result.method, format_metric_title(metric)),
                    *("", score, "", "not run"),
                    *(result.source, "; ".join(result.caveats)),
                ]


def build_leaderboards(grid: ResultGrid) -> Iterator[ReportTable]:
    """Rank the runs on each dataset among the published results, by the first published metric."""
    for column in grid.columns:
        for benchmark in find_benchmarks(column.reference_run):
            if benchmark.is_leaderboard:
                yield _build_leaderboard(column, benchmark)


def _build_leaderboard(column: ResultColumn, benchmark: PublishedBenchmark) -> ReportTable:
    run = column.reference_run
    metrics = list(benchmark.results[0].scores)
    scored_rows = []
    for result in benchmark.results:
        scores = [result.scores.get(metric, "") for metric in metrics]
        row = [result.method, *scores, result.source, benchmark.format_caveats(result, run)]
        scored_rows.append((float(scores[0]), row))
    for label, results in column.cells.items():
        primary_score = results.compute_mean(metrics[0])
        if primary_score is not None:
            scores = [format_score_with_flags(results, metric) for metric in metrics]
            scored_rows.append((primary_score, [label, *scores, "this run", ""]))
    title = f"Leaderboard of {column.heading}, {run.protocol}"
    header = ["Method", *map(format_metric_title, metrics), "Source", "Caveats"]
    rows = [row for _, row in sorted(scored_rows, reverse=column.greater_is_better)]
    notes = build_flag_notes(column.runs)
    return ReportTable("leaderboard", title, header, rows, notes, best_cells={(0, 1)})


def build_other_test_set_tables(grid: ResultGrid) -> Iterator[ReportTable]:
    """Yield the published results on test sets that are easily mistaken for those of the runs."""
    benchmarks = {
        benchmark.edition: benchmark
        for column in grid.columns
        for benchmark in find_benchmarks(column.reference_run)
        if benchmark.other_test_sets
    }
    for edition, benchmark in benchmarks.items():
        metric = next(iter(benchmark.results[0].scores))
        rows = [
            [result.method, name, result.scores[metric], result.source, "; ".join(result.caveats)]
            for name, results in benchmark.other_test_sets.items()
            for result in results
        ]
        title = f"Published results on different test sets of {edition}: not comparable with ours"
        header = ["Method", "Test set", format_metric_title(metric), "Source", "Caveats"]
        yield ReportTable("other-test-sets", title, header, rows, [benchmark.other_test_sets_note])
