"""Format-independent batches of table rows, and the thread pool that parses them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfbench.data.ratings import make_chunk_slices
from mfbench.data.schema import ColumnRole
from mfbench.io.tables.column_heuristics import AGGREGATE_LABELS
from mfbench.io.tables.layout import RowStructure, TableLayout
from mfbench.io.tables.value_parsers import InvalidValueError, to_string_array
from mfbench.utils.errors import InputError
from mfbench.utils.resources import count_available_threads

ResultT = TypeVar("ResultT")

_MAX_THREADS = 8  # beyond this, the single thread that reads the file is the bottleneck


@dataclass(frozen=True)
class ColumnBatch:
    """Consecutive rows of a table, stored as Arrow columns."""

    layout: TableLayout
    columns: list[pa.Array]
    """One array for each column whose role is not `skip`."""
    format_location: Callable[[int], str]
    """Maps a row index in this batch to its location, formatted for error messages."""
    format_description: str
    """How the source was read. For display only."""
    first_row: int = 1
    """The id assigned to the first row of this batch if a wide table has no id column."""
    separator: str = ""
    """The field separator of a text file; empty for other formats."""
    notes: tuple[str, ...] = ()
    row_structure: RowStructure = RowStructure.TABULAR
    is_symmetric: bool = False
    """Whether the source is a matrix that declares itself symmetric."""

    def get_columns(self, role: ColumnRole) -> list[pa.Array]:
        """Return the columns that have `role`."""
        loaded_roles = (column_role for column_role in self.layout.roles if column_role != "skip")
        return [
            column
            for column_role, column in zip(loaded_roles, self.columns, strict=True)
            if column_role == role
        ]

    def get_column_names(self, role: ColumnRole) -> list[str]:
        """Return the names of the columns that have `role`, or "1", "2", ... without a header."""
        indices = [i for i, column_role in enumerate(self.layout.roles) if column_role == role]
        if self.layout.column_names:
            return [self.layout.column_names[i] for i in indices]
        return [str(i + 1) for i in range(len(indices))]

    def stack_values(self) -> pa.Array:
        """Return the values of a wide table in column-major order. Reject a row of aggregates."""
        for row_labels in self.get_columns(self.layout.wide_row_role or "user"):
            lowercase_labels = pc.utf8_lower(to_string_array(row_labels))
            is_aggregate = pc.is_in(lowercase_labels, pa.array(AGGREGATE_LABELS))
            aggregate_rows = pc.indices_nonzero(is_aggregate).to_pylist()
            if aggregate_rows:
                row_index = aggregate_rows[0]
                raise InputError(
                    f"{self.format_location(row_index)}: the row "
                    f"{row_labels[row_index].as_py()!r} aggregates the other rows. Remove it."
                )
        columns = self.get_columns("rating")
        if len({column.type for column in columns}) > 1:
            columns = [to_string_array(column) for column in columns]
        return pa.concat_arrays(columns)

    def to_long_format(self) -> "ColumnBatch":
        """Return a batch with one row per non-empty entry of a wide table, or self if not wide."""
        row_role = self.layout.wide_row_role
        if not row_role:
            return self
        ratings = self.stack_values()
        row_count = len(self.columns[0])
        default_row_ids = pa.array(np.arange(row_count) + self.first_row)
        row_ids = (self.get_columns(row_role) or [default_row_ids])[-1]
        is_nonempty = (
            pc.binary_length(ratings) if ratings.type == pa.string() else ratings.is_valid()
        )
        entry_indices = pc.indices_nonzero(is_nonempty).to_numpy().astype(np.int64)
        column_indices, row_indices = np.divmod(entry_indices, max(row_count, 1))
        column_ids = pa.array(self.get_column_names("rating"), pa.string()).take(column_indices)
        return ColumnBatch(
            TableLayout((row_role, "item" if row_role == "user" else "user", "rating")),
            [row_ids.take(row_indices), column_ids, ratings.take(entry_indices)],
            lambda entry_index: self.format_location(row_indices[entry_index]),
            self.format_description,
        )

    @contextmanager
    def translate_value_errors(self) -> Iterator[None]:
        """Convert `InvalidValueError` to an `InputError` that includes the row's location."""
        try:
            yield
        except InvalidValueError as error:
            # The values of a wide table are stacked in column-major order.
            row_index = error.row_index % len(self.columns[0])
            raise InputError(f"{self.format_location(row_index)}: {error.message}") from error


BatchLoader = Callable[[], ColumnBatch]
"""A deferred batch: the text is split into columns when it is called, on a worker thread."""


class ReaderPool(ThreadPoolExecutor):
    """Thread pool for parsing. Unlike `ThreadPool`, it avoids the cost of importing numba."""

    def __init__(self, threads: int | None) -> None:
        self._thread_count = min(threads or _MAX_THREADS, count_available_threads(), _MAX_THREADS)
        super().__init__(self._thread_count)

    def map_ordered(
        self, parse_batch: Callable[[BatchLoader], ResultT], loaders: Iterable[BatchLoader]
    ) -> Iterator[ResultT]:
        """Yield `parse_batch(loader)` for each loader, in order.

        The first batch completes before the others start, because it determines the time format.
        """
        pending: deque[Future[ResultT]] = deque()
        for index, loader in enumerate(loaders):
            pending.append(self.submit(parse_batch, loader))
            if len(pending) > self._thread_count or index == 0 or self._thread_count == 1:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()

    def map_chunks(self, size: int, process_chunk: Callable[[slice], ResultT]) -> list[ResultT]:
        """Apply `process_chunk` in parallel to slices that partition `range(size)`."""
        return list(self.map(process_chunk, make_chunk_slices(size)))
