"""A partially observed matrix: the input of completion and decomposition."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Mask, Pairs, Ratings, build_index_map


@dataclass(frozen=True, eq=False)
class ObservedMatrix:
    """The observed entries of a matrix, in row-major order and without duplicates."""

    values: NDArray[np.floating[Any]]
    shape: tuple[int, int]
    coordinates: tuple[NDArray[np.int32], NDArray[np.int32]] | None = None
    """The row and column index of each value. It may be None if the matrix is fully observed."""

    @staticmethod
    def from_dense(matrix: NDArray[np.float64]) -> "ObservedMatrix":
        """Convert a dense array in which NaN marks a missing entry."""
        is_observed = ~np.isnan(matrix)
        shape = matrix.shape[0], matrix.shape[1]
        if is_observed.all():
            return ObservedMatrix(matrix.ravel(), shape)
        rows, columns = (indices.astype(np.int32) for indices in np.nonzero(is_observed))
        return ObservedMatrix(matrix[is_observed], shape, (rows, columns))

    @staticmethod
    def from_ratings(ratings: Ratings) -> "ObservedMatrix":
        """Convert ratings to a matrix of shape (n_users, n_items)."""
        shape = ratings.n_users, ratings.n_items
        return ObservedMatrix(ratings.values, shape, (ratings.users, ratings.items))

    def as_ratings(self) -> Ratings:
        """Convert to float32 ratings, the input of a rating algorithm."""
        with np.errstate(over="ignore"):
            values = self.values.astype(np.float32, copy=False)
        return Ratings(self.pairs.users, self.pairs.items, None, values, *self.shape)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_full(self) -> bool:
        return len(self) == self.shape[0] * self.shape[1]

    @cached_property
    def pairs(self) -> Pairs:
        """The row and column index of each entry, as the query of `model.predict`."""
        rows, columns = self.coordinates or np.indices(self.shape, np.int32).reshape(2, -1)
        return Pairs(rows, columns, None)

    def select(self, selector: Mask | NDArray[np.int32]) -> "ObservedMatrix":
        """Return a matrix of the same shape with only the selected entries."""
        coordinates = self.pairs.users[selector], self.pairs.items[selector]
        return ObservedMatrix(self.values[selector], self.shape, coordinates)

    def split(self, train_mask: Mask, test_mask: Mask) -> tuple["ObservedMatrix", "ObservedMatrix"]:
        """Return the training and test entries, reindexed to the nonempty training axes."""
        train = self.select(train_mask)
        axis_masks = train.get_nonempty_masks()
        return train.reindex_axes(*axis_masks), self.select(test_mask).reindex_axes(*axis_masks)

    def get_nonempty_masks(self) -> tuple[Mask, Mask]:
        """Return masks of the rows and of the columns that have an observed entry."""
        row_mask = np.zeros(self.shape[0], np.bool_)
        column_mask = np.zeros(self.shape[1], np.bool_)
        row_mask[self.pairs.users] = True
        column_mask[self.pairs.items] = True
        return row_mask, column_mask

    def reindex_axes(self, row_mask: Mask, column_mask: Mask) -> "ObservedMatrix":
        """Reindex the masked rows and columns from 0. All others get `UNSEEN_INDEX`."""
        rows = build_index_map(row_mask)[self.pairs.users]
        columns = build_index_map(column_mask)[self.pairs.items]
        shape = int(row_mask.sum()), int(column_mask.sum())
        return ObservedMatrix(self.values, shape, (rows, columns))
