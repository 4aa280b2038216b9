"""Downloads of catalogue datasets from a local test server, and their digest verification."""

import gzip
import hashlib
import io
import shutil
import ssl
import subprocess
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import to_triples

from mfbench import InputError, download, load
from mfbench.datasets import http_client
from mfbench.datasets.catalogue import CATALOGUE, DatasetInfo


def make_zip(content_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in content_by_name.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


RATINGS_FILE = b"1::7::4::10\n1::8::2::20\n2::7::3::30\n"
OFFICIAL_ARCHIVE = make_zip({"ml/ratings.dat": RATINGS_FILE, "ml/README": b"x" * 300})
LARGE_ARCHIVE = make_zip(
    {"ratings.dat": RATINGS_FILE, "noise": np.random.default_rng(0).bytes(300_000)}
)


class ArchiveRequestHandler(BaseHTTPRequestHandler):
    """Serve `server.body`, with the faults that the server's attributes configure."""

    def do_GET(self):
        server = self.server
        server.request_count += 1
        offset = 0
        if server.supports_ranges:
            offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.range_offsets.append(offset)
        if server.scripted_responses:
            status, headers, body = server.scripted_responses.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            return
        status = server.transient_statuses.pop() if server.transient_statuses else server.status
        if offset:
            status = 206 if offset < len(server.body) else 416
        self.send_response(status)
        self.send_header("Content-Length", str(len(server.body[offset:])))
        self.end_headers()
        self.wfile.write(server.body[offset:][: server.max_response_bytes])

    def log_message(self, *_):
        pass


@contextmanager
def run_server(tls_context=None):
    with HTTPServer(("127.0.0.1", 0), ArchiveRequestHandler) as server:
        server.body = OFFICIAL_ARCHIVE
        server.max_response_bytes = None
        server.status = 200
        server.transient_statuses = []
        server.scripted_responses = []
        server.supports_ranges = True
        server.request_count = 0
        server.range_offsets = []
        scheme = "https" if tls_context else "http"
        server.url = f"{scheme}://127.0.0.1:{server.server_port}/ml.zip"
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _disable_retry_delays(monkeypatch):
    monkeypatch.setattr(http_client, "_RETRY_DELAYS_SECONDS", (0, 0, 0))


@pytest.fixture
def server(monkeypatch):
    """A local server, which the catalogue's `movielens-1m` entry points to."""
    with run_server() as server:
        archive_digest = f"sha256:{hashlib.sha256(OFFICIAL_ARCHIVE).hexdigest()}"
        member_digests = {"ratings.dat": hashlib.md5(RATINGS_FILE).hexdigest()}
        info = DatasetInfo(server.url, 3, archive_digest, member_digests)
        monkeypatch.setitem(CATALOGUE, "movielens-1m", info)
        yield server


@pytest.fixture
def _pin_content_digests(server, write_file, monkeypatch):
    digests = load(write_file(RATINGS_FILE, "original.dat")).compute_content_digests()
    patch_catalogue(monkeypatch, "movielens-1m", content_digests=digests)


def patch_catalogue(monkeypatch, name, **changes):
    monkeypatch.setitem(CATALOGUE, name, replace(CATALOGUE[name], **changes))


def list_data_directory(tmp_path):
    return [path.name for path in (tmp_path / "data").glob("*")]


def get_split_results(records):
    return [(record.split_digest, record.rmse) for record in records]


def test_download_logs_licence_and_requests_once(server, run_cli, tmp_path):
    for _ in range(2):
        result = run_cli("download", "movielens-1m")
        assert "research use" in result.stderr
        assert result.stdout == f"{tmp_path / 'data/ml.zip'}\n"
    assert server.request_count == 1
    assert (tmp_path / "data/ml.zip").read_bytes() == OFFICIAL_ARCHIVE


def test_load_downloads_on_first_use(server):
    dataset = load("movielens-1m")
    assert (len(dataset.ratings), dataset.edition, dataset.flag) == (3, "movielens-1m", "")


def test_download_accepts_archive_digest_without_member_digests(server, monkeypatch):
    patch_catalogue(monkeypatch, "movielens-1m", member_digests={})
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE


@pytest.mark.parametrize(
    ("attribute", "faulty_value"),
    [("max_response_bytes", 90), ("status", 404), ("body", b"<html>Sign in")],
)
def test_download_failure_leaves_no_files_and_next_attempt_succeeds(
    server, run_cli, tmp_path, attribute, faulty_value
):
    original_value = getattr(server, attribute)
    setattr(server, attribute, faulty_value)
    assert run_cli("download", "movielens-1m").exit_code == 2
    assert list_data_directory(tmp_path) == []
    setattr(server, attribute, original_value)
    assert run_cli("download", "movielens-1m").exit_code == 0


def test_download_retries_transient_statuses_but_not_404(server, run_cli):
    server.status = 404
    assert run_cli("download", "movielens-1m").exit_code == 2
    assert server.request_count == 1
    server.status = 200
    server.transient_statuses = [503, 429, 502]
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE


def test_download_resumes_after_repeated_truncation(server):
    server.body = LARGE_ARCHIVE
    server.max_response_bytes = 70_000
    assert download("movielens-1m").read_bytes() == LARGE_ARCHIVE
    assert server.range_offsets == [i << 16 for i in range(5)]


@pytest.mark.parametrize(
    ("second_body", "supports_ranges", "expected_offsets"),
    [
        (LARGE_ARCHIVE, True, [1 << 17]),
        (LARGE_ARCHIVE, False, [0]),
        (OFFICIAL_ARCHIVE, True, [1 << 17, 0]),
    ],
    ids=["resumed", "ranges unsupported", "file changed"],
)
def test_download_reuses_partial_file_of_failed_attempt(
    server, tmp_path, second_body, supports_ranges, expected_offsets
):
    server.body = LARGE_ARCHIVE
    server.max_response_bytes = 140_000
    server.supports_ranges = False
    with pytest.raises(InputError, match="resume after 131,072 bytes"):
        download("movielens-1m")
    server.body = second_body
    server.max_response_bytes = None
    server.supports_ranges = supports_ranges
    server.range_offsets = []
    assert download("movielens-1m").read_bytes() == second_body
    assert server.range_offsets == expected_offsets
    assert list_data_directory(tmp_path) == ["ml.zip"]


def test_download_accepts_repacked_archive(server, write_file):
    download("movielens-1m", write_file(make_zip({"ratings.dat": RATINGS_FILE}), "local.zip"))
    assert load("movielens-1m").flag == ""
    assert server.request_count == 0


def test_download_rejects_modified_ratings_and_keeps_valid_archive(server, write_file):
    archive_path = download("movielens-1m")
    modified_path = write_file(make_zip({"ratings.dat": RATINGS_FILE[:-12]}), "local.zip")
    with pytest.raises(InputError, match=r"local.zip does not match"):
        download("movielens-1m", modified_path)
    assert archive_path.read_bytes() == OFFICIAL_ARCHIVE


def test_corrupt_stored_archive_is_detected_and_replaced(server):
    download("movielens-1m").write_bytes(OFFICIAL_ARCHIVE[:100])
    with pytest.raises(InputError, match="mfbench download movielens-1m"):
        load("movielens-1m")
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE


def test_netflix_directory_archive_and_kaggle_files_have_identical_splits(
    server, write_file, samples_directory, run_experiment, monkeypatch
):
    netflix_directory = samples_directory / "netflix"
    dataset = load(netflix_directory)
    patch_catalogue(
        monkeypatch,
        "netflix",
        n_ratings=len(dataset.ratings),
        content_digests=dataset.compute_content_digests(),
    )
    lines = (samples_directory / "combined_data_1.txt").read_bytes().splitlines(keepends=True)
    server.body = make_zip({"combined_data_1.txt": b"".join(lines)})
    tar_path = shutil.make_archive("netflix", "gztar", netflix_directory)
    results = []
    for source in netflix_directory, tar_path, write_file(server.body, "kaggle.zip"), server.url:
        download("netflix", source)
        records = run_experiment("bias", datasets=["netflix"], force=True)
        assert {(record.edition, record.dataset_flag) for record in records} == {("netflix", "")}
        results.append(get_split_results(records))
    assert results == [results[0]] * 4
    truncated_archive = make_zip({"combined_data_1.txt": b"".join(lines[:-1])})
    with pytest.raises(InputError, match="does not match"):
        download("netflix", write_file(truncated_archive, "truncated.zip"))


def test_download_rejects_mismatched_directory_without_copying(samples_directory, tmp_path):
    with pytest.raises(InputError, match="does not match"):
        download("netflix", samples_directory / "netflix")
    assert list_data_directory(tmp_path) == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_download_rejects_untrusted_certificate_and_suggests_from_option(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain("cert", "key")
    with (
        run_server(tls_context) as server,
        pytest.raises(InputError, match=r"(?s)CERTIFICATE.*--from"),
    ):
        download("movielens-1m", server.url)
    assert list_data_directory(tmp_path) == []


@pytest.mark.parametrize("edition", ["100k", "1m", "latest-small"])
def test_real_archives_match_pinned_digests(real_data_path, edition):
    name = f"movielens-{edition}"
    download(name, real_data_path(f"ml-{edition}.zip"))
    assert len(load(name).ratings) == CATALOGUE[name].n_ratings


@pytest.mark.parametrize(
    ("name", "filename"),
    [
        ("movielens-10m", "ml-10m-head.zip"),
        ("movielens-25m", "ml-25m-head.zip"),
        ("netflix", "netflix/nf-21-movies.tar.gz"),
    ],
)
def test_download_rejects_subset_of_real_dataset(real_data_path, name, filename):
    with pytest.raises(InputError, match="does not match"):
        download(name, real_data_path(filename))


@pytest.mark.usefixtures("_pin_content_digests")
@pytest.mark.parametrize(
    ("content", "expected_flag"),
    [
        (make_zip({"ratings.dat": b"2::7::3\n1::8::2\n1::7::4"}), "no timestamps"),
        (b"rating,item,user,time\n3.0,7,2,30\n4.0,7,1,10\n2.0,8,1,20", ""),
        (gzip.compress(b"1,7,4,11\n1,8,2,20\n2,7,3,30"), "timestamps unverified"),
    ],
    ids=["no timestamps", "csv", "gzip"],
)
def test_reformatted_copy_has_same_edition_and_splits(
    write_file, run_experiment, content, expected_flag
):
    official_records = run_experiment("bias", datasets=["movielens-1m"])
    path = write_file(content, "copy")
    download("movielens-1m", path)
    for dataset_entry in "movielens-1m", {"path": path}:
        records = run_experiment("bias", datasets=[dataset_entry], force=True)
        labels = {(record.edition, record.dataset_flag) for record in records}
        assert labels == {("movielens-1m", expected_flag)}
        assert get_split_results(records) == get_split_results(official_records)


@pytest.mark.usefixtures("_pin_content_digests")
@pytest.mark.parametrize(
    "content_by_name",
    [
        {"ratings.dat": "1::7::4\n1::8::2\n2::7::5"},
        {"ratings.dat": "1::7::4\n1::9::2\n2::7::3"},
        {"ratings.dat": "1::7::4\n1::8::2\n2::7::3", "u1.test": "1::7::4"},
    ],
)
def test_download_rejects_different_rating_id_or_test_set(write_file, content_by_name):
    with pytest.raises(InputError, match="does not match"):
        download("movielens-1m", write_file(make_zip(content_by_name), "local.zip"))


def test_matlab_dataset_is_read_column_major_with_test_set(monkeypatch):
    ratings, test_mask = np.zeros((2, 3000, 3000), np.float32)
    ratings[[0, 0, 5], [3, 9, 3]] = [4, 2, 5]
    test_mask[0, 9] = 1
    with h5py.File("set.mat", "w") as file:
        for name, matrix in ("M", ratings), ("Otest", test_mask):
            file.create_dataset(name, data=matrix.T, compression="lzf")
    archive_digest = f"md5:{hashlib.md5(Path('set.mat').read_bytes()).hexdigest()}"
    patch_catalogue(monkeypatch, "douban", archive_digest=archive_digest)
    download("douban", "set.mat")
    dataset = load("douban")
    assert to_triples(dataset) == [("0", "3", 4), ("0", "9", 2), ("5", "3", 5)]
    assert dataset.test_sets["test"].tolist() == [1]


@pytest.mark.parametrize(
    ("name", "filename", "test_set_names", "expected_sizes"),
    [
        ("douban", "benchmarks/monti.zip", None, [13_689]),
        ("flixster", "benchmarks/monti.zip", None, [2617]),
        ("movielens-100k", "ml-100k.zip", None, [20_000] * 5),
        ("movielens-100k", "ml-100k.zip", ["ua", "ub"], [9430] * 2),
    ],
)
def test_real_official_splits_have_published_sizes(
    real_data_path, run_experiment, name, filename, test_set_names, expected_sizes
):
    download(name, real_data_path(filename))
    split = {"method": "official", "sets": test_set_names}
    records = run_experiment("global-mean", datasets=[{"name": name, "split": split}])
    assert [record.n_test for record in records] == expected_sizes


TRUNCATED_RESPONSE = (200, {}, OFFICIAL_ARCHIVE[:100])  # without Content-Length
WEB_PAGE_RESPONSE = (200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")


def make_partial_response(start, stop):
    content_range = f"bytes {start}-{stop - 1}/{len(OFFICIAL_ARCHIVE)}"
    headers = {"Content-Range": content_range, "Content-Length": stop - start}
    return 206, headers, OFFICIAL_ARCHIVE[start:stop]


@pytest.mark.parametrize(
    ("responses", "expected_offsets"),
    [
        ([(200, {}, OFFICIAL_ARCHIVE)], [0]),
        ([TRUNCATED_RESPONSE], [0, 100]),
        ([TRUNCATED_RESPONSE, make_partial_response(100, 150)], [0, 100, 150]),
        ([TRUNCATED_RESPONSE, make_partial_response(60, 150)], [0, 100, 150]),
        ([TRUNCATED_RESPONSE, make_partial_response(120, 150)], [0, 100, 100]),
        ([TRUNCATED_RESPONSE, WEB_PAGE_RESPONSE], [0, 100, 100]),
        ([TRUNCATED_RESPONSE, (200, {}, b"")], [0, 100, 100]),
    ],
    ids=["complete", "truncated", "short-206", "overlap", "gap", "web-page", "empty"],
)
def test_download_resumes_after_incomplete_response(server, responses, expected_offsets):
    server.scripted_responses = list(responses)
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE
    assert server.range_offsets == expected_offsets


def test_download_keeps_partial_file_while_server_sends_web_pages(server):
    server.scripted_responses = [TRUNCATED_RESPONSE, *[WEB_PAGE_RESPONSE] * 3]
    with pytest.raises(InputError, match=r"(?s)web page.*resume after 100 bytes"):
        download("movielens-1m")
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE
    assert server.range_offsets[-1] == 100


def test_download_waits_for_retry_after(server, monkeypatch):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    values = "7", formatdate(time.time() + 100, usegmt=True), "invalid"
    server.scripted_responses = [(429, {"Retry-After": value}, b"") for value in values]
    assert download("movielens-1m").read_bytes() == OFFICIAL_ARCHIVE
    assert delays == [7, pytest.approx(100, abs=20), 0]


def test_download_stops_if_retry_after_exceeds_limit(server):
    server.scripted_responses = [(503, {"Retry-After": "3600"}, b"")]
    with pytest.raises(InputError, match="Try again in 3,600 s"):
        download("movielens-1m")
    assert server.request_count == 1
