"""The heuristics of the table reader: what names and samples of fields say about a column.

The first part classifies single names and fields. The second infers the roles of a long-format
table's columns from them, and from statistics of a large sample.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

from mfbench.data.schema import ColumnRole, ColumnType, Schema
from mfbench.io.tables.column_vocabulary import (
    ANNOTATION_PATTERN,
    ATTRIBUTE_NAME_PATTERN,
    EVENT_TYPE_PATTERN,
    FOLLOW_UP_TIME_PATTERN,
    ID_PATTERN,
    NAME_PATTERNS_BY_ROLE,
    OUTCOME_NAME_PATTERN,
    PLACEHOLDER_NAME_PATTERN,
    ROW_ID_NAME_PATTERN,
    SESSION_NAME_PATTERN,
    canonicalize_name,
)
from mfbench.io.tables.options import DEFAULT_COLUMN_ORDER, ID_ROLES, VALUE_ROLES, ReadOptions

MissingMarker = float | str | None
"""The user's `missing` option: a value that denotes a missing entry."""

MISSING_VALUE_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
BOOLEAN_FIELDS = ("false", "true")  # the index of each is its value
SERIAL_DATE_RANGE = (25_569, 60_000)  # a spreadsheet's day numbers from 1970 to 2064
AGGREGATE_LABELS = ("total", "totals", "sum", "grand total", "average", "mean")
NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)

_COLUMN_NAMES_BY_ROLE: dict[ColumnRole, str] = {  # in descending priority within each role
    "user": "userid uid customerid custid reviewerid memberid user customer cust reviewer member "
    "users username useridx",
    "item": "itemid iid movieid filmid productid prodid bookid isbn asin item movie film product "
    "prod book items movies itemidx",
    "rating": "rating ratings bookrating overall stars score value",
    "time": "timestamp unixreviewtime datetime time date ts ratedat createdat",
}
_ID_NAME_PATTERN = re.compile(
    r"(^|[\W_])(?i:ids?|idx|index|key|code|name|title|no)$|[a-z](ID|Id)s?$"
)
_TIME_NAME_PATTERN = re.compile(
    r"(^|[\W_])(year|month|day|date|time|timestamp)$|_at$", re.IGNORECASE
)
_INDEX_NAME_PATTERN = re.compile(
    r"|unnamed: 0.*|__index_level_\d+__|index|#|row|\.{3}1", re.IGNORECASE
)
_INFINITY_PATTERN = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_DATE_PATTERN = re.compile(
    r"\d{1,4}([-/.])(\d\d?|[a-z]{3,9})\1(\d\d?|\d{4})([T ,_:]+\d.*)?Z?"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([T ]\d[\d:]+Z?)?"
    r"|([a-z]+,? )?(\d\d? )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?,? "
    r"(\d\d?(st|nd|rd|th)?,? )?([\d:]{8} \S+ )?\d{4}(,? \d.*)?",
    re.IGNORECASE,
)


def match_header_roles(names: Sequence[str]) -> dict[int, ColumnRole]:
    """Return the role of each column whose name is recognised, keyed by column index."""
    full_names = [_normalize_column_name(name) for name in names]
    base_names = [_normalize_column_name(ANNOTATION_PATTERN.sub("", name)) for name in names]
    role_by_index = {}
    for role, alias_text in _COLUMN_NAMES_BY_ROLE.items():
        aliases = alias_text.split()
        matches = [full_names.index(alias) for alias in aliases if alias in full_names]
        matches += [base_names.index(alias) for alias in aliases if base_names.count(alias) == 1]
        if matches:
            role_by_index[matches[0]] = role
    return role_by_index


def _normalize_column_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower().split(":")[0])


def is_id_column_name(name: str) -> bool:
    if _ID_NAME_PATTERN.search(name):
        return True
    return match_header_roles([name]).get(0) in ("user", "item")


def is_index_column_name(name: str) -> bool:
    """Return whether `name` is a name that pandas, R or a spreadsheet gives to a row index."""
    return bool(_INDEX_NAME_PATTERN.fullmatch(name))


def is_id_or_time_column_name(name: str) -> bool:
    return (
        is_id_column_name(name)
        or bool(_TIME_NAME_PATTERN.search(name))
        or match_header_roles([name]).get(0) == "time"
    )


def parse_number(field: str) -> float | None:
    """Parse `field`, accepting a decimal comma and U+2212. Return None if it is not a number."""
    if not NUMBER_PATTERN.fullmatch(field):
        return None
    return float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def is_missing_value(field: str, missing: MissingMarker = None) -> bool:
    """Return whether `field` is a standard missing-value marker or equals `missing`."""
    if field.lower() in MISSING_VALUE_MARKERS:
        return True
    if missing is None:
        return False
    if field.lower() == str(missing).lower():
        return True
    number = parse_number(field)
    return number is not None and number == parse_number(str(missing))


