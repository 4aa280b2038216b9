"""A dense matrix with the labels and metadata of its file, and the memory check on its size."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.utils.errors import check_memory

MatrixFormat = Literal["csv", "npy", "mat", "mtx", "video", "frames", "counts"]

BYTES_PER_ENTRY = 160  # peak memory of a decomposition
MISSING_CODE = -1


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """A column of a table that is not numeric data: a category, an id, a date or free text."""

    index: int
    """Its index among all columns of the table."""
    name: str
    codes: NDArray[np.intp]
    """Each row's index into `levels`, or `MISSING_CODE`."""
    levels: list[Any]
    is_category: bool


@dataclass(frozen=True, eq=False)
class SourceTable:
    """All columns of a table file as they were read, so that they can be written unchanged."""

    columns: list[Any]
    """Arrow arrays."""
    names: list[str] | None
    separator: str = ","
    is_text: bool = False
    """Whether the file has no column types."""
    has_decimal_commas: bool = False


class TableValues(NamedTuple):
    """New contents for the columns of a `LabelledMatrix`."""

    numbers: NDArray[np.float64]
    imputed_categories: dict[int, list[Any]] | None = None
    """The values of each category's missing rows, by column index. If it is not None, the result
    is an imputation, and only the missing entries are taken from `numbers`."""


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    """A dense matrix with its row and column names and the metadata of its file format."""

    values: NDArray[np.float64]
    """NaN marks a missing entry. A video has one column per frame; word counts have one column
    per document."""
    file_format: MatrixFormat
    row_names: list[str] | None = None
    column_names: list[str] | None = None
    frame_shape: tuple[int, int] | None = None
    """Height and width, if each column is an image."""
    class_labels: NDArray[Any] | None = None
    """The class label of each row."""
    format_metadata: dict[str, Any] = field(default_factory=dict)
    """Settings needed to write the same format, such as the frame rate."""
    notes: tuple[str, ...] = ()
    """Notices on how the file was read."""
    label_columns: tuple[LabelColumn, ...] = ()
    """The columns of a table or a DataFrame that are not in `values`."""
    source_table: SourceTable | None = None
    is_rounded: bool = False
    """Whether the source is an array of integers that are too large for `values` to be exact."""

    @property
    def numeric_indices(self) -> list[int]:
        """The index of each column of `values` among all columns."""
        label_indices = {column.index for column in self.label_columns}
        column_count = self.values.shape[1] + len(label_indices)
        return [index for index in range(column_count) if index not in label_indices]

    def format_column_name(self, index: int) -> str:
        """Return the quoted name of the column at `index` among all columns, or else its number."""
        names = {column.index: column.name for column in self.label_columns}
        names.update(zip(self.numeric_indices, self.column_names or [], strict=False))
        return repr(names[index]) if names.get(index) else f"column {index + 1}"

    @cached_property
    def intensity_range(self) -> tuple[float, float]:
        """The values that are displayed as black and as white."""
        min_value = float(np.nanmin(self.values))
        max_value = float(np.nanmax(self.values))
        if min_value >= 0 and max_value <= 255:
            return 0.0, 255.0 if max_value > 1 else 1.0
        return min(min_value, 0.0), max(max_value, 0.0)

    def reshape_to_frame(self, column: NDArray[Any]) -> NDArray[Any]:
        """Reshape `column` to `frame_shape`. MATLAB files store pixels in column-major order."""
        assert self.frame_shape
        return column.reshape(self.frame_shape, order="F" if self.file_format == "mat" else "C")


def check_matrix_memory(
    location: object, row_count: int, column_count: int, hint: str = "Use a subset of it"
) -> None:
    """Raise `InputError` if decomposing a dense matrix of this shape would exceed free memory."""
    description = f"{location}: {row_count:,} × {column_count:,} entries"
    check_memory(description, row_count * column_count * BYTES_PER_ENTRY, hint)
