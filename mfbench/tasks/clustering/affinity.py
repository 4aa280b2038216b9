"""Spectral clustering and label propagation on an affinity matrix."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import eigh

from mfbench.kernels.low_rank import Matrix, normalize_rows

_KMEANS_RESTARTS = 20
_PROPAGATION_WEIGHT = 0.9  # weight of the neighbors' labels, alpha in Zhou et al. 2004


def compute_spectral_clusters(
    affinity: Matrix, cluster_count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Run k-means on the row-normalized leading eigenvectors (Ng, Jordan and Weiss 2001)."""
    point_count = len(affinity)
    cluster_count = min(cluster_count, point_count)
    index_range = (point_count - cluster_count, point_count - 1)
    _, eigenvectors = eigh(_normalize_affinity(affinity), subset_by_index=index_range)
    embedding = normalize_rows(eigenvectors)
    centroids, _ = kmeans(embedding, cluster_count, _KMEANS_RESTARTS, rng=rng)
    return np.asarray(vq(embedding, centroids)[0], np.int64)


def propagate_labels(affinity: Matrix, labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `labels` with each -1 replaced by a propagated class (Zhou et al. 2004)."""
    one_hot_labels = np.equal.outer(labels, np.arange(labels.max() + 1)).astype(np.float64)
    scores = np.linalg.solve(
        np.eye(len(labels)) - _PROPAGATION_WEIGHT * _normalize_affinity(affinity), one_hot_labels
    )
    return np.where(labels < 0, scores.argmax(axis=1), labels)


def _normalize_affinity(affinity: Matrix) -> Matrix:
    """Return D^(-1/2) W D^(-1/2), where W is `affinity` without its diagonal and D its degrees."""
    adjacency = affinity - np.diag(affinity.diagonal())
    inverse_sqrt_degrees = adjacency.sum(axis=1).clip(min=1e-300) ** -0.5
    return np.asarray(inverse_sqrt_degrees[:, None] * adjacency * inverse_sqrt_degrees)
