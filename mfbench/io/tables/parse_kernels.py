"""Kernels for reading large files: a scanner of numeric lines, and a counting sort."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.simd import load_scalar, store_scalar

USER_FIELD, ITEM_FIELD, RATING_FIELD, TIMESTAMP_FIELD, DATE_FIELD = range(5)

ByteArray = NDArray[np.uint8]

_NEWLINE, _MINUS, _DECIMAL_POINT, _ZERO, _COLON = b"\n-.0:"
_MAX_ID_DIGITS = 7
_MAX_EXACT_DIGITS = 15
_MAX_INTEGER_DIGITS = 18
_FIRST_YEAR = 1900
_MONTH_START_DAYS = np.arange("1900-01", "2200-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)


class ScannedColumns(NamedTuple):
    """Output arrays of `scan_lines`. `users` and `items` hold the integer ids themselves."""

    users: IndexArray
    items: IndexArray
    values: NDArray[np.float32]
    times: NDArray[np.int64]


@kernel
def scan_lines(
    text: ByteArray,
    separator: ByteArray,
    field_types: NDArray[np.int64],
    movie_id: int,
    output: ScannedColumns,
    row_index: int,
) -> tuple[int, int]:
    """Parse `text`, which must end in a newline, into `output` starting at `row_index`.

    `field_types` has one `*_FIELD` constant per column. If `movie_id` is non-negative, it is the
    current item, and each `MovieID:` line replaces it. Return the next row index, or -1 on
    unsupported input, and the last movie id.
    """
    users, items, values, times = output
    offset = 0
    while offset < len(text):
        item_id = movie_id
        for column in range(len(field_types)):
            field_type = load_scalar(field_types, column)
            field_start = offset
            is_negative = field_type == RATING_FIELD and load_scalar(text, offset) == _MINUS
            number, offset = _parse_digits(text, offset + is_negative, 0)
            digit_count = offset - field_start - is_negative
            if not 0 < digit_count <= _MAX_INTEGER_DIGITS:
                return -1, movie_id
            if field_type <= ITEM_FIELD and (
                digit_count > _MAX_ID_DIGITS
                or (digit_count > 1 and load_scalar(text, field_start) == _ZERO)
            ):
                return -1, movie_id
            if field_type == USER_FIELD:
                if (
                    movie_id >= 0
                    and load_scalar(text, offset) == _COLON
                    and load_scalar(text, offset + 1) == _NEWLINE
                ):
                    movie_id = number
                    offset += 1
                    row_index -= 1  # a `MovieID:` line produces no row
                    break
                store_scalar(users, row_index, number)
            elif field_type == ITEM_FIELD:
                item_id = number
            elif field_type == RATING_FIELD:
                value, offset = _parse_decimal(text, offset, number, digit_count)
                store_scalar(values, row_index, -value if is_negative else value)
            elif field_type == TIMESTAMP_FIELD:
                store_scalar(times, row_index, number)
            else:
                epoch_day, offset = _parse_date(text, offset, number if digit_count == 4 else 0)
                store_scalar(times, row_index, epoch_day * 86_400)
            if offset < 0:
                return -1, movie_id
            if column + 1 == len(field_types):
                store_scalar(items, row_index, item_id)
                break
            for i in range(len(separator)):
                if load_scalar(text, offset) != load_scalar(separator, i):
                    return -1, movie_id
                offset += 1
        if load_scalar(text, offset) != _NEWLINE:
            return -1, movie_id
        offset += 1
        row_index += 1
    return row_index, movie_id


@kernel
def compute_sort_positions(keys: IndexArray, counts: NDArray[np.int64]) -> None:
    """Replace each key by its position in a stable sort, and fill the zeroed histogram `counts`."""
    for key in keys:
        store_scalar(counts, key, load_scalar(counts, key) + 1)
    cursors = (np.cumsum(counts) - counts).astype(np.int32)
    for i, key in enumerate(keys):
        keys[i] = load_scalar(cursors, key)
        store_scalar(cursors, key, keys[i] + 1)


@inline_kernel
def _parse_digits(text: ByteArray, offset: int, number: int) -> tuple[int, int]:
    """Append the digits at `offset` to `number`. Return the result and the end offset."""
    while True:
        digit = int(np.int64(load_scalar(text, offset))) - _ZERO
        if digit < 0 or digit > 9:
            return number, offset
        number = 10 * number + digit
        offset += 1


@inline_kernel
def _parse_decimal(
    text: ByteArray, offset: int, integer_part: int, digit_count: int
) -> tuple[float, int]:
    """Parse an optional fraction after `integer_part`. Return the value and the end offset.

    One division is correctly rounded for up to `_MAX_EXACT_DIGITS` digits. With more digits, the
    returned offset is -1.
    """
    if load_scalar(text, offset) != _DECIMAL_POINT:
        return float(integer_part), offset if digit_count <= _MAX_EXACT_DIGITS else -1
    significand, end_offset = _parse_digits(text, offset + 1, integer_part)
    fraction_length = end_offset - offset - 1
    divisor = 1.0
    for _ in range(fraction_length):
        divisor *= 10
    is_exact = digit_count + fraction_length <= _MAX_EXACT_DIGITS
    return significand / divisor, end_offset if is_exact else -1


@inline_kernel
def _parse_date(text: ByteArray, offset: int, year: int) -> tuple[int, int]:
    """Parse `-MM-DD` after `year`. Return days since 1970 and the end offset (-1 if invalid)."""
    if load_scalar(text, offset) != _MINUS:
        return 0, -1
    month, month_end = _parse_digits(text, offset + 1, 0)
    if month_end != offset + 3 or load_scalar(text, month_end) != _MINUS or not 1 <= month <= 12:
        return 0, -1
    day, day_end = _parse_digits(text, month_end + 1, 0)
    month_index = 12 * (year - _FIRST_YEAR) + month - 1
    if day_end != month_end + 3 or not 0 <= month_index < len(_MONTH_START_DAYS) - 1:
        return 0, -1
    month_start = _MONTH_START_DAYS[month_index]
    month_length = _MONTH_START_DAYS[month_index + 1] - month_start
    return month_start + day - 1, day_end if 1 <= day <= month_length else -1
