"""Deletion of records, and compaction of the remaining ones into one file per output directory."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mfbench.experiment.records import Record
from mfbench.experiment.store import (
    PACKED_FILE_NAME,
    RecordEntry,
    find_record_files,
    get_storage_key,
    read_record_file,
    select_latest_records,
    select_outdated_records,
)
from mfbench.utils.console import log_info
from mfbench.utils.files import atomic_write

CORRUPT_FILE_NAME = "corrupt-records.txt"

NameMatcher = Callable[[list[Record]], list[bool]]
"""Takes records sorted oldest first, and returns whether each one has the requested names."""


def prune_directory(
    directory: Path, match_names: NameMatcher | None, outdated: bool, dry_run: bool
) -> list[Record]:
    """Delete selected and superseded records under `directory`, and pack the remaining ones.

    Return the selected records, which satisfy each of `match_names` and `outdated` that is given.
    Only a record of the same output directory makes another one outdated. With `dry_run`, change
    no file.
    """
    stores = _read_stores(directory)
    latest_by_store = {store: select_latest_records(store.get_records()) for store in stores}
    matching_record_ids = set()
    if match_names:
        records = [record for latest in latest_by_store.values() for record in latest]
        records.sort(key=lambda record: record.written)
        matches = zip(records, match_names(records), strict=True)
        matching_record_ids = {id(record) for record, is_match in matches if is_match}
    removed_records = []
    for store, latest_records in latest_by_store.items():
        selected_records = select_outdated_records(latest_records) if outdated else []
        if match_names:
            candidates = selected_records if outdated else latest_records
            selected_records = [
                record for record in candidates if id(record) in matching_record_ids
            ]
        selected_keys = set(map(get_storage_key, selected_records))
        live_records = _select_live_records(store.get_records())
        removed_records += [
            record for record in live_records if get_storage_key(record) in selected_keys
        ]
        store.back_up_corrupt_entries(dry_run)
        if not dry_run:
            retained_records = [
                record for record in live_records if get_storage_key(record) not in selected_keys
            ]
            store.retain_records(retained_records)
            _delete_predictions(store.directory, selected_records, retained_records)
    return removed_records


@dataclass(frozen=True, eq=False)
class _RecordStore:
    """The record files that mfbench wrote in one output directory."""

    directory: Path
    entries_by_path: dict[Path, list[RecordEntry]]

    def get_entries(self) -> list[RecordEntry]:
        return [entry for entries in self.entries_by_path.values() for entry in entries]

    def get_records(self) -> list[Record]:
        return [entry.record for entry in self.get_entries() if entry.record]

    def back_up_corrupt_entries(self, dry_run: bool) -> None:
        """Copy the corrupt entries, which `retain_records` drops, to a file for manual repair."""
        backup_path = self.directory / CORRUPT_FILE_NAME
        for entry in self.get_entries():
            if entry.record:
                continue
            if not dry_run:
                with backup_path.open("ab") as file:
                    file.write(entry.json_bytes.rstrip() + b"\n")
            action = "Would move" if dry_run else "Moved"
            log_info(f"{action} the corrupt record in {entry.location} to {backup_path}.")

    def retain_records(self, records: list[Record]) -> None:
        """Delete all entries except `records`, and pack those into one file if possible."""
        packed_path = self.directory / PACKED_FILE_NAME
        json_by_record_id = {id(entry.record): entry.json_bytes for entry in self.get_entries()}
        lines = [b" ".join(json_by_record_id[id(record)].splitlines()) for record in records]
        if packed_path in self.entries_by_path or _is_vacant(packed_path):
            with atomic_write(packed_path) as temporary_path:
                temporary_path.write_bytes(b"".join(line + b"\n" for line in lines))
            retained_paths = {packed_path}
        else:
            log_info(f"Not packing: {packed_path} is a link, or mfbench did not write it.")
            retained_ids = set(map(id, records))
            retained_paths = {
                path
                for path, (entry,) in self.entries_by_path.items()
                if id(entry.record) in retained_ids
            }
        for path in self.entries_by_path.keys() - retained_paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            (self.directory / "records").rmdir()


def _read_stores(directory: Path) -> list[_RecordStore]:
    """Read each output directory under `directory` that has record files of mfbench."""
    paths_by_directory: dict[Path, list[Path]] = {}
    for path in sorted(find_record_files(directory)):
        if path.name == PACKED_FILE_NAME:
            paths_by_directory.setdefault(path.parent, [])
        elif not path.parent.is_symlink():  # those records belong to another output directory
            paths_by_directory.setdefault(path.parent.parent, []).append(path)
    stores = []
    for output_directory, paths in paths_by_directory.items():
        # The packed file is outside `directory` if that is the `records` subdirectory. It is read
        # last, so that it includes any file that a concurrent `prune` has just packed.
        entries_by_path = {
            path: entries
            for path in (*paths, output_directory / PACKED_FILE_NAME)
            if not path.is_symlink() and (entries := read_record_file(path))
        }
        if entries_by_path:
            stores.append(_RecordStore(output_directory, entries_by_path))
    return stores


def _is_vacant(path: Path) -> bool:
    """Return whether `path` is absent or an empty regular file."""
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def _select_live_records(records: list[Record]) -> list[Record]:
    """Return the latest records, and the earlier results that a failure hides but a run reuses."""
    results = select_latest_records(record for record in records if record.status != "failed")
    failures = [record for record in select_latest_records(records) if record.status == "failed"]
    return results + failures


def _delete_predictions(
    output_directory: Path, removed_records: list[Record], retained_records: list[Record]
) -> None:
    """Delete the saved predictions of `removed_records`, unless a retained record shares them."""
    if not removed_records:
        return
    from mfbench.experiment.predictions import get_table_path  # the tasks are slow to import
    from mfbench.tasks.registry import find_task, list_task_names

    retained_keys = {record.key for record in retained_records}
    for record in removed_records:
        if record.key not in retained_keys and record.task in list_task_names():
            for table_name in find_task(record.task).prediction_tables:
                get_table_path(output_directory, table_name, record).unlink(missing_ok=True)
