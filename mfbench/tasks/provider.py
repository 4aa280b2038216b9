"""The base class of dataset types, such as video, that provide a task's problems."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.io.matrices.options import MatrixOptions


class ProblemProvider(MatrixOptions):
    """Builds problems from a file, or generates planted problems with a known ground truth."""

    planted_only_fields: ClassVar[tuple[str, ...]]
    """The settings that apply only without a file."""
    file_only_fields: ClassVar[tuple[str, ...]] = (
        "variable",
        "missing",
        "header",
        "row_names",
        "sheet",
    )
    """The settings that apply only with a file."""
    is_file_problem_random: ClassVar[bool] = True
    """Whether each repeat builds a different problem from the same file."""
    sparse_fill_value: ClassVar[float] = 0.0
    """The value of the entries that a sparse file does not store."""

    repeats: int | None = Field(None, ge=1, le=1000)
    """Number of problems. Defaults to the split's `repeats`, or 1 for a deterministic problem."""

    def validate_planted(self) -> None:
        """Raise ValueError if these settings cannot generate a planted problem."""

    def load_auxiliary_files(self) -> Self:
        """Return the settings with the contents of the files that their own `Path` fields name."""
        return self

    def is_random(self) -> bool:
        """Return whether each repeat builds a different problem from the same file."""
        return self.is_file_problem_random

    def find_table_error(self, table: LabelledMatrix) -> str | None:
        """Return an error message if `table` is not valid input, or else None."""
        return None

    @abstractmethod
    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return the task's constructor arguments for a planted problem."""

    @abstractmethod
    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        """Return the task's constructor arguments for a problem built from `table`."""
