"""Fit `lvgm` (graphical models) and `lrr` (subspace clustering) to user-supplied arrays."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mfbench.algorithms._shared.graphical_model import GraphicalModel
from mfbench.algorithms.structure.lrr import LRR
from mfbench.algorithms.structure.lvgm import LVGM
from mfbench.io.matrices.labelled_matrix import check_matrix_memory
from mfbench.kernels.low_rank import Matrix
from mfbench.tasks.clustering.affinity import compute_spectral_clusters, propagate_labels
from mfbench.tasks.clustering.task import ClusteringTask
from mfbench.tasks.graph.task import GraphTask
from mfbench.training.fit_spec import FitSpec
from mfbench.training.pipeline import fit_standalone
from mfbench.utils.config_document import parse_settings
from mfbench.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class Representation:
    """The result of `represent`.

    Attributes
    ----------
    affinity : ndarray of shape (n_points, n_points)
    """

    affinity: Matrix

    def clusters(self, count: int) -> NDArray[np.int64]:
        """Return each point's label in a spectral clustering with `count` clusters."""
        return compute_spectral_clusters(self.affinity, count, np.random.default_rng(0))

    def propagate(self, labels: ArrayLike) -> NDArray[np.int64]:
        """Propagate class labels over the affinity graph.

        Parameters
        ----------
        labels : array of int, of shape (n_points,)
            A non-negative class for each labelled point, and -1 for each unlabelled point.

        Returns
        -------
        ndarray of shape (n_points,)
            The class of each point.
        """
        labels = np.asarray(labels)
        point_count = len(self.affinity)
        if labels.shape != (point_count,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"`labels` must hold {point_count} integers: each point's class, or -1 if unknown; "
                f"got shape {labels.shape} and dtype {labels.dtype}."
            )
        if labels.max() < 0:
            raise InputError(
                "`labels` must hold at least one class of 0 or more; all are negative."
            )
        # Prepending -1 makes it class 0 even if every point is labelled.
        classes, class_indices = np.unique(np.append(-1, labels.clip(min=-1)), return_inverse=True)
        return np.asarray(classes[1 + propagate_labels(self.affinity, class_indices[1:] - 1)])


def graphical_model(samples: ArrayLike, **params: Any) -> GraphicalModel:
    """Fit `lvgm`, which models a precision matrix as a sparse minus a low-rank matrix.

    Parameters
    ----------
    samples : array of shape (n_samples, n_variables)
    **params
        The parameters of `lvgm`.

    Returns
    -------
    GraphicalModel
        Its arrays `sparse` and `low_rank` are in the units of the standardised variables.
    """
    algorithm = parse_settings(LVGM, params, "lvgm")
    matrix = _validate_matrix(samples, "samples", pairwise_axis=1)
    constant_columns = np.flatnonzero(np.ptp(matrix, axis=0) == 0)
    if len(constant_columns):
        raise InputError(f"samples: column {constant_columns[0]} is constant. Remove it.")
    with fit_standalone(FitSpec(algorithm), GraphTask(matrix, matrix[:0])) as (fit, _):
        return cast(GraphicalModel, fit.model)


def represent(points: ArrayLike, **params: Any) -> Representation:
    """Fit `lrr`, which represents each point as a linear combination of the points.

    Parameters
    ----------
    points : array of shape (n_points, n_features)
    **params
        The parameters of `lrr`.

    Returns
    -------
    Representation
        It has the points' `affinity`, and the methods `clusters(count)` and `propagate(labels)`.
    """
    algorithm = parse_settings(LRR, params, "lrr")
    matrix = _validate_matrix(points, "points", pairwise_axis=0)
    task = ClusteringTask(matrix, np.full(len(matrix), -1), np.zeros(len(matrix), np.bool_))
    with fit_standalone(FitSpec(algorithm), task) as (fit, _):
        return Representation(fit.model)


def _validate_matrix(array: ArrayLike, parameter_name: str, pairwise_axis: int) -> Matrix:
    """Convert to a finite float64 matrix whose square result along `pairwise_axis` fits in RAM."""
    matrix = np.asarray(array, np.float64)
    requirement = f"{parameter_name} must be finite numbers in at least two rows and two columns"
    if matrix.ndim != 2 or min(matrix.shape) < 2:
        raise InputError(f"{requirement}; got shape {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise InputError(f"{requirement}; got NaN or infinity.")
    result_size = matrix.shape[pairwise_axis]
    check_matrix_memory(parameter_name, result_size, result_size)
    return matrix
