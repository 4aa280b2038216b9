"""Inference of a text file's dialect: its separator, and the line on which its table starts."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from mfbench.data.schema import ColumnRole
from mfbench.io.tables.column_heuristics import (
    NUMBER_PATTERN,
    has_role_names,
    is_text_value,
    match_header_roles,
)
from mfbench.io.tables.layout import TableLayout, TableSample, TableType
from mfbench.io.tables.layout_inference import infer_layout
from mfbench.io.tables.options import ReadOptions
from mfbench.utils.errors import InputError

WHITESPACE_SEPARATOR = " "
SEPARATORS = {"::": "'::'", "\t": "tabs", ";": "semicolons", ",": "commas", "|": "'|'"}

_MOVIE_LINE_PATTERN = re.compile(r'\s*"?\d+:"?[\s,;]*')
_COMMENT_PREFIXES = ("# ", "%")
_ROW_DESCRIPTIONS: dict[TableType, str] = {
    "ratings": "a user, an item and a rating",
    "pairs": "a user and an item",
    "features": "an id and its features",
    "matrix": "a row of numbers",
}


@dataclass(frozen=True)
class Dialect:
    """The syntax and column layout of a text file."""

    separator: str
    layout: TableLayout
    skip_line_count: int
    """Number of lines before the data, such as a title and a header."""
    has_movie_blocks: bool = False
    """Netflix Prize format: a `MovieID:` line sets the item of the lines that follow it."""
    keeps_empty_rows: bool = False
    """Whether a line with only separators is a row of missing values instead of an empty line."""

    def __str__(self) -> str:
        description = str(self.layout)
        if len(self.layout.roles) > 1:
            description += f" separated by {SEPARATORS.get(self.separator, 'blanks')}"
        if self.has_movie_blocks:
            return f"'MovieID:' lines, each followed by rows of {description}"
        return description


class TextRow(NamedTuple):
    """The fields of the row on the zero-based lines [`start_line`, `end_line`)."""

    start_line: int
    end_line: int
    fields: list[str]


class _SeparatorMatch(NamedTuple):
    """The result of splitting sample lines with one candidate separator."""

    separator: str
    column_count: int
    """The most frequent row length, or 0 if no row has enough fields."""
    rows: list[TextRow]
    score: float


def split_rows(lines: Sequence[str], separator: str) -> list[TextRow]:
    """Split `lines` into rows of stripped fields. A quoted field may span several lines."""
    delimiter = "\x1f" if separator == "::" else separator
    if separator == WHITESPACE_SEPARATOR:
        normalized_lines = (" ".join(line.split()) for line in lines)
    else:
        normalized_lines = (line.replace(separator, delimiter) for line in lines)
    reader = csv.reader((f"{line}\n" for line in normalized_lines), delimiter=delimiter)
    rows = []
    start_line = 0
    with suppress(csv.Error):  # a field above the csv module's size limit is left to Arrow
        for fields in reader:
            rows.append(TextRow(start_line, reader.line_num, [field.strip() for field in fields]))
            start_line = reader.line_num
    return rows


def infer_dialect(
    location: str,
    lines: Sequence[str],
    load_more_lines: Callable[[], list[str]],
    options: ReadOptions,
    table_type: TableType,
) -> Dialect | None:
    """Infer the dialect from the first `lines` of a file. Return None if all of them are empty.

    `load_more_lines` returns a longer prefix of the file, for statistics of the columns.
    """
    lines = [line if line.strip(' \t,;|"') or '"' in line else "" for line in lines]
    nonempty_indices = [i for i, line in enumerate(lines) if line]
    if not nonempty_indices:
        return None
    first_index = nonempty_indices[0]
    if table_type != "matrix":
        for line_index in nonempty_indices[:3]:
            if _MOVIE_LINE_PATTERN.fullmatch(lines[line_index]):
                return _infer_netflix_dialect(lines, line_index, first_index, table_type)
    separator, column_count, rows, _ = _select_separator(lines, table_type)
    if not column_count:
        raise InputError(
            f"{location}, line {first_index + 1}: expected {_ROW_DESCRIPTIONS[table_type]}, "
            f"but found {lines[first_index][:60]!r}."
        )
    first_row_index = _find_first_row_index(rows, column_count)
    for row in rows[:first_row_index]:
        line = lines[row.start_line]
        if NUMBER_PATTERN.fullmatch(row.fields[0]) or _is_data_line(line, column_count):
            raise InputError(
                f"{location}, line {row.start_line + 1}: the row has {len(row.fields)} fields; "
                f"expected {column_count}. It is neither a title nor a header. "
                "Correct or remove the line."
            )
    start_line, end_line, first_fields = rows[first_row_index]
    if lines[start_line].startswith('{"'):
        raise InputError(
            f"{location}, line {start_line + 1}: JSON Lines follow other text. Remove that text."
        )
    body = [row.fields for row in rows[first_row_index + 1 :] if len(row.fields) == column_count]
    has_header = None
    if len(first_fields) < column_count:  # R writes no column name above the row names
        first_fields = ["", *first_fields]
        has_header = True
    elif header := _find_commented_header(lines[:start_line], separator, first_fields):
        body.insert(0, first_fields)
        end_line = start_line
        start_line, _, first_fields = header

    @cache
    def load_rows() -> list[list[str]]:
        more_rows = split_rows(load_more_lines()[end_line:], separator)
        data_rows = (row.fields for row in more_rows if any(row.fields))
        return [first_fields, *(fields for fields in data_rows if len(fields) == column_count)]

    sample = TableSample(
        f"{location}, line {start_line + 1}",
        [first_fields, *body],
        has_header,
        lambda index: [fields[index] for fields in load_rows()],
    )
    layout = infer_layout(sample, options, table_type)
    title_notes = [
        f"line {i + 1} is not a data row and is skipped: {lines[i][:60]!r}"
        for i in nonempty_indices
        if i < start_line
    ]
    return Dialect(
        separator,
        replace(layout, notes=(*title_notes, *layout.notes)),
        skip_line_count=end_line if layout.column_names else start_line,
        keeps_empty_rows=table_type == "matrix" and set(layout.roles) <= {"rating", "skip"},
    )


def _select_separator(lines: Sequence[str], table_type: TableType) -> _SeparatorMatch:
    """Infer the separator, ignoring comments. Ratings fall back to two columns (implicit data)."""
    data_lines = ["" if line.startswith(_COMMENT_PREFIXES) else line for line in lines]
    match = _infer_separator(data_lines, 3 if table_type == "ratings" else 2)
    regular_row_count = sum(len(row.fields) == match.column_count for row in match.rows)
    if match.column_count and 2 * regular_row_count >= len(match.rows):
        return match
    two_column_match = _infer_separator(data_lines, 2)
    return two_column_match if two_column_match.column_count == 2 else match


def _infer_separator(lines: list[str], min_column_count: int) -> _SeparatorMatch:
    """Return the separator that gives the largest fraction of equal-length rows."""
    candidates = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    matches = []
    for separator in [*candidates, WHITESPACE_SEPARATOR]:
        rows = [row for row in split_rows(lines, separator) if any(row.fields)]
        length_counts = Counter(
            len(row.fields) for row in reversed(rows) if len(row.fields) >= min_column_count
        )
        column_count, row_count = length_counts.most_common(1)[0] if length_counts else (0, 0)
        score = row_count / max(len(rows), 1)
        if separator == WHITESPACE_SEPARATOR:
            score = min(score, 0.5)
        matches.append(_SeparatorMatch(separator, column_count, rows, score))
    return max(matches, key=lambda match: match.score)


def _find_first_row_index(rows: list[TextRow], column_count: int) -> int:
    """Return the index of the header, or of the first data row if there is no header."""
    for index, (_, _, fields) in enumerate(rows):
        next_fields = rows[index + 1].fields if index + 1 < len(rows) else []
        is_padded_title = (
            column_count > 2
            and is_text_value(fields[0])
            and not any(fields[1:])
            and any(next_fields[1:])
        )
        role_count = len(match_header_roles(fields))
        is_above_header = len(match_header_roles(next_fields)) > max(role_count, 1)
        is_short_header = (
            len(fields) == column_count - 1 > 1
            and all(map(is_text_value, fields))
            and len(next_fields) == column_count
            and not all(map(is_text_value, next_fields[1:]))
        )
        is_title = is_padded_title or is_above_header
        if (len(fields) == column_count or is_short_header) and not is_title:
            return index
    return len(rows) - 1


def _find_commented_header(
    lines: Sequence[str], separator: str, first_fields: list[str]
) -> TextRow | None:
    """Return the last comment in `lines` that names the columns of `first_fields`, if any."""
    if has_role_names(first_fields):
        return None
    for index, line in reversed(list(enumerate(lines))):
        if not line.startswith(_COMMENT_PREFIXES):
            continue
        text = line.lstrip("#% ")
        splits = [row.fields for row in split_rows([text], separator)]
        for names in [*splits, re.split(r"[\s,;|]+", text.strip())]:
            roles = set(match_header_roles(names).values())
            if len(names) == len(first_fields) and (len(roles) > 2 or roles == {"user", "item"}):
                return TextRow(index, index + 1, names)
    return None


def _is_data_line(line: str, column_count: int) -> bool:
    """Return whether `line` looks like a data row under any separator."""
    fields = re.split(r"[\s,;|:]+", line.strip())
    digit_suffix_count = sum(bool(re.fullmatch(r"\S*\d", field)) for field in fields)
    return (
        bool(NUMBER_PATTERN.fullmatch(fields[-1]))
        and 2 * digit_suffix_count > len(fields)
        and len(fields) <= column_count + 1
    )


def _infer_netflix_dialect(
    lines: list[str], movie_line_index: int, first_nonempty_index: int, table_type: TableType
) -> Dialect:
    data_lines = (
        line
        for line in lines[movie_line_index:]
        if line and not _MOVIE_LINE_PATTERN.fullmatch(line)
    )
    data_line = next(data_lines, ",,")
    separator = next(
        (candidate for candidate in SEPARATORS if candidate in data_line), WHITESPACE_SEPARATOR
    )
    column_count = len(data_line.split(None if separator == WHITESPACE_SEPARATOR else separator))
    roles: list[ColumnRole] = ["user", "rating", "time"]
    if table_type == "pairs" and column_count == 2:
        roles = ["user", "time"]
    roles += ["skip"] * column_count
    notes: tuple[str, ...] = ()
    if movie_line_index > first_nonempty_index:
        notes = (f"the lines above line {movie_line_index + 1} are skipped",)
    layout = TableLayout(tuple(roles[:column_count]), notes=notes)
    return Dialect(separator, layout, movie_line_index, has_movie_blocks=True)
