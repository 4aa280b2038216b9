"""The layout of a table, from the options, a saved schema and the heuristics, in that order."""

import re
from functools import partial
from itertools import islice
from typing import get_args

from mfbench.data.schema import ColumnRole
from mfbench.io.arrow_arrays import to_arrow_strings
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.column_heuristics import ColumnProfile, Inference, Reading
from mfbench.io.tables.layout import TableLayout, TableSample, TableType
from mfbench.io.tables.options import (
    DEFAULT_COLUMN_ORDER,
    ID_ROLES,
    VALUE_ROLES,
    ReadOptions,
    format_option_hint,
)
from mfbench.io.tables.value_parsers import (
    AmbiguousDateError,
    InvalidValueError,
    TimeParser,
    parse_ratings,
)
from mfbench.io.tables.wide_format import infer_wide_layout, is_wide_format
from mfbench.utils.errors import InputError, format_suggestion

_MAX_SUGGESTIONS = 4
_SHELL_SAFE_NAME_PATTERN = re.compile(r"[A-Za-z_][\w./-]*")


def infer_layout(sample: TableSample, options: ReadOptions, table_type: TableType) -> TableLayout:
    """Infer the layout of a table. Explicit `options` take precedence over the heuristics."""
    if table_type == "features":
        # Its reader finds the header and the id column by matching the ids of the ratings.
        header = tuple(sample.rows[0]) if sample.has_header else None
        roles: list[ColumnRole] = ["rating"] * len(sample.rows[0])
        return TableLayout(tuple(roles), header, "user")
    first_row, *other_rows = sample.rows
    has_header = sample.has_header if options.header is None else options.header
    named_roles = set(heuristics.match_header_roles(first_row).values())
    has_rating_header = has_header is not False and {"user", "item", "rating"} <= named_roles
    if table_type == "matrix" and not has_rating_header:
        return infer_wide_layout(sample, has_header, options, is_matrix=True)
    has_known_names = _has_known_names(first_row, options)
    is_wide = options.wide or (
        not has_known_names and is_wide_format(first_row, other_rows, options)
    )
    if table_type == "ratings" and is_wide:
        return infer_wide_layout(sample, has_header, options, is_matrix=False)
    if has_header is None:
        has_header = has_known_names or _has_header(sample, options, table_type)
    columns = _profile_columns(sample, has_header, options)
    reading = _select_reading(sample, columns, options, needs_values=table_type != "pairs")
    return TableLayout(
        _get_roles(reading, len(columns)),
        tuple(first_row) if has_header else None,
        notes=_describe_reading(sample, columns, reading, options),
        column_types=tuple(column.type for column in columns),
    )


def _has_known_names(row: list[str], options: ReadOptions) -> bool:
    """Return whether `columns` refers to a header, or `row` has the id names of the schema."""
    if options.columns:
        return any(name and not name.isdecimal() for _, name in options.get_column_assignments())
    role_by_name = _get_schema_roles(options)
    return set(ID_ROLES) <= {role_by_name.get(name) for name in row}


def _get_schema_roles(options: ReadOptions) -> dict[str, ColumnRole]:
    """Return the role of each column name of the training schema, except for default numbers."""
    schema = options.training_schema
    if not schema or not schema.column_names:
        return {}
    pairs = zip(schema.column_names, schema.roles, strict=True)
    return {name: role for name, role in pairs if name and not name.isdecimal()}


def _has_header(sample: TableSample, options: ReadOptions, table_type: TableType) -> bool:
    roles = options.columns or DEFAULT_COLUMN_ORDER
    value_indices = [i for i, role in enumerate(roles) if role in VALUE_ROLES]
    is_pairs = table_type == "pairs"
    rating_index = value_indices[0] if value_indices and not is_pairs else None
    min_row_count = 1 if is_pairs else 2
    return heuristics.has_long_format_header(
        sample.rows, rating_index, options.missing, min_row_count
    )


def _profile_columns(
    sample: TableSample, has_header: bool, options: ReadOptions
) -> list[ColumnProfile]:
    def get_first_fields(index: int) -> list[str]:
        return [row[index] for row in sample.rows]

    def load_fields(index: int) -> list[str]:
        return (sample.load_column or get_first_fields)(index)[has_header:]

    return [
        ColumnProfile(
            index,
            name if has_header else "",
            get_first_fields(index)[has_header:],
            partial(load_fields, index),
            options,
        )
        for index, name in enumerate(sample.rows[0])
    ]


def _select_reading(
    sample: TableSample, columns: list[ColumnProfile], options: ReadOptions, needs_values: bool
) -> Reading:
    """Return the only plausible reading of a long-format table, or raise `InputError`."""
    assignments = options.get_column_assignments()
    if assignments and not assignments[0][1]:
        if len(assignments) > len(columns):
            raise InputError(
                f"{sample.location}: it has {len(columns)} columns, not {len(assignments)}. "
                "Correct `columns`."
            )
        roles = (role for role, _ in assignments)
        return {role: column for role, column in zip(roles, columns) if role != "skip"}  # noqa: B905
    role_by_column = {_find_column(sample, columns, name): role for role, name in assignments}
    if len(role_by_column) < len(assignments):
        raise InputError(f"{sample.location}: `columns` gives one column two roles. Remove one.")
    if not assignments:
        if reading := _follow_schema_order(sample, columns, options, needs_values):
            return reading
        role_by_name = _get_schema_roles(options)
        named_columns = [column for column in columns if column.name in role_by_name]
        role_by_column = {column: role_by_name[column.name] for column in named_columns}
    known: Reading = {role: column for column, role in role_by_column.items() if role != "skip"}
    open_columns = [column for column in columns if role_by_column.get(column) != "skip"]
    if not assignments and not set(ID_ROLES) <= known.keys():
        open_columns = columns  # another header, in which a skipped name may have a role
    inference = heuristics.infer_roles(open_columns, known, needs_values)
    if inference.ambiguity:
        raise _make_ambiguity_error(sample, columns, inference, needs_values)
    (reading,) = inference.readings
    time = reading.get("time")
    if not (time and time.name) or "time" in known or heuristics.has_role_names([time.name]):
        return reading
    if "rating" in reading and not _parses_sample({"time": time}):
        del reading["time"]  # ratings are usable without it
    return reading


