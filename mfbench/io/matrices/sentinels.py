"""Detection of an undeclared number, such as -999, that marks missing entries."""

import re

import numpy as np
from numpy.typing import NDArray

from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.tables.options import format_option_hint
from mfbench.utils.errors import InputError

_SENTINEL_PATTERN = re.compile(
    r"-(1|[1-9]0+|(\d)\2+|9+(\.9+)?|32768)|99+(\.9+)?|32767|65535|-?[\d.]+e\+[2-9]\d"
)
_MIN_ENTRY_COUNT = 3
_MIN_ENTRY_FRACTION = 0.005  # of the columns in which it is far from the other values
_MIN_OTHER_COUNT = 5  # fewer values do not show the range of a column


def check_sentinels(location: str, values: NDArray[np.float64], options: MatrixOptions) -> None:
    """Raise `InputError` if a typical sentinel fills many entries far outside the other values."""
    if not (values.size and options.detects_sentinels):
        return
    for extremes in np.fmin.reduce(values), np.fmax.reduce(values):
        for value in np.unique(extremes).tolist():
            text = repr(value).removesuffix(".0")
            if _SENTINEL_PATTERN.fullmatch(text) and _is_sentinel(
                value, values.T[extremes == value]
            ):
                raise InputError(
                    f"{location}: {text} looks like a missing-value marker: it is in "
                    f"{np.count_nonzero(values == value):,} entries, far outside the other values. "
                    f"If it is one, pass {format_option_hint('missing', text)}. If it is data, "
                    f"pass {format_option_hint('missing', 'none')}."
                )


def _is_sentinel(value: float, columns: NDArray[np.float64]) -> bool:
    """Return whether `value` is frequent where it is further from the rest than their range."""
    distant_count = 0
    entry_count = 0
    for column in columns:
        other_values = column[(column != value) & ~np.isnan(column)]
        if len(other_values) < _MIN_OTHER_COUNT:
            continue
        central_range = np.ptp(np.percentile(other_values, [1, 99])) or np.ptp(other_values)
        if 0 < central_range < np.abs(other_values - value).min():
            distant_count += int(np.count_nonzero(column == value))
            entry_count += len(column)
    return distant_count >= max(_MIN_ENTRY_COUNT, _MIN_ENTRY_FRACTION * entry_count)
