"""Numeric encoding of user and item feature tables."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mfbench.data.entity_table import EntityTable
from mfbench.io.tables.column_heuristics import is_missing_value, is_text_value, parse_number
from mfbench.io.tables.value_parsers import InvalidValueError, TimeParser
from mfbench.io.tables.wide_format import MISSING_PLACEHOLDERS
from mfbench.utils.console import log_info
from mfbench.utils.errors import check_memory

StringColumn = list[str]
EncodedFeature = tuple[str, NDArray[Any]]
"""A suffix for the column name, and the feature's value in each row."""

_MIN_CATEGORY_COUNT = 3  # rows in which a category must occur to be encoded
_MAX_CATEGORIES_PER_COLUMN = 200
_MAX_CATEGORICAL_CARDINALITY = 25
_KNOT_COUNT = 6
_LIST_PUNCTUATION = " []{}'\""  # as in ['Drama', 'War']
_DATE_PATTERN = re.compile(r"\d\D+\d.*\d\d|\d\d.*\d\D+\d")
_INTEGER_LIST_PATTERN = re.compile(r"\d+((\||; ?|, ?)\d+)+")
_TITLE_COLUMN_PATTERN = re.compile(r"(?i)(item|movie|product)?[ _]?(title|name)")


def encode_features(
    ids: StringColumn, columns: dict[str, StringColumn], location: str
) -> EntityTable:
    """Encode `columns` as centred float32 features.

    A column named title or name is stored for display and is not encoded.
    """
    title_column = next((name for name in columns if _TITLE_COLUMN_PATTERN.fullmatch(name)), None)
    features: dict[str, NDArray[Any]] = {}
    skipped_names = []
    for name, column in columns.items():
        if name == title_column:
            continue
        try:
            column_features = {
                name + suffix: values for suffix, values in _encode_column(column) if np.ptp(values)
            }
        except InvalidValueError as error:
            log_info(
                f"{location}: skipped the column {name!r}, because for the id "
                f"{ids[error.row_index]!r}, {error.message}"
            )
            continue
        features |= column_features
        if not column_features:
            skipped_names.append(repr(name))
    if skipped_names:
        log_info(
            f"{location}: skipped columns that are constant or have only rare categories: "
            f"{', '.join(skipped_names)}"
        )
    check_memory(f"The features of {location}", 8 * len(ids) * len(features), "Use fewer columns")
    centered = np.array([values - values.mean() for values in features.values()], np.float32)
    matrix = np.ascontiguousarray(centered.T) if features else None
    titles = columns[title_column] if title_column else []
    return EntityTable(ids, matrix, list(features), titles)


def _encode_column(fields: StringColumn) -> Iterator[EncodedFeature]:
    """Yield the features of one column.

    A numeric column with few distinct values may hold category codes, so it is encoded both as
    numeric and as categorical.
    """
    fields = ["" if is_missing_value(field.strip()) else field.strip() for field in fields]
    unmarked_fields = ["" if field in MISSING_PLACEHOLDERS else field for field in fields]
    if any(unmarked_fields) and not any(map(is_text_value, set(unmarked_fields))):
        fields = unmarked_fields
    number_by_field = _parse_numeric_fields(fields)
    is_numeric = bool(number_by_field) and None not in number_by_field.values()
    if is_numeric:
        yield from _encode_quantile_splines(
            np.array([number_by_field.get(field, np.nan) for field in fields], np.float64)
        )
        fields = [f"{number_by_field[field]:.12g}" if field else "" for field in fields]
    if not is_numeric or 2 < len(number_by_field) <= _MAX_CATEGORICAL_CARDINALITY:
        yield from _encode_multi_hot(_split_lists(fields))
    if fields.count("") >= _MIN_CATEGORY_COUNT:
        yield " is missing", np.array([not field for field in fields], np.float32)


