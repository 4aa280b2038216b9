"""The `complete` pipeline: load a matrix, complete it, and write the requested output files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mfbench.algorithms.factor_analysis.auto_complete import AutoComplete
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.completion.encoding import TableEncoding
from mfbench.estimators.completion.result import Completed
from mfbench.estimators.completion.solver import (
    complete_matrix,
    format_summary,
)
from mfbench.estimators.matrix_pipeline import (
    MatrixInput,
    MatrixOperation,
    MatrixSummary,
)
from mfbench.io.matrices import conversion
from mfbench.io.matrices.labelled_matrix import TableValues
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import check_entries, get_location, read_matrix
from mfbench.io.matrices.sentinels import check_sentinels
from mfbench.io.matrices.writers import check_matrix_path, write_matrix
from mfbench.kernels.threads import open_thread_pool
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.files import atomic_write
from mfbench.utils.settings import derive_rng


class OutputPaths(NamedTuple):
    """The output files of `complete`. None means that the output is not requested."""

    filled: Path | None
    standard_errors: Path | None
    factors: Path | None
    imputations: tuple[Path, ...] = ()

    @staticmethod
    def from_arguments(
        output: str | Path | None,
        standard_errors: str | Path | None,
        factors: str | Path | None,
        imputation_count: int | None,
    ) -> "OutputPaths":
        """Build the paths. With `imputation_count`, `output` is replaced by numbered files."""
        paths = OutputPaths(_to_path(output), _to_path(standard_errors), _to_path(factors))
        if not (paths.filled and imputation_count):
            return paths
        digit_count = len(str(imputation_count))
        imputation_paths = tuple(
            paths.filled.parent
            / f"{paths.filled.stem}-{number:0{digit_count}}{paths.filled.suffix}"
            for number in range(1, imputation_count + 1)
        )
        return paths._replace(filled=None, imputations=imputation_paths)

    @property
    def dense_paths(self) -> list[Path]:
        return list(filter(None, (self.filled, self.standard_errors, *self.imputations)))

    def validate_paths(self, force: bool) -> None:
        """Check that the paths are distinct and writable. `force` allows existing files."""
        resolved_paths = set()
        for path in filter(None, (*self.dense_paths, self.factors)):
            if path.resolve() in resolved_paths:
                raise InputError(f"Two outputs have the same path, {path}. Use distinct paths.")
            resolved_paths.add(path.resolve())
        for path in self.dense_paths:
            check_matrix_path(path, force)
        if self.factors:
            check_matrix_path(self.factors, force, (".npz",))


def _to_path(path: str | Path | None) -> Path | None:
    return Path(path) if path else None


@dataclass(frozen=True)
class Completion(MatrixOperation[Completed]):
    """The steps of `complete`. Sparse input is densified only for a dense output."""

    output_paths: OutputPaths
    options: MatrixOptions
    algorithm: AutoComplete
    bounds: Any
    imputation_count: int | None
    threads: int | None
    seed: int

    def read_input(self, source: Any) -> MatrixInput:
        location = get_location(source)
        table = None
        if conversion.is_sparse(source) and not self.output_paths.dense_paths:
            observed = conversion.from_sparse(source)
            observed = observed.select(~np.isin(observed.values, self.options.missing_numbers))
        else:
            table = read_matrix(source, self.options, fill_value=np.nan)
            if table.is_rounded:
                raise InputError(
                    f"{location} has integers above 2^53, which would be rounded. Convert it to "
                    "float64, or pass a table, whose id columns are preserved."
                )
            if not isinstance(source, Path):  # `read_matrix` checks a file for every command
                check_sentinels(location, table.values, self.options)
            observed = ObservedMatrix.from_dense(
                TableEncoding.from_table(table).encode_table(table)
            )
        check_entries(location, observed)
        return MatrixInput(source, table, observed)

    def fit_input(self, matrix: MatrixInput) -> tuple[Completed, MatrixSummary]:
        result = complete_matrix(matrix, self.algorithm, self.bounds, self.threads, self.seed)
        log_info(format_summary(result.summary))
        if self.imputation_count:
            rng = derive_rng(self.seed, "imputations")
            with open_thread_pool(self.threads) as thread_pool:
                tables = [result.draw_table(rng, thread_pool) for _ in range(self.imputation_count)]
            result = replace(result, drawn_tables=tables)
        return result, result.fit_summary

    def write_outputs(self, matrix: MatrixInput, result: Completed) -> None:
        paths = self.output_paths
        if matrix.table and paths.filled:
            write_matrix(paths.filled, matrix.table, result.impute_table())
        if matrix.table and paths.imputations:
            for path, contents in zip(paths.imputations, result.drawn_tables, strict=True):
                write_matrix(path, matrix.table, contents)
            log_info(f"Wrote the imputations {paths.imputations[0]} to {paths.imputations[-1]}.")
        if matrix.table and paths.standard_errors:
            errors = TableValues(result.toarray(errors=True))
            write_matrix(paths.standard_errors, matrix.table, errors)
        if paths.factors:
            with atomic_write(paths.factors) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, left=result.factors.left, right=result.factors.right)
