"""The report section that lists the versions, commands and parameters of the runs."""

import json
from collections.abc import Iterator
from typing import Any

from mfbench.experiment.records import Record
from mfbench.reporting.formatting import ReportTable
from mfbench.reporting.grid import ResultCell, ResultGrid
from mfbench.reporting.labels import group_by


def build_reproducibility_section(grid: ResultGrid) -> ReportTable:
    """Build a notes-only table of the commands, data digests and resolved parameters."""
    notes = list(dict.fromkeys(map(_format_command_note, grid.runs)))
    for column in grid.exclude_studies().columns:
        run = column.reference_run
        notes.append(f"{column.heading}: {run.protocol}; data digest {run.data_digest}.")
        for results in column.cells.values():
            notes += _iter_method_notes(column.heading, results)
    return ReportTable("reproduce", "How to reproduce this", [], [], notes)


def _format_command_note(run: Record) -> str:
    versions = (
        f"{name} {run.environment[name]}"
        for name in ("mfbench", "numba", "numpy")
        if name in run.environment
    )
    command = run.command or f"the config {run.config}"
    return f"With {', '.join(versions)} and seed {run.seed}: {command}"


def _iter_method_notes(dataset_heading: str, results: ResultCell) -> Iterator[str]:
    """Yield a method's revisions, tuning settings and parameters, per split if those differ."""
    first_run = results.first_run
    tuning = first_run.tuning
    prefix = f"{first_run.label} on {dataset_heading}"
    revisions = ", ".join(
        f"{name} (revision {revision})" for name, revision in first_run.revisions.items()
    )
    note = f"{prefix}: {revisions}."
    if "space" in tuning:
        search_space = "; ".join(
            f"{name} {_format_search_range(search_range)}"
            for name, search_range in tuning["space"].items()
        )
        note += (
            f" Tuned on each split's validation set, in {tuning['trials']} trials, over "
            f"{search_space}."
        )
    if "patience" in tuning:
        note += f" Early stopping on the validation set, with patience={tuning['patience']}."
    if first_run.validation_set:
        note += f" Validation set: {first_run.validation_set}."

    runs_by_params = group_by(results.runs, _format_params)
    if len(runs_by_params) == 1:
        yield f"{note} Parameters: {_format_params(first_run)}."
        return
    yield note
    for params_text, runs in runs_by_params.items():
        split_numbers = ", ".join(dict.fromkeys(str(run.split_index + 1) for run in runs))
        yield f"{prefix}, split {split_numbers}: {params_text}."


def _format_params(run: Record) -> str:
    params = run.params | {"stop_after": run.stop_after}
    entries = [
        f"{name}: {json.dumps(value)}" for name, value in params.items() if value is not None
    ]
    return ", ".join(entries) or "none"


def _format_search_range(search_range: list[Any] | dict[str, Any]) -> str:
    """Format a list of choices, or a mapping with the keys `low`, `high` and `log`."""
    if isinstance(search_range, list):
        return f"in {json.dumps(search_range)}"
    text = f"from {search_range['low']:.4g} to {search_range['high']:.4g}"
    if search_range["log"]:
        text += " on a log scale"
    return text