def is_text_value(field: str, missing: MissingMarker = None) -> bool:
    """Return whether `field` is neither a number, an infinity nor a missing value."""
    return (
        parse_number(field) is None
        and not is_missing_value(field, missing)
        and not _INFINITY_PATTERN.fullmatch(field)
    )


def is_mostly_text(fields: Sequence[str], missing: MissingMarker = None) -> bool:
    """Return whether more than half of the non-missing fields are text.

    A majority is required so that one typo among numbers is reported as an error, instead of
    turning its whole row or column into labels.
    """
    text_count = sum(is_text_value(field, missing) for field in fields)
    return 2 * text_count > sum(not is_missing_value(field, missing) for field in fields)


def parse_integers(fields: Sequence[str]) -> list[int]:
    """Parse `fields` as non-negative integers. Return an empty list if any of them is not one."""
    if all(field.isdecimal() and len(field) < 20 for field in fields):
        return [int(field) for field in fields]
    return []


def is_index_sequence(fields: Sequence[str]) -> bool:
    """Return whether `fields` are at least three consecutive integers starting at 0 or 1."""
    integers = parse_integers(fields)
    return (
        len(integers) > 2
        and integers[0] <= 1
        and integers == list(range(integers[0], integers[0] + len(integers)))
    )


def has_rating_values(fields: Sequence[str]) -> bool:
    """Return whether `fields` repeat small numbers, other than the placeholder times 0 and -1."""
    numbers = [parse_number(field) or 0 for field in fields if not is_missing_value(field)]
    return len(numbers) > len(set(numbers)) + 2 and 0 < max(numbers) <= 10


def has_only_years(fields: Sequence[str]) -> bool:
    integers = parse_integers(fields)
    return bool(integers) and min(integers) >= 1800 and max(integers) <= 2100


def has_only_timestamps(fields: Sequence[str]) -> bool:
    """Return whether all non-missing fields are dates, or Unix times from 1985 onwards."""
    present_fields = [field for field in fields if not is_missing_value(field)]
    return bool(present_fields) and all(
        _DATE_PATTERN.fullmatch(field) or (parse_number(field) or 0) >= 4.7e8
        for field in present_fields
    )


_MAX_EVENT_TYPES = 100
_MIN_EXPECTED_VARIATION = 3
_MAX_ATTRIBUTE_VARIATION_RATIO = 0.05
_MIN_ROWS_FOR_LEVELS = 20  # a smaller sample may miss most levels of a rating scale
_MAX_RERATED_FRACTION = 0.05  # of the rows; a table that repeats more pairs is probably a log


