"""Completion problems built by holding out observed entries of a user's matrix."""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import (
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.io.matrices.options import MatrixOptions
from mfbench.kernels.low_rank import Matrix
from mfbench.tasks.completion import masks
from mfbench.tasks.provider import ProblemProvider

MaskName = Literal["random", "observed-values", "hidden-values", "blocks", "trailing"]

_DEFAULT_BLOCK_FRACTION = 0.1  # of a series


class MatrixProvider(ProblemProvider):
    """A matrix file whose observed entries are split into training and test sets."""

    planted_only_fields = ()
    sparse_fill_value = np.nan

    test: float = Field(0.2, gt=0, lt=1)
    """Fraction of the observed entries that is held out for testing."""
    standardise: bool = False
    """Standardize each column by the mean and standard deviation of its training entries. Most
    solvers need this if the columns have different units."""
    mask: MaskName | Path = "random"
    """The pattern of the held-out entries: `random`; `observed-values` or `hidden-values`, where
    the probability depends on columns that stay observed or on the entry's own value; `blocks` of
    consecutive entries; `trailing` runs, which end with their series; or a matrix file of the same
    shape that has 1 at the held-out entries and 0 elsewhere."""
    along: Literal["rows", "columns"] | None = None
    """The axis along which `blocks` and `trailing` runs extend. Defaults to `rows`, where each
    column is a series."""
    length: int | None = Field(None, ge=1)
    """Number of entries in each of the `blocks`. Defaults to a tenth of a series."""

    _file_mask: Matrix | None = PrivateAttr(None)

    @field_validator("mask", mode="before")
    @classmethod
    def _parse_mask(cls, mask: Any) -> Any:
        if mask in get_args(MaskName):
            return mask
        if isinstance(mask, str | Path) and Path(mask).suffix:
            return Path(mask)
        raise ValueError(
            f"should be a file or one of {', '.join(get_args(MaskName))}; got {mask!r}"
        )

    @model_validator(mode="after")
    def _validate_mask_settings(self) -> Self:
        if isinstance(self.mask, Path) and "test" in self.model_fields_set:
            raise ValueError("`test` has no effect if `mask` is a file. Remove it")
        if self.along and self.mask not in ("blocks", "trailing"):
            raise ValueError(f"`along` requires `mask: blocks` or `trailing`; got {self.mask}")
        if self.length and self.mask != "blocks":
            raise ValueError(f"`length` requires `mask: blocks`; got {self.mask}")
        return self

    @model_serializer(mode="wrap")
    def _serialize_mask(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit default mask settings, and give a loaded file by its contents, for record keys."""
        defaults = {"mask": "random", "along": None, "length": None}
        items = serialize(self).items()
        fields = {name: value for name, value in items if (name, value) not in defaults.items()}
        if isinstance(self.mask, Path):
            fields.pop("test", None)
            fields["mask"] = str(self.mask)
        if self._file_mask is not None:
            digest = hashlib.sha256((self._file_mask == 1).tobytes()).hexdigest()
            fields["mask"] = f"file {digest[:12]}"
        return fields

    def load_auxiliary_files(self) -> Self:
        if not isinstance(self.mask, Path):
            return self
        from mfbench.io.matrices.reader import load_matrix  # SciPy's readers are slow to import

        settings = self.model_copy()
        settings._file_mask = load_matrix(self.mask, MatrixOptions()).values
        return settings

    def is_random(self) -> bool:
        return not isinstance(self.mask, Path)

    def validate_planted(self) -> None:
        raise ValueError("a `matrix` needs a `path`. For a generated one, use `planted`")

    def find_table_error(self, table: LabelledMatrix) -> str | None:
        if self._file_mask is not None:
            return _find_file_mask_error(self._file_mask, table.values)
        series_length = table.values.shape[self.along == "columns"]
        if self.length and self.length >= series_length:
            return f"`length` must be below the series' length, {series_length}; got {self.length}"
        observed_count = int(np.count_nonzero(~np.isnan(table.values)))
        if 1 <= round(self.test * observed_count) < observed_count:
            return None
        return f"{observed_count:,} observed entries are too few to split with `test` = {self.test}"

    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        raise NotImplementedError

    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        matrix = ObservedMatrix.from_dense(table.values)
        test_mask = self._sample_test_mask(table.values, rng)
        column_indices = matrix.pairs.items
        column_count = matrix.shape[1]

        def compute_column_means(values: Any) -> Any:
            """Return, for each entry, the mean of `values` over its column's training entries."""
            train_columns = column_indices[~test_mask]
            counts = np.bincount(train_columns, minlength=column_count).clip(1)
            sums = np.bincount(train_columns, values[~test_mask], column_count)
            return (sums / counts)[column_indices]

        centered_values = matrix.values - compute_column_means(matrix.values)
        column_stds = np.sqrt(compute_column_means(np.square(centered_values)))
        column_stds[column_stds == 0] = 1
        if self.standardise:
            matrix = ObservedMatrix(centered_values / column_stds, matrix.shape, matrix.coordinates)
            column_stds = np.ones_like(column_stds)
        train, held_out = matrix.split(~test_mask, test_mask)
        return {"train": train, "held_out": held_out, "column_stds": column_stds[test_mask]}

    def _sample_test_mask(self, values: Matrix, rng: np.random.Generator) -> Mask:
        """Return whether each observed entry, in row-major order, is held out."""
        is_observed = ~np.isnan(values)
        if self._file_mask is not None:
            return np.asarray(self._file_mask[is_observed] == 1)
        series = values.T if self.along == "columns" else values
        match self.mask:
            case "random":
                observed_count = int(is_observed.sum())
                return rng.permutation(observed_count) < round(self.test * observed_count)
            case "observed-values":
                mask = masks.sample_observed_value_mask(values, self.test, rng)
            case "hidden-values":
                mask = masks.sample_hidden_value_mask(values, self.test, rng)
            case "blocks":
                length = self.length or max(round(_DEFAULT_BLOCK_FRACTION * len(series)), 1)
                mask = masks.sample_block_mask(series, self.test, length, rng)
            case "trailing":
                mask = masks.sample_trailing_mask(series, self.test, rng)
        return np.asarray((mask.T if self.along == "columns" else mask)[is_observed])


def _find_file_mask_error(mask: Matrix, values: Matrix) -> str | None:
    if mask.shape != values.shape:
        return f"`mask` must have the shape of the matrix, {values.shape}; got {mask.shape}"
    is_valid = np.isin(mask, (0, 1))
    if not is_valid.all():
        return f"`mask` must contain only 0 and 1; got {mask[~is_valid][0]:g}"
    if len(np.unique(mask[~np.isnan(values)])) < 2:
        return "`mask` must hold out at least one observed entry, and keep at least one"
    return None
