"""User options for reading a table, for properties that cannot be inferred from the file."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from mfbench.data.schema import ColumnRole, Schema
from mfbench.utils.errors import format_suggestion
from mfbench.utils.settings import Settings

ID_ROLES: tuple[ColumnRole, ColumnRole] = ("user", "item")
VALUE_ROLES: tuple[ColumnRole, ...] = ("rating", "count")
DEFAULT_COLUMN_ORDER: tuple[ColumnRole, ...] = ("user", "item", "rating", "time")


def format_option_hint(name: str, value: object) -> str:
    """Format an option in both command-line and config syntax, for use in an error message."""
    cli_value = config_value = str(value)
    if isinstance(value, list | tuple) and value:
        cli_value = ",".join(map(str, value))
        config_value = f"[{', '.join(map(str, value))}]"
    return f"--{name.replace('_', '-')} {cli_value} (in a config, `{name}: {config_value}`)"


class ReadOptions(Settings):
    """Options for reading a table of ratings or pairs."""

    columns: list[str] | None = None
    """The role of each column in order (`user`, `item`, `rating`, `count`, `event`, `time` or
    `skip`), or a mapping from some roles to column names, in which case the others are inferred."""
    scale: Annotated[tuple[float, float], Field(strict=False)] | None = None
    """Minimum and maximum rating. Ratings outside it are errors; predictions are clipped to it."""
    time_format: str | None = None
    """Date format, as a `strptime` format string."""
    missing: float | str | None = None
    """Missing-value marker, in addition to an empty field, `NA` and similar markers."""
    wide: Literal["users", "items"] | None = None
    """Wide format: one row per user and one column per item (`users`), or the transpose."""
    lists: bool | Literal["baskets"] | None = None
    """Whether each line is a user followed by all of that user's items, or `baskets` if each line
    has only the items of one user. Inferred by default."""
    header: bool | None = None
    """Whether the first row contains the column names. Inferred by default."""
    row_names: bool | None = None
    """Whether the first column of a wide table contains the row names. Inferred by default."""
    sheet: str | None = None
    """Name of the worksheet to read from a workbook."""
    variable: str | None = None
    """Name of the matrix to read from a .mat or .npz file."""
    _training_schema: Schema | None = None

    @property
    def training_schema(self) -> Schema | None:
        """The schema that the table is matched against, as set by `apply_schema`."""
        return self._training_schema

    def apply_schema(self, schema: Schema | None) -> Self:
        """Return options that match a table against `schema`. Explicit options take precedence."""
        if schema is None:
            return self
        missing = schema.missing if self.missing is None else self.missing
        options = self.model_copy(update={"missing": missing})
        options._training_schema = schema
        return options

    def get_column_assignments(self) -> list[tuple[ColumnRole, str]]:
        """Return each role in `columns` with its column name, or with "" if they are positional."""
        return _parse_column_assignments(self.columns or [])

    @field_validator("columns", mode="before")
    @classmethod
    def _convert_columns_to_list(cls, columns: Any) -> Any:
        if isinstance(columns, str):  # the command-line syntax, which error messages suggest
            return [entry.strip() for entry in columns.split(",")]
        if isinstance(columns, dict):
            return [f"{role}={name}" for role, name in columns.items()]
        return columns

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: list[str] | None) -> list[str] | None:
        if columns is None:
            return None
        assignments = _parse_column_assignments(columns)
        roles = [role for role, _ in assignments if role != "skip"]
        named_count = sum(bool(name) for _, name in assignments)
        if 0 < named_count < len(assignments):
            raise ValueError("expected either a role for each column, or only `role=name` entries")
        if len(set(roles)) < len(roles) or not (named_count or set(ID_ROLES) <= set(roles)):
            raise ValueError("name user and item once each, and the other roles at most once")
        if "rating" in roles and {"count", "event"} & set(roles):
            raise ValueError("`count` and `event` are for event logs, which have no `rating`")
        return columns

    @model_validator(mode="after")
    def _validate_exclusive_options(self) -> Self:
        if self.wide and self.columns:
            raise ValueError("`wide` and `columns` are mutually exclusive. Set only one")
        if self.lists and (self.wide or self.columns):
            raise ValueError("`lists` cannot be combined with `wide` or `columns`. Set only one")
        return self

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("expected the lowest rating and then the highest, as in [1, 5]")
        return scale

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, time_format: str | None) -> str | None:
        if time_format is not None:
            if "%" not in time_format:
                raise ValueError("expected a strptime format string, as in '%d/%m/%Y'")
            datetime.strptime(datetime(2000, 1, 2, tzinfo=UTC).strftime(time_format), time_format)
        return time_format


def _parse_column_assignments(entries: list[str]) -> list[tuple[ColumnRole, str]]:
    """Split each `role` or `role=name` entry. Raise `ValueError` for an unknown role."""
    roles: dict[str, ColumnRole] = {role: role for role in get_args(ColumnRole)}
    assignments = []
    for entry in entries:
        role, _, name = entry.partition("=")
        if role not in roles:
            raise ValueError(f"unknown role {role!r}. {format_suggestion(role, roles)}")
        assignments.append((roles[role], name))
    return assignments