@dataclass(eq=False)
class ColumnProfile:
    """The name of a column and statistics of its fields.

    The type comes from the first rows. All other statistics come from a large sample, which is
    loaded only if the names and types leave a role open.
    """

    index: int
    name: str
    """Empty if the table has no header."""
    first_fields: list[str]
    load_fields: Callable[[], list[str]]
    options: ReadOptions

    @property
    def label(self) -> str:
        return repr(self.name) if self.name else str(self.index + 1)

    def has_name(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self._canonical_name))

    @cached_property
    def _canonical_name(self) -> str:
        return canonicalize_name(self.name)

    @cached_property
    def fields(self) -> list[str]:
        return self.load_fields()

    @cached_property
    def levels(self) -> list[str]:
        """The distinct non-missing fields."""
        return self._drop_missing(dict.fromkeys(self.fields))

    @cached_property
    def typical_fields(self) -> list[str]:
        """Some non-missing fields, from the first rows if they have any."""
        return self._drop_missing(self.first_fields) or self.levels[: len(self.first_fields)]

    @cached_property
    def type(self) -> ColumnType:
        fields = self.typical_fields
        if not fields:
            return "empty"
        if is_mostly_text(fields):
            return "date" if 2 * sum(map(self._is_date, fields)) > len(fields) else "text"
        if any(re.fullmatch(r"0\d+", field) for field in fields):
            return "padded integer"
        return "decimal" if any(re.search(r"\d[.,]\d", field) for field in fields) else "integer"

    @property
    def is_blank(self) -> bool:
        return self.type == "empty" and not any(self.fields)

    @property
    def is_numeric(self) -> bool:
        return self.type in ("integer", "padded integer", "decimal")

    @property
    def has_value_type(self) -> bool:
        """Whether the fields are booleans, or numbers other than times."""
        if self.type == "text":
            return all(field.lower() in BOOLEAN_FIELDS for field in self.typical_fields)
        return self.is_numeric and not self.is_time

    @cached_property
    def is_time(self) -> bool:
        if not self.is_numeric:
            return self.type == "date"
        if self.has_name(".*date(_?time)?"):
            numbers = (parse_number(field) or 0 for field in self.typical_fields)
            if all(SERIAL_DATE_RANGE[0] <= number < SERIAL_DATE_RANGE[1] for number in numbers):
                return True
        return has_only_timestamps(self.typical_fields)

    @property
    def is_quantity(self) -> bool:
        """Whether the column is numeric, and neither its name nor its range rules out feedback."""
        return (
            self.is_numeric
            and not self.is_time
            and not has_only_years(self.typical_fields)
            and not is_id_or_time_column_name(self.name)
            and not self.has_id_name
            and not self.has_name(ATTRIBUTE_NAME_PATTERN)
        )

    @property
    def has_id_name(self) -> bool:
        return self.has_name(f"{ID_PATTERN}|{SESSION_NAME_PATTERN}")

    @property
    def has_id_type(self) -> bool:
        """Whether the fields are text or whole numbers. pandas writes ids as 7.0 next to a NaN."""
        if self.type == "decimal":
            return not any((parse_number(field) or 0) % 1 for field in self.typical_fields)
        return self.type not in ("date", "empty") or not self.first_fields

    @property
    def is_row_id(self) -> bool:
        """Whether the name or the absence of repeats shows that the column identifies the rows."""
        is_unique = len(self.levels) == len(self.fields) > 2
        return is_unique or self.has_name(ROW_ID_NAME_PATTERN)

    @cached_property
    def numbers(self) -> set[float]:
        return {number for number in map(parse_number, self.levels) if number is not None}

    @property
    def is_rating_scale(self) -> bool:
        """Whether there are 3 to 21 levels in [-10, 10], as with stars and half stars."""
        min_level_count = 3 if len(self.fields) >= _MIN_ROWS_FOR_LEVELS else 1
        return min_level_count <= len(self.numbers) <= 21 and max(map(abs, self.numbers)) <= 10

    @property
    def is_bounded(self) -> bool:
        """Whether the values may be on a rating scale up to 100, or are thumbs up and down."""
        is_in_range = len(self.numbers) > 2 and max(map(abs, self.numbers)) <= 100
        return is_in_range or self.is_rating_scale or self.numbers == {-1, 1}

    @property
    def is_mostly_minimum(self) -> bool:
        """Whether most fields have the lowest value, as is typical of counts."""
        mode, frequency = Counter(self.fields).most_common(1)[0]
        return 2 * frequency > len(self.fields) and parse_number(mode) == min(self.numbers)

    def is_determined_by(self, key: "ColumnProfile") -> bool:
        """Return whether the column is constant for each value of `key`, as a price for an item.

        The variation within the groups is compared with that of the shuffled column. The result is
        therefore False if the sample has few repeated keys or only one key, as a sorted file may.
        """
        key_count = len(set(key.fields))
        shuffled_fields = random.Random(0).sample(self.fields, len(self.fields))
        variation = len(set(zip(key.fields, self.fields, strict=True))) - key_count
        expected_variation = len(set(zip(key.fields, shuffled_fields, strict=True))) - key_count
        return (
            expected_variation >= _MIN_EXPECTED_VARIATION
            and variation <= _MAX_ATTRIBUTE_VARIATION_RATIO * expected_variation
        )

    def _drop_missing(self, fields: Iterable[str]) -> list[str]:
        # A numeric marker such as 0 may be a valid id.
        marker = self.options.missing if is_text_value(str(self.options.missing)) else None
        return [field for field in fields if not is_missing_value(field, marker)]

    def _is_date(self, field: str) -> bool:
        if self.options.time_format:
            with suppress(ValueError):
                return bool(datetime.strptime(field, self.options.time_format))
        return bool(_DATE_PATTERN.fullmatch(field))


Reading = dict[ColumnRole, ColumnProfile]
"""An assignment of roles to columns. The other columns are skipped."""


class Inference(NamedTuple):
    """The plausible readings of a table, best first."""

    readings: list[Reading]
    ambiguity: str = ""
    """Why the user has to choose. If it is empty, the only reading is certain."""


