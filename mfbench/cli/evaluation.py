"""The command that scores the output of another tool."""

from pathlib import Path
from typing import Any

import click

import mfbench
from mfbench.cli import options


@click.command("evaluate")
@click.argument("outputs", metavar="OUTPUT_FILE...", nargs=-1, required=True)
@click.option("--train", required=True, metavar="FILE", help="The training set.")
@options.add_split_file_options(is_test_required=True)
@click.option(
    "--task", metavar="TASK", help="rating or ranking.  [default: inferred from the training set]"
)
@click.option("--label", metavar="NAME", help="The method's name.  [default: the file name]")
@click.option("--metric", metavar="NAME", help="The primary ranking metric.  [default: ndcg@10]")
@click.option(
    "--cutoff",
    "cutoffs",
    multiple=True,
    type=int,
    metavar="K",
    help="A list length to evaluate.  [default: 10, 20]",
)
@click.option(
    "--out", type=Path, metavar="DIR", help="The directory for records.  [default: runs/TRAIN]"
)
@options.add_read_options()
def evaluate_output(
    outputs: tuple[str, ...],
    cutoffs: tuple[int, ...],
    read_options: dict[str, Any],
    **evaluate_options: Any,
) -> None:
    """Score another tool's user,item,score rows on a split, and save the result as a record.

    For the rating task, OUTPUT_FILE has a prediction for each test pair. For ranking, it has each
    test user's top items. Several files are runs of one method with different seeds. The read
    options apply to the files of the split.
    """
    records = mfbench.evaluate(
        list(outputs),
        cutoffs=list(cutoffs) or None,
        **options.drop_unset_options(evaluate_options),
        **read_options,
    )
    click.echo(mfbench.render(records, brief=True), nl=False)
