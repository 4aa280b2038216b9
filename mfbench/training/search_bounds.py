"""Warnings for a hyperparameter search whose best value lies at the edge of its range."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from mfbench.algorithms.base import Algorithm

_EDGE_FRACTION = 0.1  # of a range's width, on the scale on which it is sampled
_MIN_CHOICE_COUNT = 3  # with fewer choices, every value is at an edge


def iter_edge_warnings(algorithm: Algorithm, search_space: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning for each parameter of the tuned `algorithm` that may improve out of range.

    `search_space` holds a list of choices or a serialized `SearchRange` for each tuned parameter.
    """
    for name, domain in search_space.items():
        value = getattr(algorithm, name)
        if isinstance(domain, list):
            is_numeric = all(type(choice) in (int, float) for choice in domain)
            if not is_numeric or len(set(domain)) < _MIN_CHOICE_COUNT:
                continue
            low = min(domain)
            high = max(domain)
            is_at_low = value == low
            is_at_high = value == high
            section = "choices"
        else:
            low = domain["low"]
            high = domain["high"]
            transform = math.log if domain["log"] else float
            position = (transform(value) - transform(low)) / (transform(high) - transform(low))
            is_at_low = position <= _EDGE_FRACTION
            is_at_high = position >= 1 - _EDGE_FRACTION
            section = "ranges"
        if (is_at_low and _is_valid_beyond(algorithm, name, low, -1)) or (
            is_at_high and _is_valid_beyond(algorithm, name, high, 1)
        ):
            yield (
                f"tuning selected {name}={value:.4g}, at the {'lower' if is_at_low else 'upper'} "
                f"edge of its range from {low:.4g} to {high:.4g}. "
                f"Search further with `tune.{section}.{name}`."
            )


def _is_valid_beyond(algorithm: Algorithm, name: str, bound: float, direction: int) -> bool:
    """Return whether the parameter `name` accepts the next value after `bound` in `direction`."""
    if isinstance(getattr(algorithm, name), int):
        next_value = bound + direction
    else:
        next_value = math.nextafter(bound, direction * math.inf)
    try:
        type(algorithm)(**algorithm.model_dump() | {name: next_value})
    except ValidationError:
        return False
    return True
