"""Parsers that convert Arrow columns to ids, ratings and timestamps."""

import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mfbench.data.ratings import Mask
from mfbench.data.schema import ColumnRole
from mfbench.io.arrow_arrays import to_arrow, to_arrow_scalar, to_arrow_strings, to_numpy
from mfbench.io.tables.column_heuristics import (
    BOOLEAN_FIELDS,
    MISSING_VALUE_MARKERS,
    SERIAL_DATE_RANGE,
    MissingMarker,
)
from mfbench.io.tables.options import ReadOptions, format_option_hint

MAX_ABS_RATING = 1e12  # sums of squared ratings must fit in float32
INTEGER_ID_LIMIT = 10**7
MISSING_TIMESTAMP = np.iinfo(np.int64).min
MAX_TIMESTAMP = 10**12

_SERIAL_DATE_FORMAT = "serial"  # spreadsheet serial dates: days since 1899-12-30
_UNIX_EPOCH_SERIAL_DATE = SERIAL_DATE_RANGE[0]
_MONTH_NAME_PATTERN = r"(^|[^a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W.*\d\d"
_COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"  # as Unix times, these are in 1970
_SHORT_YEAR_PATTERN = re.compile(r"^(\d\d?[/.]\d\d?[/.])(?=\d\d\b)")
_THOUSANDS_PATTERN = r"^[-+]?[1-9]\d{0,2},\d{3}$"


class InvalidValueError(Exception):
    """An invalid value at `row_index` of a column. The caller adds the file and line."""

    def __init__(self, row_index: int, message: str) -> None:
        self.row_index = row_index
        self.message = message


class AmbiguousDateError(InvalidValueError):
    """The dates parsed so far are valid both day-first and month-first, with different results."""

    def __init__(self, row_index: int, date: str, formats: list[str]) -> None:
        choices = " or ".join(
            format_option_hint("time_format", f"'{date_format}'") for date_format in formats
        )
        super().__init__(row_index, f"day and month are ambiguous in {date!r}. Pass {choices}.")
        self.formats = formats


def raise_on_invalid(is_invalid: Mask, column: pa.Array, message_template: str) -> None:
    """Raise for the first invalid row, with its value in place of {} in `message_template`."""
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        value_text = repr(str(column[row_index].as_py())[:60])
        raise InvalidValueError(row_index, message_template.replace("{}", value_text))


def to_numpy_mask(condition: pa.Array) -> Mask:
    return to_numpy(condition, fill_value=False)


def to_string_array(column: pa.Array) -> pa.Array:
    """Cast `column` to trimmed strings, with "" for missing values. Floats round-trip exactly."""
    if pa.types.is_floating(column.type):  # pandas casts integer ids to float if one is missing
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowException):
            column = column.cast(pa.int64())
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(to_arrow_scalar("")))


class EncodedIds(NamedTuple):
    """A dictionary-encoded id column."""

    codes: NDArray[np.int32]
    dictionary: pa.Array | None
    """The id of each code, or None if the codes are the integer ids themselves."""


def parse_ids(column: pa.Array) -> EncodedIds:
    """Encode an id column. Canonical integers below `INTEGER_ID_LIMIT` need no hashing."""
    if pa.types.is_dictionary(column.type):
        dictionary_ids = parse_ids(column.dictionary)
        codes = dictionary_ids.codes[to_numpy(column.indices)]
        return EncodedIds(codes, dictionary_ids.dictionary)
    if pa.types.is_integer(column.type):
        integers = column.to_numpy()
        if integers.min(initial=0) >= 0 and integers.max(initial=0) < INTEGER_ID_LIMIT:
            return EncodedIds(integers.astype(np.int32), None)
        return parse_ids(to_string_array(column))
    with suppress(pa.ArrowInvalid):
        column[:1].cast(pa.uint32())  # fail early: Arrow scans the whole column before it raises
        integers = to_numpy(column.cast(pa.uint32()))
        zero_prefixed = column.filter(pc.starts_with(column, "0"))  # such as 007 or 0x7
        is_canonical = to_numpy_mask(pc.equal(zero_prefixed, to_arrow_scalar("0"))).all()
        if is_canonical and integers.max(initial=0) < INTEGER_ID_LIMIT:
            return EncodedIds(integers.view(np.int32), None)
    encoded = column.dictionary_encode()
    return EncodedIds(to_numpy(encoded.indices), encoded.dictionary)


