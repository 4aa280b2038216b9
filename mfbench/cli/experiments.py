"""Commands that run experiments, report on their records and list the available names."""

from collections import Counter
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

import click

import mfbench
from mfbench.api import DEFAULT_RUNS_DIRECTORY
from mfbench.cli import options
from mfbench.reporting import PLOT_FORMATS, REPORT_FORMATS, TABLE_NAMES
from mfbench.reporting.output_paths import check_report_path
from mfbench.utils.errors import InputError
from mfbench.utils.files import write_text

NameCategory = Literal["algorithms", "datasets", "configs"]

_NAME_CATEGORIES: tuple[NameCategory, ...] = ("algorithms", "datasets", "configs")
_GROUP_HEADINGS = {
    "peers": "Peers: other libraries and dense reference implementations",
    "plugins": "Plugins",
}
_EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)

_add_label_option = partial(click.option, "--label", "labels", multiple=True, metavar="NAME")
_add_dataset_option = partial(click.option, "--dataset", "datasets", multiple=True, metavar="NAME")


@click.command("run")
@click.argument("config", metavar="CONFIG_OR_RATINGS")
@click.option(
    "--task",
    metavar="TASK",
    help="The task for rating data, such as rating or ranking.  [default: the config's, or "
    "inferred from the file]",
)
@click.option(
    "--out", type=Path, metavar="DIR", help="The directory for records.  [default: runs/CONFIG]"
)
@options.add_settings_option("split.repeats=1")
@click.option("--force", is_flag=True, help="Repeat runs that already have a record.")
@options.threads_option
@click.option(
    "--jobs",
    type=click.IntRange(1),
    default=1,
    help="The number of worker processes on this machine.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Use the workers of this Dask cluster.")
@click.option(
    "--save-tuned", type=Path, metavar="FILE", help="Write a config with the tuned values."
)
@options.plugins_option
@options.add_split_file_options(is_test_required=False)
@options.add_read_options()
def run_experiment(config: str, read_options: dict[str, Any], **run_options: Any) -> None:
    """Run a YAML config, or a bundled config by name, and print the results.

    Given a rating file or a dataset name, compare the default algorithms on it.
    """
    records = mfbench.run(config, **options.drop_unset_options(run_options), **read_options)
    click.echo(mfbench.render(records, brief=True), nl=False)
    for record in records:
        # In a study, divergence is a valid result and not an error.
        if record.status == "failed" or (record.status == "diverged" and not record.study):
            raise SystemExit(1)


@click.command("report")
@click.argument("directories", nargs=-1, type=_EXISTING_DIRECTORY)
@click.option(
    "--format",
    "report_format",
    type=click.Choice(REPORT_FORMATS),
    default="markdown",
    help="The report format.  [default: markdown]",
)
@click.option(
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the report to this file.",
)
@click.option("--baseline", metavar="LABEL", help="Compare every method with this one.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    type=click.Choice(TABLE_NAMES),
    metavar="NAME",
    help=f"Show only this table: {', '.join(TABLE_NAMES)}.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Show this metric, such as ndcg@10, in one table of methods by datasets.",
)
@_add_label_option(help="Show only the method with this label. * is a wildcard.")
@_add_dataset_option(help="Show only this dataset.")
@click.option("--hide", multiple=True, metavar="HEADING", help="Omit this column, such as Fit.")
@click.option("--reproduce", is_flag=True, help="Add the version, command, parameters and tuning.")
@click.option(
    "--plots",
    "plot_directory",
    type=Path,
    metavar="DIR",
    help="Also write the plots to this directory.",
)
@click.option(
    "--plot-format",
    type=click.Choice(PLOT_FORMATS),
    default="png",
    help="The image format.  [default: png]",
)
@click.option(
    "--force", is_flag=True, help="Overwrite files even if they are not reports or plots."
)
def render_report(
    directories: tuple[Path, ...],
    report_format: str,
    output_path: Path | None,
    plot_directory: Path | None,
    plot_format: str,
    force: bool,
    **render_options: Any,
) -> None:
    """Build tables and plots from the records in DIRECTORIES, by default runs/.

    --table, --metric, --label, --dataset and --hide may each be given several times.
    """
    directories = directories or (DEFAULT_RUNS_DIRECTORY,)
    records = mfbench.read_records(*directories)
    if not records:
        directory_names = ", ".join(map(str, directories))
        raise InputError(
            f"There are no records in {directory_names}. Try `mfbench run quickstart` first."
        )
    report_text = mfbench.render(records, report_format, **render_options)
    if output_path and not force:
        check_report_path(output_path, report_text, report_format)
    if plot_directory:
        filters = {name: render_options[name] for name in ("labels", "datasets")}
        mfbench.save_plots(records, plot_directory, plot_format, force=force, **filters)
    if output_path is None:
        click.echo(report_text, nl=False)
    else:
        write_text(output_path, report_text)


@click.command("prune")
@click.argument("directory", type=_EXISTING_DIRECTORY)
@_add_label_option(help="Remove the method with this label. * is a wildcard.")
@_add_dataset_option(help="Remove the runs on this dataset.")
@click.option(
    "--outdated", is_flag=True, help="Remove methods whose label now names another computation."
)
@click.option("--dry-run", is_flag=True, help="List the selected records without removing them.")
def prune_records(directory: Path, dry_run: bool, **filters: Any) -> None:
    """Remove the selected records from DIRECTORY, and pack the others into one file.

    With several options, remove only the records that match all of them.
    """
    removed_records = mfbench.prune(directory, dry_run=dry_run, **filters)
    record_counts = Counter((record.label, record.dataset) for record in removed_records)
    for (label, dataset), record_count in record_counts.items():
        click.echo(f"{label} on {dataset}: {record_count}")
    prefix = "Records to remove" if dry_run else "Records removed"
    click.echo(f"{prefix}: {len(removed_records)}")


@click.command("list")
@click.argument("category", required=False, type=click.Choice(_NAME_CATEGORIES))
@options.plugins_option
def list_names(category: NameCategory | None, plugins: tuple[Path, ...]) -> None:
    """List the algorithms, the datasets or the bundled configs; by default, all three."""
    categories = _NAME_CATEGORIES if category is None else (category,)
    sections = []
    for listed_category in categories:
        descriptions = mfbench.names(listed_category, plugins=plugins)
        if listed_category == "algorithms":
            names_by_heading = _group_algorithms_by_heading()
        else:
            names_by_heading = {listed_category.capitalize(): list(descriptions)}
        for heading, names in names_by_heading.items():
            entries = (_format_list_entry(name, descriptions[name]) for name in names)
            sections.append("\n".join([f"{heading}:", *entries]))
    click.echo("\n\n".join(sections))


def _group_algorithms_by_heading() -> dict[str, list[str]]:
    from mfbench.algorithms.registry import group_algorithm_names

    return {
        _GROUP_HEADINGS.get(group_name, f"For the {group_name} task"): algorithm_names
        for group_name, algorithm_names in group_algorithm_names().items()
    }


def _format_list_entry(name: str, description: str) -> str:
    entry = fill(description, 100, initial_indent=f"  {name:28} ", subsequent_indent=" " * 31)
    return entry or f"  {name}"


@click.command("describe")
@click.argument("algorithm")
@options.plugins_option
def describe_algorithm(algorithm: str, plugins: tuple[Path, ...]) -> None:
    """Describe an algorithm and its parameters."""
    click.echo(mfbench.describe(algorithm, plugins=plugins))