def infer_roles(columns: list[ColumnProfile], known: Reading, needs_values: bool) -> Inference:
    """Assign roles to `columns`, given the `known` ones. Each role needs positive evidence.

    If `needs_values` is False, only the user, the item and the time matter.
    """
    if len(columns) > 2 and columns[1].name and is_index_column_name(columns[0].name):
        is_user_index = len(columns) == 3 and len(columns[0].levels) < len(columns[0].fields)
        columns = columns if is_user_index else columns[1:]
    columns = _get_unassigned(columns, known)
    columns = [column for column in columns if column.name or not column.is_blank]
    reading = _match_standard_names(columns, known)
    columns = _get_unassigned(columns, reading)
    candidates = {
        role: [reading[role]] if role in reading else _find_named_ids(columns, role)
        for role in ID_ROLES
    }
    if not any(candidates.values()):
        return _infer_by_position(columns, reading, needs_values)
    ambiguity = ""
    for role, other_role in ID_ROLES, ID_ROLES[::-1]:
        if not candidates[role]:
            other_columns = [column for column in columns if column not in candidates[other_role]]
            key = candidates[other_role][0]
            candidates[role] = _find_unnamed_ids(other_columns, role, key, "rating" in reading)
            if not candidates[role]:
                ambiguity = f"no column is {'a user' if role == 'user' else 'an item'}"
                candidates[role] = [
                    column
                    for column in other_columns
                    if column.has_id_type and not (column.is_time or column.is_determined_by(key))
                ]
        if len(candidates[role]) > 1:
            ambiguity = ambiguity or f"the {role} may be {_join_labels(candidates[role])}"
    readings = []
    for user, item in product(candidates["user"], candidates["item"]):
        inference = _infer_feedback(columns, reading | {"user": user, "item": item}, needs_values)
        readings += inference.readings
        ambiguity = ambiguity or inference.ambiguity
    return Inference(readings, ambiguity)


def _get_unassigned(columns: list[ColumnProfile], reading: Reading) -> list[ColumnProfile]:
    return [column for column in columns if column not in reading.values()]


def _join_labels(columns: list[ColumnProfile]) -> str:
    return "column " + " or ".join(column.label for column in columns)


def _narrow(
    columns: list[ColumnProfile], is_preferred: Callable[[ColumnProfile], bool]
) -> list[ColumnProfile]:
    """Return the preferred columns, or all of them if none is preferred."""
    if len(columns) < 2:
        return columns
    return list(filter(is_preferred, columns)) or columns


def _find_named(columns: list[ColumnProfile], role: ColumnRole) -> list[ColumnProfile]:
    """Return the columns whose names match the first pattern of `role` that any name matches."""
    for pattern in NAME_PATTERNS_BY_ROLE[role]:
        if matches := [column for column in columns if column.has_name(pattern)]:
            return matches
    return []


def _find_named_ids(columns: list[ColumnProfile], role: ColumnRole) -> list[ColumnProfile]:
    excluded_pattern = f"{ATTRIBUTE_NAME_PATTERN}|{SESSION_NAME_PATTERN}"
    candidates = [column for column in columns if not column.has_name(excluded_pattern)]
    return _find_named([column for column in candidates if column.has_id_type], role)


def _match_standard_names(columns: list[ColumnProfile], known: Reading) -> Reading:
    """Return `known` with the columns that have the standard name of another role."""
    role_by_position = match_header_roles([column.name for column in columns])
    reading = {role: columns[position] for position, role in role_by_position.items()}
    has_dates = any(column.is_time for column in _find_named(columns, "time"))
    if "time" in reading and not reading["time"].is_time and has_dates:
        del reading["time"]  # a time of day beside the date
    if "count" in known:
        reading.pop("rating", None)
    elif "rating" in reading and reading["rating"].has_name("value") and "rating" not in known:
        other_columns = _get_unassigned(columns, reading)
        has_spare_column = len(other_columns) > len(set(ID_ROLES) - {*reading, *known})
        if "event" in known or (has_spare_column and _find_event_types(other_columns)):
            reading["count"] = reading.pop("rating")  # the value of an event, such as hours played
        elif (item := (reading | known).get("item")) and reading["rating"].is_determined_by(item):
            del reading["rating"]  # the value of the item
    return reading | known


def _find_unnamed_ids(
    columns: list[ColumnProfile], role: ColumnRole, key: ColumnProfile, has_ratings: bool
) -> list[ColumnProfile]:
    """Return the columns that may have `role`, where `key` is the other id column."""
    if len(columns) == 1 and (has_ratings or {key.index, columns[0].index} == {0, 1}):
        is_excluded = not has_ratings and (columns[0].is_time or not columns[0].has_id_type)
        return [] if is_excluded else columns
    if not has_ratings and _has_default_order(columns, key):
        return columns[:1]
    feedback_pattern = "|".join(NAME_PATTERNS_BY_ROLE["rating"] + NAME_PATTERNS_BY_ROLE["count"])
    candidates = []
    for column in columns:
        is_session = column.has_name(SESSION_NAME_PATTERN)
        is_other_role = (
            column.has_name(f"{feedback_pattern}|{ROW_ID_NAME_PATTERN}")
            or (column.is_time and not column.has_id_name)
            or (role == "item" if is_session else column.has_name(ATTRIBUTE_NAME_PATTERN))
        )
        is_filled = 2 * column.fields.count("") < len(column.fields)
        if column.has_id_type and is_filled and not is_other_role:
            candidates.append(column)
    candidates = [column for column in candidates if not column.is_determined_by(key)]
    if not has_ratings:
        candidates = [column for column in candidates if not _has_feedback_levels(column)]
    candidates = _narrow(candidates, lambda column: not column.is_row_id)
    return _narrow(candidates, lambda column: column.has_id_name)