def _split_lists(fields: StringColumn) -> list[set[str]]:
    """Return the categories in each field.

    `|` always separates them. A semicolon or a comma does if the parts recur, unlike in prose.
    """
    separators = [separator for separator in "|;," if any(separator in field for field in fields)]
    if separators and separators[0] != "|":
        category_sets = [
            {token.strip(_LIST_PUNCTUATION).lower() for token in field.split(separators[0])} - {""}
            for field in fields
        ]
        counts = Counter(chain.from_iterable(category_sets)).values()
        if 2 * sum(count for count in counts if count >= _MIN_CATEGORY_COUNT) > sum(counts):
            return category_sets
    return [{token.strip().lower() for token in field.split("|")} - {""} for field in fields]


def _parse_numeric_fields(fields: StringColumn) -> dict[str, float | None]:
    """Map each distinct field to its number, or to None if it is text.

    Dates become Unix times. Text in a high-cardinality numeric column raises `InvalidValueError`,
    unless it is a list of numbers.
    """
    number_by_field = {field: parse_number(field) for field in dict.fromkeys(fields) if field}
    text_fields = [field for field, number in number_by_field.items() if number is None]
    distinct_count = len(number_by_field)
    if 0 < len(text_fields) == distinct_count and all(map(_DATE_PATTERN.search, text_fields)):
        with suppress(InvalidValueError):
            timestamps = TimeParser(None)(pa.array(text_fields)).tolist()
            return dict(zip(text_fields, timestamps, strict=True))
    max_cardinality = min(
        _MAX_CATEGORICAL_CARDINALITY, max(len(fields) // 2, 2 * _MIN_CATEGORY_COUNT)
    )
    is_mixed = distinct_count > max_cardinality and 0 < len(text_fields) < 0.9 * distinct_count
    if is_mixed and not all(map(_INTEGER_LIST_PATTERN.fullmatch, text_fields)):
        raise InvalidValueError(
            fields.index(text_fields[0]),
            f"{text_fields[0][:60]!r} is text in a numeric column. Write it as a number, or "
            "prefix every value with a letter if the column is categorical.",
        )
    return number_by_field


def _encode_quantile_splines(values: NDArray[np.float64]) -> Iterator[EncodedFeature]:
    """Yield the quantile of each value, and a linear B-spline basis over the quantiles.

    Quantiles are invariant to the column's units and robust to outliers.
    """
    is_observed = ~np.isnan(values)
    sorted_values = np.sort(values[is_observed])
    rank_sums = sorted_values.searchsorted(values) + sorted_values.searchsorted(values, "right")
    quantiles = rank_sums / (2 * len(sorted_values))
    yield "", np.where(is_observed, 2 * quantiles - 1, 0)
    if len(np.unique(sorted_values)) > _MAX_CATEGORICAL_CARDINALITY:
        for knot in range(_KNOT_COUNT):
            basis = (1 - np.abs(quantiles * (_KNOT_COUNT - 1) - knot)).clip(0)
            suffix = f" near part {knot + 1} of {_KNOT_COUNT}"  # stored in saved models
            yield suffix, np.where(is_observed, basis, basis[is_observed].mean())


def _encode_multi_hot(category_sets: list[set[str]]) -> Iterator[EncodedFeature]:
    """Yield an indicator feature for each of the most frequent categories."""
    rows_by_category: dict[str, list[int]] = {}
    for row_index, categories in enumerate(category_sets):
        for category in categories:
            rows_by_category.setdefault(category, []).append(row_index)
    sorted_categories = sorted(
        rows_by_category, key=lambda category: (-len(rows_by_category[category]), category)
    )
    for category in sorted_categories[:_MAX_CATEGORIES_PER_COLUMN]:
        row_indices = rows_by_category[category]
        if len(row_indices) >= _MIN_CATEGORY_COUNT:
            indicator = np.bincount(row_indices, minlength=len(category_sets)).astype(np.float32)
            yield f"={category}", indicator
