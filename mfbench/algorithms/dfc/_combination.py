"""The combine step of DFC. All estimates stay in factored form."""

from dataclasses import dataclass

import numpy as np

from mfbench.algorithms._shared.completion import LowRankModel
from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms.capabilities import Model
from mfbench.data.ratings import Pairs
from mfbench.kernels.factors import FloatArray, IndexArray, check_indices
from mfbench.kernels.low_rank import SVD, LowRank, Matrix
from mfbench.kernels.products import dense_matmul, transposed_matmul
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_SKETCH_OVERSAMPLING = 5
_POWER_ITERATIONS = 2
_PSEUDOINVERSE_RCOND = 1e-3


@serializable("BlockModel")
@dataclass(frozen=True)
class BlockModel(Model):
    """A matrix whose column c is `left_factors[block_indices[c]] @ right_factor[c]`.

    The columns are the items if `is_wide`, and the users otherwise.
    """

    left_factors: Matrix
    right_factor: Matrix
    block_indices: IndexArray
    is_wide: bool
    biases: FactorModel | None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        n_rows, n_columns = (n_users, n_items) if self.is_wide else (n_items, n_users)
        validate_array(self.block_indices, n_columns, dtype=np.int32)
        check_indices(self.block_indices, len(self.left_factors))
        block_model = LowRankModel(LowRank(self.left_factors[0], self.right_factor))
        block_model.validate_shapes(n_rows, n_columns)
        if self.biases:
            self.biases.validate_shapes(n_users, n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        rows, columns = (pairs.users, pairs.items) if self.is_wide else (pairs.items, pairs.users)
        block_count, n_rows, rank = self.left_factors.shape
        stacked_left = self.left_factors.reshape(block_count * n_rows, rank)
        stacked_model = LowRankModel(LowRank(stacked_left, self.right_factor))
        predictions = stacked_model.predict(
            Pairs(self.block_indices[columns] * n_rows + rows, columns, None), thread_pool
        )
        if self.biases:
            return predictions + self.biases.predict(pairs, thread_pool)
        return predictions

    def get_factors(self) -> LowRank:
        right_factors = [
            self.right_factor * (self.block_indices == block_index)[:, None]
            for block_index in range(len(self.left_factors))
        ]
        matrix = LowRank(np.hstack(list(self.left_factors)), np.hstack(right_factors))
        return LowRankModel(
            matrix if self.is_wide else matrix.transpose(), self.biases
        ).get_factors()


def project_onto_bases(
    thread_pool: ThreadPool, left_factors: Matrix, bases: list[Matrix]
) -> Matrix:
    """Return each block's left factor, averaged over its projections onto orthonormal `bases`."""
    stacked_bases = np.hstack(bases)
    block_coefficients = [
        transposed_matmul(thread_pool, stacked_bases, left) / len(bases) for left in left_factors
    ]
    return np.array(
        [
            dense_matmul(thread_pool, stacked_bases, coefficients)
            for coefficients in block_coefficients
        ]
    )


def compute_randomized_bases(
    thread_pool: ThreadPool,
    left_factors: Matrix,
    rank: int,
    basis_count: int,
    rng: np.random.Generator,
) -> list[Matrix]:
    """Return independent randomized estimates of the blocks' leading left singular vectors.

    The blocks' right factors are orthonormal, so the concatenated `left_factors` have the same left
    singular vectors as the concatenated blocks.
    """
    stacked_factors = np.hstack(list(left_factors))
    bases = []
    for _ in range(basis_count):
        projection = rng.standard_normal((stacked_factors.shape[1], rank + _SKETCH_OVERSAMPLING))
        for _ in range(_POWER_ITERATIONS):
            sketch = np.linalg.qr(dense_matmul(thread_pool, stacked_factors, projection))[0]
            projection = transposed_matmul(thread_pool, stacked_factors, sketch)
        sketch = dense_matmul(thread_pool, stacked_factors, projection)
        bases.append(np.linalg.svd(sketch, full_matrices=False)[0][:, :rank])
    return bases


def compute_nystrom_approximation(bases: list[Matrix], row_block: SVD, rows: IndexArray) -> LowRank:
    """Return the mean of C pinv(C[rows]) R over the column blocks C, where R is `row_block`.

    `bases` holds the left singular vectors of each column block.
    """
    left, right = row_block.to_low_rank()
    left_sum = np.zeros_like(left)
    for basis in bases:
        coefficients = np.linalg.lstsq(basis[rows], left[rows], _PSEUDOINVERSE_RCOND)[0]
        left_sum += basis @ coefficients
    return LowRank(left_sum / len(bases), right)
