"""User options for reading a matrix, for properties that cannot be inferred from the file."""

from typing import Annotated

from pydantic import Field

from mfbench.io.tables.column_heuristics import parse_number
from mfbench.utils.settings import Settings


class MatrixOptions(Settings):
    """Options for reading a matrix from a file."""

    variable: str | None = None
    """Name of the matrix to read from a .mat or .npz file."""
    frames: Annotated[int, Field(ge=2)] | None = None
    """Maximum number of frames to read from the start of a video."""
    missing: float | str | list[float | str] | None = None
    """The number or text that marks a missing entry, or a list of them. `none` declares that a
    number such as -999 is data."""
    header: bool | None = None
    """Whether the first row contains the column names. Inferred by default."""
    row_names: bool | None = None
    """Whether the first column contains the row names. Inferred by default."""
    sheet: str | None = None
    """Name of the worksheet to read from a workbook."""

    @property
    def missing_markers(self) -> list[float | str]:
        """The declared markers of missing entries. Numeric text is converted to a number."""
        markers = [marker for marker in self._list_missing() if marker != "none"]
        numbers = [parse_number(str(marker)) for marker in markers]
        return [
            marker if number is None else number
            for marker, number in zip(markers, numbers, strict=True)
        ]

    @property
    def missing_numbers(self) -> list[float]:
        return [marker for marker in self.missing_markers if not isinstance(marker, str)]

    @property
    def detects_sentinels(self) -> bool:
        return "none" not in self._list_missing()

    def _list_missing(self) -> list[float | str]:
        if self.missing is None:
            return []
        return self.missing if isinstance(self.missing, list) else [self.missing]
