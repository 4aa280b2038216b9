"""The public calls that render a report in each output format and save its plots."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from mfbench.experiment.records import TOP_LEVEL_METRICS, Record
from mfbench.reporting import PLOT_FORMATS, REPORT_FORMATS, TABLE_NAMES, markup
from mfbench.reporting.formatting import ReportTable
from mfbench.reporting.grid import ResultGrid
from mfbench.reporting.output_paths import (
    GENERATOR,
    LEADING_CSV_COLUMNS,
    append_marker,
    check_plot_path,
)
from mfbench.reporting.reproducibility import build_reproducibility_section
from mfbench.reporting.tables import build_tables
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.files import atomic_write
from mfbench.utils.spreadsheets import escape_formula

_DEFAULT_TABLE_NAMES = tuple(name for name in TABLE_NAMES if name not in ("summary", "pairs"))
_BRIEF_TABLE_NAMES = _DEFAULT_TABLE_NAMES[: _DEFAULT_TABLE_NAMES.index("published")]
_CSV_COLUMNS = (
    *LEADING_CSV_COLUMNS,
    *("algorithm", "label", "status"),
    *("rmse", "rmse_seen", "train_rmse", "mae", "n_train", "n_test", "n_unseen"),
    *("fit_seconds", "selection_seconds", "peak_memory_mib", "threads", "stop_after", "params"),
    *("relative_error", "metrics", "flags", "findings", "warnings", "message"),
    *("config", "task", "seed", "seed_index", "cpu_wait_seconds"),
)
_REPRODUCIBILITY_COLUMNS = ("command", "environment", "revisions", "tuning", "data_digest")
_TABLE_JSON_KEYS = ("name", "title", "header", "rows", "notes")


def render(
    records: Iterable[Record],
    format: str = "markdown",
    *,
    baseline: str | None = None,
    brief: bool = False,
    tables: Sequence[str] = (),
    metrics: Sequence[str] = (),
    labels: Sequence[str] = (),
    datasets: Sequence[str] = (),
    hide: Sequence[str] = (),
    reproduce: bool = False,
) -> str:
    """Render a report from run records.

    Parameters
    ----------
    records : iterable of Record
        Records from `run` or `read_records`. If several records describe the same computation,
        the newest is used.
    format : {"markdown", "csv", "json", "latex", "html"}
        The output format. CSV and JSON have one entry per run, unless `tables` or `metrics` is
        given.
    baseline : str, optional
        The label of the method that all others are compared with. Defaults to the config's
        `baseline`.
    brief : bool
        Include only the tables that `mfbench run` prints.
    tables : list of str
        The names of the tables to include, in order. Defaults to all except `summary` and `pairs`.
    metrics : list of str
        Show these metrics, such as "ndcg@10", in the table `summary` of methods by datasets. It is
        then the only table, unless `tables` names others.
    labels, datasets : list of str
        Include only these methods and datasets. `*` is a wildcard.
    hide : list of str
        The headings of columns to omit, such as "Fit".
    reproduce : bool
        Add the version, the command, the resolved parameters and the tuning settings.

    Returns
    -------
    str
        The report.
    """
    _check_choices("format", [format], REPORT_FORMATS)
    _check_choices("table", tables, TABLE_NAMES)
    grid = ResultGrid.from_records(records, labels, datasets)
    if baseline is not None and baseline not in grid.labels:
        suggestion = format_suggestion(baseline, grid.labels)
        raise InputError(
            f"`baseline` must be the label of a method; got '{baseline}'. {suggestion}"
        )
    if metrics:
        metrics = _resolve_metric_names(metrics, grid.runs)
        if "summary" not in tables:
            tables = ["summary", *tables]
    if format == "json" and not tables:
        return _render_runs_json(grid.runs)
    if format == "csv" and not tables:
        return _render_runs_csv(grid.runs, reproduce)

    default_names = _BRIEF_TABLE_NAMES if brief else _DEFAULT_TABLE_NAMES
    report_tables = build_tables(
        grid,
        tables or default_names,
        baseline=baseline,
        metrics=metrics,
        brief=brief,
        mark_significance=format in ("latex", "html"),
    )
    if tables and not report_tables:
        hint = "Pass --baseline LABEL." if "baseline" in tables else "Select another table."
        raise InputError(f"The records contain no data for table '{tables[0]}'. {hint}")
    _check_choices("column", hide, {heading for table in report_tables for heading in table.header})
    report_tables = [table.drop_columns(hide).explain_marks() for table in report_tables]
    if reproduce:
        report_tables.append(build_reproducibility_section(grid))

    if format == "html":
        from mfbench.reporting.plots import render_plots  # matplotlib is slow to import.

        plots = [] if tables else render_plots(grid)
        return append_marker(markup.render_html(report_tables, plots), format)
    renderers = {
        "markdown": markup.render_markdown,
        "latex": markup.render_latex,
        "csv": _render_tables_csv,
        "json": _render_tables_json,
    }
    report_text = renderers[format](report_tables)
    # A brief report is for the terminal, where a comment would be visible.
    return report_text if brief else append_marker(report_text, format)


def save_plots(
    records: Iterable[Record],
    folder: str | Path,
    format: str = "png",
    *,
    labels: Sequence[str] = (),
    datasets: Sequence[str] = (),
    force: bool = False,
) -> list[Path]:
    """Write the plots of a report to a directory.

    Parameters
    ----------
    records : iterable of Record
        Records from `run` or `read_records`.
    folder : str or Path
        The output directory.
    format : {"png", "pdf", "svg"}
        The image format.
    labels, datasets : list of str
        Include only these methods and datasets, as in `render`.
    force : bool
        Overwrite an existing file even if it is not a plot that mfbench wrote.

    Returns
    -------
    list of Path
        The files written.
    """
    from mfbench.reporting.plots import render_plots

    _check_choices("format", [format], PLOT_FORMATS)
    plots = render_plots(ResultGrid.from_records(records, labels, datasets), format)
    images_by_path = {Path(folder, plot.file_name): plot.image for plot in plots}
    if not force:
        for path in images_by_path:
            check_plot_path(path)
    for path, image in images_by_path.items():
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(image)
    return list(images_by_path)


def _check_choices(option_name: str, values: Iterable[str], choices: Iterable[str]) -> None:
    """Raise `InputError` for the first of `values` that is not in `choices`."""
    for value in values:
        if value not in choices:
            raise InputError(
                f"Unknown {option_name} '{value}'. {format_suggestion(value, choices)}"
            )


def _resolve_metric_names(metrics: Sequence[str], runs: list[Record]) -> list[str]:
    """Return the distinct recorded names of `metrics`, which may be in any case."""
    recorded_names = _collect_metric_names(runs)
    if isinstance(metrics, str):
        metrics = [metrics]
    names = [name if name in recorded_names else name.lower() for name in metrics]
    _check_choices("metric", names, recorded_names)
    return list(dict.fromkeys(names))


def _collect_metric_names(runs: list[Record]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.metrics))


def _render_runs_json(runs: list[Record]) -> str:
    return _format_json(run.model_dump(mode="json") for run in runs)


def _render_runs_csv(runs: list[Record], include_reproducibility: bool) -> str:
    field_names = list(_CSV_COLUMNS)
    if include_reproducibility:
        field_names += _REPRODUCIBILITY_COLUMNS
    metrics = [name for name in _collect_metric_names(runs) if name not in TOP_LEVEL_METRICS]
    # A plugin's metric can have the name of a field.
    metric_headings = [f"metrics.{name}" if name in field_names else name for name in metrics]
    rows = [
        [*(getattr(run, name) for name in field_names), *map(run.metrics.get, metrics)]
        for run in runs
    ]
    return _format_csv([field_names + metric_headings, *rows])


def _render_tables_json(tables: list[ReportTable]) -> str:
    return _format_json({key: getattr(table, key) for key in _TABLE_JSON_KEYS} for table in tables)


def _format_json(objects: Iterable[dict[str, object]]) -> str:
    return json.dumps([{"generator": GENERATOR, **fields} for fields in objects], indent=1) + "\n"


def _render_tables_csv(tables: list[ReportTable]) -> str:
    """Return one CSV block per table, separated by blank lines."""
    blocks = []
    for table in tables:
        if table.header:
            blocks.append(_format_csv([table.header, *table.rows]))
        else:
            blocks.append(_format_csv([line] for line in (table.title, *table.notes)))
    return "\n".join(blocks)


def _format_csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_to_csv_value, row) for row in rows)
    return buffer.getvalue()


def _to_csv_value(value: object) -> object:
    """Convert `value` to a scalar that a spreadsheet does not evaluate as a formula."""
    if isinstance(value, str):
        return escape_formula(value)
    if isinstance(value, list):
        return escape_formula(" ".join(value))
    if isinstance(value, dict):
        return json.dumps(value)
    return value
