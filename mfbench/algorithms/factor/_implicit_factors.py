"""The update of the implicit item factors of SVD++, which follows each SGD epoch.

The paper's SGD updates the implicit factors of every item that the user rated, so users cannot be
processed in parallel. This update instead keeps each user's effective factors constant, and only
redistributes them between the explicit and the implicit term.
"""

import numpy as np

from mfbench.data.ratings import compute_row_sums
from mfbench.kernels.factors import FloatArray, aligned_empty, aligned_zeros
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.sparsity_pattern import SparsityPattern
from mfbench.kernels.threads import ThreadPool

_PENALTY_SCALE_NUMERATOR = 3.0
_MIN_PENALTY_SCALE = 0.01
_ROWS_PER_TASK = 1024


class ImplicitFactors:
    """The implicit item factors y_j, and each user's normalized sum of them.

    `implicit_feedback` is the user-by-item matrix with 1 / sqrt(user's rating count) per rating.

    Attributes
    ----------
    vectors : array of shape (n_items, width)
        The implicit item factors.
    user_sums : array of shape (n_users, width)
        The product `implicit_feedback @ vectors`.
    penalty_scale : float
        Multiplies the paper's penalty on `vectors`. At 1 they would be shrunk to almost zero. If it
        is too small, the factors of rarely rated items replace their users' explicit factors.
    """

    state_fields = ("vectors", "user_sums")

    def __init__(self, thread_pool: ThreadPool, implicit_feedback: CSRMatrix, width: int) -> None:
        n_items = implicit_feedback.n_columns
        item_indices = implicit_feedback.columns
        dtype = implicit_feedback.values.dtype
        self.penalty_scale = max(
            _PENALTY_SCALE_NUMERATOR * n_items / len(item_indices), _MIN_PENALTY_SCALE
        )
        pattern = SparsityPattern(thread_pool, implicit_feedback)
        self.user_sums, self.vectors = (
            aligned_zeros((row_count, width), dtype) for row_count in pattern.shape
        )
        self._thread_pool = thread_pool
        self._user_product = pattern.make_matmul(implicit_feedback.values)
        user_counts = np.diff(implicit_feedback.indptr)
        entry_counts = np.repeat(user_counts.astype(dtype), user_counts)
        # The number of updates per epoch in which the paper's SGD would penalize each item.
        update_counts = compute_row_sums(item_indices, entry_counts, n_items)
        weights = np.sqrt(entry_counts) / update_counts.astype(dtype)[item_indices]
        self._item_product = pattern.make_transposed_matmul(weights)

    def take_jacobi_step(self, user_vectors: FloatArray) -> None:
        """Reduce the L2 penalty of `user_vectors` and `vectors` in place, by one Jacobi step.

        Preconditioned by the update counts, the Hessian has eigenvalues between `penalty_scale`
        and `penalty_scale + 1`, which determines the step size.
        """
        dtype = user_vectors.dtype
        item_sums = self._item_product(user_vectors, aligned_empty(self.vectors.shape, dtype))
        step_size = 2 / (1 + 2 * self.penalty_scale)
        self.vectors += step_size * (item_sums - self.penalty_scale * self.vectors)
        new_user_sums = self._user_product(self.vectors, aligned_empty(user_vectors.shape, dtype))

        def update_users(chunk: slice) -> None:
            user_vectors[chunk] += self.user_sums[chunk] - new_user_sums[chunk]
            self.user_sums[chunk] = new_user_sums[chunk]

        self._thread_pool.parallel_for(len(user_vectors), _ROWS_PER_TASK, update_users)
