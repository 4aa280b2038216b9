"""Expansion of a `grid` of settings into one validated object per combination."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from mfbench.utils.config_document import ConfigDocument, KeyPath, ModelT
from mfbench.utils.settings import Settings

MAX_GRID_POINTS = 10_000  # applies separately to the methods and the datasets of a config

GridValues = dict[str, Any]


class GridSettings(Settings):
    """The base class of config entries that accept a `grid`."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """A list of values per parameter. Each combination becomes a separate entry."""

    def expand_grid(
        self,
        document: ConfigDocument,
        settings_class: type[ModelT],
        fixed_values: GridValues,
        key: KeyPath,
        existing_count: int,
    ) -> Iterator[tuple[GridValues, ModelT]]:
        """Yield each combination, and a `settings_class` built from it and `fixed_values`.

        `key` is the location of `fixed_values`, a sibling of `grid`. `existing_count` is the
        number of grid points from earlier entries, which count toward `MAX_GRID_POINTS`.
        """
        grid_key = (*key[:-1], "grid")
        total_count = existing_count + math.prod(map(len, self.grid.values()))
        if total_count > MAX_GRID_POINTS:
            message = (
                f"the config expands to {total_count:,} methods or datasets, and the limit is "
                f"{MAX_GRID_POINTS:,}. Use fewer values."
            )
            raise document.make_error(grid_key, message)
        param_keys = {name: (*grid_key, name) for name in self.grid}
        if duplicate_names := param_keys.keys() & fixed_values.keys():
            message = f"also given under `{key[-1]}`. Remove one of them."
            raise document.make_error(param_keys[min(duplicate_names)], message)
        for combination in itertools.product(*self.grid.values()):
            grid_values = dict(zip(self.grid, combination, strict=True))
            fields = fixed_values | grid_values
            yield grid_values, document.validate_section(settings_class, fields, key, param_keys)
