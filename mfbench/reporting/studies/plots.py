"""Plots of a parameter grid: traces by iteration, parameter sweeps and success-rate heat maps."""

import math
from collections.abc import Iterable, Iterator
from statistics import median
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from mfbench.experiment.config.study import PlotSpec, SuccessMapPlot, SweepPlot, TracePlot
from mfbench.reporting.formatting import LOAD_DESCRIPTION
from mfbench.reporting.studies.estimates import IntervalEstimate, estimate_median
from mfbench.reporting.studies.measures import MEASURES, get_trace
from mfbench.reporting.studies.sweeps import (
    Series,
    Sweep,
    SweepRun,
    format_interval_note,
    format_measure_title,
    is_measured_under_load,
)

LineStyle = dict[str, Any]
"""Keyword arguments for `Axes.plot`."""

_MAX_PANELS = 12
_MAX_LINES = 20
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "osD^v"
_ANNOTATION_STYLE: Any = {"textcoords": "offset points", "fontsize": 7}
_LOG_SCALE_MIN_RATIO = 15  # The ratio of maximum to minimum from which an axis is logarithmic.
_AXIS_LABELS = {"rate": "sampling rate", "reg": "regularization"}


def draw_study_plot(sweep: Sweep, plot_spec: PlotSpec) -> tuple[str, Figure | None]:
    """Return the title and the figure of `plot_spec`. The figure is None if it has no data."""
    runs = sweep.select_runs(plot_spec.only)
    if isinstance(plot_spec, SuccessMapPlot):
        parameter = plot_spec.x
        title = (
            f"Success by {_format_axis_label(plot_spec.x)} and {_format_axis_label(plot_spec.y)}"
        )
        figure = _draw_success_map(sweep, plot_spec)
    else:
        parameter = plot_spec.along if isinstance(plot_spec, SweepPlot) else ""
        measure_title = format_measure_title(plot_spec.y, runs)
        title = f"{measure_title} by {_format_axis_label(parameter) or 'iteration'}"
        figure = _draw_line_plot(sweep, plot_spec, parameter)
    if parameter:
        runs = [run for run in runs if parameter in run.coordinates]
    title = plot_spec.title or title
    dataset_flags = sorted({run.record.dataset_flag for run in runs} - {""})
    if dataset_flags:
        title += f" ({', '.join(dataset_flags)})"
    return title, figure


def _draw_line_plot(
    sweep: Sweep, plot_spec: TracePlot | SweepPlot, parameter: str
) -> Figure | None:
    """Draw one panel per problem and one line per method. `parameter` is empty for a trace."""
    panels = sweep.group_by_series(plot_spec.only, parameter)
    if not panels:
        return None
    labels = list(dict.fromkeys(label for panel in panels.values() for label in panel))
    styles = {
        label: _make_line_style(i, label, has_markers=bool(parameter))
        for i, label in enumerate(labels[:_MAX_LINES])
    }
    panel_size = (4.0, 3.4) if len(panels) > 1 else (6.4, 4.0)
    figure, subplots = _create_subplots(panels, 3, panel_size, legend_width=2.4)
    for axes, panel in zip(subplots, panels.values(), strict=False):
        styled_series = [
            (series, styles[label]) for label, series in panel.items() if label in styles
        ]
        if isinstance(plot_spec, SweepPlot):
            _draw_sweep(axes, sweep, plot_spec, styled_series)
        else:
            _draw_traces(axes, plot_spec, styled_series)

    handles = {str(line.get_label()): line for axes in subplots for line in axes.lines}
    if not handles:
        return None
    legend_labels = [fill(label[:120], 30) for label in handles]
    figure.legend(
        handles.values(), legend_labels, loc="outside right center", frameon=False, handlelength=3
    )
    run_groups = [
        runs for panel in panels.values() for series in panel.values() for runs in series.values()
    ]
    note = format_interval_note(plot_spec.y, run_groups)
    measures = [plot_spec.x, plot_spec.y] if isinstance(plot_spec, SweepPlot) else []
    if any(is_measured_under_load(measure, runs) for measure in measures for runs in run_groups):
        note += f". Some times were {LOAD_DESCRIPTION}"
    figure.supxlabel(note, fontsize=8, color="0.4")
    return figure


def _make_line_style(index: int, label: str, has_markers: bool) -> LineStyle:
    """Return a style whose dashes and hollow markers keep overlapping lines visible."""
    return {
        "color": f"C{index % 10}",
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "label": label,
        "marker": _MARKERS[index % len(_MARKERS)] if has_markers else "",
        "markersize": 5,
        "markerfacecolor": "none",
    }


