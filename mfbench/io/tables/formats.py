"""File format detection by signature, and readers of the binary formats."""

import csv
import io
import math
import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, Any, Literal, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mfbench.io.archives import ZIP_BASED_EXTENSIONS, ArchiveMember
from mfbench.io.tables.sparse_validation import check_sparse_indices
from mfbench.io.tables.typed_tables import ROWS_PER_BATCH
from mfbench.io.tables.workbook_extent import check_workbook_extent
from mfbench.utils.errors import InputError, check_memory, format_suggestion

FileFormat = Literal["text", "Parquet", "JSON Lines", "Excel", "NumPy", "MATLAB", "MatrixMarket"]

ARRAY_FORMATS: tuple[FileFormat, ...] = ("NumPy", "MATLAB", "MatrixMarket")

_BYTES_PER_ROW = 40
_NON_NUMERIC_MATLAB_CLASSES = ("cell", "char", "struct", "object", "function", "opaque")
_SUPPORTED_SIGNATURES: dict[bytes, FileFormat] = {
    rb"PAR1[^ -~]": "Parquet",
    rb"\x93NUMPY": "NumPy",
    rb"MATLAB( \d\.\d|$)": "MATLAB",
    rb"(?i)%%matrixmarket": "MatrixMarket",
    rb'\s*\{\s*"': "JSON Lines",
    rb"\xd0\xcf\x11\xe0": "Excel",
}
_UNSUPPORTED_SIGNATURES = {
    rb"(?is)(%[^\n]*\n|\s)*@relation": "an ARFF file",
    rb"\s*\[\s*[\[{]": "a JSON array",
    rb"(?i)\s*<(\?xml|!doctype|html)": "XML or HTML",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"ARROW1|FEA1": "a Feather file",
    rb"RD[XA]\d|X\n\0\0": "an R data file",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|PK\x03": "an unsupported archive",
    rb"%PDF": "a PDF",
    rb"\s*[^\n\0]*\0": "not UTF-8 text",
}


class ArrayFileContent(NamedTuple):
    """A matrix read from a NumPy, MATLAB or MatrixMarket file."""

    values: Any
    """A NumPy array or a SciPy sparse matrix."""
    auxiliary_variables: dict[str, Any]
    """The scalars and vectors of a MATLAB file, by name."""
    is_symmetric: bool = False


def detect_format(member: ArchiveMember) -> FileFormat:
    """Detect the format from the first bytes, or from the extension for ZIP-based formats."""
    if member.name.endswith(ZIP_BASED_EXTENSIONS):
        return "NumPy" if member.name.endswith(".npz") else "Excel"
    prefix = member.stream.peek(4096).removeprefix(BOM_UTF8)[:4096]  # type: ignore[attr-defined]
    for pattern, file_format in _SUPPORTED_SIGNATURES.items():
        if re.match(pattern, prefix):
            return file_format
    for pattern, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, prefix):
            raise InputError(f"{member.location} is {description}. Save its table as CSV in UTF-8.")
    return "text"


