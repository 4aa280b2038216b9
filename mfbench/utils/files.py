"""Atomic writes of files and directories, and checks of output paths."""

import os
import platform
import secrets
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from mfbench.utils.errors import InputError

_TEMPORARY_SUFFIX = ".part"
_RESUMABLE_SUFFIX = ".unfinished"
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the `with` block succeeds.

    A replaced file keeps its permissions. `durable=False` skips fsync. A power failure can then
    corrupt the file, so readers must verify it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(_make_temporary_name())
    try:
        if path.is_file():  # it may be private, so the new content is private until the rename
            temporary_path.touch(0o600)
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_file():
            _copy_permissions(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        # Report the path that the user specified, not the temporary one.
        failed_path = str(error.filename2 or error.filename or temporary_path)
        if error.errno and failed_path in (str(temporary_path), str(path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and the group. If the group cannot be set, its permissions are dropped."""
    source_stat = source.stat()
    mode = source_stat.st_mode & 0o777
    if source_stat.st_gid != destination.stat().st_gid:
        try:
            os.chown(destination, -1, source_stat.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # some file systems have no modes
        destination.chmod(mode)


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8, atomically unless `path` is a symbolic link or a special file."""
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_text(text, "utf-8")
        return
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def remove_stale_temporaries(directory: Path) -> None:
    """Remove the temporary files and directories of this host's terminated processes."""
    for orphaned_path in _iter_orphaned_paths(directory, _TEMPORARY_SUFFIX):
        with suppress(OSError):
            if orphaned_path.is_dir():
                shutil.rmtree(orphaned_path)
            else:
                orphaned_path.unlink()


def acquire_resumable_path(directory: Path, name: str) -> Path:
    """Return a temporary path for `name` that is private to this process.

    If a terminated process left a partial file for `name`, it is renamed to that path.
    """
    resumable_path = directory / f".{name}.{_HOST_ID}.{os.getpid()}{_RESUMABLE_SUFFIX}"
    for orphaned_path in _iter_orphaned_paths(directory, _RESUMABLE_SUFFIX, name):
        with suppress(FileNotFoundError):  # another process acquired it first
            orphaned_path.replace(resumable_path)
    return resumable_path


def _iter_orphaned_paths(directory: Path, suffix: str, name: str = "*") -> Iterator[Path]:
    for path in list(directory.glob(f".{name}.{_HOST_ID}.*{suffix}")):
        from psutil import pid_exists

        pid = path.name.split(".")[-2]
        if pid.isdecimal() and not pid_exists(int(pid)):
            yield path


def check_replaceable(path: Path, description: str, is_expected_format: Callable[[], bool]) -> None:
    """Raise InputError if `path` is a non-empty file for which `is_expected_format()` is false.

    This prevents a mistyped output path from overwriting ratings, a config or another user file.
    """
    if path.is_file() and path.stat().st_size and not is_expected_format():
        raise InputError(
            f"{path} exists, and is not {description} from mfbench. "
            "Choose another name, or give --force to replace it."
        )


def check_empty_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is absent or contains only temporary files."""
    if not directory.exists():
        return
    if directory.is_dir() and all(path.suffix == _TEMPORARY_SUFFIX for path in directory.iterdir()):
        return
    raise InputError(f"{directory} is not an empty directory. Choose a new one for the output.")


@contextmanager
def atomic_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and move its files to `directory` if the block succeeds.

    Raise InputError if `directory` has any other entry, such as a concurrent writer's directory.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with open_temporary_directory(directory) as temporary_directory:
        # Each writer creates its directory before it lists the others, so at most one proceeds.
        if other_paths := set(directory.iterdir()) - {temporary_directory}:
            raise InputError(
                f"{directory} is in use by another command, or is not empty: it contains "
                f"{min(other_paths).name}. Choose a new directory for the output."
            )
        yield temporary_directory
        for path in list(temporary_directory.iterdir()):
            path.rename(directory / path.name)


@contextmanager
def open_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`. If this process is killed, a later call removes it."""
    remove_stale_temporaries(parent)
    temporary_directory = parent / _make_temporary_name()
    temporary_directory.mkdir(0o700)
    try:
        yield temporary_directory
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _make_temporary_name() -> str:
    return f".{secrets.token_hex(4)}.{_HOST_ID}.{os.getpid()}{_TEMPORARY_SUFFIX}"


def check_writable(directory: Path, hint: str) -> None:
    """Create `directory`, and raise InputError if it is not writable. Call before a long job."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}. {hint}") from None
