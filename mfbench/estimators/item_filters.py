"""The lists of items that a query includes or excludes."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.data.ratings import UNSEEN_INDEX, Mask
from mfbench.estimators.id_index import IdIndex
from mfbench.io.arrow_arrays import to_arrow_strings
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

ItemSource = str | Path | Iterable[Any] | None
"""A file with one id on each line, or the ids themselves."""


def build_excluded_mask(
    item_index: IdIndex, include_items: ItemSource, exclude_items: ItemSource
) -> Mask:
    """Mark the items that are not in `include_items`, if that is set, or are in `exclude_items`."""
    is_excluded = np.zeros(len(item_index.ids), np.bool_)
    if include_items is not None:
        is_excluded |= ~_build_item_mask(item_index, include_items, "include_items")
    if exclude_items is not None:
        is_excluded |= _build_item_mask(item_index, exclude_items, "exclude_items")
    return is_excluded


def _build_item_mask(item_index: IdIndex, source: Any, parameter_name: str) -> Mask:
    if isinstance(source, str | Path):
        location = str(source)
        item_ids = _read_item_ids(Path(source), item_index)
    else:
        location = f"`{parameter_name}`"
        if np.ndim(source) > 1 or not isinstance(source, Iterable):
            raise InputError(
                f"{location} must be a path or a sequence of ids; got {type(source).__name__}."
            )
        item_ids = [str(item_id).strip() for item_id in source]
    indices = item_index.get_validated_indices(item_ids, location)
    is_unknown = indices == UNSEEN_INDEX
    if is_unknown.any():
        example_id = item_ids[is_unknown.argmax()]
        if is_unknown.all() and parameter_name == "include_items":
            raise InputError(
                f"{location} has no item of the model. Its ids look like {example_id!r}, "
                f"and the model's like {item_index.ids[0]!r}."
            )
        log_info(
            f"{location}: ids that the model does not have, such as {example_id!r}: "
            f"{is_unknown.sum():,}"
        )
    mask = np.zeros(len(item_index.ids), np.bool_)
    mask[indices[~is_unknown]] = True
    return mask


def _read_item_ids(path: Path, item_index: IdIndex) -> list[str]:
    """Return the id on each line: the whole line if it is a known id, or else its first field."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Pass a file with one item id on each line.")
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n")]
        lines = list(filter(None, lines))
        item_ids: list[str] = [
            line if index != UNSEEN_INDEX else next(csv.reader([line]))[0].strip()
            for line, index in zip(lines, item_index.get_indices(lines), strict=True)
        ]
    except (UnicodeError, csv.Error):
        raise InputError(f"{path} is not UTF-8 text with one item id on each line.") from None
    item_ids = item_index.unescape_ids(to_arrow_strings(item_ids)).to_pylist()
    has_header = (
        len(item_ids) > 1
        and item_index.get_indices(item_ids[:1])[0] == UNSEEN_INDEX
        and not any(map(str.isdigit, item_ids[0]))
    )
    return item_ids[1:] if has_header else item_ids
