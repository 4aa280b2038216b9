"""The command that fits and saves a model."""

from pathlib import Path
from typing import Any

import click

import mfbench
from mfbench.cli import options


@click.command("fit")
@click.argument("source", metavar="FILE")
@click.option(
    "--algorithm",
    metavar="NAME",
    help="A name from `mfbench list`.  [default: the best on validation data]",
)
@click.option(
    "--task",
    type=click.Choice(["rating", "ranking"]),
    help="Rating prediction or item ranking.  [default: ranking for events and counts. For "
    "ratings, both tasks, or that of --algorithm]",
)
@click.option("--output", required=True, type=Path, metavar="MODEL", help="The file to write.")
@options.add_settings_option("rank=32")
@click.option(
    "--tune",
    type=click.IntRange(1),
    metavar="TRIALS",
    help="Tune the other parameters with this many trials on validation data, then fit.",
)
@click.option("--force", is_flag=True, help="Overwrite the output even if it is not a model.")
@options.seed_option
@options.threads_option
@options.plugins_option
@options.add_read_options()
def fit_model(
    source: str, settings: dict[str, Any], read_options: dict[str, Any], **fit_options: Any
) -> None:
    """Fit a model to all the ratings or events of a file or a named dataset, and save it."""
    mfbench.fit(source, params=settings, **fit_options, **read_options)
