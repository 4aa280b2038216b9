"""Streaming access to the files of a directory or an archive, without extraction to disk."""

import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename
from typing import IO, Any, cast

from mfbench.utils.errors import InputError

MAX_UNCOMPRESSED_BYTES = 1 << 34  # eight times the size of the Netflix Prize data
MAX_COMPRESSION_RATIO = 200  # rating files have a ratio of about 5
ZIP_BASED_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".ods", ".npz")

_MIN_BUDGET_BYTES = 1 << 26
_BUFFER_SIZE = 1 << 18
_DOCUMENTATION_PREFIXES = ("readme", "licen", "copying", "citation")
_HIDDEN_FILE_PREFIXES = (".", "_SUCCESS", "_metadata", "_common_", "_committed", "_started")


@dataclass
class DecompressionBudget:
    """Limit on the uncompressed size of an archive, which guards against decompression bombs."""

    path: Path | str
    remaining_bytes: int

    @staticmethod
    def from_compressed_size(path: Path | str, compressed_size: int) -> "DecompressionBudget":
        max_bytes = max(MAX_COMPRESSION_RATIO * compressed_size, _MIN_BUDGET_BYTES)
        return DecompressionBudget(path, min(max_bytes, MAX_UNCOMPRESSED_BYTES))

    def consume_bytes(self, byte_count: int) -> None:
        """Subtract `byte_count` from the budget, and raise `InputError` if it is exceeded."""
        self.remaining_bytes -= byte_count
        if self.remaining_bytes < 0:
            raise InputError(
                f"{self.path} decompresses to over {MAX_UNCOMPRESSED_BYTES >> 30} GiB, or "
                f"{MAX_COMPRESSION_RATIO} times its own size. If you trust it, extract it first."
            )


class _BoundedGzipReader(io.RawIOBase):
    """Gzip reader that charges its output to a budget, because gzip declares no size up front."""

    def __init__(self, stream: IO[bytes], budget: DecompressionBudget) -> None:
        self._compressed_stream = stream
        self._gzip_file = gzip.GzipFile(fileobj=stream)
        self._budget = budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._gzip_file.readinto(buffer)
        self._budget.consume_bytes(byte_count)
        max_bytes = max(MAX_COMPRESSION_RATIO * self._compressed_stream.tell(), _MIN_BUDGET_BYTES)
        if self._gzip_file.tell() > max_bytes:
            # The prefix read so far already exceeds the ratio, so fail early.
            self._budget.consume_bytes(MAX_UNCOMPRESSED_BYTES)
        return byte_count


@dataclass(frozen=True)
class ArchiveMember:
    """An open file of a directory or archive, or a standalone file."""

    location: str
    """The path of the file, formatted for error messages."""
    stream: IO[bytes]
    is_only_data_file: bool
    """Whether it is the only data file, in which case it is read regardless of its name."""
    budget: DecompressionBudget
    partition_values: dict[str, str] = field(default_factory=dict)
    """Hive partition values, from the `column=value` directories below the requested path."""

    @cached_property
    def name(self) -> str:
        """The lowercase base name, without a .gz extension."""
        return basename(self.location.replace("\\", "/")).lower().removesuffix(".gz")


def iter_members(path: Path) -> Iterator[ArchiveMember]:
    """Yield the files at `path`. Each stream stays open until the next member is requested."""
    budget = DecompressionBudget.from_compressed_size(path, path.stat().st_size)
    if path.is_dir():
        yield from _iter_directory_members(path)
    elif _is_zip(path):
        yield from _iter_zip_members(path, budget)
    else:
        with path.open("rb") as stream:
            if tarfile.is_tarfile(path):
                yield from iter_tar_members(ArchiveMember(str(path), stream, True, budget))
            else:
                yield _create_member(str(path), stream, True, budget)


def _iter_directory_members(directory: Path) -> Iterator[ArchiveMember]:
    entries = list_files_recursively(directory)
    only_data_file = _find_only_data_file(list(entries))
    for relative_path, entry in entries.items():
        with open(entry, "rb") as stream:  # noqa: PTH123
            budget = DecompressionBudget.from_compressed_size(entry.path, entry.stat().st_size)
            is_only_data_file = relative_path == only_data_file
            yield _create_member(entry.path, stream, is_only_data_file, budget, relative_path)


