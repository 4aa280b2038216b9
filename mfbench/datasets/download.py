"""Download or copy a catalogue archive, verify it, and store it atomically."""

import hashlib
import shutil
import zipfile
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from mfbench.data.ratings import Dataset
from mfbench.datasets.cache import get_data_directory
from mfbench.datasets.catalogue import CATALOGUE, DatasetInfo, identify_edition
from mfbench.io.archives import iter_members, list_files_recursively, translate_archive_errors
from mfbench.io.tables.options import ReadOptions
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.files import (
    acquire_resumable_path,
    atomic_write,
    check_writable,
    remove_stale_temporaries,
)
from mfbench.utils.hashing import compute_digest


def get_archive_path(name: str) -> Path:
    """Return the path of a catalogue dataset's archive in the data directory."""
    info = CATALOGUE[name]
    filename = f"{name}.zip" if info.split_files else info.url.rpartition("/")[2]
    return get_data_directory() / filename


def download(name: str, source: str | Path | None = None) -> Path:
    """Store a dataset's archive in the data directory, after verifying its digests.

    Parameters
    ----------
    name : str
        One of `names("datasets")`.
    source : str or Path, optional
        A URL, a local archive or a directory to use instead of the official URL.

    Returns
    -------
    Path
        The archive in the data directory.
    """
    if name not in CATALOGUE:
        raise InputError(
            f"There is no dataset '{name}' to download. {format_suggestion(name, CATALOGUE)}"
        )
    info = CATALOGUE[name]
    archive_path = get_archive_path(name)
    log_info(info.license_terms)
    if source is None and _is_valid_archive(name, archive_path):
        return archive_path
    location = str(source or info.url)
    is_local = not location.lower().startswith(("http://", "https://"))
    if is_local and not Path(location).exists():
        raise InputError(f"{location} does not exist. Specify a URL, an archive or a directory.")
    remove_stale_temporaries(archive_path.parent)
    check_writable(archive_path.parent, "Set MFBENCH_DATA to a writable directory.")
    with atomic_write(archive_path) as temporary_path:
        if not is_local:
            _fetch_and_verify(name, location, temporary_path)
        elif Path(location).is_dir():
            # Verify first, so that an unrelated directory is never copied.
            _verify_archive(name, Path(location), location)
            _zip_directory(Path(location), temporary_path)
        else:
            shutil.copyfile(location, temporary_path)
            _verify_archive(name, temporary_path, location)
    return archive_path


def _zip_directory(directory: Path, destination: Path) -> None:
    """Write the directory's files to a zip archive, uncompressed so that it parses quickly."""
    files = list_files_recursively(directory)
    with zipfile.ZipFile(destination, "w", strict_timestamps=False) as archive:
        for relative_path, file in files.items():
            archive.write(file.path, relative_path)


def read_catalogue_dataset(
    name: str, archive_path: Path, location: str, threads: int | None = None
) -> Dataset:
    """Parse an archive whose files, or else whose parsed content, match the pinned digests.

    `location` is the URL or path that error messages show.
    """
    info = CATALOGUE[name]
    if _matches_file_digests(info, archive_path, location):
        return replace(_parse_archive(name, archive_path, threads), edition=name)
    if info.content_digests:
        with suppress(InputError):
            dataset = identify_edition(_parse_archive(name, archive_path, threads))
            if dataset.edition == name:
                return dataset
    raise InputError(
        f"{location} does not match the digests of {name}: it is another version, or was modified. "
        f"Download the archive from {info.url}, or use this one under `path:` in a config."
    )


def _verify_archive(name: str, archive_path: Path, location: str) -> None:
    """Raise `InputError` for a wrong archive. Parse it only if the file digests do not match."""
    if not _matches_file_digests(CATALOGUE[name], archive_path, location):
        read_catalogue_dataset(name, archive_path, location)


def _parse_archive(name: str, archive_path: Path, threads: int | None) -> Dataset:
    # The readers are imported lazily, because downloading the official archive needs none of them.
    info = CATALOGUE[name]
    if info.is_matlab:
        from mfbench.io.tables.monti import read_monti_dataset

        return read_monti_dataset(archive_path, name)
    if info.split_files:
        from mfbench.io.tables.published_splits import read_published_split

        return read_published_split(archive_path, info.split_files, threads)
    from mfbench.io.tables.reader import read_dataset

    return read_dataset(archive_path, ReadOptions(), None, threads)


def _matches_file_digests(info: DatasetInfo, archive_path: Path, location: str) -> bool:
    """Return whether the archive itself, or else its rating files, have the pinned digests."""
    if not info.archive_digest:
        return False
    algorithm, _, expected_digest = info.archive_digest.partition(":")
    if archive_path.is_file():
        with archive_path.open("rb") as stream:
            if _compute_stream_digest(stream, algorithm) == expected_digest:
                return True
    with translate_archive_errors(location):
        actual_digests = {
            (member.name, _compute_stream_digest(member.stream, "md5"))
            for member in iter_members(archive_path)
            if member.name in info.member_digests
        }
    required_digest = next(iter(info.member_digests.items()), None)
    return required_digest in actual_digests and actual_digests <= info.member_digests.items()


def _compute_stream_digest(stream: IO[bytes], algorithm: str) -> str:
    return hashlib.file_digest(cast(BufferedIOBase, stream), algorithm).hexdigest()


def _is_valid_archive(name: str, archive_path: Path) -> bool:
    try:
        _verify_archive(name, archive_path, str(archive_path))
    except (OSError, InputError):
        return False
    return True


def _fetch_and_verify(name: str, url: str, destination: Path) -> None:
    """Download `url` to `destination`, resuming any partial download, and verify the result."""
    # Imported lazily, because `requests` is too slow to import for runs that download nothing.
    from mfbench.datasets.http_client import fetch_url

    partial_path = acquire_resumable_path(destination.parent, compute_digest(url))
    is_resumed = partial_path.exists() and partial_path.stat().st_size > 0
    hint = f"obtain the archive manually, and run `mfbench download {name} --from ARCHIVE`."
    try:
        fetch_url(url, partial_path, lambda: _is_valid_archive(name, partial_path), hint)
        partial_path.replace(destination)
    finally:
        if partial_path.exists() and not partial_path.stat().st_size:
            partial_path.unlink()
    if not is_resumed:
        _verify_archive(name, destination, url)
    elif not _is_valid_archive(name, destination):
        # The remote file may have changed between the attempts, so restart from byte 0.
        _fetch_and_verify(name, url, destination)
