"""The nearest-neighbour affinity graph (`knn-graph`)."""

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import Algorithm, FitContext
from mfbench.kernels.low_rank import Matrix, normalize_rows


class KnnGraph(Algorithm):
    """Nearest-neighbour graph by absolute cosine similarity: the baseline for `lrr`."""

    tasks = ("clustering",)

    neighbours: int = Field(6, ge=1)
    """Number of neighbours of each point."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, points: Matrix, context: FitContext) -> Matrix:
        """Return the symmetric affinity matrix of the rows of `points`."""
        unit_vectors = normalize_rows(points)
        similarities = np.abs(unit_vectors @ unit_vectors.T)
        np.fill_diagonal(similarities, 0)
        neighbour_indices = np.argsort(-similarities, axis=1)[:, : self.neighbours]
        is_neighbour = np.zeros(similarities.shape, np.bool_)
        np.put_along_axis(is_neighbour, neighbour_indices, True, axis=1)
        return np.asarray(similarities * (is_neighbour | is_neighbour.T))
