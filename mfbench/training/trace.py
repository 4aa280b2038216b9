"""The per-epoch history of a fit."""

from collections.abc import Mapping

from pydantic import BaseModel, Field


class Trace(BaseModel):
    """Elapsed time and metrics by epoch. Each list has one element per epoch."""

    seconds: list[float] = Field(default_factory=list)
    metrics: dict[str, list[float]] = Field(default_factory=dict)

    def append_epoch(self, seconds: float, metrics: Mapping[str, float]) -> None:
        self.seconds.append(round(seconds, 4))
        for name, value in metrics.items():
            self.metrics.setdefault(name, []).append(float(f"{value:.7g}"))

    def find_best_epoch(self, metric: str, greater_is_better: bool = False) -> int:
        """Return the 1-based epoch with the best value of `metric`.

        Ties go to the last epoch: while all predictions are clipped, the curve is constant
        although training still makes progress.
        """
        reversed_values = self.metrics[metric][::-1]
        best_value = max(reversed_values) if greater_is_better else min(reversed_values)
        return len(reversed_values) - reversed_values.index(best_value)
