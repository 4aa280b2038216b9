"""Paired comparisons of two methods on one dataset: their tables, and significance marks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import ReportTable, format_number
from mfbench.reporting.grid import ResultColumn, ResultGrid, is_external
from mfbench.reporting.significance import (
    SIGNIFICANCE_LEVEL,
    SINGLE_SEED_REASON,
    PairedDifference,
    apply_holm_correction,
    compute_paired_difference,
)

_NOT_SIGNIFICANT_TEXT = "no clear difference"


@dataclass(frozen=True)
class MethodComparison:
    """The paired test of method `label` against method `other_label` on one dataset."""

    column: ResultColumn
    label: str
    other_label: str
    difference: PairedDifference
    p_value: float | None
    """Holm-adjusted over all comparisons in the table; None if the difference is untestable."""

    @property
    def significance(self) -> str:
        """The test result as the table shows it, such as "better" or "worse"."""
        if self.p_value is None:
            return f"withheld: {self.difference.untestable_reason}"
        if self.p_value > SIGNIFICANCE_LEVEL:
            return _NOT_SIGNIFICANT_TEXT
        is_higher = self.difference.mean > 0
        return "better" if is_higher == self.column.greater_is_better else "worse"


def compare_with_baseline(grid: ResultGrid, baseline: str | None) -> list[MethodComparison]:
    """Compare each method with the label `baseline`, which defaults to the newest record's."""
    method_pairs = []
    for column in grid.columns:
        baseline_label = baseline or max(column.runs, key=lambda run: run.written).baseline
        if not baseline_label or baseline_label not in column.cells:
            continue
        for label in column.cells:
            if label != baseline_label:
                method_pairs.append((column, label, baseline_label))
    return _compare_pairs(method_pairs)


def compare_all_pairs(grid: ResultGrid) -> list[MethodComparison]:
    """Compare every pair of methods on each dataset."""
    return _compare_pairs(
        (column, label, other_label)
        for column in grid.columns
        for label, other_label in combinations(column.cells, 2)
    )


def _compare_pairs(method_pairs: Iterable[tuple[ResultColumn, str, str]]) -> list[MethodComparison]:
    """Test each comparable pair, and adjust the p-values as one family."""
    comparable_pairs = []
    raw_p_values = []
    for column, label, other_label in method_pairs:
        difference = compute_paired_difference(column.cells[label], column.cells[other_label])
        if difference is None:
            continue
        comparable_pairs.append((column, label, other_label, difference))
        if not difference.untestable_reason:
            raw_p_values.append(difference.compute_p_value())

    adjusted_p_values = iter(apply_holm_correction(raw_p_values))
    comparisons = []
    for column, label, other_label, difference in comparable_pairs:
        p_value = None if difference.untestable_reason else next(adjusted_p_values)
        comparisons.append(MethodComparison(column, label, other_label, difference, p_value))
    return comparisons


def add_significance_marks(
    table: ReportTable, comparisons: list[MethodComparison], has_baseline: bool
) -> None:
    """Mark the significant `comparisons` in the objective cells of `table`, and add a legend.

    Without a baseline, `comparisons` must cover all pairs, because the best method is selected from
    the data. The methods that are significantly worse than the best are then marked.
    """
    marks = {}
    baseline_labels = set()
    for comparison in comparisons:
        significance = comparison.significance
        position = table.objective_cells.get((comparison.column.heading, comparison.label))
        if position is None or significance not in ("better", "worse"):
            continue
        other_position = table.objective_cells[comparison.column.heading, comparison.other_label]
        if has_baseline:
            marks[position] = significance
            baseline_labels.add(comparison.other_label)
        elif significance == "better" and position in table.best_cells:
            marks[other_position] = "worse"
        elif significance == "worse" and other_position in table.best_cells:
            marks[position] = "worse"
    if not marks:
        return
    table.significance_marks.update(marks)
    legend = "↓ marks methods that are worse than the best"
    if has_baseline:
        baseline_text = " or ".join(sorted(baseline_labels))
        legend = f"↑ and ↓ mark methods that are better or worse than {baseline_text}"
    samples = "the draws" if _is_over_draws(comparisons) else "test users and seeds"
    note = f"{legend}, at the 5% level over {samples}, by Holm's method."
    if note not in table.notes:
        table.notes.append(note)


def build_comparison_table(table_name: str, comparisons: list[MethodComparison]) -> ReportTable:
    """Build the table `table_name`, which is "baseline" or "pairs"."""
    if table_name == "baseline":
        reference_heading = "Baseline"
        reference_description = "the baseline"
    else:
        reference_heading = "Other"
        reference_description = "each other method"
    header = ["Dataset", "Method", reference_heading, "Difference", "95% interval", "p", "Verdict"]
    rows = [_format_comparison_row(comparison) for comparison in comparisons]

    coverage = "the sampling of test users and of seeds, on the splits that both methods have"
    test_data = "test ratings"
    if _is_over_draws(comparisons):
        coverage = "the variation between the draws that both methods have"
        test_data = "draws"
    notes = [
        f"The interval covers {coverage}. The p-value and the significance are adjusted for all "
        "comparisons in the table (Holm)."
    ]
    untestable_reasons = {comparison.difference.untestable_reason for comparison in comparisons}
    if SINGLE_SEED_REASON in untestable_reasons:
        notes.append(
            "One fit gives no estimate of the variance between seeds. Set `seeds: 3`, or repeat "
            "the split."
        )
    external_labels = {
        label
        for comparison in comparisons
        for label in (comparison.label, comparison.other_label)
        if is_external(comparison.column.cells[label].first_run)
    }
    if external_labels:
        notes.append(
            f"{', '.join(sorted(external_labels))}: scored from files. A single file is taken as "
            "fixed, so the interval omits the variance between that tool's seeds."
        )

    metric_titles = {
        format_metric_title(comparison.column.cells[comparison.label].first_run.objective)
        for comparison in comparisons
    }
    metrics_text = " or ".join(sorted(metric_titles))
    title = f"{metrics_text} against {reference_description}, on the same {test_data}"
    return ReportTable(table_name, title, header, rows, notes)


def _is_over_draws(comparisons: list[MethodComparison]) -> bool:
    """Return whether `comparisons` are over the draws of a problem, instead of over test users."""
    return any(
        comparison.column.reference_run.report_layout == "problems" for comparison in comparisons
    )


def _format_comparison_row(comparison: MethodComparison) -> list[str]:
    results = comparison.column.cells[comparison.label]
    mean_score = results.compute_mean(results.first_run.objective)
    difference = comparison.difference
    interval_text = ""
    p_value_text = ""
    if comparison.p_value is not None:
        margin = difference.compute_margin()
        lower_bound = format_number(difference.mean - margin, mean_score, "+")
        upper_bound = format_number(difference.mean + margin, mean_score, "+")
        interval_text = f"{lower_bound} to {upper_bound}"
        p_value_text = f"{comparison.p_value:.2g}" if comparison.p_value >= 1e-4 else "<0.0001"
    return [
        comparison.column.heading,
        comparison.label,
        comparison.other_label,
        format_number(difference.mean, mean_score, "+"),
        interval_text,
        p_value_text,
        comparison.significance,
    ]
