"""The `bounds` option of `complete`: the range of the imputed values of each column."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from mfbench.utils.errors import InputError, format_suggestion

Bounds = tuple[float | None, float | None]
"""The lowest and the highest value. None selects the natural bound of the column."""


def resolve_bounds(bounds: Any, names: Sequence[str] | None, column_count: int) -> list[Bounds]:
    """Return the bounds of each numeric column.

    `bounds` is None, one pair for all columns, or a mapping from column names or indices to pairs.
    """
    if not isinstance(bounds, Mapping):
        return [(None, None) if bounds is None else _parse_pair(bounds)] * column_count
    names = names or list(map(str, range(column_count)))
    column_bounds: list[Bounds] = [(None, None)] * column_count
    for key, pair in bounds.items():
        indices = [index for index, name in enumerate(names) if name == str(key)]
        if not indices and isinstance(key, Integral) and 0 <= int(key) < column_count:
            indices = [int(key)]
        if not indices:
            hint = format_suggestion(str(key), names)
            raise InputError(f"`bounds` names {key!r}, which is not a numeric column. {hint}")
        for index in indices:
            column_bounds[index] = _parse_pair(pair)
    return column_bounds


def _parse_pair(pair: Any) -> Bounds:
    try:
        lower, upper = (None if bound is None else float(bound) for bound in pair)
        is_valid = (-math.inf if lower is None else lower) < (math.inf if upper is None else upper)
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError(
            "`bounds` must be a pair of a lower and a higher value, either of which may be None, "
            f"or a mapping from columns to such pairs; got {pair!r}."
        )
    return lower, upper
