"""Labeled points from a union of subspaces, with one subspace per class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.datasets.planted import MAX_ELEMENT_COUNT, Matrix
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.tasks.provider import ProblemProvider

MAX_POINT_COUNT = 10_000  # the affinity matrix is dense


class SubspacesProvider(ProblemProvider):
    """Points for the clustering task, with one row per point."""

    planted_only_fields = ("points", "size", "dimension", "noise", "outliers")

    classes: int = Field(5, ge=2, le=1000)
    """Number of classes. With a file, the first classes in sorted order are used."""
    known: float = Field(0.1, gt=0, lt=1)
    """Fraction of each class that is labeled for label propagation."""
    points: int = Field(60, ge=2)
    """Number of points per class."""
    size: int = Field(200, ge=2)
    """Ambient dimension: the number of coordinates per point."""
    dimension: int = Field(10, ge=1, le=1000)
    """Dimension of each subspace."""
    noise: float = Field(0.3, ge=0, le=1e6)
    """Standard deviation of the noise. Noise-free coordinates have a mean square of 1."""
    outliers: float = Field(0.1, ge=0, le=1)
    """Number of points outside every subspace, as a fraction of the number of inliers."""

    def validate_planted(self) -> None:
        point_count = self.classes * self.points * (1 + self.outliers)
        if point_count > MAX_POINT_COUNT or point_count * self.size > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"the limits are {MAX_POINT_COUNT:,} points and {MAX_ELEMENT_COUNT:,} entries; got "
                f"{point_count:,.0f} points of size {self.size:,}. "
                "Lower `classes`, `points` or `size`"
            )

    def find_table_error(self, table: LabelledMatrix) -> str | None:
        if table.class_labels is None and table.row_names is None:
            return "each row needs a class: a name in the first column, or a vector in a .mat file"
        if np.isnan(table.values).any():
            return "it has missing entries. Impute them first"
        class_indices = _encode_labels(table)
        class_count = class_indices.max() + 1
        if class_count < self.classes:
            return f"it has only {class_count} classes, but `classes` is {self.classes}. Lower it"
        if (class_indices < self.classes).sum() > MAX_POINT_COUNT:
            return f"it has over {MAX_POINT_COUNT:,} points. Lower `classes`"
        return None

    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        class_indices = _encode_labels(table)
        row_mask = class_indices < self.classes
        return self._sample_labeled_points(table.values[row_mask], class_indices[row_mask], rng)

    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        weights = rng.normal(0, self.dimension**-0.5, (self.classes, self.points, self.dimension))
        bases = rng.normal(size=(self.classes, self.dimension, self.size))
        inliers = (weights @ bases).reshape(-1, self.size)
        outliers = rng.normal(size=(round(self.outliers * len(inliers)), self.size))
        points = np.vstack([inliers + rng.normal(0, self.noise, inliers.shape), outliers])
        class_indices = np.append(
            np.arange(len(inliers)) // self.points, np.full(len(outliers), -1)
        )
        return self._sample_labeled_points(points, class_indices, rng)

    def _sample_labeled_points(
        self, points: Matrix, class_indices: NDArray[np.int64], rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the task's arguments, with a random fraction `known` of each class labeled."""
        labeled_mask = np.zeros(len(class_indices), np.bool_)
        for class_index in range(self.classes):
            point_indices = np.flatnonzero(class_indices == class_index)
            class_size = len(point_indices)
            labeled_count = min(max(round(self.known * class_size), 1), class_size - 1)
            labeled_mask[rng.choice(point_indices, labeled_count, replace=False)] = True
        return {"train": points, "classes": class_indices, "labeled_mask": labeled_mask}


def _encode_labels(table: LabelledMatrix) -> NDArray[np.int64]:
    """Return each row's class index, in the sorted order of the labels."""
    labels = np.asarray(table.row_names if table.class_labels is None else table.class_labels)
    return np.unique(labels, return_inverse=True)[1]
