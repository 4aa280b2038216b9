"""Identifiability checks: which missing entries the observed entries of a matrix determine."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask

NO_COMPONENT = -1
_MAX_LISTED_INDICES = 10


class MatrixWarning(UserWarning):
    """Part of a result may be inaccurate. The result's `summary["warnings"]` has the same text."""


@dataclass(frozen=True)
class ConnectedComponents:
    """Component labels of the bipartite row-column graph whose edges are the observed entries.

    A row or a column without observed entries has the label `NO_COMPONENT`.
    """

    row_labels: NDArray[np.int32]
    column_labels: NDArray[np.int32]

    @staticmethod
    def from_matrix(matrix: ObservedMatrix) -> "ConnectedComponents":
        from scipy.sparse import coo_array, csgraph

        row_count, column_count = matrix.shape
        if matrix.is_full:
            return ConnectedComponents(
                np.zeros(row_count, np.int32), np.zeros(column_count, np.int32)
            )
        node_count = row_count + column_count
        edges = np.ones(len(matrix), np.bool_), (matrix.pairs.users, row_count + matrix.pairs.items)
        _, labels = csgraph.connected_components(coo_array(edges, (node_count, node_count)))
        labels[~np.concatenate(matrix.get_nonempty_masks())] = NO_COMPONENT
        return ConnectedComponents(labels[:row_count], labels[row_count:])

    @property
    def nonempty_masks(self) -> tuple[Mask, Mask]:
        return self.row_labels != NO_COMPONENT, self.column_labels != NO_COMPONENT

    def format_warnings(
        self, empty_row_outcome: str, empty_column_outcome: str | None, disconnected_outcome: str
    ) -> list[str]:
        """Return warnings about empty rows, empty columns and disconnected components.

        Each `*_outcome` is a predicate that says what happens to the affected entries, such as
        "are left as NaN". None omits the warning.
        """
        row_mask, column_mask = self.nonempty_masks
        messages = []
        for axis_name, mask, outcome in (
            ("row", row_mask, empty_row_outcome),
            ("column", column_mask, empty_column_outcome),
        ):
            if outcome and not mask.all():
                messages.append(
                    f"There are no observed entries in {format_indices(axis_name, ~mask)}. "
                    f"Values there {outcome}."
                )
        component_count = len(np.unique(self.column_labels[column_mask]))
        if component_count > 1:
            messages.append(
                f"The observed entries form {component_count:,} disconnected blocks of rows and "
                "columns. Values between the blocks are unidentifiable, and "
                f"{disconnected_outcome}."
            )
        return messages


def format_undersampling_warnings(matrix: ObservedMatrix, rank: int) -> list[str]:
    """Return warnings if there are too few entries for a unique solution of this `rank`."""
    if matrix.is_full:
        return []
    messages = []
    for axis_name, indices, size in (
        ("row", matrix.pairs.users, matrix.shape[0]),
        ("column", matrix.pairs.items, matrix.shape[1]),
    ):
        counts = np.bincount(indices, minlength=size)
        mean_count = len(matrix) / size
        is_undersampled = (counts > 0) & (counts <= rank) & (counts < mean_count * 2)
        if is_undersampled.any():
            messages.append(
                f"There are at most rank={rank} observed entries in "
                f"{format_indices(axis_name, is_undersampled)}. "
                "The imputed values there are underdetermined."
            )
    degrees_of_freedom = rank * (sum(matrix.shape) - rank)
    if len(matrix) < 1.5 * degrees_of_freedom:
        messages.append(
            f"There are only {len(matrix):,} observed entries for the {degrees_of_freedom:,} "
            f"degrees of freedom of rank={rank}, so the solution may not be unique."
        )
    return messages


def format_indices(axis_name: str, mask: Mask) -> str:
    """List the true positions of `mask`, counted from 1, such as "row 2, row 5"."""
    positions = np.flatnonzero(mask) + 1
    text = ", ".join(f"{axis_name} {position}" for position in positions[:_MAX_LISTED_INDICES])
    if len(positions) > _MAX_LISTED_INDICES:
        text += f" and {len(positions) - _MAX_LISTED_INDICES:,} more"
    return text


def emit_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, MatrixWarning, stacklevel=4)
