"""Reader of JSON Lines that preserves ids as they were written."""

import json
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from mfbench.utils.errors import InputError

_MAX_EXACT_INTEGER = 2**53


def read_json_lines(location: str, stream: IO[bytes]) -> pa.Table:
    """Read the seekable `stream` with Arrow or, if that would fail or alter a value, as text."""
    with suppress(ValueError):  # includes Arrow's error for a field that changes its type
        table = _read_with_arrow(stream)
        if not any(map(_may_be_altered, table.columns)):
            return table
    stream.seek(0)
    return _read_as_text(location, stream)


def _read_with_arrow(stream: IO[bytes]) -> pa.Table:
    first_record = json.loads(stream.readline())
    stream.seek(0)
    # Without a declared type, Arrow converts strings that look like dates to timestamps.
    string_fields = [
        (name, pa.string()) for name, value in first_record.items() if isinstance(value, str)
    ]
    table = arrow_json.read_json(
        stream,
        arrow_json.ReadOptions(block_size=1 << 24),
        arrow_json.ParseOptions(explicit_schema=pa.schema(string_fields)),
    )
    return table.select(list(dict.fromkeys([*first_record, *table.column_names])))


def _may_be_altered(column: pa.ChunkedArray) -> bool:
    """Return whether `column` was converted from strings, or from integers beyond a double's."""
    if pa.types.is_floating(column.type):
        return bool((pc.max(pc.abs(column)).as_py() or 0) >= _MAX_EXACT_INTEGER)
    return bool(pa.types.is_timestamp(column.type))


def _read_as_text(location: str, stream: IO[bytes]) -> pa.Table:
    """Return a table in which every scalar is a string, and every list or object is null."""
    columns: dict[str, list[str | None]] = {}
    row_count = 0
    for line_number, line in enumerate(chain.from_iterable(map(bytes.splitlines, stream)), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line).items()
        except (ValueError, AttributeError):
            raise InputError(
                f"{location}, line {line_number}: not valid JSON Lines, or corrupt or truncated. "
                "Each line must be one JSON object."
            ) from None
        for name, value in fields:
            column = columns.setdefault(name, [])
            column += [None] * (row_count - len(column))
            column.append(_format_scalar(value))
        row_count += 1
    return pa.table(
        {
            name: pa.array(column + [None] * (row_count - len(column)), pa.string())
            for name, column in columns.items()
        }
    )


def _format_scalar(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-")
    return str(value) if isinstance(value, int | str) else None
