"""Types that describe a table: a sample of its first rows, and the layout inferred from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from mfbench.data.schema import ColumnRole, ColumnType, Schema
from mfbench.io.tables.options import ReadOptions

TableType = Literal["ratings", "pairs", "matrix", "features"]

SAMPLE_ROWS = 50
STATISTICS_ROWS = 50_000


class RowStructure(Enum):
    """How the lines of a source encode user-item pairs."""

    TABULAR = auto()
    """Each row has the same columns."""
    MOVIE_BLOCKS = auto()
    """Netflix Prize format: a `MovieID:` line sets the item of the lines that follow it."""
    ADJACENCY_LIST = auto()
    """Each line has a user followed by all of that user's items."""
    BASKETS = auto()
    """Each line has the items of one user, whose id is the line number."""


class TableSample(NamedTuple):
    """The first rows of a table, as equal-length lists of strings."""

    location: str
    """Location of the first row, formatted for error messages."""
    rows: list[list[str]]
    has_header: bool | None = None
    """Whether the first row is a header, or None if the file format does not specify it."""
    load_column: Callable[[int], list[str]] | None = None
    """Returns up to `STATISTICS_ROWS` fields of a column, starting with the one in `rows[0]`."""


@dataclass(frozen=True)
class TableLayout:
    """The role of each column of a table.

    A long-format table has one rating per row. A wide-format table or a matrix has many.
    """

    roles: tuple[ColumnRole, ...]
    column_names: tuple[str, ...] | None = None
    """The header, or None if the table has none."""
    wide_row_role: ColumnRole | None = None
    """Entity that each row of a wide table represents. Columns with this role hold row labels."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    column_types: tuple[ColumnType, ...] = field(default=(), compare=False)

    def to_schema(self) -> Schema:
        return Schema(self.roles, self.column_names, self.column_types)

    def apply_to_shards(self, options: ReadOptions) -> ReadOptions:
        """Return the options for the other files of a table, whose own statistics may differ."""
        return options if self.wide_row_role else options.apply_schema(self.to_schema())

    def __str__(self) -> str:
        if not self.wide_row_role:
            return ", ".join(self.roles)
        id_description = "its id" if self.wide_row_role in self.roles else "no id"
        rating_count = self.roles.count("rating")
        return (
            f"a row for each {self.wide_row_role}, with {id_description} "
            f"and {rating_count:,} ratings"
        )
