"""Unique display names for methods and datasets.

A method is identified by its computation, so different methods can have the same label. This
module disambiguates such labels and dataset names, so that other modules can group by name.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from mfbench.experiment.records import PLANTED_SPLIT_METHOD, GridPoint, Record
from mfbench.utils.errors import InputError, format_suggestion

KeyT = TypeVar("KeyT", bound=Hashable)
ItemT = TypeVar("ItemT")
NamedGroup = tuple[list[Record], str]
"""Records, and the display name that they share."""

_MAX_LABEL_PARAMS = 3  # Parameters appended to a label to disambiguate it.


def group_by(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """Group `items` by `key`, preserving their order."""
    groups: dict[KeyT, list[ItemT]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def assign_display_names(records: list[Record]) -> list[Record]:
    """Return `records`, which must be ordered oldest first, with unique display names."""
    updates: dict[int, dict[str, Any]] = {id(record): {} for record in records}

    def rename_field(field_name: str, named_groups: Iterable[NamedGroup]) -> None:
        for group, name in named_groups:
            for record in group:
                old_value = getattr(record, field_name)
                new_value: GridPoint | str = name
                if isinstance(old_value, GridPoint):
                    new_value = old_value.model_copy(update={"name": name})
                if old_value and new_value != old_value:
                    updates[id(record)][field_name] = new_value

    method_groups = _make_method_labels(records)
    rename_field("label", method_groups)
    rename_field("dataset", _make_dataset_labels(records))
    rename_field("method", _make_series_labels(records, "method", _get_method_group_key))
    rename_field("problem", _make_series_labels(records, "problem", _get_problem_group_key))

    # `versus` and `baseline` refer to the newest method with that label in the same config.
    display_labels = {
        (record.config, record.label): name
        for group, name in _sort_by_write_time(method_groups)
        for record in group
    }
    for record in records:
        for field_name in ("versus", "baseline"):
            old_label = getattr(record, field_name)
            new_label = display_labels.get((record.config, old_label), old_label)
            if new_label != old_label:
                updates[id(record)][field_name] = new_label
    return [
        record.model_copy(update=updates[id(record)]) if updates[id(record)] else record
        for record in records
    ]


def filter_records(
    records: list[Record], labels: Sequence[str], datasets: Sequence[str]
) -> list[Record]:
    """Return the records that match a pattern in `labels` and a pattern in `datasets`.

    `*` is a wildcard, and an empty sequence matches every record. A pattern that matches no record
    raises `InputError`.
    """
    records = _filter_by_field(records, "label", labels)
    return _filter_by_field(records, "dataset", datasets)


def _filter_by_field(
    records: list[Record], field_name: str, patterns: Sequence[str]
) -> list[Record]:
    if not patterns:
        return list(records)
    names = {getattr(record, field_name) for record in records}
    selected_names: set[str] = set()
    for pattern in patterns:
        regex = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        matching_names = set(filter(regex.fullmatch, names))
        if not matching_names:
            suggestion = format_suggestion(pattern, names)
            raise InputError(f"No {field_name} matches '{pattern}'. {suggestion}")
        selected_names |= matching_names
    return [record for record in records if getattr(record, field_name) in selected_names]


def find_mixed_revisions(records: list[Record]) -> dict[str, list[str]]:
    """Map each algorithm that has several revisions in `records` to those, newest last."""
    revisions_by_name: dict[str, list[str]] = {}
    for record in sorted(records, key=lambda record: record.written):
        for name, revision in record.revisions.items():
            revisions = revisions_by_name.setdefault(name, [])
            short_revision = _abbreviate_revision(revision)
            if short_revision in revisions:
                revisions.remove(short_revision)
            revisions.append(short_revision)
    return {name: revisions for name, revisions in revisions_by_name.items() if len(revisions) > 1}


def _abbreviate_revision(revision: str) -> str:
    """Shorten a plugin's digest to six characters."""
    return re.sub(r"plugin (\w{6})\w+", r"\1", revision)


def _sort_by_write_time(named_groups: list[NamedGroup]) -> list[NamedGroup]:
    """Sort the groups by the write time of their newest record."""
    return sorted(named_groups, key=lambda named_group: named_group[0][-1].written)


