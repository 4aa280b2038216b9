"""Permissions of replaced files, and the lifetime of temporary directories."""

import os

import pytest

from mfbench.serialization.archive import save_archive
from mfbench.utils.files import atomic_write, open_temporary_directory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX file modes")


def get_mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o444])
def test_replaced_file_keeps_its_mode_and_is_private_until_complete(write_file, mode):
    path = write_file("old")
    path.chmod(mode)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        assert get_mode(temporary_path) == 0o600
    assert (path.read_text(), get_mode(path)) == ("new", mode)


def test_new_archive_is_private_and_replaced_archive_keeps_its_mode(tmp_path):
    path = tmp_path / "model.npz"
    save_archive(path, {}, [1])
    assert get_mode(path) == 0o600
    path.chmod(0o640)
    save_archive(path, {}, [2])
    assert get_mode(path) == 0o640


def test_temporary_directory_is_private_and_removed(tmp_path):
    with open_temporary_directory(tmp_path) as directory:
        assert get_mode(directory) == 0o700
    assert not directory.exists()
