"""Reading of archives, and the limits on decompression."""

import gzip
import io
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from mfbench import InputError, load
from mfbench.io import archives


def build_netflix_archives(samples_directory):
    """Return the bytes of training_set.tar, and of the .tar.gz archive that contains it."""
    inner_buffer = io.BytesIO()
    with tarfile.open(fileobj=inner_buffer, mode="w") as archive:
        archive.add(samples_directory / "netflix/training_set", "training_set")
    outer_buffer = io.BytesIO()
    with tarfile.open(fileobj=outer_buffer, mode="w:gz") as archive:
        archive.add(samples_directory / "netflix/probe.txt", "download/probe.txt")
        entry = tarfile.TarInfo("download/training_set.tar")
        entry.size = inner_buffer.tell()
        archive.addfile(entry, io.BytesIO(inner_buffer.getvalue()))
    return inner_buffer.getvalue(), outer_buffer.getvalue()


def test_load_reads_archives_without_extraction(samples_directory, write_file, tmp_path):
    expected = load(samples_directory / "netflix")
    with zipfile.ZipFile("ml.zip", "w") as archive:
        archive.writestr("ml/movies.csv", "movieId,title\n1,A\n")
        archive.writestr("__MACOSX/ml/._ratings.csv", "\0\5")
        archive.write(samples_directory / "ratings.csv", "../ml/ratings.csv")
    tar_path = write_file(build_netflix_archives(samples_directory)[1], "nf.tar.gz")
    gzip_path = write_file(gzip.compress((samples_directory / "u.data").read_bytes()), "u.gz")
    for path in "ml.zip", tar_path, gzip_path:
        assert load(path).ratings.compute_digest() == expected.ratings.compute_digest()
    assert load(tar_path).test_sets["probe"].tolist() == expected.test_sets["probe"].tolist()
    assert {path.name for path in tmp_path.iterdir()} == {"ml.zip", "nf.tar.gz", "u.gz"}


def test_load_rejects_truncated_archive(samples_directory, write_file):
    tar_bytes, gzip_bytes = build_netflix_archives(samples_directory)
    with tarfile.open(fileobj=io.BytesIO(tar_bytes)) as archive:
        member_offset = archive.getmembers()[3].offset
    content_by_filename = {
        "a.tar.gz": gzip_bytes[:-4],
        "b.tar.gz": gzip_bytes[:600],
        "c.tar": tar_bytes[:member_offset],
        "d.zip": b"PK\3\4",
        "e.tar.gz": gzip_bytes[:60],
    }
    for filename, content in content_by_filename.items():
        with pytest.raises(InputError, match="corrupt or truncated"):
            load(write_file(content, filename))


@pytest.mark.parametrize("extension", ["gz", "zip", "tar.gz"])
def test_load_rejects_excessive_compression_ratio_in_bounded_memory(monkeypatch, extension):
    monkeypatch.setattr(archives, "_MIN_BUDGET_BYTES", 1 << 16)
    content = b"1,1,1\n" * 6_000_000
    path = Path(f"ratings.{extension}")
    if extension == "gz":
        path.write_bytes(gzip.compress(content))
    elif extension == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("ratings.csv", content)
    else:
        with tarfile.open(path, "w:gz") as archive:
            entry = tarfile.TarInfo("ratings.csv")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="200 times its own size"):
            load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < (60 if extension == "gz" else 2) << 20


def test_load_rejects_large_gzip_with_default_limits(write_file):
    path = write_file(gzip.compress(b"1,2,3\n" * (1 << 22)) * 400, "r.csv.gz")
    with pytest.raises(InputError, match="200 times its own size"):
        load(path)
