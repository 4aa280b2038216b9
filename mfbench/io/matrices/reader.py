"""Loading and validation of a dense matrix from a file or a Python object."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.io.archives import ArchiveMember, iter_members, translate_archive_errors
from mfbench.io.matrices import conversion
from mfbench.io.matrices.frames import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, read_images, read_video
from mfbench.io.matrices.labelled_matrix import (
    BYTES_PER_ENTRY,
    LabelledMatrix,
    MatrixFormat,
    check_matrix_memory,
)
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.sentinels import check_sentinels
from mfbench.io.matrices.table_reader import read_table
from mfbench.io.matrices.word_counts import VOCABULARY_FILENAME, read_word_counts
from mfbench.io.tables.formats import (
    ARRAY_FORMATS,
    FileFormat,
    detect_format,
    read_array,
    translate_read_errors,
)
from mfbench.io.tables.reader import iter_data_files
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

_MATRIX_FORMAT_BY_FILE_FORMAT: dict[FileFormat, MatrixFormat] = {
    "NumPy": "npy",
    "MATLAB": "mat",
    "MatrixMarket": "mtx",
}
_MAX_ABS_VALUE = 1e70  # keeps sums of fourth powers finite


def load_matrix(source: Any, options: MatrixOptions, fill_value: float = 0.0) -> LabelledMatrix:
    """Read a matrix as `read_matrix` does, and check that its numeric entries can be fitted."""
    table = read_matrix(source, options, fill_value)
    check_entries(get_location(source), ObservedMatrix.from_dense(table.values))
    return table


def read_matrix(source: Any, options: MatrixOptions, fill_value: float) -> LabelledMatrix:
    """Read a matrix from a path or a Python object.

    `fill_value` is assigned to the entries that a sparse matrix does not store.
    """
    location = get_location(source)
    if isinstance(source, Path):
        table = _load_matrix_file(source, options, fill_value)
    else:
        file_option_names = options.model_fields_set - {"missing"}
        if file_option_names:
            raise InputError(f"`{min(file_option_names)}` applies only to a file. Remove it.")
        if conversion.is_sparse(source):
            check_matrix_memory(location, *source.shape)
            source = _to_dense(source, fill_value)
        table = conversion.from_object(source, options.missing_markers)
    for number in options.missing_numbers:
        table.values[table.values == number] = np.nan
    if isinstance(source, Path) and not table.frame_shape and table.file_format != "counts":
        check_sentinels(location, table.values, options)
    for note in table.notes:
        log_info(f"{location}: {note}")
    if table.label_columns:
        names = ", ".join(table.format_column_name(column.index) for column in table.label_columns)
        log_info(f"{location}: columns read as labels or categories, not as numbers: {names}")
    return table


def get_location(source: Any) -> str:
    """Return the name of `source` in messages."""
    return str(source) if isinstance(source, Path) else conversion.IN_MEMORY_LOCATION


def check_entries(location: str, matrix: ObservedMatrix) -> None:
    """Raise `InputError` if `matrix` is smaller than 2 × 2, is empty, or has an extreme scale."""
    if min(matrix.shape) < 2:
        shape_text = " × ".join(map(str, matrix.shape))
        raise InputError(
            f"{location} holds a matrix of {shape_text}. It needs two rows and two columns."
        )
    if not len(matrix):
        raise InputError(f"{location} holds no number: every entry is missing.")
    max_abs_value = max(matrix.values.max(), -matrix.values.min())
    if max_abs_value > _MAX_ABS_VALUE:
        entry_index = int(np.argmax(np.abs(matrix.values) > _MAX_ABS_VALUE))
        row_number = matrix.pairs.users[entry_index] + 1
        column_number = matrix.pairs.items[entry_index] + 1
        raise InputError(
            f"{location}, row {row_number}, column {column_number}: {matrix.values[entry_index]} "
            f"is too large (the limit is {_MAX_ABS_VALUE}). Mark it as missing."
        )
    if 0 < max_abs_value < 1 / _MAX_ABS_VALUE:
        raise InputError(
            f"{location}: the absolute values are all below {1 / _MAX_ABS_VALUE}. Scale them up."
        )


def describe_matrix(table: LabelledMatrix) -> str:
    """Return a summary of the shape and labels of `table`, for display."""
    row_count, column_count = table.values.shape
    if table.frame_shape:
        height, width = table.frame_shape
        return f"{column_count:,} grey frames of {width} × {height} pixels"
    if table.file_format == "counts":
        return f"counts of {row_count:,} words in {column_count:,} documents"
    description = f"{row_count:,} rows and {column_count:,} columns of numbers"
    label_types = []
    if table.column_names:
        label_types.append("a header")
    if table.row_names:
        label_types.append("row labels")
    if label_types:
        description += f", with {' and '.join(label_types)}"
    return description


def _load_matrix_file(path: Path, options: MatrixOptions, fill_value: float) -> LabelledMatrix:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    with translate_read_errors(str(path), "cannot be read"), translate_archive_errors(path):
        return _read_by_format(path, options, fill_value)


def _to_dense(sparse_matrix: Any, fill_value: float) -> NDArray[np.float64]:
    values = np.full(sparse_matrix.shape, fill_value)
    coo_matrix = sparse_matrix.tocsr().tocoo()  # conversion to CSR sums duplicate entries
    values[coo_matrix.row, coo_matrix.col] = coo_matrix.data
    return values


def _read_by_format(path: Path, options: MatrixOptions, fill_value: float) -> LabelledMatrix:
    if path.suffix.lower() in VIDEO_EXTENSIONS:
        return read_video(path, options.frames)
    name_by_location = {member.location: member.name for member in iter_members(path)}
    image_locations = [
        location for location, name in name_by_location.items() if name.endswith(IMAGE_EXTENSIONS)
    ]
    if image_locations:
        return read_images(path, image_locations, options.frames)
    if VOCABULARY_FILENAME in name_by_location.values():
        return read_word_counts(path)
    members = iter_members(path) if len(name_by_location) == 1 else iter_data_files(path)
    first_member = next(members)
    file_format = detect_format(first_member)
    if file_format in ARRAY_FORMATS:
        return _read_array_file(first_member, file_format, options, fill_value)
    return read_table(path, options)


def _read_array_file(
    member: ArchiveMember, file_format: FileFormat, options: MatrixOptions, fill_value: float
) -> LabelledMatrix:
    """Read a NumPy, MATLAB or MatrixMarket file.

    In a MATLAB file, the scalars `m` and `n` give the frame shape if their product is the number
    of rows, and a single vector with one element per row gives the class labels.
    """
    array, variables, _ = read_array(member, file_format, options.variable, BYTES_PER_ENTRY)
    if not isinstance(array, np.ndarray):
        array = _to_dense(array, fill_value)
    values = np.array(array, np.float64, order="C")
    vectors = [variable.ravel() for variable in variables.values() if variable.size == len(values)]
    class_labels = vectors[0] if len(vectors) == 1 else None
    matrix_format = _MATRIX_FORMAT_BY_FILE_FORMAT[file_format]
    table = LabelledMatrix(
        values,
        matrix_format,
        class_labels=class_labels,
        is_rounded=conversion.has_large_integers(array),
    )
    frame_shape = [
        int(variables[name].item().real)
        for name in ("m", "n")
        if np.size(variables.get(name, [])) == 1
    ]
    if len(frame_shape) < 2 or math.prod(frame_shape) != len(values) or min(frame_shape) < 2:
        return table
    frames = np.ascontiguousarray(values[:, : options.frames])
    return replace(table, values=frames, frame_shape=(frame_shape[0], frame_shape[1]))
