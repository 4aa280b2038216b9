"""Inference of the header and row labels of a matrix or a wide-format rating table."""

from collections import Counter
from collections.abc import Sequence

from mfbench.data.schema import ColumnRole
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.column_heuristics import MissingMarker
from mfbench.io.tables.layout import TableLayout, TableSample
from mfbench.io.tables.options import ReadOptions, format_option_hint
from mfbench.utils.errors import InputError

MISSING_PLACEHOLDERS = ("n.a.", "?", ".", "..", "...", ":", "-", "--", "\N{EN DASH}", "\N{EM DASH}")
MIN_WIDE_COLUMNS = 10  # a table with this many columns is wide if `missing` is set


def is_wide_format(first_row: list[str], other_rows: list[list[str]], options: ReadOptions) -> bool:
    """Return whether the sampled rows of a rating table have several ratings each."""
    missing = options.missing
    role_by_index = heuristics.match_header_roles(first_row)
    has_many_columns = len(first_row) >= MIN_WIDE_COLUMNS
    max_role_matches = 1 if has_many_columns else 0
    if options.columns or len(role_by_index.keys() - {0}) > max_role_matches:
        return False
    if missing is not None and has_many_columns:
        return True
    has_unique_ids = 1 < len(other_rows) == len({row[0] for row in other_rows})
    value_fields = [field for row in other_rows for field in row[1:]]
    # A long-format table can lack ratings and times too, so only a missing item is evidence there.
    if len(first_row) > 4:
        evidence_fields = value_fields
    elif len(first_row) == 4:
        evidence_fields = [row[1] for row in other_rows]
    else:
        return False
    has_missing = any(heuristics.is_missing_value(field, missing) for field in evidence_fields)
    is_numeric = not any(heuristics.is_text_value(field, missing) for field in value_fields)
    has_id_header = role_by_index.get(0) in ("user", "item") or not first_row[0]
    return has_id_header and has_unique_ids and is_numeric and has_missing


def infer_wide_layout(
    sample: TableSample, has_header: bool | None, options: ReadOptions, is_matrix: bool
) -> TableLayout:
    """Infer the layout of a matrix or wide rating table. `has_header=None` infers the header."""
    first_row = sample.rows[0]
    location = sample.location
    has_trailing_separator = len(first_row) > 2 and not any(row[-1] for row in sample.rows)
    rows = [row[:-1] for row in sample.rows] if has_trailing_separator else sample.rows
    if has_header is None:
        masked_rows = _mask_placeholders(rows) if is_matrix else rows
        has_header = _has_wide_format_header(
            location, masked_rows[0], masked_rows[1:], options.missing
        )
    column_names = tuple(first_row) if has_header else None
    padding: list[ColumnRole] = ["skip"] if has_trailing_separator else []
    if is_matrix:  # its reader classifies the columns from all of their values
        all_roles: list[ColumnRole] = ["rating"] * len(rows[0])
        return TableLayout((*all_roles, *padding), column_names, "user")
    header = rows[0] if has_header else []
    body = rows[1:] if has_header else rows
    if options.wide:
        has_item_rows = options.wide == "items"
    else:
        has_item_rows = heuristics.match_header_roles(header[:1]).get(0) == "item"
    row_role: ColumnRole = "item" if has_item_rows else "user"
    roles = _infer_column_roles(header, body, len(rows[0]), row_role, options)
    _validate_value_columns(location, header, body, roles, options.missing)
    labels = [
        repr(header[i]) if header and header[i] else str(i + 1)
        for i, role in enumerate(roles)
        if role != "rating"
    ]
    notes: tuple[str, ...] = ()
    if labels:
        notes = (f"columns read as row names or counts, not as values: {', '.join(labels)}",)
    return TableLayout((*roles, *padding), column_names, row_role, notes)


def _mask_placeholders(rows: list[list[str]]) -> list[list[str]]:
    """Return `rows` with "NA" in place of each placeholder for a missing number."""
    return [["NA" if field in MISSING_PLACEHOLDERS else field for field in row] for row in rows]


def _infer_column_roles(
    header: list[str],
    body: list[list[str]],
    column_count: int,
    row_role: ColumnRole,
    options: ReadOptions,
) -> list[ColumnRole]:
    """Classify each column as labels (`row_role`), rating counts (`skip`) or values (`rating`)."""
    missing = options.missing
    roles: list[ColumnRole] = []
    for index in range(column_count):
        precedes_values = "rating" not in roles
        name = header[index] if header else None
        if options.row_names is not None and (index == 0 or not options.row_names):
            roles.append(row_role if options.row_names else "rating")
            continue
        if precedes_values and _has_rating_count_column([row[index:] for row in body], missing):
            roles.append("skip")
            continue
        # In a rating table, the remaining column names are ids, which can be any text.
        is_name_informative = precedes_values and row_role not in roles
        is_label = is_name_informative and heuristics.is_id_or_time_column_name(name or "")
        column = [row[index] for row in body]
        is_label |= precedes_values and heuristics.is_mostly_text(column, missing)
        if index == 0 and not is_label:
            is_label = _has_row_name_column(name, body, missing)
        roles.append(row_role if is_label else "rating")
    return roles


