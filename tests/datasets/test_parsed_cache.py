"""Which datasets the parsed cache stores, and when it rebuilds or evicts them."""

import os
import time

import numpy as np
import pytest
from helpers import to_triples

from mfbench import InputError, load
from mfbench.datasets import cache
from mfbench.io.tables import reader

RATINGS_TEXT = "1,7,4\n2,7,3"
EXPECTED_TRIPLES = [("1", "7", 4), ("2", "7", 3)]


@pytest.fixture
def _cache_all_files(monkeypatch):
    monkeypatch.setattr(cache, "_MIN_FILE_BYTES", 0)
    monkeypatch.setattr(cache, "_MIN_PARSE_CPU_SECONDS", 0)


def list_entries():
    return sorted((cache.get_data_directory() / "parsed").glob("*"))


def add_entry(path, idle_days):
    """Load `path`, and return its new cache file with the last use set to `idle_days` ago."""
    previous_entries = set(list_entries())
    load(path)
    (entry,) = set(list_entries()) - previous_entries
    os.utime(entry, (0, time.time() - idle_days * 86_400))
    return entry


@pytest.mark.parametrize(("min_bytes", "min_seconds"), [(1 << 20, 0), (0, 1000)])
def test_small_or_fast_file_is_not_cached(write_file, run_cli, monkeypatch, min_bytes, min_seconds):
    monkeypatch.setattr(cache, "_MIN_FILE_BYTES", min_bytes)
    monkeypatch.setattr(cache, "_MIN_PARSE_CPU_SECONDS", min_seconds)
    assert run_cli("inspect", write_file(RATINGS_TEXT)).exit_code == 0
    assert not list_entries()


@pytest.mark.usefixtures("_cache_all_files")
class TestCachedFile:
    def test_is_reused_until_source_changes(self, write_file, monkeypatch):
        path = write_file("1,7,4,10\n2,7,3,20")
        parsed_dataset = load(path)
        with monkeypatch.context() as patch:
            patch.delattr(reader, "read_dataset")
            cached_dataset = load(path)
        assert cached_dataset.summary() == parsed_dataset.summary()
        assert cached_dataset.compute_digest() == parsed_dataset.ratings.compute_digest()
        assert to_triples(load(write_file("1,7,1,10\n2,7,3,20")))[0] == ("1", "7", 1)

    def test_corruption_affects_neither_loaded_nor_later_datasets(self, write_file):
        path = write_file(RATINGS_TEXT)
        entry = add_entry(path, idle_days=0)
        cached_dataset = load(path)
        rating_bytes = np.float32([4, 3]).tobytes()
        assert rating_bytes in entry.read_bytes()
        entry.write_bytes(entry.read_bytes().replace(rating_bytes, bytes(8)))
        assert to_triples(cached_dataset) == EXPECTED_TRIPLES
        assert to_triples(load(path)) == EXPECTED_TRIPLES

    def test_load_succeeds_if_cache_is_not_writable(self, write_file):
        write_file("a file at the path of the data directory", "data")
        assert to_triples(load(write_file(RATINGS_TEXT))) == EXPECTED_TRIPLES

    def test_least_recently_used_entry_is_evicted(self, write_file, monkeypatch):
        reused_path = write_file(RATINGS_TEXT, "reused.txt")
        reused_entry = add_entry(reused_path, idle_days=2)
        idle_entry = add_entry(write_file(RATINGS_TEXT, "idle.txt"), idle_days=1)
        monkeypatch.setenv("MFBENCH_CACHE_GIB", str(2.5 * idle_entry.stat().st_size / 2**30))
        load(reused_path)
        new_entry = add_entry(write_file(RATINGS_TEXT, "new.txt"), idle_days=0)
        assert set(list_entries()) == {reused_entry, new_entry}

    def test_expired_entry_is_evicted_but_other_files_are_not(self, write_file, monkeypatch):
        add_entry(write_file(RATINGS_TEXT, "expired.txt"), idle_days=31)
        other_path = write_file("notes", "data/parsed/mine.npz")
        new_entry = add_entry(write_file(RATINGS_TEXT), idle_days=0)
        assert set(list_entries()) == {other_path, new_entry}
        monkeypatch.setenv("MFBENCH_CACHE_GIB", "0")
        load(write_file(RATINGS_TEXT))
        assert list_entries() == [other_path]


def test_invalid_cache_limit_is_input_error(write_file, monkeypatch):
    monkeypatch.setenv("MFBENCH_CACHE_GIB", "5GB")
    with pytest.raises(InputError, match="MFBENCH_CACHE_GIB must be a non-negative number"):
        load(write_file(RATINGS_TEXT))