def _format_axis_label(parameter: str) -> str:
    return _AXIS_LABELS.get(parameter, parameter.replace("_", " "))


def _create_subplots(
    titles: Iterable[str], max_columns: int, panel_size: tuple[float, float], legend_width: float
) -> tuple[Figure, list[Axes]]:
    """Create a subplot per title, up to `_MAX_PANELS`. Sizes are in inches."""
    titles = list(titles)[:_MAX_PANELS]
    row_count = math.ceil(len(titles) / max_columns)
    column_count = math.ceil(len(titles) / row_count)
    panel_width, panel_height = panel_size
    figure = Figure((panel_width * column_count + legend_width, panel_height * row_count + 0.5))
    subplots = [
        figure.add_subplot(row_count, column_count, i, title=fill(title[:120], 44))
        for i, title in enumerate(titles, 1)
    ]
    return figure, subplots


def _draw_traces(
    axes: Axes, plot_spec: TracePlot, styled_series: list[tuple[Series, LineStyle]]
) -> None:
    """Draw each method's median trace, up to the median number of iterations.

    A run that stopped earlier contributes its last value, and a diverged run contributes infinity.
    """
    for series, style in styled_series:
        runs = series[None]
        traces = list(filter(None, (get_trace(plot_spec.y, run.record) for run in runs)))
        diverged_count = sum(run.record.status == "diverged" for run in runs)
        if diverged_count:
            style = style | {"label": f"{style['label']}: {diverged_count} of {len(runs)} diverged"}
        if diverged_count and diverged_count >= len(traces):
            axes.plot([], [], **style)  # The median is infinite, so add only a legend entry.
        elif traces:
            iteration_count = int(median(map(len, traces)))
            if plot_spec.first:
                iteration_count = min(iteration_count, plot_spec.first)
            iterations = list(range(1, iteration_count + 1))
            traces += [[math.inf]] * diverged_count
            estimates = [
                estimate_median([trace[min(iteration, len(trace)) - 1] for trace in traces])
                for iteration in iterations
            ]
            _draw_line_with_interval(axes, iterations, estimates, style)
    axes.set(xlabel="Iteration", ylabel=MEASURES[plot_spec.y].title)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _set_axis_scale(axes, "y")


def _draw_sweep(
    axes: Axes, sweep: Sweep, plot_spec: SweepPlot, styled_series: list[tuple[Series, LineStyle]]
) -> None:
    """Draw the measure `plot_spec.y` against the swept parameter, or against the measure `x`."""
    ticks = set()
    for series, style in styled_series:
        points = list(_iter_points(sweep, plot_spec, series))
        if not points:
            continue
        x_values, estimates, _ = zip(*points, strict=True)
        if x_values[0] is None:  # A method without the parameter is a horizontal reference line.
            reference_style: LineStyle = style | {"linewidth": 1, "marker": ""}
            axes.axhline(estimates[0].point_estimate, **reference_style)
            continue
        for x, estimate, parameter_value in points:
            if plot_spec.x and parameter_value is not None:
                point = (x, estimate.point_estimate)
                axes.annotate(
                    str(parameter_value), point, (4, 3), **_ANNOTATION_STYLE, color=style["color"]
                )
        _draw_line_with_interval(axes, list(x_values), list(estimates), style)
        ticks |= set(x_values)

    runs = [run for series, _ in styled_series for group in series.values() for run in group]
    if plot_spec.x:
        axes.set_xlabel(format_measure_title(plot_spec.x, runs))
    else:
        axes.set_xlabel(_format_axis_label(plot_spec.along))
    axes.set_ylabel(format_measure_title(plot_spec.y, runs))
    if plot_spec.y == "success":
        axes.set_ylim(-0.03, 1.03)
    else:
        _set_axis_scale(axes, "y")
    if ticks and all(isinstance(tick, int | float) for tick in ticks):
        _set_axis_scale(axes, "x")
        if not plot_spec.x and len(ticks) <= 10:
            tick_labels = [f"{tick:g}" for tick in sorted(ticks)]
            font_size = 7 if len("".join(tick_labels)) > 20 else None
            axes.set_xticks(sorted(ticks), tick_labels, fontsize=font_size)


def _iter_points(
    sweep: Sweep, plot_spec: SweepPlot, series: Series
) -> Iterator[tuple[Any, IntervalEstimate, Any]]:
    """Yield the x value, the y estimate and the parameter value of each point with a finite y."""
    for parameter_value in sorted(series):
        runs = series[parameter_value]
        y_estimate = sweep.estimate_measure(plot_spec.y, runs)
        if y_estimate is None or not math.isfinite(y_estimate.point_estimate):
            continue
        if not plot_spec.x:
            yield parameter_value, y_estimate, parameter_value
            continue
        x_estimate = sweep.estimate_measure(plot_spec.x, runs)
        if x_estimate:
            yield x_estimate.point_estimate, y_estimate, parameter_value


