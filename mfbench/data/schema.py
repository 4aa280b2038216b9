"""How a table of ratings or events was read. A model stores it to read its later inputs."""

from dataclasses import dataclass
from typing import Literal

from mfbench.serialization.tags import serializable

ColumnRole = Literal["user", "item", "rating", "count", "event", "time", "skip"]
ColumnType = Literal["integer", "padded integer", "decimal", "date", "text", "empty"]
ValueKind = Literal["rating", "count", "none"]


@serializable("Schema")
@dataclass(frozen=True)
class Schema:
    """The columns of a long-format table. It holds no field of any data row.

    A source without such columns, such as a matrix, has the roles user, item and rating.
    """

    roles: tuple[ColumnRole, ...]
    column_names: tuple[str, ...] | None = None
    """The header, or None if the table had none."""
    column_types: tuple[ColumnType, ...] = ()
    """The type of each column's fields, which for a user or an item column is its id format."""
    missing: float | str | None = None
    """The missing-value marker that applied in addition to the standard ones."""
    time_format: str | None = None
    """The `strptime` format of the dates, or None for ISO 8601 dates and for numeric times."""

    @property
    def has_header(self) -> bool:
        return self.column_names is not None

    @property
    def value_kind(self) -> ValueKind:
        """The kind of the value column, or "none" if the table has no such column."""
        if "rating" in self.roles:
            return "rating"
        return "count" if "count" in self.roles else "none"

    def get_column_type(self, role: ColumnRole) -> ColumnType | None:
        """Return the type of the column that has `role`, or None if it is unknown."""
        return dict(zip(self.roles, self.column_types, strict=False)).get(role)