def _has_default_order(columns: list[ColumnProfile], key: ColumnProfile) -> bool:
    """Return whether `key` and `columns` are two ids, a value and at most a time."""
    if len(columns) < 2:
        return False
    other_id, value, *times = columns
    is_named_value = any(_find_named([value], role) for role in VALUE_ROLES)
    is_attribute_name = other_id.has_name(ATTRIBUTE_NAME_PATTERN)
    is_scale = value.is_quantity and (
        value.is_rating_scale if is_attribute_name else value.is_bounded
    )
    return (
        {key.index, other_id.index} == {0, 1}
        and all(column.is_time for column in times)
        and other_id.has_id_type
        and not (other_id.is_time or other_id.is_determined_by(key))
        and (is_named_value or is_scale)
    )


def _has_feedback_levels(column: ColumnProfile) -> bool:
    return column.is_quantity and (column.is_rating_scale or column.numbers == {0, 1})


def _find_event_types(columns: list[ColumnProfile]) -> list[ColumnProfile]:
    """Return the columns that are named like an event type, or else that hold common ones."""
    candidates = _find_named(columns, "event") or [
        column
        for column in columns
        if column.type == "text"
        and 2 * sum(map(bool, map(EVENT_TYPE_PATTERN.fullmatch, column.typical_fields)))
        > len(column.typical_fields)
    ]
    return [column for column in candidates if 0 < len(column.levels) <= _MAX_EVENT_TYPES]


def _is_attribute(column: ColumnProfile, reading: Reading) -> bool:
    """Return whether `column` is constant for each item, or for each user that is no session."""
    user = reading["user"]
    is_session_time = column.is_time and (not user.name or user.has_name(SESSION_NAME_PATTERN))
    if column.is_determined_by(reading["item"]):
        return True
    return not is_session_time and column.is_determined_by(user)


def _find_times(columns: list[ColumnProfile], reading: Reading) -> list[ColumnProfile]:
    """Return the columns that may hold the time of each row."""
    candidates = [
        column
        for column in columns
        if column.is_time
        and (
            column.type == "date"
            or _find_named([column], "time")
            or ((len(columns) == 1 or column.index == 3) and not column.has_id_name)
        )
    ]
    candidates = [column for column in candidates if not _is_attribute(column, reading)]
    candidates = _narrow(candidates, lambda column: not column.has_name(FOLLOW_UP_TIME_PATTERN))
    return _find_named(candidates, "time") or candidates


def _has_repeated_pairs(reading: Reading) -> bool:
    """Return whether pairs repeat as they do in an event log, and more than reratings explain."""
    pairs = list(zip(reading["user"].fields, reading["item"].fields, strict=True))
    repeat_count = len(pairs) - len(set(pairs))
    return len(pairs) >= _MIN_ROWS_FOR_LEVELS and repeat_count > _MAX_RERATED_FRACTION * len(pairs)


def _find_values(columns: list[ColumnProfile], reading: Reading) -> Inference:
    """Return the plausible choices of a rating or a count column. An empty one means neither."""
    numeric_columns = [column for column in columns if column.has_value_type]
    for role in VALUE_ROLES:
        named_columns = [column for column in numeric_columns if _find_named([column], role)]
        varying_columns = [column for column in named_columns if not _is_attribute(column, reading)]
        if matches := _find_named(varying_columns, role):
            ambiguity = f"the {role} may be {_join_labels(matches)}" if len(matches) > 1 else ""
            return Inference([{role: column} for column in matches], ambiguity)
    if "event" in reading:
        return Inference([{}])
    quantities = [
        column
        for column in numeric_columns
        if (column.is_quantity or column.has_name(OUTCOME_NAME_PATTERN))
        and len(column.levels) > 1
        and not _is_attribute(column, reading)
    ]
    if not quantities:
        return Inference([{}])
    outcomes = [column for column in quantities if column.has_name(OUTCOME_NAME_PATTERN)]
    is_log = _has_repeated_pairs(reading)
    if len(columns) == 1:
        candidates = quantities
        is_certain = bool(outcomes) or (quantities[0].is_bounded and not is_log)
    else:
        scales = [
            column
            for column in quantities
            if column.is_rating_scale and not column.is_mostly_minimum
        ]
        wide_scales = [column for column in quantities if column.is_bounded and not is_log]
        candidates = scales or outcomes or wide_scales
        is_certain = len(scales) == 1 and not is_log
    if is_certain:
        return Inference([{"rating": candidates[0]}])
    return _offer_values(candidates)


