"""Entry points that read a file, directory, archive or Python object as ratings or query pairs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mfbench.data.ratings import Dataset
from mfbench.data.schema import ColumnRole, Schema
from mfbench.io.archives import (
    ArchiveMember,
    iter_members,
    iter_tar_members,
    translate_archive_errors,
)
from mfbench.io.arrow_arrays import to_arrow
from mfbench.io.tables import formats, typed_tables
from mfbench.io.tables.adjacency_lists import detect_list_format, iter_adjacency_list_batches
from mfbench.io.tables.batches import BatchLoader, ReaderPool
from mfbench.io.tables.dataset_builder import NamedRows, build_dataset, build_train_test_dataset
from mfbench.io.tables.layout import RowStructure, TableType
from mfbench.io.tables.options import ID_ROLES, ReadOptions
from mfbench.io.tables.rows import RatingRows, get_data_row_mask, read_rows
from mfbench.io.tables.text import iter_text_batches
from mfbench.io.tables.value_parsers import AmbiguousDateError, TimeParser, to_string_array
from mfbench.utils.errors import InputError

MemberCallback = Callable[[ArchiveMember], None]

_RATINGS_FILE_PATTERN = re.compile(r"u\.data|ratings\.(dat|csv|tsv|txt|parquet|mtx|jsonl|xlsx)")
_SHARD_FILE_PATTERN = re.compile(
    r"(mv|combined_data)_\d.*\.txt"  # Netflix
    r"|part[-_.]?\d.*|\d+\.part|part[-_.].*\.parquet"  # Spark and Dask
    r"|([0-9a-f]{32}-|data_)\d+\.\w+"  # Arrow and DuckDB
)
_TEST_FILE_PATTERN = re.compile(r"(u[1-5ab])\.test|(probe)\.txt")


class QueryPairBatch(NamedTuple):
    """A batch of user-item pairs to predict, with the ids as strings."""

    users: pa.Array
    items: pa.Array
    times: NDArray[np.int64] | None
    format_description: str
    is_text_file: bool
    has_header: bool


def read_dataset(
    source: Any,
    options: ReadOptions,
    test: Any = None,
    threads: int | None = None,
    subset_sources: Mapping[int, Any] = {},
) -> Dataset:
    """Read the ratings in `source`, a path or a Python object.

    If `test` is given, its rows are merged into the dataset as the test set named `given`. So are
    those of `subset_sources`, which `Ratings.subset_codes` marks with their key.
    """
    source_name = _get_source_name(source)
    with ReaderPool(threads) as reader_pool:
        rows, test_sets = _read_source_rows(source, options, reader_pool)
        if rows.values is None and rows.row_structure is RowStructure.MOVIE_BLOCKS:
            raise InputError(
                f"{source_name} has pairs but no ratings. Pass a probe file as `test:`."
            )
        if test is None:
            return build_dataset(rows, test_sets, reader_pool)
        # A test adjacency list may have equal-length lines, which detection would miss.
        list_formats = {RowStructure.ADJACENCY_LIST: True, RowStructure.BASKETS: "baskets"}
        test_options = options.model_copy(update={"lists": list_formats.get(rows.row_structure)})
        test_options = test_options.apply_schema(_get_test_schema(rows.schema))

        def read_named_rows(table: Any) -> NamedRows:
            table_rows, _ = _read_source_rows(table, test_options, reader_pool)
            return NamedRows(_get_source_name(table), table_rows)

        subsets = {code: read_named_rows(table) for code, table in subset_sources.items()}
        return build_train_test_dataset(
            NamedRows(source_name, rows), read_named_rows(test), subsets, reader_pool
        )


def read_pairs(
    source: Any, options: ReadOptions, parse_timestamps: bool
) -> Iterator[QueryPairBatch]:
    """Yield the user-item pairs in `source` in batches, preserving their order."""
    time_parser = TimeParser.from_options(options)

    def parse_batch(load_batch: BatchLoader) -> QueryPairBatch:
        batch = load_batch()
        time_columns = batch.get_columns("time")
        times = None
        with batch.translate_value_errors():
            row_mask = get_data_row_mask(batch, ID_ROLES)
            if parse_timestamps and time_columns:
                times = time_parser(time_columns[0])[row_mask]
        id_columns = batch.get_columns("user") + batch.get_columns("item")
        row_filter = to_arrow(row_mask)
        users, items = (to_string_array(column.filter(row_filter)) for column in id_columns)
        description = "; ".join([batch.format_description, *batch.layout.notes])
        has_header = not all(map(str.isdecimal, batch.layout.column_names or ()))
        return QueryPairBatch(users, items, times, description, bool(batch.separator), has_header)

    with translate_archive_errors(_get_source_name(source)), ReaderPool(None) as reader_pool:
        loaders = iter_source_batches(source, options, "pairs")
        yield from reader_pool.map_ordered(parse_batch, loaders)


def iter_source_batches(
    source: Any,
    options: ReadOptions,
    table_type: TableType,
    on_other_file: MemberCallback | None = None,
) -> Iterable[BatchLoader]:
    """Return the batch loaders of a path or Python object. See also `iter_data_files`."""
    if isinstance(source, Path):
        return iter_table_batches(iter_data_files(source, on_other_file), options, table_type)
    if isinstance(source, list) and not source:
        return []
    return typed_tables.iter_object_batches(source, options, table_type)


def iter_table_batches(
    members: Iterator[ArchiveMember], options: ReadOptions, table_type: TableType
) -> Iterator[BatchLoader]:
    """Yield the batch loaders of all `members`, whose format is detected from the first one."""
    first_member = next(members)
    members = chain([first_member], members)
    file_format = formats.detect_format(first_member)
    if file_format != "text":
        for member in members:
            loaders = _iter_typed_file_batches(member, file_format, options, table_type)
            for first_loader in islice(loaders, 1):
                if member is first_member and _is_shard(member):
                    options = first_loader().layout.apply_to_shards(options)
                yield first_loader
            yield from loaders
        return
    if first_member.partition_values:
        raise InputError(
            f"{first_member.location} stores the column `{min(first_member.partition_values)}` "
            "in directory names. Save it as Parquet, or without partitions."
        )
    list_format = options.lists if table_type == "ratings" else False
    if list_format is None and not (options.columns or options.wide):
        list_format = detect_list_format(first_member)
    if list_format:
        for member in members:
            yield from iter_adjacency_list_batches(member, has_users=list_format != "baskets")
    else:
        yield from iter_text_batches(members, options, table_type)


def _iter_typed_file_batches(
    member: ArchiveMember,
    file_format: formats.FileFormat,
    options: ReadOptions,
    table_type: TableType,
) -> Iterator[BatchLoader]:
    location = member.location
    if file_format == "Excel":
        sheet_member = formats.convert_sheet_to_text(member, options.sheet)
        return iter_text_batches([sheet_member], options, table_type)
    if file_format == "MatrixMarket":
        matrix, _, is_symmetric = formats.read_array(member, file_format, None)
        return typed_tables.iter_matrix_batches(
            location, matrix, file_format, options, first_id=1, is_symmetric=is_symmetric
        )
    if file_format in formats.ARRAY_FORMATS:
        array = formats.read_array(member, file_format, options.variable).values
        format_name = f"a {file_format} array"
        return typed_tables.iter_array_batches(location, array, format_name, options, table_type)
    batches = formats.iter_record_batches(member, file_format)
    return typed_tables.iter_arrow_batches(location, batches, file_format, options, table_type)


def iter_data_files(
    path: Path, on_other_file: MemberCallback | None = None
) -> Iterator[ArchiveMember]:
    """Yield the single table at `path`, or its shards.

    `on_other_file` is called with every other file of a directory or archive.
    """
    first_member = None
    for member in _expand_nested_tar(iter_members(path)):
        is_ratings_file = member.is_only_data_file or _RATINGS_FILE_PATTERN.fullmatch(member.name)
        if is_ratings_file or _is_shard(member):
            if first_member and not (_is_shard(first_member) and _is_shard(member)):
                raise InputError(
                    f"{first_member.location} and {member.location} both hold ratings. "
                    "Pass the path of one of them."
                )
            first_member = first_member or member
            yield member
        elif on_other_file:
            on_other_file(member)
    if first_member is None:
        raise InputError(
            f"{path} holds no single table, no shards of a table, and no u.data, ratings.dat, "
            "ratings.csv, mv_*.txt or combined_data_*.txt. Pass the path of the extracted file."
        )


def _get_test_schema(train_schema: Schema) -> Schema:
    """Return the schema for a test file, which without a header has the default column order."""
    if not train_schema.column_names:
        return train_schema
    role_order = get_args(ColumnRole)
    columns = zip(
        train_schema.roles, train_schema.column_names, train_schema.column_types, strict=True
    )
    roles, names, types = zip(
        *sorted(columns, key=lambda column: role_order.index(column[0])), strict=True
    )
    return replace(train_schema, roles=roles, column_names=names, column_types=types)


def _is_shard(member: ArchiveMember) -> bool:
    return bool(_SHARD_FILE_PATTERN.fullmatch(member.name) or member.partition_values)


def _get_source_name(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the data"


def _read_source_rows(
    source: Any, options: ReadOptions, reader_pool: ReaderPool
) -> tuple[RatingRows, dict[str, RatingRows]]:
    """Return the rows of `source`, and the official test sets in the same directory or archive."""
    test_sets: dict[str, RatingRows] = {}

    def read_test_file(member: ArchiveMember) -> None:
        if match := _TEST_FILE_PATTERN.fullmatch(member.name):
            test_loaders = iter_text_batches([member], ReadOptions(), "ratings")
            test_sets[match[1] or match[2]] = read_rows(test_loaders, ReadOptions(), reader_pool)

    source_name = _get_source_name(source)

    def read_all_rows(options: ReadOptions) -> RatingRows:
        with translate_archive_errors(source_name):
            loaders = iter_source_batches(source, options, "ratings", read_test_file)
            return read_rows(loaders, options, reader_pool)

    rows = _read_with_any_date_order(read_all_rows, options)
    if not len(rows.users):
        raise InputError(
            f"{source_name} holds no ratings. Each line needs a user, an item and a rating."
        )
    return rows, test_sets


def _read_with_any_date_order(
    read_all_rows: Callable[[ReadOptions], RatingRows], options: ReadOptions
) -> RatingRows:
    """Call `read_all_rows`. If the first dates are ambiguous, try both formats on all rows.

    The first megabytes of a log that is sorted by time may not reach the 13th day of a month.
    """
    try:
        return read_all_rows(options)
    except InputError as error:
        if not isinstance(error.__cause__, AmbiguousDateError):
            raise
        results = []
        errors = [error]
        for time_format in error.__cause__.formats:
            try:
                results.append(
                    read_all_rows(options.model_copy(update={"time_format": time_format}))
                )
            except InputError as format_error:
                errors.append(format_error)
        if len(results) != 1:
            raise (error if results else errors[-1]) from None
        return results[0]


def _expand_nested_tar(members: Iterable[ArchiveMember]) -> Iterator[ArchiveMember]:
    """Replace the Netflix Prize archive's inner training_set.tar by its members."""
    for member in members:
        if member.name == "training_set.tar":
            yield from iter_tar_members(member)
        else:
            yield member
