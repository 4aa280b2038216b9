"""Fit a completion model to an observed matrix, and report its accuracy and warnings."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.factor_analysis.auto_complete import AutoComplete
from mfbench.algorithms.plugin_loader import PluginLoader
from mfbench.algorithms.registry import find_algorithm
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask, build_index_map
from mfbench.estimators.completion.bounds import resolve_bounds
from mfbench.estimators.completion.encoding import TableEncoding
from mfbench.estimators.completion.result import Completed
from mfbench.estimators.connectivity import (
    NO_COMPONENT,
    ConnectedComponents,
    format_undersampling_warnings,
)
from mfbench.estimators.matrix_pipeline import (
    MatrixInput,
    MatrixSummary,
    check_solver_supports_task,
    fit_nonempty_axes,
)
from mfbench.io.matrices.labelled_matrix import MISSING_CODE, LabelledMatrix
from mfbench.kernels.threads import open_thread_pool
from mfbench.tasks.completion.task import CompletionTask
from mfbench.utils.config_document import parse_settings

_MAX_BASELINE_ERROR_RATIO = 0.97  # the held-out error divided by that of the column means
_BASELINE_NAMES = {
    "column_means_error": "the column means",
    "interpolation_error": "interpolation",
    "last_value_error": "the last value",
}
_MAX_LISTED_COLUMNS = 20


def make_completion_algorithm(params: Mapping[str, Any], plugins: PluginLoader) -> AutoComplete:
    """Build `auto-complete` from `params`, ignoring the values that are None.

    If `solver` is an algorithm name, all other parameters, including `rank`, are passed to it.
    A solver that selects its own rank takes `rank` as its `max_rank`.
    """
    settings = {name: value for name, value in params.items() if value is not None}
    settings = plugins.replace_classes(settings)
    solver = settings.pop("solver", None)
    if isinstance(solver, str):
        solver_fields = find_algorithm(solver).model_fields
        if "rank" in settings and "rank" not in solver_fields and "max_rank" in solver_fields:
            settings["max_rank"] = settings.pop("rank")
        settings = {"solver": {"name": solver, "params": settings}}
    elif solver:
        settings["solver"] = solver
    algorithm = parse_settings(AutoComplete, settings, "complete")
    if algorithm.solver:
        check_solver_supports_task(algorithm.solver.algorithm, CompletionTask)
    return algorithm


def complete_matrix(
    matrix: MatrixInput,
    algorithm: AutoComplete,
    bounds: Any,
    threads: int | None,
    seed: int,
    unimputed_outcome: str = "remain missing",
) -> Completed:
    """Fit `algorithm` to the nonempty rows and columns of `matrix`.

    `unimputed_outcome` says in a warning what happens to the entries that cannot be imputed.
    """
    source, table, observed = matrix
    encoding = TableEncoding.from_table(table) if table else TableEncoding(observed.shape[1])
    components = ConnectedComponents.from_matrix(observed)
    _, column_mask = components.nonempty_masks
    algorithm = _set_column_types(algorithm, table, encoding, bounds, column_mask)
    with fit_nonempty_axes(observed, components, algorithm, CompletionTask, threads, seed) as fit:
        findings = fit.training.findings
    warnings = components.format_warnings(
        empty_row_outcome="are imputed with the column means",
        empty_column_outcome=None,
        disconnected_outcome="are imputed with the column means",
    )
    warnings += _format_unimputed_warnings(matrix, column_mask, unimputed_outcome)
    if not observed.is_full:
        warnings += _format_accuracy_warnings(observed, findings)
    summary = MatrixSummary.from_fit(fit, warnings)
    if table and encoding.categories:
        codes = [column.codes for column in table.label_columns if column.is_category]
        summary = replace(
            summary,
            column_count=encoding.numeric_count + len(codes),
            missing_count=int(np.isnan(table.values).sum() + np.equal(codes, MISSING_CODE).sum()),
        )
    return Completed(observed, fit.training.model, components, summary, encoding, source, table)


def _set_column_types(
    algorithm: AutoComplete,
    table: LabelledMatrix | None,
    encoding: TableEncoding,
    bounds: Any,
    column_mask: Mask,
) -> AutoComplete:
    """Return `algorithm` with the bounds and the categories of the columns in `column_mask`."""
    params: dict[str, Any] = {}
    if bounds is not None:
        names = table.column_names if table else None
        column_bounds = resolve_bounds(bounds, names, encoding.numeric_count)
        column_bounds += [(None, None)] * (len(column_mask) - encoding.numeric_count)
        params["bounds"] = list(compress(column_bounds, column_mask))
    if groups := encoding.indicator_groups:
        index_map = build_index_map(column_mask)
        params["categories"] = [index_map[group].tolist() for group in groups]
    return algorithm.model_copy(update=params)


def _format_unimputed_warnings(matrix: MatrixInput, column_mask: Mask, outcome: str) -> list[str]:
    """Count the missing entries of empty columns and of labels, by column name."""
    table = matrix.table
    numeric_indices = table.numeric_indices if table else range(len(column_mask))
    counts = dict.fromkeys(compress(numeric_indices, ~column_mask), matrix.observed.shape[0])
    for column in table.label_columns if table else ():
        if not column.is_category and (count := int((column.codes == MISSING_CODE).sum())):
            counts[column.index] = count
    if not counts:
        return []
    listing = ", ".join(
        f"{count:,} in {table.format_column_name(index) if table else f'column {index + 1}'}"
        for index, count in sorted(counts.items())[:_MAX_LISTED_COLUMNS]
    )
    if len(counts) > _MAX_LISTED_COLUMNS:
        listing += f", and others in {len(counts) - _MAX_LISTED_COLUMNS:,} more columns"
    return [
        f"{sum(counts.values()):,} entries {outcome}, because their columns have no observed "
        f"entry or hold ids, dates or free text: {listing}."
    ]


def complete_new_rows(fitted: Completed, matrix: ObservedMatrix, threads: int | None) -> Completed:
    """Complete each row of `matrix` from its own entries and the column model of `fitted`."""
    column_labels = fitted.components.column_labels
    _, column_mask = fitted.components.nonempty_masks
    usable_entries = matrix.select(column_mask[matrix.pairs.items])
    row_labels = np.full(matrix.shape[0], NO_COMPONENT, np.int32)
    row_labels[usable_entries.pairs.users] = column_labels[usable_entries.pairs.items]
    compact_matrix = usable_entries.reindex_axes(row_labels != NO_COMPONENT, column_mask)
    model = fitted.model
    if len(compact_matrix):
        with open_thread_pool(threads) as thread_pool, np.errstate(all="ignore"):
            csr_matrix = observed_to_csr(compact_matrix, compact_matrix.values)
            model = model.apply_to_rows(thread_pool, csr_matrix)
    components = ConnectedComponents(row_labels, column_labels)
    return replace(fitted, observed=matrix, model=model, components=components)


def format_summary(summary: Mapping[str, Any]) -> str:
    """Return the log message for `Completed.summary`."""
    message = f"Found rank {summary['rank']}, noise {summary['noise']:.3g}, by {summary['model']}."
    if "held_out_error" in summary:
        baselines = ", ".join(
            f"{summary[key]:.3g} for {name}"
            for key, name in _BASELINE_NAMES.items()
            if key in summary
        )
        message += (
            f" The held-out error ({summary['validation']}) is {summary['held_out_error']:.3g} "
            f"column standard deviations, against {baselines}."
        )
    return message


def _format_accuracy_warnings(matrix: ObservedMatrix, findings: Mapping[str, Any]) -> list[str]:
    if "held_out_error" not in findings:
        return []  # the algorithm has warned that the error is unknown
    held_out_error = findings["held_out_error"]
    warnings = []
    if held_out_error > _MAX_BASELINE_ERROR_RATIO * findings["column_means_error"] > 0:
        warnings.append("On held-out entries the model is no better than the column means.")
    if findings["is_low_rank"]:
        warnings += format_undersampling_warnings(matrix, findings["rank"])
    return warnings