def _offer_values(candidates: list[ColumnProfile]) -> Inference:
    """Return a choice between each of `candidates` as the value, and no value."""
    roles = VALUE_ROLES if len(candidates) == 1 else VALUE_ROLES[:1]
    readings: list[Reading] = [{role: column} for column in candidates[:3] for role in roles]
    ambiguity = f"{_join_labels(candidates)} may hold ratings, counts or neither"
    return Inference([*readings, {}], ambiguity if candidates else "")


def _infer_feedback(
    columns: list[ColumnProfile], reading: Reading, needs_values: bool
) -> Inference:
    """Extend a `reading` that has a user and an item by the time, event type and value."""
    columns = [column for column in _get_unassigned(columns, reading) if column.type != "empty"]
    times = [] if "time" in reading else _find_times(columns, reading)
    values = Inference([{}])
    if needs_values and "rating" not in reading:
        if "event" not in reading and (event_types := _find_event_types(columns)):
            reading = reading | {"event": event_types[0]}
        if "count" not in reading:
            other_columns = [column for column in columns if column not in times]
            values = _find_values(_get_unassigned(other_columns, reading), reading)
    ambiguity = values.ambiguity
    if len(times) > 1 and ("rating" in reading or not needs_values):
        times = []  # ratings and pairs are usable without a time
    elif len(times) > 1:
        ambiguity = ambiguity or f"the time may be {_join_labels(times)}"
    time_choices: list[Reading] = [{"time": column} for column in times]
    readings = [
        reading | value | time for value, time in product(values.readings, time_choices or [{}])
    ]
    for result in readings:
        if "rating" in result:
            result.pop("event", None)
    return Inference(readings, ambiguity)


def _infer_by_position(
    columns: list[ColumnProfile], reading: Reading, needs_values: bool
) -> Inference:
    """Infer the roles of a table in which no name identifies the user or the item."""
    columns = [column for column in columns if not (column.is_blank and column.first_fields)]
    open_roles = [role for role in DEFAULT_COLUMN_ORDER if role not in reading]
    if "count" in reading or "event" in reading:
        open_roles = [role for role in open_roles if role != "rating"]
    if not needs_values and len(columns) == 3 and not _is_plausible_rating(columns[2]):
        open_roles = ["user", "item", "time"]
    default_reading = reading | dict(zip(open_roles, columns, strict=False))
    if 2 <= len(columns) <= len(open_roles):
        if shifted := _find_shifted_reading(columns):
            return Inference([*shifted.readings, default_reading], shifted.ambiguity)
        if _fits_default_order(columns, default_reading, needs_values):
            return Inference([default_reading])
    return _infer_unnamed_log(columns, reading, needs_values)


def _is_plausible_rating(column: ColumnProfile) -> bool:
    numbers = map(parse_number, column.typical_fields)
    return all(number is not None and abs(number) < 10_000 for number in numbers)


def _find_shifted_reading(columns: list[ColumnProfile]) -> Inference | None:
    """Detect an extra one among four columns, which moves the ratings to the time's position."""
    if len(columns) != 4 or not columns[3].is_numeric or any(column.is_time for column in columns):
        return None
    first_fields = columns[0].first_fields
    are_ratings_last = has_rating_values(columns[3].first_fields)
    is_first_unique = len(set(first_fields)) == len(first_fields)
    if is_index_sequence(first_fields) or (are_ratings_last and is_first_unique):
        extra_column = columns[0]
    elif are_ratings_last:
        extra_column = columns[2]
    else:
        return None
    content = "row numbers" if extra_column is columns[0] else "something other than the ratings"
    other_columns = [column for column in columns if column is not extra_column]
    reading = dict(zip(DEFAULT_COLUMN_ORDER, other_columns, strict=False))
    return Inference([reading], f"column {extra_column.label} may hold {content}")