def _make_method_labels(records: list[Record]) -> list[NamedGroup]:
    """Group `records` by method, and give each method a unique label.

    On each dataset, a method has its newest variant only. An older variant is a separate method.
    """
    newest_variants = {
        (record.method_key, record.dataset, record.dataset_key): record.variant
        for record in records
    }
    mixed_revisions = find_mixed_revisions(records)

    def get_variant_key(record: Record) -> tuple[str, str]:
        newest_variant = newest_variants[record.method_key, record.dataset, record.dataset_key]
        return record.method_key, "" if record.variant == newest_variant else record.variant

    def format_label_with_revisions(runs: list[Record]) -> str:
        newest_run = runs[-1]
        revisions = [
            _abbreviate_revision(revision)
            for name, revision in newest_run.revisions.items()
            if name in mixed_revisions
        ]
        if not revisions:
            return newest_run.label
        return f"{newest_run.label} [revision {', '.join(revisions)}]"

    method_groups = group_by(records, get_variant_key).values()
    named_groups: list[NamedGroup] = []
    for label, groups in group_by(method_groups, format_label_with_revisions).items():
        unique_labels = _disambiguate_labels(label, [runs[-1] for runs in groups])
        named_groups += zip(groups, unique_labels, strict=True)
    return named_groups


def _disambiguate_labels(label: str, runs: list[Record]) -> list[str]:
    """Return `label` for each of `runs`, with the first suffix type that makes all distinct."""
    if len(runs) == 1:
        return [label]
    first_params = runs[0].params
    differing_names = [
        name
        for name in dict.fromkeys(name for run in runs for name in run.params)
        if any(run.params.get(name) != first_params.get(name) for run in runs)
    ]
    # Most automatic values, which derive from other parameters or from the data, are floats.
    non_float_names = [
        name for name in differing_names if not isinstance(first_params.get(name), float)
    ]
    param_names = non_float_names or differing_names

    def format_params(run: Record, max_count: int) -> str:
        return ", ".join(
            f"{name}={_format_param_value(run.params.get(name))}"
            for name in param_names[:max_count]
        )

    suffix_formatters: list[Callable[[Record], str]] = [
        lambda run: run.algorithm,
        lambda run: "tuned" if run.tuning else "not tuned",
        lambda run: format_params(run, _MAX_LABEL_PARAMS),
        lambda run: f"{run.algorithm}, {format_params(run, 1)}",
        lambda run: f"stop_after={run.stop_after}",
        lambda run: f"seed {run.seed}",
        lambda run: run.config,
    ]
    for format_suffix in suffix_formatters:
        suffixes = [format_suffix(run) for run in runs]
        if len(set(suffixes)) == len(runs):
            return [f"{label} ({suffix})" for suffix in suffixes]
    return [f"{label} #{i}" for i in range(1, len(runs) + 1)]


def _format_param_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value).strip('"')


def _make_dataset_labels(records: list[Record]) -> Iterable[NamedGroup]:
    """Append "#1", "#2", ... to a dataset name that has several values of `dataset_key`."""
    for name, dataset_records in group_by(records, lambda record: record.dataset).items():
        groups = group_by(dataset_records, lambda record: record.dataset_key).values()
        for i, group in enumerate(groups, 1):
            yield group, f"{name} #{i}" if len(groups) > 1 else name


def _get_method_group_key(record: Record) -> Hashable:
    return record.method.key if record.method else None


def _get_problem_group_key(record: Record) -> Hashable:
    """Return a key that is equal for the points of one dataset grid."""
    if not (record.problem and record.problem.values):
        return record.dataset_key
    is_planted = record.split["method"] == PLANTED_SPLIT_METHOD
    return record.problem.key, record.seed, "" if is_planted else record.data_digest


def _make_series_labels(
    records: list[Record], field_name: str, get_group_key: Callable[[Record], Hashable]
) -> Iterable[NamedGroup]:
    """Name the plot series of the `GridPoint` field `field_name`, one per group key.

    The newest series retains the original name, which is the one that a study's filters select.
    """

    def get_series_key(record: Record) -> tuple[str, ...]:
        grid_point = getattr(record, field_name)
        return grid_point.name, record.config, *grid_point.values

    grid_records = (record for record in records if getattr(record, field_name))
    for (name, *_), series_records in group_by(grid_records, get_series_key).items():
        groups_newest_first = group_by(reversed(series_records), get_group_key).values()
        for i, group in enumerate(groups_newest_first):
            yield group, f"{name} [earlier run {i}]" if i else name
