"""The `study` section of a config: a claim, its checks and its plots. Records store a copy."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mfbench.utils.settings import Settings

RunFilter = dict[str, Any]
"""Selects runs by `dataset`, `label` and grid values. A list matches any of its elements."""

MeasureName = Literal[
    "rmse", "mae", "train_rmse", "relative_error", "subspace_distance", "incoherence",
    "user_incoherence", "item_incoherence", "rank", "iterations", "fit_seconds", "parallel_seconds",
    "success", "steps_to_success", "seconds_to_success", "rises", "contraction", "straightness",
    "objective",
]  # fmt: skip


class _BasePlot(Settings):
    """The settings common to all study plots."""

    title: str = ""
    """The title of the plot."""
    only: RunFilter = Field(default_factory=dict)
    """Plot only the runs that match this selection of `dataset`, `label` and grid values."""


class TracePlot(_BasePlot):
    """A convergence plot of the metric `y` by iteration."""

    kind: Literal["trace"] = "trace"
    y: Literal["relative_error", "train_rmse", "subspace_distance"] = "relative_error"
    """The quantity to plot against the iteration."""
    first: int | None = Field(None, ge=2)
    """Maximum number of iterations to plot."""


class SweepPlot(_BasePlot):
    """A plot of the measure `y` against the grid parameter `along`."""

    kind: Literal["sweep"] = "sweep"
    along: str
    """The grid parameter that varies along each line."""
    y: MeasureName
    """The measure on the vertical axis. `objective` is the task's main metric, such as NDCG@10."""
    x: MeasureName | None = None
    """A measure for the horizontal axis, instead of the parameter `along`."""


class SuccessMapPlot(_BasePlot):
    """A heat map of the success rate over the grid parameters `x` and `y`."""

    kind: Literal["map"] = "map"
    x: str
    """The grid parameter on the horizontal axis."""
    y: str
    """The grid parameter on the vertical axis."""


PlotSpec = TracePlot | SweepPlot | SuccessMapPlot


class StudyCheck(Settings):
    """Bounds on (of - minus) / (over - minus), pairing the runs on the same problem instance."""

    says: str
    """The statement that the check tests, as the report prints it."""
    measure: MeasureName
    """The quantity to read from each run."""
    of: RunFilter
    """The selection of runs to measure, by `dataset`, `label` and grid values."""
    minus: RunFilter | None = None
    """A selection whose measure is subtracted."""
    over: RunFilter | None = None
    """A selection whose measure is the divisor."""
    at_least: float | None = None
    """The lower bound."""
    at_most: float | None = None
    """The upper bound."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("give `at_least` or `at_most`")
        if self.measure == "success" and self.over is not None:
            raise ValueError("compare `success` by `minus`, not `over`")
        return self


class Study(Settings):
    """A claim, the checks that test it, and the plots that illustrate it."""

    claim: str = ""
    """The claim that the checks test, as a sentence."""
    success: float = Field(1e-3, gt=0)
    """A run counts as a success if its relative error is below this threshold."""
    checks: list[StudyCheck] = Field(default_factory=list)
    """The claim is confirmed if all checks pass, and refuted if one fails."""
    also: list[StudyCheck] = Field(default_factory=list)
    """Secondary checks, which are reported but do not decide the claim."""
    plots: list[Annotated[PlotSpec, Field(discriminator="kind")]] = Field(default_factory=list)
    """The plots to draw instead of the default ones."""

    def iter_run_filters(self) -> Iterator[tuple[tuple[str | int, ...], RunFilter, list[str]]]:
        """Yield each filter's config key, the filter, and the grid parameters its runs need."""
        for section, checks in ("checks", self.checks), ("also", self.also):
            for index, check in enumerate(checks):
                for operand in "of", "minus", "over":
                    if (run_filter := getattr(check, operand)) is not None:
                        yield (section, index, operand), run_filter, []
        for index, plot in enumerate(self.plots):
            axis_names = []
            if isinstance(plot, SweepPlot):
                axis_names = [plot.along]
            elif isinstance(plot, SuccessMapPlot):
                axis_names = [plot.x, plot.y]
            yield ("plots", index), plot.only, axis_names


def matches_filter(run_filter: RunFilter, coordinates: dict[str, Any]) -> bool:
    """Return whether a run with the grid `coordinates` satisfies every key of `run_filter`."""
    for name, expected in run_filter.items():
        allowed_values = expected if isinstance(expected, list) else [expected]
        if name not in coordinates or coordinates[name] not in allowed_values:
            return False
    return True
