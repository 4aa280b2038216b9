"""Splitting of text files into chunks of complete rows."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from mfbench.io.archives import ArchiveMember
from mfbench.io.tables.batches import BatchLoader
from mfbench.io.tables.chunks import FileSegment, TextChunk, decode_utf8, has_unclosed_quote
from mfbench.io.tables.dialect import Dialect, infer_dialect
from mfbench.io.tables.layout import SAMPLE_ROWS, STATISTICS_ROWS, TableType
from mfbench.io.tables.options import ReadOptions
from mfbench.utils.errors import InputError

CHUNK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 20

_NEWLINE = ord("\n")
_MOVIE_LINE_PATTERN = re.compile(rb'"?(\d+):["\t ,;|]*')


def iter_text_batches(
    members: Iterable[ArchiveMember], options: ReadOptions, table_type: TableType
) -> Iterator[BatchLoader]:
    """Yield chunks of about `CHUNK_BYTES`. A chunk can span files that have the same dialect."""
    chunk = None
    chunk_bytes = 0
    chunk_index = 0
    movie_id = ""
    for member in members:
        for dialect, segment in _iter_segments(member, options, table_type):
            if chunk and (dialect != chunk.dialect or chunk_bytes >= CHUNK_BYTES):
                yield chunk
                chunk = None
                chunk_bytes = 0
                chunk_index += 1
            if not chunk_index and not chunk and not dialect.has_movie_blocks:
                options = dialect.layout.apply_to_shards(options)
            chunk = chunk or TextChunk(dialect, [], movie_id, chunk_index)
            chunk.segments.append(segment)
            chunk_bytes += len(segment.data)
            if dialect.has_movie_blocks:
                movie_id = _find_last_movie_id(segment.data) or movie_id
            else:
                movie_id = ""
    if chunk:
        yield chunk


def _iter_segments(
    member: ArchiveMember, options: ReadOptions, table_type: TableType
) -> Iterator[tuple[Dialect, FileSegment]]:
    """Infer the dialect of one file, and yield it with each segment of the file's data rows."""
    dialect = None
    line_number = 1
    buffer = b""
    max_line_bytes = MAX_LINE_BYTES * (64 if table_type == "matrix" else 1)
    for block in chain(iter_line_blocks(member, max_line_bytes), [b""]):  # b"" marks end of file
        if block is None:
            raise InputError(
                f"{member.location}, line {line_number + buffer.count(_NEWLINE)}: over "
                f"{max_line_bytes:,} bytes in one line. Check that the file is a table."
            )
        buffer += block
        if dialect is None:
            sample_line_count = len(buffer) - len(buffer.lstrip(b"\n")) + SAMPLE_ROWS
            raw_lines = buffer.split(b"\n", sample_line_count)
            if len(raw_lines) <= sample_line_count and block:
                continue
            lines = _decode_first_lines(buffer, sample_line_count)
            load_more_lines = partial(_decode_first_lines, buffer, STATISTICS_ROWS)
            dialect = infer_dialect(member.location, lines, load_more_lines, options, table_type)
            if dialect:
                line_number += dialect.skip_line_count
                skipped_bytes = sum(len(line) + 1 for line in raw_lines[: dialect.skip_line_count])
                buffer = buffer[skipped_bytes:]
            elif buffer.strip(b' \t,;|"\n'):
                raise InputError(f"{member.location} starts with many empty rows. Remove them.")
        can_grow = bool(block) and len(buffer) < 16 * CHUNK_BYTES + max_line_bytes
        if can_grow and dialect and has_unclosed_quote(buffer, dialect.separator):
            continue  # the last row is incomplete
        line_count = int(np.count_nonzero(np.frombuffer(buffer, np.uint8) == _NEWLINE))
        if dialect and buffer:
            yield dialect, FileSegment(member.location, line_number, line_count, buffer)
        line_number += line_count
        buffer = b""


def _decode_first_lines(data: bytes, max_line_count: int) -> list[str]:
    return decode_utf8(b"\n".join(data.split(b"\n", max_line_count)[:-1])).split("\n")


def iter_line_blocks(member: ArchiveMember, max_line_bytes: int) -> Iterator[bytes | None]:
    """Yield blocks of complete LF-terminated lines, or None for a line above `max_line_bytes`."""
    partial_line = member.stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
    while block := member.stream.read(CHUNK_BYTES):
        end_offset = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if end_offset:
            yield _normalize_newlines(b"".join([partial_line, memoryview(block)[:end_offset]]))
            partial_line = block[end_offset:]
        else:
            partial_line += block
        if len(partial_line) > max_line_bytes:
            yield None
    if partial_line:
        yield _normalize_newlines(partial_line + b"\n")


def _normalize_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _find_last_movie_id(data: bytes) -> str:
    """Return the id on the last `MovieID:` line of `data`, or "" if there is none."""
    line_start = len(data)
    while (colon_offset := data.rfind(b":", 0, line_start)) >= 0:
        line_start = data.rfind(b"\n", 0, colon_offset) + 1
        line = data[line_start : data.index(b"\n", colon_offset)]
        if match := _MOVIE_LINE_PATTERN.fullmatch(line.strip()):
            return match[1].decode()
    return ""