def parse_ratings(
    column: pa.Array, options: ReadOptions, role: ColumnRole = "rating"
) -> NDArray[np.float32]:
    """Parse ratings or counts, with NaN for missing values. Check them against `options.scale`."""
    try:
        values = parse_numbers(column, options.missing, f"the {role} {{}}")
    except InvalidValueError:
        for value, field in enumerate(BOOLEAN_FIELDS):
            column = pc.replace_substring_regex(column, f"(?i)^{field}$", str(value))
        values = parse_numbers(column, options.missing, f"the {role} {{}}")
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise  # a boolean among other numbers is a mistake
    min_rating, max_rating = options.scale or (-MAX_ABS_RATING, MAX_ABS_RATING)
    message = (
        f"the {role} {{}} is outside {min_rating:g} to {max_rating:g}. "
        "Check the order of the columns."
    )
    raise_on_invalid((values < min_rating) | (values > max_rating), column, message)
    return values.astype(np.float32)


def parse_numbers(
    column: pa.Array, missing: MissingMarker, value_template: str
) -> NDArray[np.float64]:
    """Parse numbers, with NaN for missing values.

    `value_template` describes an invalid value in the error message; {} is replaced by the value.
    """
    marker = "" if missing is None else str(missing).lower()
    with suppress(pa.ArrowInvalid):
        column[:64].cast(pa.float64())  # fail early: Arrow scans the whole column before it raises
        values = to_numpy(column.cast(pa.float64()), np.nan)
        if missing is not None:
            values = np.where(values == _parse_floats(to_arrow_strings([marker])), np.nan, values)
        return np.asarray(values)
    encoded = column.dictionary_encode()
    unique_fields = encoded.dictionary
    codes = to_numpy(encoded.indices)
    has_comma = to_numpy_mask(pc.match_substring(unique_fields, ","))
    is_ambiguous = to_numpy_mask(pc.match_substring_regex(unique_fields, _THOUSANDS_PATTERN))
    if has_comma.any() and (has_comma == is_ambiguous).all():
        message = (
            "the comma in {} may be a decimal or a thousands separator. "
            "Use a decimal point and no thousands separator."
        )
        raise_on_invalid(is_ambiguous[codes], column, message)
    values = _parse_floats(pc.replace_substring(unique_fields, "\N{MINUS SIGN}", "-"))
    markers = to_arrow_strings([*MISSING_VALUE_MARKERS, marker])
    is_missing = to_numpy_mask(pc.is_in(pc.utf8_lower(unique_fields), markers))
    is_missing = is_missing | (values == _parse_floats(to_arrow_strings([marker])))
    is_invalid = np.isnan(values) & ~is_missing
    if is_invalid.any():
        message = f"{value_template} is not a number. Correct it, or set `missing` to it."
        raise_on_invalid(is_invalid[codes], column, message)
    return np.asarray(np.where(is_missing, np.nan, values).take(codes))


