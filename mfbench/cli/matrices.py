"""Commands that complete or decompose a user-supplied matrix."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import mfbench
from mfbench.cli import options

_missing_option = click.option(
    "--missing",
    multiple=True,
    metavar="MARKER",
    callback=lambda _context, _parameter, markers: list(markers) or None,
    help="A number or text that marks a missing entry, or `none` if a number like -999 is data.",
)


def _parse_bounds(_context: object, _parameter: object, texts: tuple[str, ...]) -> Any:
    """Parse `LOW:HIGH`, or any number of `COLUMN=LOW:HIGH`."""
    bounds_by_column = {}
    for text in texts:
        column, _, limits = text.rpartition("=")
        bounds_by_column[column] = [limit or None for limit in limits.split(":")]
        if limits.count(":") != 1 or (not column and len(texts) > 1):
            raise click.BadParameter(f"expected one LOW:HIGH, or COLUMN=LOW:HIGH; got '{text}'.")
    return bounds_by_column.get("", bounds_by_column or None)


@click.command("complete")
@click.argument("source", metavar="INPUT", type=Path)
@click.option(
    "--output",
    required=True,
    type=Path,
    metavar="FILE",
    help="The output file. Its extension determines the format.",
)
@click.option(
    "--standard-errors", type=Path, metavar="FILE", help="Also write each entry's standard error."
)
@click.option("--factors", type=Path, metavar="FILE", help="Also write the factors, as an .npz.")
@click.option(
    "--imputations",
    type=click.IntRange(1),
    metavar="N",
    help="Write N random imputations in place of FILE, with -1 to -N appended to its name.",
)
@click.option(
    "--bounds",
    multiple=True,
    metavar="[COLUMN=]LOW:HIGH",
    callback=_parse_bounds,
    help="The range of the imputed values, such as 0:100 or age=18:.",
)
@click.option("--rank", type=int, help="The maximum rank, if known.")
@click.option(
    "--solver", metavar="NAME", help="Use this completion algorithm.  [default: automatic]"
)
@options.add_settings_option("model=factors; see `describe auto-complete`")
@click.option("--force", is_flag=True, help="Overwrite existing files.")
@options.add_read_options("header", "row_names", "sheet", "variable")
@_missing_option
@options.plugins_option
@options.seed_option
@options.threads_option
def complete_matrix(
    source: Path, settings: dict[str, Any], read_options: dict[str, Any], **command_options: Any
) -> None:
    """Impute the missing entries of a matrix, and print the model and its estimated error.

    INPUT is a table (CSV, Excel, Parquet or JSON Lines) or an array (.npy, .npz, .mat or
    MatrixMarket). Its observed entries, ids and dates are preserved, and categories are imputed.
    """
    kwargs = options.drop_unset_options(command_options) | read_options | settings
    with _redirect_warnings_to_stderr():
        completion = mfbench.complete(source, details=True, **kwargs)
    click.echo(json.dumps(completion.summary, indent=1))


@click.command("decompose")
@click.argument("source", metavar="INPUT", type=Path)
@click.option(
    "--output",
    "output_directory",
    required=True,
    type=Path,
    metavar="DIR",
    help="A new or empty directory.",
)
@click.option("--rank", type=int, help="The maximum rank of the low-rank component, if known.")
@click.option("--noise", type=float, help="The noise standard deviation, for the convex solver.")
@options.add_settings_option("sparsity=0.01; see `describe rpca`")
@click.option("--frames", type=int, help="The number of frames to read from the start of a video.")
@options.add_read_options("header", "row_names", "sheet", "variable")
@_missing_option
@options.threads_option
def decompose_matrix(
    source: Path,
    output_directory: Path,
    settings: dict[str, Any],
    read_options: dict[str, Any],
    **command_options: Any,
) -> None:
    """Decompose a matrix or a video into low-rank, sparse and noise components.

    INPUT is a table (CSV, Excel, Parquet or JSON Lines), an array (.npy, .npz, .mat or
    MatrixMarket), a video, or a directory or archive of frames or of word counts. A summary is
    printed as JSON.
    """
    kwargs = options.drop_unset_options(command_options) | read_options | settings
    with _redirect_warnings_to_stderr():
        decomposition = mfbench.decompose(source, output_directory, **kwargs)
    click.echo(json.dumps(decomposition.summary, indent=1))


@contextmanager
def _redirect_warnings_to_stderr() -> Iterator[None]:
    """Print warnings without their source location, and every `MatrixWarning` each time."""
    with warnings.catch_warnings(action="always", category=mfbench.MatrixWarning):
        warnings.showwarning = lambda message, *_, **__: click.echo(message, err=True)
        yield
