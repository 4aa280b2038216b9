"""Rendering of a report's plots as image files."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from textwrap import fill
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mfbench.experiment.records import format_metric_title
from mfbench.reporting.formatting import (
    LOAD_DESCRIPTION,
    LOAD_MARK,
    format_duration,
    format_number,
    mark_load,
)
from mfbench.reporting.grid import ResultColumn, ResultGrid
from mfbench.reporting.output_paths import GENERATOR
from mfbench.reporting.studies.plots import draw_study_plot
from mfbench.reporting.studies.sweeps import iter_sweeps

_RC_PARAMS: dict[Any, object] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "pdf.fonttype": 42,  # Publishers reject the default Type 3 fonts.
    "svg.hashsalt": "mfbench",
    "text.parse_math": False,  # A "$" in a label is literal text.
}
_MAX_METHODS = 30
_LOG_SCALE_MIN_RATIO = 100  # The errors of solvers can differ by many orders of magnitude.
_MAX_DATASETS = 40
# The metadata has no date, so that the same plot always has the same bytes.
_METADATA_BY_FORMAT: dict[str, dict[str, Any]] = {
    "png": {"Software": GENERATOR},
    "pdf": {"CreationDate": None, "Creator": GENERATOR},
    "svg": {"Date": None, "Creator": GENERATOR},
}


@dataclass(frozen=True)
class RenderedPlot:
    """An encoded image, with its file name and title."""

    file_name: str
    title: str
    image: bytes


def render_plots(grid: ResultGrid, image_format: str = "png") -> Iterator[RenderedPlot]:
    """Yield every plot of `grid`, encoded in `image_format`."""
    figures = _iter_figures(grid)
    metadata = _METADATA_BY_FORMAT[image_format]
    while True:
        # The context covers the creation of each figure, but not the caller's code between yields.
        with rc_context(_RC_PARAMS):
            named_figure = next(figures, None)
            if named_figure is None:
                return
            file_stem, title, figure = named_figure
            buffer = io.BytesIO()
            figure.suptitle(title, fontweight="bold")
            figure.savefig(buffer, format=image_format, dpi=110, metadata=metadata)
        yield RenderedPlot(f"{file_stem}.{image_format}", title, buffer.getvalue())


def _iter_figures(grid: ResultGrid) -> Iterator[tuple[str, str, Figure]]:
    """Yield the file stem, the title and the figure of each plot."""
    for i, column in enumerate(grid.exclude_studies().columns[:_MAX_DATASETS], 1):
        problem = column.reference_run.problem
        if column.reference_run.report_layout == "problems" and problem and problem.values:
            continue  # A grid of problems has the plots of a study.
        dataset_slug = _make_slug(column.reference_run.dataset)
        metric_title = format_metric_title(column.objective)
        for prefix, title, draw_figure in (
            ("time", f"{metric_title} against fit time", _plot_score_against_time),
            ("curves", "Learning curves", _plot_learning_curves),
        ):
            figure = draw_figure(column)
            if figure:
                yield f"{prefix}-{i}-{dataset_slug}", f"{title} on {column.heading}", figure
    for sweep in iter_sweeps(grid.runs):
        for i, plot_spec in enumerate(sweep.get_plot_specs()[:_MAX_DATASETS], 1):
            title, figure = draw_study_plot(sweep, plot_spec)
            if figure:
                yield f"{_make_slug(sweep.name)}-{i}-{plot_spec.kind}", title, figure


def _make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]


def _plot_score_against_time(column: ResultColumn) -> Figure | None:
    """Plot each method's mean score against its mean fit time; return None if none has both."""
    metric = column.objective
    sign = -1 if column.greater_is_better else 1  # A loss is `sign` times the score.
    scored_results = [
        results
        for results in column.cells.values()
        if results.compute_mean(metric) is not None and results.compute_mean("fit_seconds")
    ]
    if not scored_results:
        return None
    scored_results.sort(key=lambda results: sign * (results.compute_mean(metric) or 0))
    losses = [sign * (results.compute_mean(metric) or 0) for results in scored_results]
    is_log_scale = 0 < _LOG_SCALE_MIN_RATIO * losses[0] < losses[-1]
    max_loss = math.inf
    if not is_log_scale:
        # Without this limit, a few weak baselines would compress all other methods into one line.
        max_loss = losses[0] + max(6 * (median(losses) - losses[0]), 0.03 * abs(losses[0]))

    method_count = min(len(scored_results), _MAX_METHODS)
    figure = Figure((9.5, max(4.5, 0.22 * method_count)))
    axes = figure.subplots()
    for i, results in enumerate(scored_results[:method_count]):
        score = sign * losses[i]
        label = mark_load(f"{format_number(score)}  {results.first_run.label[:60]}", results)
        # Labels are in score order, so their leader lines rarely cross.
        label_height = (i + 0.5) / method_count
        label_position = (1.06, 1 - label_height if column.greater_is_better else label_height)
        if losses[i] > max_loss:
            label += " (out of range)"
            axes.text(*label_position, label, transform=axes.transAxes, va="center")
            continue
        color = f"C{i % 10}"
        point = (results.compute_mean("fit_seconds") or 0, score)
        axes.plot(*point, "o", color=color, markersize=6)
        line_style = {"arrowstyle": "-", "color": color, "linewidth": 0.7, "relpos": (0, 0.5)}
        axes.annotate(
            label,
            point,
            label_position,
            textcoords="axes fraction",
            va="center",
            arrowprops=line_style,
        )

    y_label = f"{format_metric_title(metric)}, mean over the splits"
    axes.set(xscale="log", xlabel="Fit time", ylabel=y_label)
    if is_log_scale:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # The default needs math text, which is disabled.
    if any(results.is_under_load for results in scored_results[:method_count]):
        figure.supxlabel(f"{LOAD_MARK} Fit time {LOAD_DESCRIPTION}.", fontsize=8, color="0.4")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))
    min_seconds, max_seconds = axes.get_xlim()
    is_within_decade = max_seconds < 10 * min_seconds
    axes.xaxis.set_minor_formatter(
        FuncFormatter(lambda seconds, _: format_duration(seconds) if is_within_decade else "")
    )
    return figure


