"""Resumable HTTP downloads with retries."""

import itertools
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path

import requests

from mfbench.utils.console import log_info, make_progress_bar
from mfbench.utils.errors import InputError

_TIMEOUT_SECONDS = 60
_RETRY_DELAYS_SECONDS = (1, 2, 4, 8)  # any progress restarts this backoff schedule
_RETRYABLE_STATUS_CODES = {408, 429, 500, 502, 503, 504}
_MAX_RETRY_AFTER_SECONDS = 300
_CONTENT_RANGE_PATTERN = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


class _IncompleteResponseError(requests.RequestException):
    """A response with a success status did not contain the rest of the file."""


def fetch_url(url: str, partial_path: Path, is_complete: Callable[[], bool], hint: str) -> None:
    """Download `url` to `partial_path`, resuming after the bytes that it already holds.

    `is_complete` checks the file if the server does not state its size. On failure the received
    bytes stay in the file, and the error message ends with `hint`.
    """
    log_info(f"Downloading {url}")
    partial_path.touch()
    retry_delays = iter(_RETRY_DELAYS_SECONDS)
    max_received_bytes = partial_path.stat().st_size
    while True:
        try:
            return _resume_download(url, partial_path, is_complete)
        except requests.RequestException as error:
            received_bytes = partial_path.stat().st_size
            if received_bytes > max_received_bytes:
                retry_delays = iter(_RETRY_DELAYS_SECONDS)
                max_received_bytes = received_bytes
            delay_seconds = next(retry_delays, None)
            retry_after_seconds = _get_retry_after_seconds(error)
            if (
                delay_seconds is None
                or retry_after_seconds > _MAX_RETRY_AFTER_SECONDS
                or not _is_retryable(error)
            ):
                wait_text = f" in {retry_after_seconds:,} s" if retry_after_seconds else ""
                message = f"Could not download {url}: {error}\nTry again{wait_text}."
                if received_bytes:
                    message += f" The download will resume after {received_bytes:,} bytes."
                raise InputError(f"{message} Or {hint}") from error
            delay_seconds = max(delay_seconds, retry_after_seconds)
            log_info(f"The download was interrupted. Retrying in {delay_seconds} s.")
            time.sleep(delay_seconds)


def _resume_download(url: str, partial_path: Path, is_complete: Callable[[], bool]) -> None:
    """Request the rest of the file, again after each partial response that makes progress."""
    while True:
        received_bytes = partial_path.stat().st_size
        headers = {"Accept-Encoding": "identity"}
        if received_bytes:
            headers["Range"] = f"bytes={received_bytes}-"
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            status = response.status_code
            if received_bytes and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # the file is complete, or is another one, which the digest check detects
            response.raise_for_status()
            total_bytes = _write_response(response, partial_path, received_bytes)
        file_bytes = partial_path.stat().st_size
        if is_complete() if total_bytes is None else file_bytes >= total_bytes:
            return
        if status != HTTPStatus.PARTIAL_CONTENT or file_bytes <= received_bytes:
            raise _IncompleteResponseError("the response is truncated, or is a different file")


def _write_response(
    response: requests.Response, partial_path: Path, received_bytes: int
) -> int | None:
    """Write the body at its offset. Return the size of the whole file, if the server states it."""
    offset, total_bytes = _parse_extent(response, received_bytes)
    if offset > received_bytes:
        raise _IncompleteResponseError(f"requested byte {received_bytes:,}; got byte {offset:,}")
    chunks = response.iter_content(1 << 16)
    first_chunk = next(chunks, b"")
    if "Content-Range" not in response.headers and _is_web_page(response, first_chunk):
        raise _IncompleteResponseError("the server sent a web page instead of the file")
    progress_bar = make_progress_bar(
        "", total=total_bytes, initial=offset, unit="B", unit_scale=True
    )
    with progress_bar, partial_path.open("r+b") as file:
        file.seek(offset)
        if first_chunk:
            file.truncate()
        for chunk in itertools.chain([first_chunk], chunks):
            progress_bar.update(file.write(chunk))
    return total_bytes


def _parse_extent(response: requests.Response, requested_offset: int) -> tuple[int, int | None]:
    """Return the offset of the body in the file, and the file's size if the server states it."""
    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
        length = response.headers.get("Content-Length", "")
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        return 0, int(length) if length.isdecimal() and not is_encoded else None
    content_range = _CONTENT_RANGE_PATTERN.match(response.headers.get("Content-Range", ""))
    if not content_range:
        return requested_offset, None
    offset, total_bytes = content_range.groups()
    return int(offset), None if total_bytes == "*" else int(total_bytes)


def _is_web_page(response: requests.Response, first_chunk: bytes) -> bool:
    """Return whether the body is a login or error page. A mislabelled archive has NUL bytes."""
    is_html = "html" in response.headers.get("Content-Type", "")
    return (is_html or first_chunk.lstrip().startswith(b"<")) and b"\0" not in first_chunk


def _get_retry_after_seconds(error: requests.RequestException) -> int:
    """Return the delay that the response's `Retry-After` header requests, or 0."""
    value = "" if error.response is None else error.response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return int(value)
    with suppress(ValueError):
        return max(0, math.ceil(parsedate_to_datetime(value).timestamp() - time.time()))
    return 0


def _is_retryable(error: requests.RequestException) -> bool:
    if error.response is not None:
        return error.response.status_code in _RETRYABLE_STATUS_CODES
    if isinstance(error, _IncompleteResponseError):
        return True
    if isinstance(error, requests.Timeout | requests.exceptions.ChunkedEncodingError):
        return True
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in str(error):
        return False
    return isinstance(error, requests.ConnectionError)
