"""Conversion of ratings to training samples for the neural models.

A sample is the ratings of one user or of one item, as `sample_axis` selects. The indices of the
other axis are the network's visible units.
"""

from typing import Literal

from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix, transpose
from mfbench.kernels.threads import ThreadPool

SampleAxis = Literal["item", "user"]


def build_sample_matrix(
    thread_pool: ThreadPool, train: Ratings, values: FloatArray, sample_axis: SampleAxis
) -> CSRMatrix:
    """Return a matrix of shape (samples, units) with `values` at the entries of `train`."""
    by_user = ratings_to_csr(train, values)
    return by_user if sample_axis == "user" else transpose(thread_pool, by_user)


def get_sample_unit_indices(pairs: Pairs, sample_axis: SampleAxis) -> tuple[IndexArray, IndexArray]:
    """Return the sample indices and the unit indices of `pairs`."""
    return (pairs.users, pairs.items) if sample_axis == "user" else (pairs.items, pairs.users)


def get_sample_matrix_shape(n_users: int, n_items: int, sample_axis: SampleAxis) -> tuple[int, int]:
    """Return the sample count and the unit count."""
    return (n_users, n_items) if sample_axis == "user" else (n_items, n_users)