def _fits_default_order(columns: list[ColumnProfile], reading: Reading, needs_values: bool) -> bool:
    """Return whether the types of `columns` suit `reading`, which has them in the default order."""
    has_time_as_id = columns[0].is_time or columns[1].is_time
    time = reading.get("time")
    if time and time in columns and not time.is_time:
        is_text = needs_values and time.type == "text"
        if is_text or has_time_as_id or _find_named([time], "event"):
            return False
    rating = reading.get("rating")
    if not (needs_values and rating and rating in columns and rating.type != "empty"):
        return True
    if not rating.is_quantity or _find_named([rating], "count"):
        return False
    if "date" in (columns[0].type, columns[1].type):
        return rating.type == "decimal" or rating.is_rating_scale
    if rating.has_name(PLACEHOLDER_NAME_PATTERN):
        return True
    is_log = not _find_named([rating], "rating") and _has_repeated_pairs(reading)
    return not (is_log or _is_attribute(rating, reading))


def _infer_unnamed_log(
    columns: list[ColumnProfile], reading: Reading, needs_values: bool
) -> Inference:
    """Infer the roles of columns that are not in the default order. The user precedes the item."""
    ambiguity = ""
    has_names = not all(column.has_name(PLACEHOLDER_NAME_PATTERN) for column in columns)
    times = [column for column in columns if column.is_time and "time" not in reading]
    times = _narrow(times, lambda column: column.type == "date" or column not in columns[:2])
    if times:
        reading = reading | {"time": times[0]}
    has_time_or_id_column = bool(times) and times[0].is_numeric and times[0] in columns[:2]
    if has_time_or_id_column:
        ambiguity = f"column {times[0].label} may hold times or ids"
    event_types = _find_event_types(columns)
    ids = [column for column in _get_unassigned(columns, reading) if column.has_id_type]
    ids = [column for column in ids if column not in event_types]
    if len(ids) < 2:
        return Inference([], "expected a user column and an item column")
    id_pairs = _find_id_pairs(ids)
    readings: list[Reading] = []
    for user, item in id_pairs:
        id_reading: Reading = reading | {"user": user, "item": item}
        inference = _infer_feedback(columns, id_reading, needs_values)
        if needs_values and not (has_names or event_types or {"rating", "count"} & reading.keys()):
            inference = _restrict_unnamed_value(columns, id_reading, inference)
        readings += inference.readings
        ambiguity = ambiguity or inference.ambiguity
    if len(id_pairs) > 1 or (has_names and (ambiguity or _get_unassigned(columns, readings[0]))):
        ambiguity = "no name says which column is the user and which is the item"
        readings.insert(1, readings[0] | {"user": readings[0]["item"], "item": readings[0]["user"]})
    if has_time_or_id_column:
        readings.append({"user": columns[0], "item": columns[1]})
    return Inference(readings, ambiguity)


def _find_id_pairs(ids: list[ColumnProfile]) -> list[tuple[ColumnProfile, ColumnProfile]]:
    """Return the plausible (user, item) pairs among `ids`. By default they are the first two."""
    named_ids = [column for column in ids if column.has_id_name]
    first, second, *others = named_ids if len(named_ids) > 1 else ids
    if others and (first.is_row_id or second.is_determined_by(first)):
        return [(second, others[0]), (first, second)]
    finer_ids = [
        column
        for column in others
        if len(column.levels) > len(second.levels)
        and not (column.is_row_id or column.is_rating_scale or column.is_determined_by(second))
        and (column.type == "text" or column.has_id_name)
    ]
    return [(first, item) for item in (second, *finer_ids)]


def _restrict_unnamed_value(
    columns: list[ColumnProfile], reading: Reading, inference: Inference
) -> Inference:
    """Restrict `inference` for a table without names, where only the third column is certain."""
    numeric_columns = [column for column in _get_unassigned(columns, reading) if column.is_numeric]
    values = {result["rating"] for result in inference.readings if "rating" in result}
    scales = {column for column in values if column.is_rating_scale}
    for column in columns[2:3]:
        has_evidence = scales <= {column} and (column in values or "time" in reading)
        is_varying = column in numeric_columns and not _is_attribute(column, reading)
        if has_evidence and is_varying and column.is_quantity:
            return Inference([reading | {"rating": column}])
    if not scales and len(values) != 1 and "time" in reading:
        return Inference([reading])
    choice = _offer_values(_narrow(numeric_columns, lambda column: column in values))
    ambiguity = choice.ambiguity and "no name says which column, if any, is the rating"
    return Inference([reading | value for value in choice.readings], ambiguity)