def _find_column(sample: TableSample, columns: list[ColumnProfile], name: str) -> ColumnProfile:
    """Return the column that has `name`, in any case, or whose one-based number it is."""
    matches = (
        [column for column in columns if column.name == name]
        or [column for column in columns if column.name.lower() == name.lower()]
        or [column for column in columns if str(column.index + 1) == name]
    )
    if len(matches) > 1:
        raise InputError(f"{sample.location}: two columns are named {name!r}. Rename one.")
    if not matches:
        hint = format_suggestion(name, [column.name or column.label for column in columns])
        raise InputError(f"{sample.location}: `columns` names {name!r}, which is no column. {hint}")
    return matches[0]


def _follow_schema_order(
    sample: TableSample, columns: list[ColumnProfile], options: ReadOptions, needs_values: bool
) -> Reading | None:
    """Read a text file of ratings or events that has no header in the order of the schema."""
    schema = options.training_schema
    if not (schema and needs_values) or any(column.name for column in columns):
        return None
    reading = heuristics.match_roles_in_order(columns, schema)
    if reading is None:
        raise InputError(
            f"{sample.location}: it has no header, and its columns do not fit those of the "
            f"training data ({', '.join(schema.roles)}). Add a header, or set `columns`."
        )
    return reading


def _get_roles(reading: Reading, column_count: int) -> tuple[ColumnRole, ...]:
    role_by_index = {column.index: role for role, column in reading.items()}
    return tuple(role_by_index.get(index, "skip") for index in range(column_count))


def _describe_reading(
    sample: TableSample, columns: list[ColumnProfile], reading: Reading, options: ReadOptions
) -> tuple[str, ...]:
    """Return notes that name the skipped columns, and the roles that a name does not imply."""
    if options.columns and "=" not in options.columns[0]:
        return ()
    notes = []
    header = [column.name for column in columns]
    standard_roles = heuristics.match_header_roles(header)
    inferred_roles = [
        f"{role} from {column.label}"
        for role, column in reading.items()
        if column.name and column.name != role and standard_roles.get(column.index) != role
    ]
    if inferred_roles and not sample.has_header:  # a typed table's description has them
        notes.append(f"inferred from the header: {', '.join(inferred_roles)}")
    skipped_labels = [
        column.label
        for column in columns
        if column not in reading.values() and (column.name or not column.is_blank)
    ]
    if skipped_labels:
        notes.append(f"skipped columns: {', '.join(skipped_labels)}")
    return tuple(notes)


def _parses_sample(reading: Reading) -> bool:
    """Return whether the reader's own parsers accept the sampled values and times of `reading`."""
    try:
        for role, column in reading.items():
            if role in VALUE_ROLES:
                parse_ratings(to_arrow_strings(column.fields), column.options)
            elif role == "time":
                TimeParser.from_options(column.options)(to_arrow_strings(column.fields))
    except AmbiguousDateError:
        return True  # later rows usually settle it
    except InvalidValueError:
        return False
    return "rating" not in reading or all(reading["item"].fields)


def _format_columns_option(
    columns: list[ColumnProfile], reading: Reading, needs_values: bool
) -> str:
    """Format `reading` by name if inference then yields exactly it, and otherwise by position."""
    has_safe_names = all(
        _SHELL_SAFE_NAME_PATTERN.fullmatch(column.name)
        and [other.name for other in columns].count(column.name) == 1
        for column in reading.values()
    )
    if has_safe_names and heuristics.infer_roles(columns, reading, needs_values) == ([reading], ""):
        entries = [
            f"{role}={reading[role].name}" for role in get_args(ColumnRole) if role in reading
        ]
        return format_option_hint("columns", entries)
    last_index = max(column.index for column in reading.values())
    return format_option_hint("columns", _get_roles(reading, last_index + 1))


def _make_ambiguity_error(
    sample: TableSample, columns: list[ColumnProfile], inference: Inference, needs_values: bool
) -> InputError:
    """Return an error that offers each plausible reading that parses the sampled rows."""
    readings = list(islice(filter(_parses_sample, inference.readings), _MAX_SUGGESTIONS))
    suggestions = [_format_columns_option(columns, reading, needs_values) for reading in readings]
    hint = f"Pass {' or '.join(suggestions)}." if suggestions else "Check the file's columns."
    if len(columns) > len(DEFAULT_COLUMN_ORDER) and all(
        column.is_numeric for column in columns[1:]
    ):
        hint += (
            f" For one row per user, pass {format_option_hint('wide', 'users')}, and set `missing` "
            "to the missing-value marker."
        )
    return InputError(f"{sample.location}: {inference.ambiguity}. {hint}")
