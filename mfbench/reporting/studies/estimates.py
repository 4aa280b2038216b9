"""Point estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

# With fewer samples, even their range covers the median with a probability below 95%.
MIN_INTERVAL_SAMPLES = 6
_Z_SCORE_95 = 1.96


class IntervalEstimate(NamedTuple):
    """A point estimate and its 95% confidence interval."""

    point_estimate: float
    lower_bound: float
    upper_bound: float
    n_samples: int

    def __str__(self) -> str:
        estimate_text = _format_value(self.point_estimate)
        lower_text = _format_value(self.lower_bound)
        upper_text = _format_value(self.upper_bound)
        if lower_text == upper_text:
            return estimate_text
        return f"{estimate_text} ({lower_text} to {upper_text})"


def estimate_median(values: Sequence[float]) -> IntervalEstimate:
    """Return the median with a distribution-free interval between two order statistics.

    For fewer than nine values, the interval is their range.
    """
    sorted_values = sorted(values)
    tail_count = _count_tail_values(len(values))
    lower_bound = sorted_values[tail_count]
    upper_bound = sorted_values[-1 - tail_count]
    return IntervalEstimate(median(sorted_values), lower_bound, upper_bound, len(values))


def estimate_rate(outcomes: Sequence[float]) -> IntervalEstimate:
    """Return the mean of the binary `outcomes` with its Wilson score interval."""
    from scipy.stats import binomtest  # Slow to import.

    interval = binomtest(round(sum(outcomes)), len(outcomes)).proportion_ci(method="wilson")
    return IntervalEstimate(
        fmean(outcomes), float(interval.low), float(interval.high), len(outcomes)
    )


def estimate_rate_difference(differences: Sequence[float]) -> IntervalEstimate:
    """Return the mean of paired binary `differences`, each -1, 0 or 1, with an interval.

    The interval adds 0.5 to each of the four counts of the 2 × 2 table (Agresti and Min 2005).
    """
    adjusted_count = len(differences) + 2
    adjusted_mean = sum(differences) / adjusted_count
    discordant_fraction = (sum(map(abs, differences)) + 1) / adjusted_count
    margin = _Z_SCORE_95 * math.sqrt((discordant_fraction - adjusted_mean**2) / adjusted_count)
    lower_bound = max(adjusted_mean - margin, -1)
    upper_bound = min(adjusted_mean + margin, 1)
    return IntervalEstimate(fmean(differences), lower_bound, upper_bound, len(differences))


@cache
def _count_tail_values(n_samples: int) -> int:
    """Return the number of values in each tail that lie outside the median's interval."""
    cumulative_counts = accumulate(math.comb(n_samples, k) for k in range(n_samples // 2))
    # In exact integer arithmetic, this tests whether the binomial CDF is at most 1/40 = 2.5%.
    return max(sum(40 * count <= 2**n_samples for count in cumulative_counts) - 1, 0)


def _format_value(value: float) -> str:
    if math.isinf(value):
        return "∞"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"