def _validate_value_columns(
    location: str,
    header: list[str],
    body: list[list[str]],
    roles: list[ColumnRole],
    missing: MissingMarker,
) -> None:
    """Reject duplicate ids, an aggregate column, an undeclared missing marker, or no values."""
    value_indices = [i for i, role in enumerate(roles) if role == "rating"]
    name_counts = Counter(header[i] for i in value_indices if header and header[i])
    if name_counts:
        name, count = name_counts.most_common(1)[0]
        if count > 1:
            raise InputError(f"{location}: two columns are named {name[:60]!r}. Rename one.")
    if header and header[-1].lower() in heuristics.AGGREGATE_LABELS:
        raise InputError(
            f"{location}: the column {header[-1]!r} aggregates the other columns. Remove it."
        )
    fields = [row[i] for row in body for i in value_indices]
    is_dense = bool(fields) and not any(map(heuristics.is_missing_value, fields))
    if is_dense and missing is None:
        mode = Counter(fields).most_common(1)[0][0][:20]
        raise InputError(
            f"{location}: the first rows have no missing entry. If a value such as {mode} marks a "
            f"missing rating, pass {format_option_hint('missing', mode)}; otherwise set "
            "`missing: none`."
        )
    if not value_indices:
        raise InputError(f"{location}: no column holds numbers. Check the file.")


def _has_wide_format_header(
    location: str, first_row: list[str], other_rows: list[list[str]], missing: MissingMarker
) -> bool:
    if not other_rows:
        return False
    corner_field = first_row[0]
    if heuristics.is_mostly_text(first_row[1:], missing):
        return not _repeats_categories(first_row, other_rows, missing)
    if heuristics.is_id_or_time_column_name(corner_field):
        return True
    first_column = [row[0] for row in other_rows]
    has_row_names = heuristics.is_mostly_text(first_column, missing)
    has_label_column = has_row_names or not heuristics.NUMBER_PATTERN.fullmatch(corner_field)
    first_value_index = 1 if has_label_column else 0
    names = first_row[first_value_index:]
    if not all(names) or len(set(names)) < len(names):
        return False
    if not corner_field:
        are_unique = all(first_column) and len(set(first_column)) == len(first_column)
        return are_unique and (has_row_names or bool(heuristics.parse_integers(first_column)))
    if heuristics.is_text_value(corner_field, missing) and not has_row_names:
        return True
    value_rows = [row[first_value_index:] for row in other_rows]
    are_indices = heuristics.is_index_sequence(names) and (has_row_names or int(names[0]) == 0)
    if are_indices and not any(map(heuristics.is_index_sequence, value_rows)):
        return True
    if _is_outside_value_range(names, value_rows, missing):
        return True
    if (
        len(names) > 5
        and _is_strictly_monotonic(names)
        and not any(map(_is_strictly_monotonic, value_rows))
    ):
        raise InputError(
            f"{location}: the first row is monotonic and may be a header. "
            f"Pass {format_option_hint('header', 'yes')} or `no`."
        )
    return False


def _repeats_categories(
    first_row: list[str], other_rows: list[list[str]], missing: MissingMarker
) -> bool:
    """Return whether most of the text in `first_row` also occurs below it, as data does."""
    is_repeated = [
        field in column
        for field, *column in zip(first_row, *other_rows, strict=True)
        if heuristics.is_text_value(field, missing)
    ]
    return 2 * sum(is_repeated) > len(is_repeated) and first_row not in other_rows


def _has_row_name_column(
    column_name: str | None, body: list[list[str]], missing: MissingMarker
) -> bool:
    """Return whether a numeric first column holds the ids of a rating table's rows."""
    if column_name is not None and heuristics.is_index_column_name(column_name):
        return True
    first_column = [row[0] for row in body]
    value_rows = [row[1:] for row in body]
    if len(set(first_column)) < len(first_column):
        return False
    if any(heuristics.is_missing_value(field, missing) for field in first_column):
        return False
    is_index = heuristics.is_index_sequence(first_column)
    return is_index or _is_outside_value_range(first_column, value_rows, missing)


def _is_strictly_increasing(fields: Sequence[str]) -> bool:
    numbers = [number for number in map(heuristics.parse_number, fields) if number is not None]
    return len(numbers) == len(fields) and numbers == sorted(set(numbers))


def _is_strictly_monotonic(fields: Sequence[str]) -> bool:
    return _is_strictly_increasing(fields) or _is_strictly_increasing(fields[::-1])


def _is_outside_value_range(
    labels: list[str], value_rows: list[list[str]], missing: MissingMarker
) -> bool:
    """Return whether `labels` are years, or integers too large to be values of `value_rows`."""
    integers = heuristics.parse_integers(labels)
    if len(set(integers)) < 2:
        return False
    if any(heuristics.is_missing_value(label, missing) for label in labels):
        return False
    if heuristics.has_only_years(labels) and _is_strictly_monotonic(labels):
        return not any(map(heuristics.has_only_years, value_rows))
    values = [
        heuristics.parse_number(field) or 0
        for row in value_rows
        for field in row
        if not heuristics.is_missing_value(field, missing)
    ]
    has_missing = len(values) < sum(map(len, value_rows))
    max_value = max(values, default=0)
    is_discrete_scale = len(set(values)) <= 21
    exceeds_values = max(integers) > 2 * max_value and (
        min(integers) > max_value or is_discrete_scale
    )
    return has_missing and len(integers) > 2 and exceeds_values


def _has_rating_count_column(rows: list[list[str]], missing: MissingMarker) -> bool:
    """Return whether each row starts with its number of ratings, as in the Jester dataset."""
    rating_counts = [
        str(sum(not heuristics.is_missing_value(field, missing) for field in row[1:]))
        for row in rows
    ]
    return len(rows) > 2 and rating_counts == [row[0] for row in rows]
