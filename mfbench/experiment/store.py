"""Reading and writing the records in output directories."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mfbench.experiment.migration import MIGRATED_KEY_PREFIX, migrate_record
from mfbench.experiment.records import RECORD_FORMAT_VERSION, Record
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.files import write_text
from mfbench.utils.hashing import compute_digest

PACKED_FILE_NAME = "records.jsonl"  # one record per line
# Other programs use the same file names. These patterns recognize our files, even if truncated.
_RECORD_CONTENT_PATTERN = re.compile(rb'"dataset_flag"|"split_digest"')
_RECORD_PREFIX = b'{"config":"'
_RECORD_NAME_PATTERN = re.compile(r"[\w.-]+-[0-9a-f]{16}(\.failed)?\.json")


class RecordEntry(NamedTuple):
    """A single-record file, or one line of a packed file."""

    record: Record | None
    """None if the entry is corrupt."""
    json_bytes: bytes
    location: str
    """The path and, in a packed file, the line number."""


def save_record(record: Record, output_directory: Path) -> None:
    """Write `record`. A failure goes to a separate file, so it never overwrites a result."""
    file_name = f"{record.algorithm}-{compute_digest(get_storage_key(record))}.json"
    result_path = output_directory / "records" / file_name
    failure_path = result_path.with_suffix(".failed.json")
    json_text = record.model_dump_json() + "\n"
    if record.status == "failed":
        write_text(failure_path, json_text)
    else:
        write_text(result_path, json_text)
        failure_path.unlink(missing_ok=True)


def read_records(*directories: str | Path) -> list[Record]:
    """Read the records in some directories and their subdirectories.

    Parameters
    ----------
    *directories : str or Path
        Output directories of `run`, or any of their ancestors.

    Returns
    -------
    list of Record
        Sorted oldest first. A corrupt record is reported on standard error and skipped.
    """
    unique_paths = {
        path.resolve(): path
        for directory in directories
        for path in find_record_files(Path(directory))
    }
    paths = sorted(unique_paths.values(), key=str)
    records = []
    for path in paths:
        for entry in read_record_file(path):
            if entry.record:
                records.append(entry.record)
            else:
                log_info(
                    f"Skipping a corrupt record in {entry.location}. "
                    "Run its config again to recompute it, and `mfbench prune` to clear it."
                )
    return _sort_by_write_time(records)


def find_record_files(directory: Path) -> list[Path]:
    """Return the packed and single-record files in or below `directory`."""
    record_directories = list(directory.rglob("records"))
    if directory.name == "records":
        record_directories.insert(0, directory)
    paths = list(directory.rglob(PACKED_FILE_NAME))
    for record_directory in record_directories:
        paths += record_directory.glob("[!.]*.json")
    return paths


def read_record_file(path: Path) -> list[RecordEntry]:
    """Return the entries of `path`, or none if it is missing or mfbench did not write it."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):  # a concurrent command may have removed it
        return []
    has_record_name = _RECORD_NAME_PATTERN.fullmatch(path.name)
    is_truncated = not content.rstrip().endswith((b"}", b"]"))
    if not (_RECORD_CONTENT_PATTERN.search(content) or (has_record_name and is_truncated)):
        return []
    json_by_location = {str(path): content}
    if path.name == PACKED_FILE_NAME:
        json_by_location = {
            f"{path}, line {line_number}": line
            for line_number, line in enumerate(content.split(b"\n"), 1)
            if line.strip()
        }
    entries = [
        RecordEntry(_parse_record(json_bytes, path), json_bytes, location)
        for location, json_bytes in json_by_location.items()
    ]
    if has_record_name or content.startswith(_RECORD_PREFIX):
        return entries
    # A JSON report or a user's export has the field names of a record, but holds no valid one.
    return entries if any(entry.record for entry in entries) else []


def _parse_record(json_bytes: bytes, path: Path) -> Record | None:
    """Return the record in `json_bytes`, or None if it is corrupt."""
    try:
        fields = json.loads(json_bytes)
        if fields["format"] > RECORD_FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer mfbench. Upgrade to read it.")
        return Record.model_validate(migrate_record(fields))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def get_storage_key(record: Record) -> tuple[Any, ...]:
    """Return the key under which a newer record supersedes `record`.

    The key of a study's record includes the config name, so other configs never supersede it.
    """
    return record.key, record.dataset_key, record.study and record.config


def select_latest_records(records: Iterable[Record]) -> list[Record]:
    """Return the newest record of each computation, sorted oldest first."""
    latest_by_key = {get_storage_key(record): record for record in _sort_by_write_time(records)}
    latest_records = _sort_by_write_time(latest_by_key.values())
    if not any(map(_is_migrated, latest_records)):
        return latest_records
    # The key of a migrated record cannot be recomputed, so compare it by content instead.
    latest_by_content = {_compute_content_digest(record): record for record in latest_records}
    return [
        record
        for record in latest_records
        if not _is_migrated(record) or latest_by_content[_compute_content_digest(record)] is record
    ]


def select_outdated_records(records: list[Record]) -> list[Record]:
    """Return the records whose config later used other settings, code or data for the same names.

    `records` must be sorted oldest first.
    """
    names = [(record.config, record.dataset, record.label) for record in records]
    versions = [(record.variant, record.dataset_key) for record in records]
    latest_versions = dict(zip(names, versions, strict=True))
    return [
        record
        for record, name, version in zip(records, names, versions, strict=True)
        if version != latest_versions[name]
    ]


def _sort_by_write_time(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record.written)


def _is_migrated(record: Record) -> bool:
    return record.key.startswith(MIGRATED_KEY_PREFIX)


def _compute_content_digest(record: Record) -> str:
    """Identify the computation of `record` without using its key."""
    # Ignore disabled parameters, which may not have existed when an older record was written.
    enabled_params = {name: value for name, value in record.params.items() if value}
    revision = record.revisions[record.algorithm]
    fit_key = record.algorithm, revision, enabled_params, record.stop_after
    data_key = (
        record.dataset,
        record.label,
        record.data_digest,
        record.split_digest,
        record.protocol,
    )
    return compute_digest(fit_key, data_key, record.seed, record.seed_index, record.split_index)
