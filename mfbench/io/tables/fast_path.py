"""Fast path for chunks that contain only simple numeric fields, as in MovieLens and Netflix.

It reports no errors: on any other input it returns None, and the general parser takes the chunk.
"""

import numpy as np

from mfbench.io.tables.chunks import TextChunk
from mfbench.io.tables.options import VALUE_ROLES, ReadOptions
from mfbench.io.tables.parse_kernels import (
    DATE_FIELD,
    ITEM_FIELD,
    RATING_FIELD,
    TIMESTAMP_FIELD,
    USER_FIELD,
    ScannedColumns,
    scan_lines,
)
from mfbench.io.tables.value_parsers import (
    INTEGER_ID_LIMIT,
    MAX_ABS_RATING,
    MAX_TIMESTAMP,
    TimeParser,
)


def scan_chunk(
    chunk: TextChunk, options: ReadOptions, time_parser: TimeParser
) -> ScannedColumns | None:
    """Parse `chunk` with the compiled scanner. Return None if it needs the general parser."""
    layout = chunk.dialect.layout
    movie_id = _parse_integer_id(chunk.initial_movie_id) if chunk.dialect.has_movie_blocks else -1
    field_type_by_role = {"user": USER_FIELD, "item": ITEM_FIELD}
    field_type_by_role |= dict.fromkeys(VALUE_ROLES, RATING_FIELD)
    if time_parser.ticks_per_second:
        field_type_by_role["time"] = TIMESTAMP_FIELD
    elif time_parser.date_format == "ISO8601":
        field_type_by_role["time"] = DATE_FIELD
    if layout.wide_row_role or options.missing is not None or movie_id is None:
        return None
    roles = set(layout.roles)
    if roles.isdisjoint(VALUE_ROLES) or not field_type_by_role.keys() >= roles:
        return None
    capacity = chunk.line_count
    columns = ScannedColumns(*(np.empty(capacity, dtype) for dtype in ("i4", "i4", "f4", "i8")))
    separator = np.frombuffer(chunk.dialect.separator.encode(), np.uint8)
    field_types = np.array([field_type_by_role[role] for role in layout.roles])
    row_count = 0
    for segment in chunk.segments:
        text = np.frombuffer(segment.data, np.uint8)
        row_count, movie_id = scan_lines(text, separator, field_types, movie_id, columns, row_count)
        if row_count <= 0:
            return None
    columns = ScannedColumns(*(column[:row_count] for column in columns))  # type: ignore[arg-type]
    if "time" in layout.roles and time_parser.ticks_per_second:
        np.floor_divide(columns.times, int(time_parser.ticks_per_second), out=columns.times)
        if columns.times.max() >= MAX_TIMESTAMP:
            return None
    min_rating, max_rating = options.scale or (-MAX_ABS_RATING, MAX_ABS_RATING)
    if min_rating <= float(columns.values.min()) and float(columns.values.max()) <= max_rating:
        return columns
    return None


def _parse_integer_id(text: str) -> int | None:
    """Return `text` as an integer if it is in canonical form and below `INTEGER_ID_LIMIT`."""
    if text.isdecimal() and len(text) < len(str(INTEGER_ID_LIMIT)) and str(int(text)) == text:
        return int(text)
    return None
