"""The format-independent table type, and the formatting of scores, numbers and durations."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mfbench.experiment.records import Record
from mfbench.reporting.grid import (
    MAX_CPU_WAIT_FRACTION,
    MAX_CPU_WAIT_SECONDS,
    ResultCell,
)
from mfbench.reporting.labels import group_by

CAVEAT_MARK = "†"
LOAD_MARK = "‡"
LOAD_DESCRIPTION = "measured under other load"

_MARK_DESCRIPTIONS = {
    CAVEAT_MARK: "marks a published result with a caveat; see the table of published results.",
    LOAD_MARK: f"marks a time, or a ratio of times, {LOAD_DESCRIPTION}: a fit waited for a core "
    f"for more than {MAX_CPU_WAIT_SECONDS} s and more than {MAX_CPU_WAIT_FRACTION:.0%} of its "
    "time. It would be faster on an idle machine.",
}
_FLAG_DESCRIPTIONS = {
    "time": "uses timestamps. A random split then gives an optimistic estimate, because test "
    "ratings lie between training ratings of the same session.",
    "features": "uses user or item features.",
    "pairs": "uses the user-item pairs of the test set, but not their ratings.",
}


@dataclass(frozen=True)
class ReportTable:
    """A table of plain text, before markup. With an empty `header`, only the notes are rendered."""

    name: str
    """One of `TABLE_NAMES`, or "reproduce"."""
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    hardware_notes: list[str] = field(default_factory=list)
    """Notes on the CPU and the thread count, which LaTeX captions omit."""
    best_cells: set[tuple[int, int]] = field(default_factory=set)
    """The (row index, column index) of each best score."""
    significance_marks: dict[tuple[int, int], str] = field(default_factory=dict)
    """Maps (row index, column index) to "better" or "worse"."""
    objective_cells: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    """Maps (dataset heading, label) to the position of that objective, for significance marks."""

    def explain_marks(self) -> "ReportTable":
        """Return a copy with a note for each mark that its values contain."""
        values = "".join(text for row in self.rows for text in row)
        notes = [f"{mark} {text}" for mark, text in _MARK_DESCRIPTIONS.items() if mark in values]
        return replace(self, notes=self.notes + notes)

    def drop_columns(self, headings: Sequence[str]) -> "ReportTable":
        """Return a copy without the columns named in `headings`."""
        retained_indices = [i for i, heading in enumerate(self.header) if heading not in headings]
        new_indices = {old_index: i for i, old_index in enumerate(retained_indices)}
        return replace(
            self,
            header=[self.header[i] for i in retained_indices],
            rows=[[row[i] for i in retained_indices] for row in self.rows],
            best_cells={
                (row_index, new_indices[column_index])
                for row_index, column_index in self.best_cells
                if column_index in new_indices
            },
            significance_marks={
                (row_index, new_indices[column_index]): significance
                for (row_index, column_index), significance in self.significance_marks.items()
                if column_index in new_indices
            },
            objective_cells={
                key: (row_index, new_indices[column_index])
                for key, (row_index, column_index) in self.objective_cells.items()
                if column_index in new_indices
            },
        )


def compute_cell_mean(results: ResultCell | None, measure: str) -> float | None:
    """Return the mean of `measure`, or None if the method was not run."""
    return results.compute_mean(measure) if results else None


def find_best_indices(scores: Sequence[float | None], greater_is_better: bool | None) -> list[int]:
    """Return the indices of the best `scores` after rounding for display, including ties.

    There are none if the direction is unknown, or if there are fewer than two scores.
    """
    rounded_scores = {
        index: float(format_number(score))
        for index, score in enumerate(scores)
        if score is not None
    }
    if len(rounded_scores) < 2 or greater_is_better is None:
        return []
    select_best = max if greater_is_better else min
    best_score = select_best(rounded_scores.values())
    return [index for index, score in rounded_scores.items() if score == best_score]


def format_score(results: ResultCell | None, measure: str) -> str:
    """Format the mean and standard deviation of `measure`, or the reason that there is none."""
    if results is None:
        return "not run"
    if results.failed_run:
        return format_failure(results)
    values = results.get_values(measure)
    if not values:
        return ""
    text = format_number(results.compute_mean(measure))
    if len(values) > 1:
        text += f" ± {format_number(statistics.stdev(values), reference_value=values[0])}"
    scored_split_count = sum(
        bool(ResultCell(runs).get_values(measure)) for runs in results.runs_by_split.values()
    )
    return text + _format_split_count(scored_split_count, results.n_splits)


def format_failure(results: ResultCell) -> str:
    """Format the status of the first unsuccessful run, and the number of splits that have it."""
    if results.failed_run is None:
        return ""
    status = results.failed_run.status
    failed_splits = {run.split_index for run in results.runs if run.status == status}
    return status + _format_split_count(len(failed_splits), results.n_splits)


def _format_split_count(split_count: int, n_splits: int) -> str:
    return f" ({split_count} of {n_splits} splits)" if split_count < n_splits else ""


def format_score_with_flags(results: ResultCell | None, measure: str = "rmse") -> str:
    """Format the score followed by its flags and departures, such as `[+time]` or `[+backoff]`."""
    score = format_score(results, measure)
    if results is None or not score:
        return score
    departures = (name for run in results.runs for name in run.departures)
    flags = [*results.first_run.flags, *dict.fromkeys(departures)]
    return score + "".join(f" [+{flag}]" for flag in flags)


def build_flag_notes(runs: Sequence[Record]) -> list[str]:
    """Return a note that explains each flag and departure present in `runs`."""
    flags = {flag for run in runs for flag in run.flags}
    notes = [
        f"[+{flag}] {description}"
        for flag, description in _FLAG_DESCRIPTIONS.items()
        if flag in flags
    ]
    for name in dict.fromkeys(name for run in runs for name in run.departures):
        notes.append(
            f"[+{name}] departs from the method's paper through the parameter {name}, so no "
            "published result is shown beside it. `mfbench describe` explains the parameter."
        )
    return notes


def build_hardware_notes(runs: Sequence[Record]) -> list[str]:
    """Describe the threads and processors that the fit times of `runs` were measured on.

    If they differ, each note names its datasets, and its methods if a dataset has several.
    """
    timed_runs = [run for run in runs if run.fit_seconds is not None]
    subjects_by_hardware: dict[str, list[str]] = {}
    for dataset, dataset_runs in group_by(timed_runs, lambda run: run.dataset).items():
        runs_by_hardware = group_by(dataset_runs, _format_hardware)
        for hardware, hardware_runs in runs_by_hardware.items():
            subject = dataset
            if len(runs_by_hardware) > 1:
                subject += f" ({'; '.join(dict.fromkeys(run.label for run in hardware_runs))})"
            subjects_by_hardware.setdefault(hardware, []).append(subject)
    if len(subjects_by_hardware) == 1:
        return [f"{hardware}." for hardware in subjects_by_hardware]
    return [
        f"{hardware}, for {', '.join(subjects)}."
        for hardware, subjects in subjects_by_hardware.items()
    ]


def _format_hardware(run: Record) -> str:
    return f"Threads: {run.threads}, on {run.environment['cpu']}"


def mark_load(text: str, *timed_results: ResultCell) -> str:
    """Append `LOAD_MARK` to a non-empty `text` if any of `timed_results` ran under other load."""
    if text and any(results.is_under_load for results in timed_results):
        return text + LOAD_MARK
    return text


def format_mean_duration(results: ResultCell | None, measure: str = "fit_seconds") -> str:
    """Format the mean of the time `measure`, marked if it was measured under other load."""
    if results is None:
        return ""
    return mark_load(format_duration(results.compute_mean(measure)), results)


def format_number(value: float | None, reference_value: float | None = None, sign: str = "") -> str:
    """Format `value` with four decimals, or in scientific notation if the magnitude is below 0.01.

    The magnitude is that of `reference_value` if given, so that a difference has the notation of
    its score. `sign` is the sign option of a format specification, such as "+".
    """
    if value is None:
        return ""
    magnitude = abs(value if reference_value is None else reference_value)
    if 0 < magnitude < 0.01:
        return f"{value:{sign}.3e}"
    return f"{value:{sign}.4f}"


def format_duration(seconds: float | None) -> str:
    """Format `seconds` in milliseconds, seconds or minutes."""
    if seconds is None:
        return ""
    if seconds < 0.9995:
        significant_digits = 3 if seconds > 0.001 else 1
        return f"{1000 * seconds:.{significant_digits}g} ms"
    if seconds < 600:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min"