def _parse_floats(column: pa.Array) -> NDArray[np.float64]:
    """Parse strings with a decimal point or comma, with NaN for those that are not numbers."""
    column = pc.replace_substring(column, ",", ".")
    try:
        return to_numpy(column.cast(pa.float64()), np.nan)
    except pa.ArrowInvalid:
        is_valid = pc.match_substring_regex(column, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        valid_fields = pc.if_else(is_valid, column, to_arrow_scalar("nan"))
        return to_numpy(valid_fields.cast(pa.float64()), np.nan)


class TimeParser:
    """Converts time columns to Unix seconds.

    Unless `date_format` is set, the format or unit is inferred from the first values parsed, and
    then applies to all later calls. `schema_format` is the first format that inference tries.
    """

    def __init__(self, date_format: str | None, schema_format: str | None = None) -> None:
        self.date_format = date_format
        self._schema_format = schema_format
        self.ticks_per_second: float | None = None

    @classmethod
    def from_options(cls, options: ReadOptions) -> "TimeParser":
        schema = options.training_schema
        return cls(options.time_format, schema.time_format if schema else None)

    def __call__(self, column: pa.Array) -> NDArray[np.int64]:
        """Return Unix seconds, with `MISSING_TIMESTAMP` for missing values."""
        if pa.types.is_temporal(column.type):
            timestamps = column.cast(pa.timestamp("s"), safe=False)
            return np.asarray(timestamps.cast(pa.int64()).fill_null(MISSING_TIMESTAMP))
        if self.ticks_per_second:
            with suppress(pa.ArrowInvalid):
                times = to_numpy(column.cast(pa.int64())) // int(self.ticks_per_second)
                if np.abs(times).max(initial=0) < MAX_TIMESTAMP:
                    return np.asarray(times)
        encoded = column.dictionary_encode()
        unique_fields = encoded.dictionary
        codes = to_numpy(encoded.indices)
        markers = to_arrow_strings(MISSING_VALUE_MARKERS)
        is_present = ~to_numpy_mask(pc.is_in(pc.utf8_lower(unique_fields), markers))
        times = np.full(len(unique_fields), MISSING_TIMESTAMP)
        if is_present.any():
            try:
                seconds = self._parse_seconds(unique_fields.filter(to_arrow(is_present)))
            except AmbiguousDateError as error:
                error.row_index = int(is_present[codes].argmax())
                raise
            is_in_range = np.abs(seconds) < MAX_TIMESTAMP
            times[is_present] = np.where(is_in_range, np.floor(seconds), MISSING_TIMESTAMP)
        is_invalid = is_present & (times == MISSING_TIMESTAMP)
        if is_invalid.any():
            message = "{} is not a valid time. Correct it, or set `time_format` or `columns`."
            raise_on_invalid(is_invalid[codes], column, message)
        return np.asarray(times.take(codes))

    def _parse_seconds(self, fields: pa.Array) -> NDArray[np.float64]:
        if self.date_format is None and self.ticks_per_second is None:
            self._infer_format(fields)
        if self.ticks_per_second:
            return _parse_floats(fields) / self.ticks_per_second
        if self.date_format == _SERIAL_DATE_FORMAT:
            return np.round((_parse_floats(fields) - _UNIX_EPOCH_SERIAL_DATE) * 86_400)
        return _parse_dates(fields, self.date_format)

    def _infer_format(self, fields: pa.Array) -> None:
        if self._schema_format and not np.isnan(_parse_dates(fields, self._schema_format)).any():
            self.date_format = self._schema_format
            return
        if np.isnan(_parse_floats(fields[:1])[0]):
            self.date_format = _infer_date_format(fields)
            return
        if pc.all(pc.match_substring_regex(fields, _COMPACT_DATE_PATTERN)).as_py():
            self.date_format = "%Y%m%d"
            return
        numbers = _parse_floats(fields)
        if (numbers >= SERIAL_DATE_RANGE[0]).all() and numbers.max() < SERIAL_DATE_RANGE[1]:
            self.date_format = _SERIAL_DATE_FORMAT
            return
        # 1e11 seconds is the year 5138, so larger values are milli-, micro- or nanoseconds.
        magnitude = np.nanmedian(np.abs(numbers))
        self.ticks_per_second = 1000.0 ** sum(magnitude > limit for limit in (1e11, 1e14, 1e17))


def _infer_date_format(dates: pa.Array) -> str:
    """Return a `format` argument of `pandas.to_datetime` for `dates`."""
    if not np.isnan(_parse_dates(dates[:1], "ISO8601")[0]):
        return "ISO8601"
    if pc.all(pc.match_substring_regex(dates, _MONTH_NAME_PATTERN, ignore_case=True)).as_py():
        return "mixed"  # month names are unambiguous, but "May" matches both %b and %B
    candidates = _guess_date_formats(dates[0].as_py())
    seconds_by_format = {candidate: _parse_dates(dates, candidate) for candidate in candidates}
    error_counts = {
        candidate: np.isnan(seconds).sum() for candidate, seconds in seconds_by_format.items()
    }
    valid_formats = [candidate for candidate, count in error_counts.items() if not count]
    valid_results = [seconds_by_format[candidate] for candidate in valid_formats]
    if len(valid_results) == 2 and (valid_results[0] != valid_results[1]).any():
        raise AmbiguousDateError(0, dates[0].as_py(), valid_formats)
    return min(error_counts, key=lambda candidate: error_counts[candidate], default="ISO8601")


def _guess_date_formats(date: str) -> list[str]:
    """Return the month-first and day-first formats that `date` may have."""
    from pandas.tseries.api import guess_datetime_format

    # pandas recognises only four-digit years.
    full_date, is_short_year = _SHORT_YEAR_PATTERN.subn(r"\g<1>20", date)
    candidates: set[str | None] = set()
    # pandas warns when it overrides `dayfirst`, and raises for some years.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        candidates = {
            guess_datetime_format(full_date, dayfirst=is_day_first)
            for is_day_first in (False, not date[:4].isdecimal())
        }
    year_code = "%y" if is_short_year else "%Y"
    return sorted(candidate.replace("%Y", year_code) for candidate in candidates if candidate)


def _parse_dates(dates: pa.Array, date_format: str | None) -> NDArray[Any]:
    """Return Unix seconds, with NaN for invalid dates. A time without a time zone is UTC."""
    if date_format == "ISO8601":
        if len(dates) and dates[0].as_py().endswith(" UTC"):  # as BigQuery exports them
            dates = pc.replace_substring(dates, " UTC", "")
        with suppress(pa.ArrowInvalid):  # Arrow accepts fewer variants than pandas, but is faster
            return np.asarray(dates.cast(pa.timestamp("s")).cast(pa.int64()), np.float64)
    import pandas as pd

    datetimes = pd.to_datetime(dates.to_pylist(), format=date_format, errors="coerce", utc=True)
    seconds = datetimes.tz_localize(None).to_numpy().astype("M8[s]").astype(np.int64)
    is_valid = datetimes.notna()
    if date_format == "ISO8601":  # pandas would parse ".5" as May of the year 0
        is_valid &= to_numpy_mask(pc.match_substring_regex(dates, r"^\d{4}\D?\d"))
    return np.where(is_valid, seconds, np.nan)
