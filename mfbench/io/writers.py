"""Writers of id and numeric columns as CSV, and of train/test splits."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfbench.data.events import EventLog
from mfbench.data.ratings import Dataset, Mask, aggregate_events, make_chunk_slices
from mfbench.io.arrow_arrays import to_arrow, to_arrow_scalar, to_arrow_strings
from mfbench.utils.console import log_info
from mfbench.utils.files import atomic_directory
from mfbench.utils.spreadsheets import escape_formula, format_csv_field


def escape_csv_ids(ids: pa.Array) -> pa.Array:
    """Return `ids` as CSV fields: quoted where necessary, and escaped against formula injection."""
    if pc.all(pc.ascii_is_alnum(ids)).as_py():
        return ids
    needs_escaping = pc.match_substring_regex(ids, r"""^[\s'=+@-]|[,;"\s]""")
    escaped_ids = [format_csv_field(raw_id) for raw_id in ids.filter(needs_escaping).to_pylist()]
    if not escaped_ids:
        return ids
    return pc.replace_with_mask(ids, needs_escaping, to_arrow_strings(escaped_ids).cast(ids.type))


def format_csv_lines(columns: Sequence[Any]) -> bytes:
    """Return one CSV line per row. String columns must come from `escape_csv_ids`."""
    arrays = (to_arrow(column) if isinstance(column, np.ndarray) else column for column in columns)
    fields = (pc.cast(array, pa.string()) for array in arrays)
    lines = pc.binary_join_element_wise(*fields, to_arrow_scalar(","))
    if not len(lines):
        return b""
    offsets = to_arrow(np.array([0, len(lines)], np.int32))
    joined_lines = pc.binary_join(pa.ListArray.from_arrays(offsets, lines), to_arrow_scalar("\n"))[
        0
    ]
    return bytes(joined_lines.as_buffer()) + b"\n"


class RatingsFile(NamedTuple):
    """A subset of a dataset to write."""

    name: str
    row_mask: Mask
    events: EventLog | None
    """The events of the dataset that may be written, if it has any."""


def write_rating_files(
    dataset: Dataset, files: Iterable[RatingsFile], output_directory: Path
) -> list[Path]:
    """Write `files` as CSV into the new or empty `output_directory`, and return their paths."""
    user_ids = escape_csv_ids(to_arrow_strings(dataset.user_ids))
    item_ids = escape_csv_ids(to_arrow_strings(dataset.item_ids))
    escaped_count = sum(
        escape_formula(raw_id) != raw_id for raw_id in dataset.user_ids + dataset.item_ids
    )
    if escaped_count:
        log_info(
            f"{escaped_count:,} ids get a leading ' so that spreadsheets do not evaluate them as "
            "formulas. mfbench removes it when reading."
        )
    output_paths = []
    with atomic_directory(output_directory) as temporary_directory:
        for file in files:
            with (temporary_directory / file.name).open("wb") as stream:
                stream.writelines(_iter_csv_chunks(dataset, file, user_ids, item_ids))
            output_paths.append(output_directory / file.name)
    return output_paths


def _iter_csv_chunks(
    dataset: Dataset, file: RatingsFile, user_ids: pa.Array, item_ids: pa.Array
) -> Iterator[bytes]:
    """Yield the header, and then one line per rating or, for an event log, per event."""
    ratings = aggregate_events(dataset.ratings, file.events)
    row_mask = file.row_mask
    columns: dict[str, Any] = {"user": ratings.users, "item": ratings.items}
    labels = {"user": user_ids, "item": item_ids}
    values = ratings.values
    times = ratings.times
    events = file.events
    if events and not events.are_ratings:
        row_mask = row_mask[events.pair_indices]
        columns = {name: column[events.pair_indices] for name, column in columns.items()}
        values = events.counts
        times = events.times
        if events.type_codes is not None:
            columns["event"] = events.type_codes
            labels["event"] = escape_csv_ids(to_arrow_strings(events.type_names))
    if dataset.has_value_column:
        columns[dataset.value_kind] = values
    if times is not None:
        columns["time"] = times
    yield ",".join(columns).encode() + b"\n"
    for chunk in make_chunk_slices(len(row_mask)):
        fields = {name: column[chunk][row_mask[chunk]] for name, column in columns.items()}
        fields |= {name: label_array.take(fields[name]) for name, label_array in labels.items()}
        yield format_csv_lines(list(fields.values()))
