"""Commands that download, inspect and split datasets."""

import json
from pathlib import Path
from typing import Any

import click

import mfbench
from mfbench.cli import options

# The split method that an option selects in the absence of --method.
_METHOD_BY_KEY = {
    "folds": "kfold",
    "cutoff": "temporal",
    "windows": "rolling",
    "users": "held-out-users",
    "history": "held-out-users",
}


@click.command("download")
@click.argument("name")
@click.option(
    "--from",
    "source",
    metavar="URL_OR_ARCHIVE",
    help="Use this source instead of the official URL.",
)
def download_dataset(name: str, source: str | None) -> None:
    """Download a dataset, verify its digest and store it in the data directory.

    MFBENCH_DATA overrides the data directory. `mfbench list datasets` lists the names.
    """
    click.echo(mfbench.download(name, source))


@click.command("inspect")
@click.argument("source", metavar="FILE")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.add_read_options()
def inspect_dataset(source: str, as_json: bool, read_options: dict[str, Any]) -> None:
    """Show the statistics and detected format of a dataset.

    FILE is a rating file, a directory, an archive or a dataset name.
    """
    summary = mfbench.load(source, **read_options).summary()
    if as_json:
        click.echo(json.dumps(summary, indent=1))
        return
    for name, value in summary.items():
        if value not in (None, "", []):
            click.echo(f"{name.replace('_', ' '):16} {_format_value(value)}")


@click.command("split")
@click.argument("source", metavar="FILE")
@click.option(
    "--output",
    "output_directory",
    required=True,
    type=Path,
    metavar="DIR",
    help="A new or empty directory.",
)
@click.option("--task", metavar="TASK", help="rating or ranking.  [default: inferred from FILE]")
@click.option(
    "--method",
    help="random (default), kfold, temporal, rolling, per-user, held-out-users, cold-start or "
    "official.",
)
@click.option("--test", type=float, metavar="FRACTION", help="The test fraction.  [default: 0.1]")
@click.option(
    "--validation",
    type=float,
    metavar="FRACTION",
    help="Move this fraction of the training set to a validation file.",
)
@click.option("--repeats", type=int, help="The number of random splits.  [default: 1]")
@click.option("--folds", type=int, help="The number of folds, for kfold.  [default: 5]")
@click.option("--cutoff", metavar="DATE", help="The start of the test set, for temporal.")
@click.option("--windows", type=int, help="The number of test periods, for rolling.  [default: 3]")
@click.option(
    "--users",
    type=float,
    metavar="SIZE",
    help="The fraction or number of users to hold out, for held-out-users.  [default: 0.1]",
)
@click.option(
    "--history",
    type=float,
    metavar="FRACTION",
    help="The folded-in fraction of each held-out user's items.  [default: 0.8]",
)
@options.add_settings_option("pick=latest")
@options.seed_option
@options.add_read_options()
def split_dataset(
    source: str,
    output_directory: Path,
    task: str | None,
    seed: int,
    settings: dict[str, Any],
    read_options: dict[str, Any],
    **split_options: Any,
) -> None:
    """Write the training and test sets that a config with this task, split and seed uses."""
    split_config = options.drop_unset_options(split_options) | settings
    implied_methods = (method for key, method in _METHOD_BY_KEY.items() if key in split_config)
    if split_config.setdefault("method", next(implied_methods, "random")) == "random":
        split_config.setdefault("repeats", 1)
    paths = mfbench.split(
        source,
        output_directory,
        split_config,
        task=task,
        seed=seed,
        with_validation=split_options["validation"] is not None,
        **read_options,
    )
    click.echo("\n".join(map(str, paths)))


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(value)
    format_specs: dict[type, str] = {int: ",", float: ".6g"}
    return format(value, format_specs.get(type(value), ""))