def _plot_learning_curves(column: ResultColumn) -> Figure | None:
    """Plot the learning curves of each method's first run; return None if there are none."""
    first_runs = (results.first_run for results in column.cells.values())
    curves = [
        (run, run.curve)
        for run in first_runs
        # A curve against a ground truth is in the trace plot of a study.
        if run.curve
        and run.objective in run.curve.metrics
        and "relative_error" not in run.curve.metrics
    ][:_MAX_METHODS]
    if not curves:
        return None
    column_count = min(len(curves), 4)
    row_count = math.ceil(len(curves) / column_count)
    figure = Figure((max(2.8 * column_count, 5), 2.4 * row_count + 0.6))
    for i, (run, curve) in enumerate(curves):
        metric = run.objective
        epochs = range(1, len(curve.seconds) + 1)
        train_scores = curve.metrics.get(f"train_{metric}", [])
        best_epoch = curve.find_best_epoch(metric, column.greater_is_better)
        best_score = curve.metrics[metric][best_epoch - 1]

        axes = figure.add_subplot(row_count, column_count, i + 1)
        marker = "." if len(epochs) <= 10 else ""
        if train_scores:
            train_epochs = epochs[: len(train_scores)]
            axes.plot(
                train_epochs, train_scores, "--", color="0.5", marker=marker, label="Training"
            )
        axes.plot(epochs, curve.metrics[metric], color="C0", marker=marker, label="Validation")
        axes.plot(best_epoch, best_score, "o", color="C1", label="Best epoch")
        y_label = format_metric_title(metric) if i % column_count == 0 else ""
        axes.set(title=fill(run.label[:60], 32), xlabel="Epoch", ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        y_min, y_max = axes.get_ylim()
        # Crop the large errors of the first epochs.
        if train_scores and y_max > 1.2 * best_score > 0:
            axes.set_ylim(max(y_min, 0.98 * min(best_score, *train_scores)), 1.2 * best_score)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    return figure
