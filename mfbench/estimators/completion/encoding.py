"""One-hot encoding of a table's categories, so that they are predictors and can be imputed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbench.io.matrices.labelled_matrix import MISSING_CODE, LabelledMatrix, TableValues
from mfbench.kernels.low_rank import Matrix

_MAX_INDICATORS = 32  # the rarest levels of a larger category share the last indicator


@dataclass(frozen=True)
class _Category:
    column_index: int
    """Its index among all columns of the table."""
    levels: list[Any]
    """In descending order of frequency."""
    level_counts: list[int]
    indicators: range
    """Its columns in the encoded matrix. A category with one level has none."""

    def select_levels(self, indicator_values: Matrix, rng: np.random.Generator | None) -> list[Any]:
        """Return the likeliest level of each row. With `rng`, the rows are random draws."""
        if not self.indicators:
            return self.levels * len(indicator_values)
        last_index = len(self.indicators) - 1
        pooled_counts = np.array(self.level_counts[last_index:])
        pooled_fractions = pooled_counts / pooled_counts.sum()
        weights = np.append(np.ones(last_index), pooled_fractions[0])
        level_indices = (indicator_values * weights).argmax(axis=1)
        if rng:
            is_pooled = level_indices == last_index
            level_indices[is_pooled] += rng.choice(
                len(pooled_counts), np.count_nonzero(is_pooled), p=pooled_fractions
            )
        return [self.levels[index] for index in level_indices]


@dataclass(frozen=True)
class TableEncoding:
    """The layout of an encoded table: its numeric columns, then its categories' indicators."""

    numeric_count: int
    categories: tuple[_Category, ...] = ()

    @staticmethod
    def from_table(table: LabelledMatrix) -> "TableEncoding":
        categories = []
        start = numeric_count = table.values.shape[1]
        for column in table.label_columns:
            if not column.is_category:
                continue
            codes, counts = np.unique(
                column.codes[column.codes != MISSING_CODE], return_counts=True
            )
            order = np.argsort(-counts, kind="stable")
            levels = [column.levels[code] for code in codes[order]]
            indicator_count = min(len(levels), _MAX_INDICATORS) if len(levels) > 1 else 0
            indicators = range(start, start + indicator_count)
            categories.append(_Category(column.index, levels, counts[order].tolist(), indicators))
            start = indicators.stop
        return TableEncoding(numeric_count, tuple(categories))

    @property
    def indicator_groups(self) -> list[range]:
        return [category.indicators for category in self.categories if category.indicators]

    @property
    def category_indices(self) -> list[int]:
        return [category.column_index for category in self.categories]

    def encode_table(self, table: LabelledMatrix) -> Matrix:
        """Return the matrix of `table`. A missing or unknown level is NaN in all its indicators."""
        columns = {column.index: column for column in table.label_columns}
        blocks = [table.values]
        for category in self.categories:
            if not category.indicators:
                continue
            column = columns[category.column_index]
            indicator_count = len(category.indicators)
            index_by_level = {
                level: min(index, indicator_count - 1)
                for index, level in enumerate(category.levels)
            }
            indices = [index_by_level.get(level, MISSING_CODE) for level in column.levels]
            # The last element of each lookup table is for MISSING_CODE, which is -1.
            one_hot_rows = np.vstack([np.eye(indicator_count), np.full(indicator_count, np.nan)])
            blocks.append(one_hot_rows[np.array([*indices, MISSING_CODE])[column.codes]])
        return np.hstack(blocks) if len(blocks) > 1 else table.values

    def decode_matrix(
        self, table: LabelledMatrix | None, matrix: Matrix, rng: np.random.Generator | None = None
    ) -> TableValues:
        """Return the imputation of `table` that a completed encoded `matrix` represents."""
        codes = {column.index: column.codes for column in (table.label_columns if table else ())}
        imputed_categories = {}
        for category in self.categories:
            is_missing = codes[category.column_index] == MISSING_CODE
            indicator_values = matrix[np.ix_(is_missing, category.indicators)]
            imputed_categories[category.column_index] = category.select_levels(
                indicator_values, rng
            )
        return TableValues(matrix[:, : self.numeric_count], imputed_categories)
