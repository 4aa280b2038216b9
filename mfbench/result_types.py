"""Types that splitters and tasks produce, records store and reports read."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

ReportLayout = Literal["errors", "lists", "problems"]
"""The tables that show a task's results: prediction errors, top-N lists, or solvers by problem."""


@dataclass(frozen=True)
class EvaluationProtocol:
    """The description of how a dataset is split, or of how its problems are generated."""

    name: str
    """The method and its proportions, such as `random 90/10`."""
    repeats: int | None = None
    """The number of random repetitions, or None if the method has no such setting."""
    qualifiers: tuple[str, ...] = ()
    """Further clauses, such as the seed."""
    test_sets: tuple[str, ...] = ()
    """The names of the predefined test sets, if any are used."""

    def format_title(self, include_repeats: bool = True) -> str:
        heading = self.name
        if include_repeats and self.repeats:
            heading += f" ×{self.repeats}"
        return ", ".join([heading, *self.qualifiers])


class GroupedErrors(BaseModel):
    """The number of test ratings and the sum of their squared errors, per group."""

    counts: list[int]
    squares: list[float] = Field(default_factory=list)
    sums: list[float] | None = None
    """For ranking: the sum of the objective over each group's users, whom `counts` then counts."""
    floors: list[int] | None = None
    """For groups that are bins of a training rating count: the lower edge of each bin."""
    margins: list[float | None] | None = None
    """Half-width of the 95% confidence interval of each group's RMSE, if it has enough users."""


class IntervalCoverage(BaseModel):
    """Calibration of the prediction intervals on test ratings with a seen user and item."""

    level: float
    stated: float
    """The mean probability that the model assigned to its intervals."""
    covered: float
    """The fraction of the ratings that lie in their intervals."""
    width: float
