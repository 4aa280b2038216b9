"""A check of a workbook's used range, which the reader allocates as a dense grid of cells."""

import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, iterparse

from mfbench.utils.errors import InputError, check_memory

_BYTES_PER_CELL = 64
# A range of more cells is accepted only if `_MIN_DENSITY` of them have a value.
_MAX_SPARSE_RANGE_CELLS = 2_000_000
_MIN_DENSITY = 0.005
# A workbook can repeat a cell or a shared string at almost no cost in file size.
_MIN_EXPANSION_LIMIT_BYTES = 1 << 28
_MAX_EXPANSION_RATIO = 3000
_ADDRESS_PATTERN = re.compile(r"([A-Za-z]+)(\d+)")
_ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_XLSB_ROW_RECORD = 0
_XLSB_VALUE_RECORDS = range(2, 12)


class _CellRun(NamedTuple):
    """A cell with a value, or the last of `cell_count` repetitions. Numbers count from 1."""

    row_number: int
    column_number: int
    cell_count: int = 1
    text_length: int = 0


def check_workbook_extent(location: str, stream: IO[bytes]) -> None:
    """Raise `InputError` if loading a ZIP-based workbook would take disproportionate memory."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            file_bytes = sum(member.compress_size for member in archive.infolist())
            for sheet_label, cells in _iter_sheets(archive):
                _check_sheet(f"{location}, {sheet_label}", cells, file_bytes)
    stream.seek(0)


def _check_sheet(location: str, cells: Iterator[_CellRun], file_bytes: int) -> None:
    lowest_cell = rightmost_cell = _CellRun(0, 0)
    value_count = 0
    text_bytes = 0
    for cell in cells:
        value_count += cell.cell_count
        text_bytes += cell.cell_count * cell.text_length
        if cell.row_number >= lowest_cell.row_number:
            lowest_cell = cell
        if cell.column_number >= rightmost_cell.column_number:
            rightmost_cell = cell
    range_size = lowest_cell.row_number * rightmost_cell.column_number
    if range_size > _MAX_SPARSE_RANGE_CELLS and value_count < _MIN_DENSITY * range_size:
        addresses = dict.fromkeys(map(_format_address, (lowest_cell, rightmost_cell)))
        raise InputError(
            f"{location}: the used range extends to cell {' and '.join(addresses)}, and only "
            f"{value_count:,} of its {range_size:,} cells have a value. Delete the cells outside "
            "the table, or save it as CSV."
        )
    required_bytes = range_size * _BYTES_PER_CELL + 4 * text_bytes
    if required_bytes > max(_MIN_EXPANSION_LIMIT_BYTES, _MAX_EXPANSION_RATIO * file_bytes):
        raise InputError(
            f"{location}: its cells, up to {_format_address(lowest_cell)}, expand from "
            f"{file_bytes:,} to {required_bytes:,} bytes. Save the table as CSV."
        )
    check_memory(location, required_bytes)


def _format_address(cell: _CellRun) -> str:
    letters = ""
    column_number = cell.column_number
    while column_number:
        column_number, remainder = divmod(column_number - 1, 26)
        letters = chr(ord("A") + remainder) + letters
    return f"{letters}{cell.row_number}"


def _iter_sheets(archive: zipfile.ZipFile) -> Iterator[tuple[str, Iterator[_CellRun]]]:
    """Yield a label and the cells of each sheet."""
    paths = list(map(PurePosixPath, archive.namelist()))
    string_lengths = [
        sum(map(len, element.itertext()))
        for path in paths
        if path.name.lower() == "sharedstrings.xml"
        for element in _iter_elements(archive.open(str(path)), "si")
    ]
    for path in paths:
        if str(path) == "content.xml":
            for table in _iter_elements(archive.open(str(path)), "table"):
                yield table.get(f"{_ODS_TABLE_NAMESPACE}name", "sheet"), _iter_ods_cells(table)
        elif path.parent.name == "worksheets" and path.suffix == ".xml":
            yield path.stem, _iter_xlsx_cells(archive.open(str(path)), string_lengths)
        elif path.parent.name == "worksheets" and path.suffix == ".bin":
            yield path.stem, _iter_xlsb_cells(archive.open(str(path)))


def _iter_elements(stream: IO[bytes], local_name: str) -> Iterator[Element]:
    """Yield the elements with `local_name` in any namespace, and free each one afterwards."""
    for _, element in iterparse(stream):
        if element.tag.rpartition("}")[2] == local_name:
            yield element
            element.clear()


def _iter_xlsx_cells(stream: IO[bytes], string_lengths: list[int]) -> Iterator[_CellRun]:
    """Yield one run for each row. A row or a cell without an address follows the previous one."""
    row_number = 0
    for row in _iter_elements(stream, "row"):
        row_number = int(row.get("r", row_number + 1))
        value_cells = [cell for cell in row if len(cell)]
        if not value_cells:
            continue
        column_number = len(row)
        if address := _ADDRESS_PATTERN.fullmatch(value_cells[-1].get("r", "")):
            row_number = int(address[2])
            column_number = 0
            for letter in address[1].upper():
                column_number = 26 * column_number + ord(letter) - ord("A") + 1
        string_indices = (int(cell[-1].text or 0) for cell in value_cells if cell.get("t") == "s")
        text_length = sum(string_lengths[index] for index in string_indices)
        yield _CellRun(row_number, column_number, len(value_cells), text_length // len(value_cells))


def _iter_ods_cells(table: Element) -> Iterator[_CellRun]:
    row_number = 0
    for row in table.iter(f"{_ODS_TABLE_NAMESPACE}table-row"):
        row_count = int(row.get(f"{_ODS_TABLE_NAMESPACE}number-rows-repeated", 1))
        row_number += row_count
        column_number = 0
        for cell in row:
            column_count = int(cell.get(f"{_ODS_TABLE_NAMESPACE}number-columns-repeated", 1))
            column_number += column_count
            if any(name.endswith("value-type") for name in cell.attrib):
                text_length = sum(map(len, cell.itertext()))
                yield _CellRun(row_number, column_number, row_count * column_count, text_length)


def _iter_xlsb_cells(stream: IO[bytes]) -> Iterator[_CellRun]:
    """Parse records, each of which has a variable-length type and size, and then its content."""
    row_number = 0
    while (record_type := _read_varint(stream)) is not None:
        content = stream.read(_read_varint(stream) or 0)
        if record_type == _XLSB_ROW_RECORD:
            row_number = struct.unpack_from("<I", content)[0] + 1
        elif record_type in _XLSB_VALUE_RECORDS:
            yield _CellRun(row_number, struct.unpack_from("<I", content)[0] + 1)


def _read_varint(stream: IO[bytes]) -> int | None:
    """Read an integer of up to four 7-bit groups. Return None at the end of `stream`."""
    value = 0
    for shift in range(0, 28, 7):
        byte = stream.read(1)
        if not byte:
            return None
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value
