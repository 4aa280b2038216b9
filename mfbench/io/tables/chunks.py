"""Parsing of text chunks into Arrow columns, with each row traceable to its line number."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mfbench.io.arrow_arrays import to_arrow, to_arrow_strings, to_numpy
from mfbench.io.tables.batches import ColumnBatch
from mfbench.io.tables.dialect import WHITESPACE_SEPARATOR, Dialect, split_rows
from mfbench.io.tables.layout import RowStructure
from mfbench.utils.errors import InputError

_UNCLOSED_QUOTE_MESSAGE = "a quotation mark is not closed. Add the closing quotation mark."
_EMPTY_ROW_PATTERN = re.compile(rb"^[ \t,;|]+$", re.MULTILINE)
_SEPARATOR_ONLY_PATTERN = re.compile(rb"^(?=[\t,;|]+$)", re.MULTILINE)
_MOVIE_LINE_END_PATTERN = re.compile(rb':("?) *\n')


class FileSegment(NamedTuple):
    """Complete rows of one file, each terminated by a newline."""

    location: str
    first_line: int
    line_count: int
    data: bytes


@dataclass(frozen=True)
class TextChunk:
    """Segments that share a dialect and are parsed in one call.

    Segments are grouped because the 17,770 Netflix files are too small to parse efficiently one
    at a time.
    """

    dialect: Dialect
    segments: list[FileSegment]
    initial_movie_id: str
    """Id of the movie block that is open at the start of the chunk."""
    index: int

    def __call__(self) -> ColumnBatch:
        """Parse the chunk. Each empty line yields a row of empty strings."""
        columns = self._parse_columns(self._decode_text().encode())
        notes = self._check_quotes(len(columns[0])) if b'"' in self._raw_bytes else ()
        batch = ColumnBatch(
            self.dialect.layout,
            columns,
            self._format_row_location,
            str(self.dialect),
            first_row=self.segments[0].first_line - self.dialect.skip_line_count,
            separator=self.dialect.separator,
            notes=notes,
        )
        return self._add_movie_column(batch) if self.dialect.has_movie_blocks else batch

    @property
    def line_count(self) -> int:
        return sum(segment.line_count for segment in self.segments)

    @cached_property
    def _raw_bytes(self) -> bytes:
        return b"".join(segment.data for segment in self.segments)

    def _decode_text(self) -> str:
        return decode_utf8(self._raw_bytes)

    def _format_row_location(self, row_index: int) -> str:
        rows = split_rows(self._decode_text().split("\n"), self.dialect.separator)
        line_index = rows[row_index].start_line if row_index < len(rows) else row_index
        return self._format_line_location(line_index)

    def _format_line_location(self, line_index: int) -> str:
        for segment in self.segments:
            if line_index < segment.line_count:
                break
            line_index -= segment.line_count
        return f"{segment.location}, line {segment.first_line + line_index}"

    def _parse_columns(self, data: bytes) -> list[pa.Array]:
        data, delimiter = _normalize_separators(data, self.dialect)
        try:
            table = self._parse_csv(data, delimiter)
        except InputError:
            # Removing separator-only rows costs as much as parsing, so do it only after a failure.
            table = self._parse_csv(_EMPTY_ROW_PATTERN.sub(b"", data), delimiter)
        columns = [column.combine_chunks() for column in table.columns]
        whitespace = {b" ", b"\t"} - {delimiter.encode()}
        if data.isascii() and b'"' not in data and not any(char in data for char in whitespace):
            return columns
        return [pc.utf8_trim_whitespace(column) for column in columns]

    def _parse_csv(self, data: bytes, delimiter: str) -> pa.Table:
        roles = self.dialect.layout.roles
        column_names = [str(i) for i in range(len(roles))]
        included_names = [str(i) for i, role in enumerate(roles) if role != "skip"]
        invalid_rows = []

        def record_invalid_row(row: csv.InvalidRow) -> str:
            invalid_rows.append(row)
            return "error"

        with suppress(pa.ArrowInvalid):
            return csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(
                    column_names=column_names, use_threads=False, block_size=len(data) + 1
                ),
                csv.ParseOptions(
                    delimiter=delimiter,
                    ignore_empty_lines=False,
                    invalid_row_handler=record_invalid_row,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(included_names, pa.string()),
                    include_columns=included_names,
                ),
            )
        row_index = invalid_rows[0].number - 1 if invalid_rows else 0
        row_text = invalid_rows[0].text if invalid_rows else ""
        if row_text.partition("\n")[0].count('"') % 2:
            message = _UNCLOSED_QUOTE_MESSAGE
        elif self.dialect.layout.wide_row_role and invalid_rows:
            message = (
                f"the row has {invalid_rows[0].actual_columns} fields; expected {len(roles)}. "
                "All rows must have the same length."
            )
        else:
            message = (
                f"expected {self.dialect}, but found {row_text[:60]!r}. Correct or remove the line."
            )
        raise InputError(f"{self._format_row_location(row_index)}: {message}")

    def _check_quotes(self, row_count: int) -> tuple[str, ...]:
        """Raise on an unclosed quote, and return a note if valid rows span several lines.

        A quoted field such as a review may contain newlines, but an unclosed quote would silently
        merge the following rows into one field.
        """
        separator = self.dialect.separator
        is_unclosed = has_unclosed_quote(self._raw_bytes, separator)
        if row_count == self.line_count and not is_unclosed:
            return ()
        lines = self._decode_text().split("\n")[:-1]
        roles = self.dialect.layout.roles
        is_long_format = not self.dialect.layout.wide_row_role and roles.count("rating") < 2
        for start_line, end_line, fields in split_rows(lines, separator):
            if end_line - start_line > 1 or (is_unclosed and end_line == len(lines)):
                row_bytes = "\n".join([*lines[start_line:end_line], ""]).encode()
                is_well_formed = _compile_quoted_row_pattern(separator).fullmatch(row_bytes)
                has_multiline_value = any(
                    "\n" in field and role != "skip"
                    for field, role in zip(fields, roles, strict=False)
                )
                if not is_well_formed or (is_long_format and has_multiline_value):
                    location = self._format_line_location(start_line)
                    raise InputError(f"{location}: {_UNCLOSED_QUOTE_MESSAGE}")
        return ("some rows span several lines, inside quotation marks",)

    def _add_movie_column(self, batch: ColumnBatch) -> ColumnBatch:
        """Append the item column implied by the `MovieID:` lines; it is null on those lines."""
        users = batch.columns[0]
        is_movie_line = pc.ends_with(users, ":")
        block_starts = np.flatnonzero(to_numpy(is_movie_line))
        movie_ids = [
            self.initial_movie_id or "0",
            *pc.utf8_rtrim(users.take(to_arrow(block_starts)), ":").to_pylist(),
        ]
        block_lengths = np.diff([0, *block_starts, len(users)])
        codes = np.arange(len(movie_ids), dtype=np.int32).repeat(block_lengths)
        indices = pc.if_else(is_movie_line, pa.nulls(len(users), pa.int32()), to_arrow(codes))
        items = pa.DictionaryArray.from_arrays(indices, to_arrow_strings(movie_ids))
        return replace(
            batch,
            layout=replace(batch.layout, roles=(*batch.layout.roles, "item")),
            columns=[*batch.columns, items],
            row_structure=RowStructure.MOVIE_BLOCKS,
        )


def decode_utf8(data: bytes) -> str:
    """Decode `data`, replacing invalid bytes by backslash escapes so that ids stay distinct."""
    return data.decode("utf-8", "backslashreplace")


def has_unclosed_quote(data: bytes, separator: str) -> bool:
    """Return whether `data` ends inside a quoted field. Only a leading quote opens a field."""
    if b'"' not in data or data.count(b'"') % 2 == 0:
        return False
    field_start = rb"(?<![^\n%b])" % re.escape(separator[-1].encode())
    balanced_pattern = rb'(?:[^"]++|%b"(?:[^"]++|"")*+"|(?!%b)")*+' % (field_start, field_start)
    return not re.fullmatch(balanced_pattern, data)


def _compile_quoted_row_pattern(separator: str) -> re.Pattern[bytes]:
    escaped_separator = re.escape(separator.encode())
    template = rb'(?:(?:"(?:[^"]++|"")*+" *|(?!")[^\n%b]*+)(?:%b|\n))*+'
    return re.compile(template % (escaped_separator, escaped_separator))


def _normalize_separators(data: bytes, dialect: Dialect) -> tuple[bytes, str]:
    """Return `data` rewritten with a one-character delimiter, and that delimiter.

    The number of lines is preserved.
    """
    delimiter = dialect.separator
    if dialect.keeps_empty_rows:
        data = _SEPARATOR_ONLY_PATTERN.sub(b"NA", data)
    if delimiter == "::":
        data = data.replace(b"::", b"\x1f")
        delimiter = "\x1f"
    elif delimiter == WHITESPACE_SEPARATOR:
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        data = data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
    if dialect.has_movie_blocks:
        padding = delimiter.encode() * (len(dialect.layout.roles) - 1)
        data = _MOVIE_LINE_END_PATTERN.sub(rb":\1" + padding + b"\n", data)
    return data, delimiter
