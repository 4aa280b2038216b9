"""Label propagation on an affinity matrix."""

import numpy as np

from mfbench.tasks.clustering.affinity import propagate_labels


def test_propagate_labels_matches_fixed_point_iteration():
    affinity = np.random.default_rng(0).random((20, 20)) ** 6
    affinity = (affinity + affinity.T) * (1 - np.eye(20))
    labels = np.r_[0, 1, 2, [-1] * 17]
    sqrt_degrees = np.sqrt(affinity.sum(1))
    normalized_affinity = affinity / np.outer(sqrt_degrees, sqrt_degrees)
    initial_scores = np.eye(20)[:, :3]
    scores = initial_scores
    for _ in range(400):
        scores = 0.9 * normalized_affinity @ scores + 0.1 * initial_scores
    assert np.array_equal(propagate_labels(affinity, labels)[3:], scores.argmax(axis=1)[3:])