def _draw_line_with_interval(
    axes: Axes, x_values: list[Any], estimates: list[IntervalEstimate], style: LineStyle
) -> None:
    y_values, lower_bounds, upper_bounds, _ = zip(*estimates, strict=True)
    axes.plot(x_values, y_values, **style)
    axes.fill_between(
        x_values, lower_bounds, upper_bounds, color=style["color"], alpha=0.18, linewidth=0
    )


def _set_axis_scale(axes: Axes, axis_name: str) -> None:
    """Give the axis "x" or "y" a log scale if its range is wide, or symlog if it includes zero."""
    if axis_name == "x":
        # Reference lines have no marker, and their x data is in axes coordinates.
        line_data = [line.get_xdata() for line in axes.lines if line.get_marker()]
    else:
        line_data = [line.get_ydata() for line in axes.lines]
    values = [value for line_values in line_data for value in np.asarray(line_values)]
    positive_values = [value for value in values if value > 0]
    axis = getattr(axes, f"{axis_name}axis")
    if positive_values and max(positive_values) >= _LOG_SCALE_MIN_RATIO * min(positive_values):
        min_value = min(positive_values)
        max_value = max(positive_values)
        set_scale = getattr(axes, f"set_{axis_name}scale")
        set_limits = getattr(axes, f"set_{axis_name}lim")
        if len(positive_values) == len(values):
            set_scale("log")
            if max_value < 200 * min_value:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        else:
            set_scale("symlog", linthresh=min_value, linscale=0.7)
            set_limits(-0.3 * min_value, 1.5 * max_value)
        axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _draw_success_map(sweep: Sweep, plot_spec: SuccessMapPlot) -> Figure | None:
    """Draw a heat map of the success rate for each method and problem."""
    panels = sweep.group_by_grid_point(plot_spec)
    if not panels:
        return None
    panel_size = (3.5, 3.0) if len(panels) > 1 else (6.0, 4.2)
    figure, subplots = _create_subplots(panels, 4, panel_size, legend_width=0.9)
    max_margin = 0.0
    has_limit_contour = False
    for axes, runs_by_point in zip(subplots, panels.values(), strict=False):
        x_values = sorted({x for x, _ in runs_by_point})
        y_values = sorted({y for _, y in runs_by_point})
        shape = (len(y_values), len(x_values))
        success_rates = np.full(shape, np.nan)
        oversampling = np.full(shape, np.nan)
        for (x, y), runs in runs_by_point.items():
            row = y_values.index(y)
            column = x_values.index(x)
            oversampling[row, column] = _get_oversampling(runs)
            estimate = sweep.estimate_measure("success", runs)
            if estimate is None:
                continue
            success_rates[row, column] = estimate.point_estimate
            max_margin = max(max_margin, (estimate.upper_bound - estimate.lower_bound) / 2)
            color = "white" if estimate.point_estimate > 0.55 else "0.25"
            text = f"{100 * estimate.point_estimate:.0f}" if max(shape) <= 12 else ""
            axes.text(column, row, text, color=color, ha="center", va="center", fontsize=7)
        image = axes.imshow(success_rates, "Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
        if min(shape) > 1 and (oversampling < 1).any() and (oversampling > 1).any():
            axes.contour(np.log(oversampling), [0], colors="C3")
            has_limit_contour = True
        axes.set_xticks(range(len(x_values)), map(str, x_values), fontsize=7)
        axes.set_yticks(range(len(y_values)), map(str, y_values), fontsize=7)
        axes.set(xlabel=_format_axis_label(plot_spec.x), ylabel=_format_axis_label(plot_spec.y))
        axes.grid(False)

    figure.colorbar(image, ax=subplots, label="Success rate", format="{x:.0%}", aspect=30)
    note = (
        f"Percent of the draws with a relative error below {sweep.study.success:g}, "
        f"to within {100 * max_margin:.0f} points (95%)."
    )
    if has_limit_contour:
        note += " Red: the information limit."
    figure.supxlabel(note, fontsize=8, color="0.4")
    return figure


def _get_oversampling(runs: list[SweepRun]) -> float:
    """Return the first oversampling ratio recorded in `runs`, or NaN."""
    ratios = (run.record.diagnostics.get("oversampling") for run in runs)
    return next(filter(None, ratios), math.nan)
