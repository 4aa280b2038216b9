"""The `decompose` pipeline: load a matrix, decompose it, and write the outputs atomically."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.decomposition.diagnostics import (
    format_matrix_warnings,
    format_video_warnings,
)
from mfbench.estimators.decomposition.plotting import save_decomposition_plot
from mfbench.estimators.decomposition.solver import (
    FactoredDecomposition,
    Parts,
    decompose_table,
    get_decomposed_values,
    infer_decomposition_algorithm,
)
from mfbench.estimators.decomposition.writers import write_decomposition
from mfbench.estimators.matrix_pipeline import (
    MatrixInput,
    MatrixOperation,
    MatrixSummary,
    run_matrix_pipeline,
)
from mfbench.io.matrices.conversion import is_dataframe, to_source_type
from mfbench.io.matrices.labelled_matrix import LabelledMatrix, TableValues
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import load_matrix
from mfbench.kernels.low_rank import Matrix
from mfbench.utils.files import atomic_directory, check_empty_directory


def decompose_source(
    source: Any,
    output_directory: Path | None,
    options: MatrixOptions,
    params: Mapping[str, Any],
    threads: int | None,
) -> Parts:
    """Decompose a file or an in-memory matrix. A DataFrame's components are DataFrames too."""
    infer_decomposition_algorithm(params)  # validates `params` before the input is read
    if output_directory:
        check_empty_directory(output_directory)
    operation = _Decomposition(output_directory, options, params, threads)
    return run_matrix_pipeline(operation, source)


@dataclass
class _Decomposition(MatrixOperation[Parts]):
    output_directory: Path | None
    options: MatrixOptions
    params: Mapping[str, Any]
    threads: int | None
    _staging_directory: Path | None = None

    def read_input(self, source: Any) -> MatrixInput:
        table = load_matrix(source, self.options)
        return MatrixInput(source, table, ObservedMatrix.from_dense(get_decomposed_values(table)))

    @contextmanager
    def reserve_outputs(self) -> Iterator[None]:
        if not self.output_directory:
            yield
            return
        with atomic_directory(self.output_directory) as self._staging_directory:
            yield

    def fit_input(self, matrix: MatrixInput) -> tuple[Parts, MatrixSummary]:
        assert matrix.table
        result = decompose_table(matrix.table, matrix.observed, self.params, self.threads)
        values = get_decomposed_values(matrix.table)
        low_rank = result.to_dense_low_rank()
        sparse = result.to_dense_outliers()
        noise = values - low_rank - sparse
        anomaly_scores, failure_warnings = _assess_decomposition(matrix.table, result, sparse)
        summary = replace(result.summary, warnings=result.summary.warnings + failure_warnings)
        parts = Parts(
            values, low_rank, sparse, noise, result.svd, anomaly_scores, summary.to_dict()
        )
        return parts, summary

    def write_outputs(self, matrix: MatrixInput, result: Parts) -> None:
        directory = self._staging_directory
        if not (directory and matrix.table):
            return
        write_decomposition(matrix.table, result, directory)
        save_decomposition_plot(matrix.table, result, directory / "picture.png")
        (directory / "summary.json").write_text(json.dumps(result.summary, indent=1) + "\n")

    def convert_result(self, matrix: MatrixInput, result: Parts) -> Parts:
        if not is_dataframe(matrix.source):
            return result
        data_frames = {
            name: to_source_type(matrix.source, matrix.table, TableValues(getattr(result, name)))
            for name in ("matrix", "low_rank", "sparse", "noise")
        }
        import pandas as pd

        scores = pd.Series(result.anomaly_scores, matrix.source.index, name="anomaly_score")
        return replace(result, anomaly_scores=scores, **data_frames)


def _assess_decomposition(
    table: LabelledMatrix, result: FactoredDecomposition, sparse: Matrix
) -> tuple[Matrix, list[str]]:
    """Return the anomaly scores, and warnings of failure. Frames and documents are columns."""
    if not table.frame_shape and table.file_format != "counts":
        return result.compute_anomaly_scores(), format_matrix_warnings(result)
    scores = np.sqrt(np.square(np.nan_to_num(sparse)).mean(axis=0))
    return scores, format_video_warnings(result.factors) if table.frame_shape else []
