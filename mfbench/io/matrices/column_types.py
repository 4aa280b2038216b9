"""Classification of a table's columns as numeric data, categories or labels.

A numeric column is data unless its values show it to be an index. Its name only says which kind of
index to test for.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.io.matrices.labelled_matrix import MISSING_CODE, LabelColumn
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.options import format_option_hint
from mfbench.io.tables.wide_format import MISSING_PLACEHOLDERS
from mfbench.utils.errors import InputError

FloatArray = NDArray[np.float64]

NUMERIC_MISSING_MARKERS = (*heuristics.MISSING_VALUE_MARKERS, *MISSING_PLACEHOLDERS, "<na>")
MAX_EXACT_INTEGER = 2**53  # float64 rounds larger integers

# "None", "-" and "." can be the names of categories.
_CATEGORY_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?", "..")
_SMALL_LEVEL_COUNT = 10
_MIN_UNIX_TIME = 4.7e8  # 1985
_MIN_KEY_ROWS = 8  # fewer rows can be increasing by chance
_ID_SUFFIX_PATTERN = re.compile(r"(^|[\W_])(?i:id)$|[a-z](ID|Id)$")
_DATE_PATTERN = re.compile(
    r"\d{1,4}([-/. ])\w+\1\d{2,4}([T\W].*)?|\d{4}[-/ ]?[MQW]\d\d?|\d{4}-[01]\d|\d\d?:\d\d.*"
    r"|[A-Za-z]{3,9}\.?[- ](\d\d?, )?\d{4}"
)


def is_missing_category(level: str, levels: Sequence[str]) -> bool:
    """Return whether `level` marks a missing entry in a column with the distinct `levels`."""
    if level == "NA":  # among two-letter codes, it is Namibia or North America
        other_levels = [other for other in levels if other not in ("", "NA")]
        return not other_levels or not all(
            re.fullmatch("[A-Z]{2}", other) for other in other_levels
        )
    return level.lower() in _CATEGORY_MISSING_MARKERS


def make_label_column(
    index: int, name: str, codes: NDArray[np.intp], levels: list[Any], can_be_category: bool = True
) -> LabelColumn:
    """Describe a non-numeric column. Repeated values other than ids and dates are a category."""
    observed_codes = codes[codes != MISSING_CODE]
    used_codes = np.unique(observed_codes)
    level_count = len(used_codes)
    has_repeats = level_count < len(observed_codes) and level_count <= max(
        len(observed_codes) / 2, _SMALL_LEVEL_COUNT
    )
    is_category = (
        can_be_category
        and has_repeats
        and not _ID_SUFFIX_PATTERN.search(name)
        and not all(_DATE_PATTERN.fullmatch(str(levels[code])) for code in used_codes)
    )
    return LabelColumn(index, name, codes, levels, is_category)


def make_index_column(index: int, name: str, values: FloatArray) -> LabelColumn:
    """Describe a numeric column that holds an index."""
    levels, codes = np.unique(values, return_inverse=True)
    codes[np.isnan(values)] = MISSING_CODE
    return LabelColumn(index, name, codes, levels.tolist(), is_category=False)


def find_index_columns(
    names: Sequence[str], values: FloatArray, label_columns: Sequence[LabelColumn]
) -> list[int]:
    """Return the columns of `values` that have the name and the values of an id or a time."""
    candidates = [
        index
        for index, name in enumerate(names)
        if (_is_descriptive(name) and heuristics.is_id_or_time_column_name(name))
        or (name and heuristics.is_index_column_name(name))
        or (index == 0 and _is_year_column(values[:, 0], values[:, 1:2]))
    ]
    index_columns = [index for index in candidates if _is_index(names[index], values[:, index])]
    # In a panel, a repeated id or period identifies a row together with the other labels.
    key_columns: list[NDArray[Any]] = [
        column.codes for column in label_columns if not _is_constant(column.codes)
    ]
    key_columns += [values[:, index] for index in index_columns]
    key_parts: list[int] = []
    for index in candidates:
        column = values[:, index]
        if _is_unique_key(key_columns):
            break
        is_repeated = 2 * len(np.unique(column)) <= len(column)
        if index not in index_columns and is_repeated and _are_integers(column):
            key_columns.append(column)
            key_parts.append(index)
    return sorted(index_columns + key_parts) if _is_unique_key(key_columns) else index_columns


def is_row_index(location: str, name: str | None, values: FloatArray) -> bool:
    """Return whether the first column of a file's `values` is an index, whatever its `name`.

    Raise `InputError` if that is ambiguous.
    """
    column = values[:, 0]
    if name == "":  # pandas and R write no name above the index
        return not np.isnan(column).any()
    if len(column) < 2 or not _is_increasing(column):
        return False
    if _is_year_column(column, values[:, 1:2]):
        return True
    # If the second column increases too, as in a multiplication table, order is no evidence.
    if len(column) < 4 or all(map(_is_increasing, values.T[1:2])):
        return False
    is_row_number = column[0] in (0, 1) and (np.diff(column) == 1).all()
    if is_row_number or _are_timestamps(column):
        return True
    if len(column) >= _MIN_KEY_ROWS and (_are_integers(column) or _is_equally_spaced(column)):
        label = "the first column" if name is None else f"the column {name!r}"
        raise InputError(
            f"{location}: {label} may hold row numbers or times. "
            f"Pass {format_option_hint('row_names', 'yes')} or `no`."
        )
    return False


def _is_descriptive(name: str) -> bool:
    """Return whether `name` is neither empty nor numbered, as the names of wide tables are."""
    return bool(name) and not name[-1].isdigit()


def _is_index(name: str, column: FloatArray) -> bool:
    observed = column[~np.isnan(column)]
    if len(observed) < 2:
        return False
    is_complete = len(observed) == len(column)
    is_unique = len(np.unique(observed)) == len(observed)
    if _ID_SUFFIX_PATTERN.search(name):
        return _are_integers(observed) and (is_complete or is_unique)
    if heuristics.is_id_column_name(name) or heuristics.is_index_column_name(name):
        return is_unique and _are_integers(column)
    if _are_timestamps(observed):
        return True
    is_monotonic = _is_increasing(column) or _is_increasing(-column)
    return is_monotonic and (_are_integers(column) or _is_equally_spaced(column))


def _is_unique_key(key_columns: Sequence[NDArray[Any]]) -> bool:
    if not key_columns:
        return False
    return len(np.unique(np.column_stack(key_columns), axis=0)) == len(key_columns[0])


def _is_constant(column: NDArray[Any]) -> bool:
    return bool((column == column[:1]).all())


def _are_integers(column: FloatArray) -> bool:
    return bool((column == np.round(column)).all())


def _is_increasing(column: FloatArray) -> bool:
    return bool((np.diff(column) > 0).all())


def _is_equally_spaced(column: FloatArray) -> bool:
    increments = np.abs(np.diff(column))
    return bool(increments.max() < 1.01 * increments.min())


def _is_year_column(column: FloatArray, next_column: FloatArray) -> bool:
    """Return whether `column` has only years, and `next_column` shows that the data does not."""
    is_in_range = [(part >= 1800) & (part <= 2100) for part in (column, next_column)]
    return bool(is_in_range[0].all() and not is_in_range[1].all()) and _are_integers(column)


def _are_timestamps(column: FloatArray) -> bool:
    """Return whether `column` holds Unix times or dates such as 20240131."""
    years, months, days = column // 10_000, column // 100 % 100, column % 100
    is_date = (years >= 1900) & (years <= 2100) & (months >= 1) & (months <= 12) & (days <= 31)
    return _are_integers(column) and bool(is_date.all() or (column >= _MIN_UNIX_TIME).all())
