"""The data directory, and the cache of parsed datasets in it."""

import hashlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_data_path

from mfbench.data.ratings import SECONDS_PER_DAY, Dataset
from mfbench.io.archives import list_files_recursively
from mfbench.serialization.archive import CorruptFileError, open_archive, save_archive
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

_MIN_FILE_BYTES = 4 << 20
_MIN_PARSE_CPU_SECONDS = 0.25
_DEFAULT_CACHE_GIB = 5  # two datasets of the size of Netflix
_MAX_IDLE_SECONDS = 30 * SECONDS_PER_DAY
_DIGEST_LENGTH = 24
_ENTRY_PATTERN = "[0-9a-f]" * _DIGEST_LENGTH + ".npz"


def get_data_directory() -> Path:
    return Path(os.environ.get("MFBENCH_DATA") or user_data_path("mfbench")).expanduser()


def count_file_bytes(path: Path) -> int:
    """Return the total size of the files at or under `path`."""
    return sum(size for _, size, *_ in get_file_fingerprint(path))


def get_file_fingerprint(path: Path) -> list[tuple[str, int, int, int, int]]:
    """Return metadata that changes whenever a file at or under `path` changes.

    It includes the ctime, because an edit can preserve the size and the mtime but not the ctime.
    """
    files = list_files_recursively(path).values() if path.is_dir() else [path]
    named_stats = [(file.name, file.stat()) for file in files]
    return [
        (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        for name, stat in named_stats
    ]


def load_or_build_dataset(
    cache_key: object,
    version: object,
    build_dataset: Callable[[], Dataset],
    user_file_bytes: int | None = None,
) -> Dataset:
    """Return the cached dataset, calling `build_dataset` on a cache miss.

    There is one file per `cache_key`. It is rebuilt if it is corrupt or was written for another
    `version`. Both values are compared by their `repr`. `user_file_bytes` is the size of a user's
    own files. They may be private, so they are cached only if they are large and slow to parse.
    """
    path = get_data_directory() / "parsed" / f"{_compute_repr_digest(cache_key)}.npz"
    version_stamp = _compute_repr_digest(version)
    max_cache_bytes = _get_max_cache_bytes()
    try:
        with suppress(OSError, CorruptFileError):
            return _load_entry(path, version_stamp)
        with suppress(OSError):
            path.unlink()
        start_seconds = time.process_time()
        dataset = build_dataset()
        is_slow = time.process_time() - start_seconds >= _MIN_PARSE_CPU_SECONDS
        if user_file_bytes is not None and not (is_slow and user_file_bytes >= _MIN_FILE_BYTES):
            return dataset
        if _count_column_bytes(dataset) > max_cache_bytes:
            return dataset
        return _save_entry(path, version_stamp, dataset)
    finally:
        _evict_entries(path.parent, max_cache_bytes)


def _get_max_cache_bytes() -> float:
    value = os.environ.get("MFBENCH_CACHE_GIB") or _DEFAULT_CACHE_GIB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 2**30
    raise InputError(f"MFBENCH_CACHE_GIB must be a non-negative number; got '{value}'.")


def _count_column_bytes(dataset: Dataset) -> int:
    ratings = dataset.ratings
    columns = ratings.users, ratings.items, ratings.values, ratings.times
    return sum(column.nbytes for column in columns if column is not None)


def _load_entry(path: Path, version_stamp: str) -> Dataset:
    with open_archive(path) as archive:
        if archive.header["stamp"] != version_stamp:
            raise CorruptFileError
        dataset: Dataset = archive.load_value()
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)  # the modification time is the time of the last use
        return replace(dataset, cached_digest=archive.header["digest"])


def _save_entry(path: Path, version_stamp: str, dataset: Dataset) -> Dataset:
    """Cache `dataset`, and return it with the digest that was computed during the write."""
    with ThreadPoolExecutor(1) as executor:
        digest_future = executor.submit(dataset.compute_digest)
        header = {"stamp": version_stamp, "digest": digest_future}
        try:
            save_archive(path, header, dataset, durable=False)
        except OSError as error:
            log_info(f"Parsed data is not cached in {path.parent}: {error.strerror}.")
    return replace(dataset, cached_digest=digest_future.result())


def _evict_entries(directory: Path, max_cache_bytes: float) -> None:
    """Delete the expired entries, and the least recently used ones beyond `max_cache_bytes`."""
    stats_by_path = {}
    for path in directory.glob(_ENTRY_PATTERN):
        with suppress(OSError):  # another process may evict it first
            stats_by_path[path] = path.stat()
    retained_bytes = 0
    for path, stat in sorted(stats_by_path.items(), key=lambda entry: -entry[1].st_mtime):
        is_expired = time.time() - stat.st_mtime > _MAX_IDLE_SECONDS
        if is_expired or retained_bytes + stat.st_size > max_cache_bytes:
            with suppress(OSError):
                path.unlink()
        else:
            retained_bytes += stat.st_size


def _compute_repr_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[
        :_DIGEST_LENGTH
    ]
