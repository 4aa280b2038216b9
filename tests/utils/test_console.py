"""Log messages reach standard error once, and a caller can silence or redirect them."""

import io
import logging
import subprocess
import sys
from contextlib import redirect_stderr

import pytest

from mfbench.utils.console import log_info, log_warning

IMPORT_STATEMENT = "from mfbench.utils.console import log_info, log_warning"


def run_logging_script(configuration, is_configured_before_import):
    """Log two messages in a new process, in which pytest has not configured `logging`."""
    statements = [IMPORT_STATEMENT, configuration]
    if is_configured_before_import:
        statements.reverse()
    lines = ["import logging, sys", *statements, "log_info('info')", "log_warning('warning')"]
    command = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_messages_are_written_unformatted_to_current_stderr(capsys):
    with redirect_stderr(io.StringIO()) as stream:
        log_info("50% done: %s")
        log_warning("no convergence")
    assert stream.getvalue() == "50% done: %s\nno convergence\n"
    assert capsys.readouterr() == ("", "")


def test_records_have_their_level_and_caller(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mfbench"), "handlers", [caplog.handler])
    log_info("info")
    log_warning("warning")
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
    assert {record.module for record in caplog.records} == {"test_console"}


@pytest.mark.parametrize("is_configured_before_import", [True, False])
@pytest.mark.parametrize(
    ("configuration", "expected_stdout", "expected_stderr"),
    [
        ("logging.basicConfig(level=logging.DEBUG)", "", "info\nwarning\n"),
        ("logging.getLogger('mfbench').setLevel(logging.WARNING)", "", "warning\n"),
        ("logging.getLogger('mfbench').setLevel(logging.ERROR)", "", ""),
        (
            "logging.getLogger('mfbench').handlers = [logging.StreamHandler(sys.stdout)]",
            "info\nwarning\n",
            "",
        ),
    ],
    ids=["root-handler", "warning-level", "error-level", "redirected"],
)
def test_logger_follows_application_configuration(
    configuration, expected_stdout, expected_stderr, is_configured_before_import
):
    process = run_logging_script(configuration, is_configured_before_import)
    assert (process.stdout, process.stderr) == (expected_stdout, expected_stderr)