def match_roles_in_order(columns: list[ColumnProfile], schema: Schema) -> Reading | None:
    """Assign the roles of `schema` to columns without names. Return None if they do not fit.

    A table with another number of columns may lack optional columns, or add a rating or a time.
    """
    used_roles: list[ColumnRole] = [role for role in schema.roles if role != "skip"]
    used_roles += [role for role in DEFAULT_COLUMN_ORDER if role not in used_roles]
    if "count" in used_roles:
        used_roles.remove("rating")

    def fits_role(role: ColumnRole, column: ColumnProfile) -> bool:
        if role == "skip" or column.type == "empty":
            return True
        if role == "time":
            return column.is_time or column.type == schema.get_column_type(role)
        if role in VALUE_ROLES:
            return column.has_value_type
        if role == "event":
            return column.type == schema.get_column_type(role)
        return column.type != "date" or schema.get_column_type(role) == "date"

    filled_columns = [column for column in columns if not column.is_blank]
    candidates = [(schema.roles, columns)] if len(columns) == len(schema.roles) else []
    candidates += [
        (roles, filled_columns) for roles in combinations(used_roles, len(filled_columns))
    ]
    for roles, matched_columns in candidates:
        if set(ID_ROLES) <= set(roles) and all(map(fits_role, roles, matched_columns)):
            pairs = zip(roles, matched_columns, strict=True)
            return {role: column for role, column in pairs if role != "skip"}
    return None


def has_role_names(row: Sequence[str]) -> bool:
    """Return whether `row` names a role. A row that contains a number must name at least three."""
    min_role_count = 3 if any(map(NUMBER_PATTERN.fullmatch, row)) else 1
    return len(match_header_roles(row)) >= min_role_count


def has_long_format_header(
    rows: list[list[str]], rating_index: int | None, missing: MissingMarker, min_row_count: int
) -> bool:
    """Return whether the first of `rows` is a header.

    `rating_index` is where a rating is expected, if anywhere. With fewer than `min_row_count` other
    rows, ids that all contain digits are no evidence.
    """
    first_row, *other_rows = rows
    if has_role_names(first_row):
        return True
    columns = list(zip(*other_rows, strict=True))
    has_digit = [bool(re.search(r"\d", field)) for field in first_row]
    # Text above ids that all contain digits, such as a title with as many fields as the rows.
    differs_from_ids = (
        len(other_rows) >= min_row_count
        and not any(has_digit[:2])
        and all(first_row[:2])
        and all(re.search(r"\d", field) for column in columns[:2] for field in column)
    )
    is_repeated_below = any(
        name and name == field
        for row in other_rows
        if row != first_row
        for name, field in zip(first_row, row, strict=True)
    )
    has_event_types = any(
        all(EVENT_TYPE_PATTERN.fullmatch(row[index]) for row in rows[:2])
        for index in range(len(first_row))
    )
    is_data = is_repeated_below or has_event_types or any(map(_DATE_PATTERN.fullmatch, first_row))
    if rating_index is None or rating_index >= len(first_row):
        is_all_text = not any(has_digit) and all(map(is_text_value, first_row))
        return differs_from_ids or (len(first_row) > 2 and is_all_text and not is_data)
    rating_field = first_row[rating_index]
    if not is_text_value(rating_field, missing):
        is_pandas_default = first_row == list("0123")[: len(first_row)]
        return is_pandas_default or (differs_from_ids and has_only_years([rating_field]))
    if is_data:
        return False
    is_numbered = len({re.sub(r"\d+", "", name) for name in first_row}) == 1  # V1, V2, V3
    if is_numbered or not any(has_digit[:2]):
        return True
    return (
        bool(other_rows)
        and is_mostly_text(first_row)
        and not any(map(NUMBER_PATTERN.fullmatch, first_row))
        and not is_mostly_text(columns[0])
    )


def is_adjacency_list(rows: list[list[str]]) -> bool:
    """Return whether `rows` vary in length and repeat no user or user-item pair.

    A table with a few malformed rows, or a wide table without its trailing empty fields, is not
    classified as an adjacency list.
    """
    return (
        _has_varied_lengths(rows, max_mode_fraction=0.5)
        and len({fields[0] for fields in rows}) == len(rows)
        and all(all(fields) and len(set(fields[1:])) == len(fields) - 1 for fields in rows)
    )


def is_basket_list(rows: list[list[str]]) -> bool:
    """Return whether `rows` vary in length, and their first fields are items like the others."""
    if not _has_varied_lengths(rows, max_mode_fraction=0.8) or not all(map(all, rows)):
        return False
    other_fields = {field for fields in rows for field in fields[1:]}
    item_count = sum(fields[0] in other_fields for fields in rows)
    repeat_count = sum(len(set(fields)) < len(fields) for fields in rows)
    return 2 * item_count > len(rows) > 5 * repeat_count and len(match_header_roles(rows[0])) < 2


def _has_varied_lengths(rows: list[list[str]], max_mode_fraction: float) -> bool:
    length_counts = Counter(map(len, rows))
    return len(length_counts) >= 3 and max(length_counts.values()) <= max_mode_fraction * len(rows)
