"""Quantities that appear in the assumptions and guarantees of matrix recovery theorems."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESTART_COUNT = 2
_ITERATION_COUNT = 8


def incoherence(factor: ArrayLike) -> float:
    """Compute the coherence parameter of a column space (Candès and Recht 2009).

    Parameters
    ----------
    factor : array of shape (rows, rank)
        A matrix whose columns span the subspace.

    Returns
    -------
    float
        The largest leverage score times rows / rank. It ranges from 1, for uniform leverage
        scores, to rows / rank. Jain, Netrapalli and Sanghavi use its square root.
    """
    basis = _compute_orthonormal_basis(factor)
    return float(np.square(basis).sum(axis=1).max() * len(basis) / max(basis.shape[1], 1))


def subspace_distance(factor: ArrayLike, truth: ArrayLike) -> float:
    """Compute the sine of the largest angle between a vector of one subspace and another subspace.

    Parameters
    ----------
    factor : array of shape (rows, rank)
        A matrix whose columns span the estimated subspace.
    truth : array of shape (rows, rank)
        A matrix whose columns span the true subspace, from which the vector is taken.

    Returns
    -------
    float
        A value in [0, 1]. It is 0 if the estimated subspace contains the true one.
    """
    basis = _compute_orthonormal_basis(factor)
    true_basis = _compute_orthonormal_basis(truth)
    return min(float(np.linalg.norm(true_basis - basis @ (basis.T @ true_basis), 2)), 1.0)


def rip_lower_bound(probes: ArrayLike, rank: int, seed: int = 0) -> float:
    """Compute a lower bound on the restricted isometry constant of linear measurements.

    The function searches for the matrix of the given rank whose norm the measurements distort the
    most. With one factor fixed, the worst-case other factor is an eigenvector, so the search
    alternates between the two. A lower bound can refute a theorem's assumption, but cannot
    confirm it.

    Parameters
    ----------
    probes : array of shape (measurements, rows, columns)
        The sensing matrices. Measurement d of a matrix is its inner product with `probes[d]`.
    rank : int
        The rank of the matrices to search.
    seed : int, default=0
        The seed of the random initializations.

    Returns
    -------
    float
        A lower bound on the restricted isometry constant.
    """
    rng = np.random.default_rng(seed)
    probes = np.asarray(probes, float)
    max_distortion = 0.0
    for eigenvalue_index in (0, -1) * _RESTART_COUNT:  # the smallest, then the largest
        oriented_probes = probes
        factor = rng.standard_normal((probes.shape[2], rank))
        for _ in range(_ITERATION_COUNT):
            design = (oriented_probes @ np.linalg.qr(factor)[0]).reshape(len(probes), -1)
            eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
            max_distortion = max(max_distortion, abs(eigenvalues[eigenvalue_index] - 1))
            factor = eigenvectors[:, eigenvalue_index].reshape(oriented_probes.shape[1], -1)
            oriented_probes = oriented_probes.swapaxes(1, 2)
    return float(max_distortion)


def _compute_orthonormal_basis(factor: ArrayLike) -> NDArray[np.float64]:
    matrix = np.asarray(factor, float)
    basis, singular_values, _ = np.linalg.svd(matrix.reshape(len(matrix), -1), full_matrices=False)
    return basis[:, singular_values > 1e-12 * singular_values.max(initial=0)]
