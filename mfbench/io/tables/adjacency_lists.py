"""Reader of adjacency lists and baskets: text files with all of one user's items on each line."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from mfbench.io.archives import ArchiveMember
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.batches import BatchLoader, ColumnBatch
from mfbench.io.tables.chunks import decode_utf8
from mfbench.io.tables.dialect import SEPARATORS, WHITESPACE_SEPARATOR, TextRow, split_rows
from mfbench.io.tables.layout import RowStructure, TableLayout
from mfbench.io.tables.options import format_option_hint
from mfbench.io.tables.text import MAX_LINE_BYTES, iter_line_blocks
from mfbench.utils.errors import InputError


def detect_list_format(member: ArchiveMember) -> bool | Literal["baskets"]:
    """Return the value of the option `lists` that suits the first lines of `member`."""
    prefix = member.stream.peek(1 << 16)  # type: ignore[attr-defined]
    lines = decode_utf8(prefix[: prefix.rfind(b"\n") + 1]).splitlines()
    rows = [row.fields for row in _parse_rows(lines, _infer_separator(lines, has_users=True))]
    if heuristics.is_adjacency_list(rows):
        return True
    separator = _infer_separator(lines, has_users=False)
    rows = [row.fields for row in _parse_rows(lines, separator)]
    if not heuristics.is_basket_list(rows):
        return False
    if all(heuristics.is_mostly_text([fields[index] for fields in rows]) for index in (0, -1)):
        return "baskets"
    if len({line.count(separator) for line in lines if line}) == 1:
        return False  # a table whose last fields are often empty
    raise InputError(
        f"{member.location}: no column is a user, as the lines vary in length and their first "
        f"fields repeat. If each line is a basket, pass {format_option_hint('lists', 'baskets')}. "
        f"If each line starts with a user, pass {format_option_hint('lists', 'yes')}."
    )


def iter_adjacency_list_batches(member: ArchiveMember, has_users: bool) -> Iterator[BatchLoader]:
    """Yield loaders of (user, item) batches, skipping the header if there is one.

    Unless `has_users` is set, each line is a basket, and its line number is the user's id.
    """
    max_line_bytes = 64 * MAX_LINE_BYTES
    line_number = 1
    separator = ""
    for block in iter_line_blocks(member, max_line_bytes):
        if block is None:
            raise InputError(
                f"{member.location}, line {line_number}: the line is too long (over "
                f"{max_line_bytes:,} bytes). Check that the file is an adjacency list."
            )
        lines = decode_utf8(block).split("\n")[:-1]
        separator = separator or _infer_separator(lines, has_users)
        rows = _parse_rows(lines, separator)
        first_fields = rows[0].fields if line_number == 1 and rows else []
        if heuristics.match_header_roles(first_fields).get(0) == ("user" if has_users else "item"):
            rows = rows[1:]
        if not has_users:
            rows = [
                row._replace(fields=[str(line_number + row.start_line), *row.fields])
                for row in rows
            ]
        yield partial(_build_column_batch, member.location, line_number, rows, has_users)
        line_number += len(lines)


def _infer_separator(lines: list[str], has_users: bool) -> str:
    """Return the first separator that occurs in enough of `lines`. A basket may have one item.

    After a user, a tab counts as whitespace, because it often separates only the user.
    """
    min_line_count = max(len(lines) * (0.5 if has_users else 0.2), 1)
    for separator in SEPARATORS:
        is_whitespace = has_users and separator == "\t"
        if not is_whitespace and sum(separator in line for line in lines) >= min_line_count:
            return separator
    return WHITESPACE_SEPARATOR


def _parse_rows(lines: list[str], separator: str) -> list[TextRow]:
    trimmed_lines = [line.replace("\t", separator).rstrip(f" {separator}") for line in lines]
    return [row for row in split_rows(trimmed_lines, separator) if any(row.fields)]


def _build_column_batch(
    location: str, first_line: int, rows: list[TextRow], has_users: bool
) -> ColumnBatch:
    item_lists = [[item for item in row.fields[1:] if item] for row in rows]
    row_indices = np.arange(len(rows)).repeat([len(item_list) for item_list in item_lists])
    users = pa.array([row.fields[0].removesuffix(":") for row in rows], pa.string())
    items = pa.array([item for item_list in item_lists for item in item_list], pa.string())

    def format_location(pair_index: int) -> str:
        return f"{location}, line {first_line + rows[row_indices[pair_index]].start_line}"

    return ColumnBatch(
        TableLayout(("user", "item")),
        [users.take(row_indices), items],
        format_location,
        "a user and their items on each line" if has_users else "one user's basket on each line",
        separator=WHITESPACE_SEPARATOR,
        row_structure=RowStructure.ADJACENCY_LIST if has_users else RowStructure.BASKETS,
    )