@contextmanager
def translate_read_errors(location: str, message: str) -> Iterator[None]:
    """Convert a library's read error to an `InputError` that starts `location message`."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # each library raises its own exception types for a corrupt file
        reason = str(error).partition("\n")[0].rstrip(".")[:120]
        raise InputError(f"{location} {message} ({reason}). Save it again.") from error


def _translate_format_errors(
    member: ArchiveMember, file_format: FileFormat
) -> AbstractContextManager[None]:
    message = f"is not valid {file_format}, or is corrupt or truncated"
    return translate_read_errors(member.location, message)


def iter_record_batches(member: ArchiveMember, file_format: FileFormat) -> Iterator[pa.RecordBatch]:
    """Yield the batches of a Parquet or JSON Lines file, with its Hive partition columns added."""
    from pyarrow import parquet

    from mfbench.io.tables.json_lines import read_json_lines

    with _translate_format_errors(member, file_format):
        if file_format == "Parquet":
            parquet_file = parquet.ParquetFile(_get_seekable_stream(member))
            check_memory(member.location, parquet_file.metadata.num_rows * _BYTES_PER_ROW)
            batches = parquet_file.iter_batches(ROWS_PER_BATCH, use_threads=False)
        else:
            table = read_json_lines(member.location, _get_seekable_stream(member))
            batches = table.to_batches(ROWS_PER_BATCH)
        for batch in batches:
            for name, value in member.partition_values.items():
                if name not in batch.schema.names:
                    decoded_value = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                    batch = batch.append_column(name, pa.repeat(decoded_value, len(batch)))
            yield batch


def convert_sheet_to_text(member: ArchiveMember, sheet_name: str | None) -> ArchiveMember:
    """Return a worksheet as tab-separated text, because its columns have no uniform type."""
    from python_calamine import CalamineWorkbook

    with _translate_format_errors(member, "Excel"), warnings.catch_warnings(action="ignore"):
        stream = _get_seekable_stream(member)
        check_workbook_extent(member.location, stream)
        workbook = CalamineWorkbook.from_filelike(stream)
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
        nonempty_names = [name for name, sheet in sheets.items() if sheet.height]
        sheet = sheets[_select_table_name(member, "sheet", sheet_name, nonempty_names)]
        first_column = sheet.start[1] if sheet.start else 0
        buffer = io.StringIO()
        csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(
            map(_convert_integral_to_int, row[first_column:])
            for row in sheet.to_python(skip_empty_area=False)
        )
    return replace(member, stream=io.BufferedReader(io.BytesIO(buffer.getvalue().encode())))


def _convert_integral_to_int(value: object) -> object:
    if isinstance(value, float | bool) and value == value // 1:
        return int(value)
    return value


def read_array(
    member: ArchiveMember, file_format: FileFormat, variable: str | None, bytes_per_entry: int = 0
) -> ArrayFileContent:
    """Read a two-dimensional real matrix from a file in one of `ARRAY_FORMATS`.

    `variable` selects the matrix in a .mat or .npz file. `bytes_per_entry` is the memory that the
    caller needs for a dense copy, or 0 if it makes none.
    """
    with _translate_format_errors(member, file_format):
        if file_format == "MatrixMarket":
            content = _read_matrix_market(member, bytes_per_entry)
        elif file_format == "MATLAB":
            content = _read_matlab(member, variable, bytes_per_entry)
        else:
            content = _read_numpy(member, variable)
        if not isinstance(content.values, np.ndarray):
            check_sparse_indices(content.values)
    values = content.values
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{member.location} holds {values.ndim} dimensions of {values.dtype}. "
            "Save a two-dimensional array of real numbers."
        )
    _check_dense_memory(member, values.shape, bytes_per_entry)
    return content


def _read_matrix_market(member: ArchiveMember, bytes_per_entry: int) -> ArrayFileContent:
    from scipy.io import mminfo, mmread

    data = member.stream.read().removeprefix(BOM_UTF8)
    row_count, column_count, entry_count, _, field_type, symmetry = mminfo(io.BytesIO(data))
    if entry_count > len(data):
        raise InputError(
            f"{member.location} declares {entry_count:,} entries, but is too short to contain "
            "them. Correct the entry count in its header."
        )
    if field_type == "pattern" and not bytes_per_entry:
        raise InputError(
            f"{member.location} has pattern entries, not ratings. Save it with the field `real`."
        )
    _check_dense_memory(member, (row_count, column_count), bytes_per_entry)
    return ArrayFileContent(mmread(io.BytesIO(data)), {}, is_symmetric=symmetry != "general")


def _read_matlab(
    member: ArchiveMember, variable: str | None, bytes_per_entry: int
) -> ArrayFileContent:
    from scipy.io import loadmat, whosmat

    stream = _get_seekable_stream(member)
    if stream.read(10) == b"MATLAB 7.3":
        raise InputError(f"{member.location} has MATLAB's version 7.3. Save it with '-v7'.")
    shapes = {
        name: shape
        for name, shape, matlab_class in whosmat(stream)
        if matlab_class not in _NON_NUMERIC_MATLAB_CLASSES
    }
    matrix_names = [name for name, shape in shapes.items() if min(shape) > 1]
    vector_names = [name for name, shape in shapes.items() if min(shape) == 1]
    matrix_name = _select_table_name(member, "variable", variable, matrix_names)
    _check_dense_memory(member, shapes[matrix_name], bytes_per_entry)
    variables = loadmat(stream, variable_names=[matrix_name, *vector_names])
    vectors = {name: variables[name] for name in vector_names}
    return ArrayFileContent(variables[matrix_name], vectors)


def _read_numpy(member: ArchiveMember, variable: str | None) -> ArrayFileContent:
    from scipy import sparse

    stream = _get_seekable_stream(member)
    content = np.load(stream)
    if not isinstance(content, np.lib.npyio.NpzFile):
        return ArrayFileContent(content, {})
    if {"format", "shape", "data"} <= set(content):
        stream.seek(0)
        return ArrayFileContent(sparse.load_npz(stream), {})
    array_name = _select_table_name(member, "variable", variable, list(content))
    return ArrayFileContent(content[array_name], {})


def _check_dense_memory(
    member: ArchiveMember, shape: tuple[int, ...], bytes_per_entry: int
) -> None:
    shape_text = " × ".join(f"{length:,}" for length in shape)
    check_memory(f"{member.location}: {shape_text} entries", math.prod(shape) * bytes_per_entry)


def _select_table_name(
    member: ArchiveMember, option_name: str, requested_name: str | None, names: list[str]
) -> str:
    """Return `requested_name` if it is in `names`, or the only name if none is requested."""
    if requested_name is None and len(names) != 1:
        hint = "Save a table in it."
        if names:
            hint = f"Choose a `{option_name}` (--{option_name}): {', '.join(names)}."
        raise InputError(f"{member.location} has {len(names)} tables. {hint}")
    if requested_name is not None and requested_name not in names:
        hint = format_suggestion(requested_name, names)
        raise InputError(f"{member.location} has no {option_name} '{requested_name}'. {hint}")
    return requested_name or names[0]


def _get_seekable_stream(member: ArchiveMember) -> IO[bytes]:
    return member.stream if member.stream.seekable() else io.BytesIO(member.stream.read())
