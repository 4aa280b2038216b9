"""Decompose a matrix into low-rank, sparse and noise components."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.capabilities import adapt_model, get_model_factors
from mfbench.algorithms.factor_analysis.auto_split import (
    AutoSplit,
    FactorLoadings,
    RobustFactorModel,
    extract_outliers,
)
from mfbench.algorithms.registry import find_algorithm
from mfbench.algorithms.robust.rpca import RPCA
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.connectivity import (
    ConnectedComponents,
    format_undersampling_warnings,
)
from mfbench.estimators.decomposition.anomalies import MAD_TO_STD, RowScorer
from mfbench.estimators.matrix_pipeline import (
    MatrixSummary,
    check_solver_supports_task,
    fit_nonempty_axes,
)
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.kernels.low_rank import SVD, LowRank, Matrix, compute_rms, scatter_rows
from mfbench.tasks.decomposition.documents import stabilise_variance
from mfbench.tasks.decomposition.task import DecompositionTask
from mfbench.utils.config_document import parse_settings
from mfbench.utils.errors import InputError, check_memory

# The residual of the square-root count, relative to the topics, of a word that is used twice.
_KEYWORD_THRESHOLD = 1.2
_IMAGE_PARAMS = {"tolerance": 1e-4, "growth": 1.5}  # the inexact ALM suffices for 8-bit images
_MAX_NOISE_SAMPLE_SIZE = 100_000


@dataclass(frozen=True, eq=False)
class Parts:
    """The decomposition `matrix = low_rank + sparse + noise`.

    Attributes
    ----------
    matrix, low_rank, sparse, noise : array or DataFrame
        At a missing entry, all except `low_rank` are NaN.
    svd : SVD
        The singular value decomposition of `low_rank`.
    anomaly_scores : array or Series
        Each row's root mean square z-score, of its residuals and of its position in the low-rank
        subspace. It is about 1 for a typical row. Frames and documents each have the root mean
        square of their sparse component.
    summary : dict
        The estimated `rank` and `noise`, the number of `outliers`, and any `warnings`.
    """

    matrix: Any
    low_rank: Any
    sparse: Any
    noise: Any
    svd: SVD
    anomaly_scores: Any
    summary: dict[str, Any]


@dataclass(frozen=True)
class DecompositionSummary(MatrixSummary):
    """The summary of a decomposition. Its fields are defined for every algorithm."""

    rank: int
    noise_std: float
    outlier_count: int
    algorithm: Algorithm

    def to_dict(self) -> dict[str, Any]:
        summary = super().to_dict()
        summary["rank"] = self.rank
        summary["noise"] = self.noise_std
        summary["outliers"] = self.outlier_count
        summary["algorithm"] = self.algorithm.get_name()
        summary["params"] = self.algorithm.model_dump(exclude_none=True)
        return summary


@dataclass(frozen=True, eq=False)
class FactoredDecomposition:
    """A decomposition whose low-rank component is stored as factors."""

    observed: ObservedMatrix
    components: ConnectedComponents
    factors: LowRank
    outliers: Matrix
    """The sparse component at each observed entry."""
    residuals: Matrix
    """The sum of the sparse component and the noise at each observed entry."""
    loadings: FactorLoadings
    """The loadings of the columns that have observed entries."""
    summary: DecompositionSummary

    @cached_property
    def svd(self) -> SVD:
        return self.factors.svd()

    @property
    def coordinates(self) -> Matrix:
        """The low-rank component in the basis of its right singular vectors."""
        return self.svd.left * self.svd.values

    @cached_property
    def row_scorer(self) -> RowScorer:
        row_mask, _ = self.components.nonempty_masks
        return RowScorer.from_fit(self.observed, self.residuals, self.coordinates[row_mask])

    def compute_anomaly_scores(self) -> Matrix:
        return self.row_scorer.score_rows(self.observed, self.residuals, self.coordinates)

    def to_dense_low_rank(self) -> Matrix:
        """Return the low-rank component, with NaN where the row and column are not connected."""
        row_count, column_count = self.observed.shape
        check_memory(f"An array of {row_count:,} × {column_count:,}", 10 * row_count * column_count)
        dense = self.factors.left @ self.factors.right.T
        if not self.observed.is_full:
            components = self.components
            is_disconnected = components.row_labels[:, None] != components.column_labels
            is_disconnected |= ~np.outer(*components.nonempty_masks)
            dense[is_disconnected] = np.nan
        return np.asarray(dense)

    def to_dense_outliers(self) -> Matrix:
        """Return the sparse component as a dense array, with NaN at the missing entries."""
        if self.observed.is_full:
            return self.outliers.reshape(self.observed.shape)
        dense = np.full(self.observed.shape, np.nan)
        dense[self.observed.pairs.users, self.observed.pairs.items] = self.outliers
        return dense

    def to_sparse_outliers(self) -> Any:
        """Return the sparse component as a `scipy.sparse.csr_array`."""
        from scipy.sparse import csr_array

        is_outlier = self.outliers != 0
        pairs = self.observed.pairs.select_pairs(is_outlier)
        return csr_array(
            (self.outliers[is_outlier], (pairs.users, pairs.items)), self.observed.shape
        )


def infer_decomposition_algorithm(params: Mapping[str, Any], force_rpca: bool = False) -> Algorithm:
    """Return `auto-split`, or `rpca` if it is forced or `auto-split` lacks a key of `params`."""
    is_automatic = params.keys() <= AutoSplit.model_fields.keys() and not force_rpca
    return parse_settings(AutoSplit if is_automatic else RPCA, params, "decompose")


def make_decomposition_algorithm(name: str | None, params: Mapping[str, Any]) -> Algorithm:
    """Build the algorithm `name`, or infer it from `params` if `name` is None."""
    if name:
        algorithm = parse_settings(find_algorithm(name), params, name)
    else:
        algorithm = infer_decomposition_algorithm(params)
    check_solver_supports_task(algorithm, DecompositionTask)
    return algorithm


def get_decomposed_values(table: LabelledMatrix) -> Matrix:
    """Return the matrix to decompose. For word counts it is their square roots."""
    return stabilise_variance(table.values) if table.file_format == "counts" else table.values


def decompose_table(
    table: LabelledMatrix, observed: ObservedMatrix, params: Mapping[str, Any], threads: int | None
) -> FactoredDecomposition:
    """Decompose the `observed` entries of `table`, with defaults that depend on its format.

    Images and word counts use the convex solver `rpca`. In a video it also assigns objects that are
    stationary for many frames to the foreground.
    """
    is_word_counts = table.file_format == "counts"
    is_image_sequence = bool(table.frame_shape)
    separate_noise = is_image_sequence and not params
    if not params and is_word_counts:
        params = _compute_word_count_params(get_decomposed_values(table))
    elif separate_noise:
        params = _IMAGE_PARAMS
    algorithm = infer_decomposition_algorithm(params, is_word_counts or is_image_sequence)
    return decompose_matrix(observed, algorithm, threads, separate_noise)


def decompose_matrix(
    observed: ObservedMatrix,
    algorithm: Algorithm,
    threads: int | None,
    separate_noise: bool = False,
) -> FactoredDecomposition:
    """Fit `algorithm` to the nonempty rows and columns of `observed`.

    If `separate_noise` is set, the solver's small outliers are reassigned to the noise component.
    """
    components = ConnectedComponents.from_matrix(observed)
    with fit_nonempty_axes(observed, components, algorithm, DecompositionTask, threads) as fit:
        model = fit.training.model
        factors = get_model_factors(model)
        if factors is None:
            raise InputError(
                f"`{algorithm.get_name()}` does not produce factors. Choose a low-rank `solver`."
            )
        outliers = adapt_model(model).get_outliers()
        residuals = fit.task.compute_residuals(model, fit.thread_pool)
        if isinstance(model, RobustFactorModel):
            loadings = model.loadings
            residual_std = fit.training.findings["noise"]
        else:
            loadings = _estimate_loadings(factors, residuals)
            if separate_noise or outliers is None:
                noise_std = loadings.noise_stds[0]
                outliers = extract_outliers(residuals, noise_std, compute_rms(observed.values))
            residual_std = compute_rms(residuals - outliers)
    assert outliers is not None
    warnings = components.format_warnings(
        empty_row_outcome="are NaN in every component",
        empty_column_outcome="are NaN in every component",
        disconnected_outcome="are left as NaN",
    )
    warnings += format_undersampling_warnings(observed, factors.rank)
    summary = DecompositionSummary.from_fit(
        fit,
        warnings,
        rank=factors.rank,
        noise_std=residual_std,
        outlier_count=int(np.count_nonzero(outliers)),
        algorithm=fit.training.algorithm,
    )
    padded_factors = LowRank(*map(scatter_rows, factors, components.nonempty_masks))
    return FactoredDecomposition(
        observed, components, padded_factors, outliers, residuals, loadings, summary
    )


def _estimate_loadings(factors: LowRank, residuals: Matrix) -> FactorLoadings:
    """Build robust loadings, with a noise level from the median absolute residual."""
    stride = len(residuals) // _MAX_NOISE_SAMPLE_SIZE + 1
    noise_std = MAD_TO_STD * float(np.median(np.abs(residuals[::stride])))
    loadings = FactorLoadings.from_svd(factors.svd(), np.full(len(factors.right), noise_std))
    return replace(loadings, is_robust=True)


def _compute_word_count_params(matrix: Matrix) -> dict[str, float]:
    """Return `rpca` parameters that keep only the topics above the noise's top singular value.

    Word counts are mostly sampling noise, so the noise level is estimated from the matrix itself.
    """
    noise_std = float(np.minimum(matrix, 1).std(axis=1).mean())
    penalty = noise_std * sum(map(math.sqrt, matrix.shape)) * 2 or 1.0
    return {"penalty": penalty, "sparsity": _KEYWORD_THRESHOLD / penalty, "tolerance": 1e-2}
