"""The markers that identify reports and plots, so that an output overwrites no other file."""

import hashlib
import re
from pathlib import Path

from mfbench.utils.files import check_replaceable

GENERATOR = "mfbench"
"""The value of the `generator` key of JSON reports, and of the creator in a plot's metadata."""
LEADING_CSV_COLUMNS = ("dataset", "dataset_flag", "protocol", "split_index")
"""CSV has no comments, so these column names are the marker of a report with one row per run."""

_MAX_PREFIX_BYTES = 1 << 24
_MARKER_PREFIX = "mfbench report, checksum "
_COMMENT_TEMPLATES = {"markdown": "\n<!-- {} -->\n", "html": "<!-- {} -->\n", "latex": "% {}\n"}
_DATA_REPORT_PATTERNS = (
    ",".join(LEADING_CSV_COLUMNS).encode(),
    rb'\[\s*\{\s*"generator": "%b"' % GENERATOR.encode(),
)
_PLOT_PATTERNS = (
    rb"(?s)\x89PNG.{25,200}tEXtSoftware\0%b" % GENERATOR.encode(),
    rb"(?s)%%PDF.*/Creator \(%b\)" % GENERATOR.encode(),
    rb"(?s)<\?xml.*<dc:title>%b</dc:title>" % GENERATOR.encode(),
)

# Earlier releases wrote no marker. These patterns describe their outputs, and must not change.
_LEGACY_REPORT_PATTERNS = (
    # Markdown has only bold titles, each followed by a padded table or by notes.
    rb"(\*\*.+\*\*\n\n\|( [^|\n]*   \|)+\n\|[-|]+\n(\|.*\n|- .*\n|\n)*+"
    rb"|\*\*How to reproduce this\*\*\n\n(- .*\n)++)++\Z",
    rb"% (Made by mfbench\. )?Needs \\usepackage\{booktabs\}\.\n(?![\s\S]*\\documentclass)",
    rb"<!doctype html>\n.*\n.*\n<title>mfbench report</title>",
    rb'\[\n \{\n  "(name": .*\n  "title|config": .*\n  "dataset)"',
)
_LEGACY_PLOT_PATTERNS = (
    rb"(?s)\x89PNG.{25,40}pHYs(\0\0\x10\xeb){2}",  # 110 dpi, with no preceding Software chunk.
)


def append_marker(report_text: str, report_format: str) -> str:
    """Append a comment with the checksum of `report_text`, if `report_format` has comments."""
    if report_format not in _COMMENT_TEMPLATES:
        return report_text
    checksum = hashlib.sha256(report_text.encode()).hexdigest()[:8]
    return report_text + _COMMENT_TEMPLATES[report_format].format(_MARKER_PREFIX + checksum)


def check_report_path(path: Path, report_text: str, report_format: str) -> None:
    """Raise `InputError` if `path` exists and is not an unedited report that mfbench wrote."""
    check_replaceable(path, "a report", lambda: _is_report_file(path, report_text, report_format))


def check_plot_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not a plot that mfbench wrote."""
    patterns = _PLOT_PATTERNS + _LEGACY_PLOT_PATTERNS
    check_replaceable(path, "a plot", lambda: _matches_any(_read_file_prefix(path), patterns))


def _is_report_file(path: Path, report_text: str, report_format: str) -> bool:
    content = _read_file_prefix(path).replace(b"\r\n", b"\n")
    if _MARKER_PREFIX.encode() in content:
        return _has_valid_marker(content.decode(errors="replace"))
    # A single table in CSV has no marker, so its header must equal that of the new report.
    header_line = report_text.partition("\n")[0] + "\n"
    if report_format == "csv" and content.startswith(header_line.encode()):
        return True
    return _matches_any(content, _DATA_REPORT_PATTERNS + _LEGACY_REPORT_PATTERNS)


def _has_valid_marker(text: str) -> bool:
    """Return whether `text` is exactly a result of `append_marker`."""
    for report_format in _COMMENT_TEMPLATES:
        marker_length = len(append_marker("", report_format))
        if append_marker(text[:-marker_length], report_format) == text:
            return True
    return False


def _matches_any(content: bytes, patterns: tuple[bytes, ...]) -> bool:
    return any(re.match(pattern, content) for pattern in patterns)


def _read_file_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_PREFIX_BYTES)