def _iter_zip_members(path: Path, budget: DecompressionBudget) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(path) as archive:
        entries = [
            entry
            for entry in archive.infolist()
            if not entry.is_dir() and _is_visible_file(entry.filename)
        ]
        # zipfile never reads beyond an entry's declared size.
        budget.consume_bytes(sum(entry.file_size for entry in entries))
        if path.suffix.lower() in ZIP_BASED_EXTENSIONS:
            with path.open("rb") as stream:
                yield ArchiveMember(str(path), stream, True, budget)
            return
        only_data_file = _find_only_data_file([entry.filename for entry in entries])
        for entry in entries:
            if entry.flag_bits & 1:
                raise InputError(f"{path} needs a password. Extract it first.")
            with archive.open(entry) as stream:
                location = f"{path}/{entry.filename}"
                is_only_data_file = entry.filename == only_data_file
                yield _create_member(location, stream, is_only_data_file, budget, entry.filename)


def iter_tar_members(tar_member: ArchiveMember) -> Iterator[ArchiveMember]:
    """Yield the files of a tar archive, and then verify that it is not truncated."""
    budget = tar_member.budget
    with tarfile.open(fileobj=tar_member.stream, mode="r:*") as archive:
        for entry in archive:
            budget.consume_bytes(entry.size + tarfile.BLOCKSIZE)
            if entry.isfile() and _is_visible_file(entry.name):
                stream = cast(IO[bytes], archive.extractfile(entry))
                yield _create_member(f"{tar_member.location}/{entry.name}", stream, False, budget)
        # A truncated tar file reads like a shorter one, except for the end-of-archive zero block.
        tar_stream = cast(IO[bytes], archive.fileobj)
        if tar_stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("unexpected end of data")
        while tar_stream.read(_BUFFER_SIZE):  # gzip verifies its checksum only at end of file
            budget.consume_bytes(_BUFFER_SIZE)


def list_files_recursively(directory: Path | str, prefix: str = "") -> dict[str, os.DirEntry[str]]:
    """Return the visible files below `directory`, sorted and keyed by `prefix` + relative path.

    It uses `os.scandir` because pathlib is too slow for the 17,770 Netflix files.
    """
    entry_by_path: dict[str, os.DirEntry[str]] = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                entry_by_path |= list_files_recursively(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file() and _is_visible_file(prefix + entry.name):
                entry_by_path[prefix + entry.name] = entry
    return dict(sorted(entry_by_path.items()))


@contextmanager
def translate_archive_errors(path: Path | str) -> Iterator[None]:
    """Convert the errors of a corrupt or unsupported archive to `InputError`."""
    try:
        yield
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
    ) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{path} is corrupt or truncated ({reason}). Download or copy it again."
        ) from error
    except NotImplementedError as error:
        raise InputError(f"{path} cannot be opened ({error}). Extract it first.") from error


def _create_member(
    location: str,
    stream: IO[bytes],
    is_only_data_file: bool,
    budget: DecompressionBudget,
    relative_path: str = "",
) -> ArchiveMember:
    """Create a member, decompressing `stream` if it has the gzip signature."""
    if cast(io.BufferedReader, stream).peek(2).startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(_BoundedGzipReader(stream, budget), _BUFFER_SIZE)
    partition_values = dict(re.findall(r"([^/=]+)=([^/]*)/", relative_path))
    return ArchiveMember(location, stream, is_only_data_file, budget, partition_values)


def _is_zip(path: Path) -> bool:
    """Check the leading signature too, so that a truncated ZIP file is reported as truncated."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" or zipfile.is_zipfile(file)


def _find_only_data_file(paths: list[str]) -> str | None:
    data_paths = [
        path for path in paths if not basename(path).lower().startswith(_DOCUMENTATION_PREFIXES)
    ]
    return data_paths[0] if len(data_paths) == 1 else None


def _is_visible_file(relative_path: str) -> bool:
    """Return False for dotfiles, and for Spark's marker files and temporary files."""
    *directories, filename = relative_path.split("/")
    return not filename.startswith(_HIDDEN_FILE_PREFIXES) and "_temporary" not in directories
