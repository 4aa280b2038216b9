"""Commands that query or update a saved model."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import mfbench
from mfbench.cli import options
from mfbench.cli.options import CommandCallback
from mfbench.utils.errors import InputError

_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_PAIR_READ_OPTIONS = ("columns", "time_format", "header", "sheet")
_HISTORY_READ_OPTIONS = (*_PAIR_READ_OPTIONS, "missing", "wide", "lists", "row_names")

_model_argument = click.argument("model_path", metavar="MODEL", type=Path)
_count_option = click.option(
    "--count", type=click.IntRange(1), default=10, help="The length of a list.  [default: 10]"
)
_titles_option = click.option(
    "--titles",
    "include_titles",
    is_flag=True,
    help="Add each item's title, from the item features passed to `fit`.",
)


def _add_history_option(command: CommandCallback) -> CommandCallback:
    return click.option(
        "--history",
        "history_paths",
        multiple=True,
        type=Path,
        metavar="FILE",
        help="Interactions to fold in, of new users or of training users; repeatable.",
    )(command)


def _add_item_filter_options(command: CommandCallback) -> CommandCallback:
    for flag, verb in ("--exclude-items", "Never list"), ("--include-items", "List only"):
        help_text = f"{verb} the items in this file, which has one id on each line."
        command = click.option(flag, type=Path, metavar="FILE", help=help_text)(command)
    return command


def _load_predictor(
    model_path: Path,
    plugins: tuple[Path, ...],
    history_paths: Sequence[Path] = (),
    read_options: dict[str, Any] | None = None,
) -> "mfbench.Predictor":
    if read_options and not history_paths:
        raise InputError(f"`{min(read_options)}` is for reading a history. Pass --history FILE.")
    predictor = mfbench.load_model(model_path, plugins=plugins)
    for history_path in history_paths:
        predictor = predictor.with_history(history_path, **read_options or {})
    return predictor


def _print_csv(column_names: list[str], batches: Iterable[list[Any]]) -> None:
    """Print the columns of each batch. An error in the first batch leaves stdout empty."""
    from mfbench.io.writers import format_csv_lines

    pending_header = ",".join(column_names).encode() + b"\n"
    for columns in batches:
        sys.stdout.buffer.write(pending_header + format_csv_lines(columns))
        pending_header = b""
    sys.stdout.buffer.write(pending_header)


def _format_ids(ids: list[str]) -> Any:
    from mfbench.io.arrow_arrays import to_arrow_strings
    from mfbench.io.writers import escape_csv_ids

    return escape_csv_ids(to_arrow_strings(ids))


def _format_titles(predictor: "mfbench.Predictor", item_ids: list[str]) -> Any:
    """Return the titles as CSV fields, with control characters as escape sequences."""
    if not predictor.titles:
        raise InputError(
            "The model has no titles, which --titles requires. "
            "Fit it with --item-features that have a column named title."
        )
    titles = (predictor.titles.get(item_id, "") for item_id in item_ids)
    return _format_ids(
        [_CONTROL_PATTERN.sub(lambda match: repr(match[0])[1:-1], title) for title in titles]
    )


@click.command("predict")
@_model_argument
@click.argument("pairs_path", metavar="PAIRS", type=Path)
@click.option(
    "--scores",
    is_flag=True,
    help="Print the scores by which `recommend` ranks, if a separate model predicts ratings.",
)
@_add_history_option
@options.plugins_option
@options.add_read_options(*_PAIR_READ_OPTIONS)
@options.add_read_options(*_HISTORY_READ_OPTIONS, prefix="history")
def predict_pairs(
    model_path: Path,
    pairs_path: Path,
    scores: bool,
    history_paths: tuple[Path, ...],
    plugins: tuple[Path, ...],
    read_options: dict[str, Any],
    history_read_options: dict[str, Any],
) -> None:
    """Print a predicted rating or score for each row of user,item[,time] in PAIRS, as CSV.

    `fallback` is 1 where the user or the item is unknown to the model.
    """
    from mfbench.io.writers import escape_csv_ids
    from mfbench.utils.console import log_info

    predictor = _load_predictor(model_path, plugins, history_paths, history_read_options)

    def iter_columns() -> Iterable[list[Any]]:
        pair_count = 0
        unseen_count = 0
        format_note = ""
        for batch in predictor.stream(pairs_path, scores=scores, **read_options):
            flags = (~batch.seen).astype("int8")
            yield [*map(escape_csv_ids, batch[:2]), batch.values.astype("float32"), flags]
            pair_count += len(flags)
            unseen_count += flags.sum()
            format_note = f", read as {batch.format_description}"
        log_info(
            f"{pairs_path}: {pair_count:,} pairs{format_note}; "
            f"{unseen_count:,} with an unseen user or item"
        )

    _print_csv(["user", "item", "prediction", "fallback"], iter_columns())


@click.command("recommend")
@_model_argument
@click.option(
    "--user", "user_ids", multiple=True, metavar="ID", help="The user to recommend to; repeatable."
)
@click.option("--all", "all_users", is_flag=True, help="Recommend to every user.")
@_count_option
@_add_history_option
@_add_item_filter_options
@_titles_option
@click.option(
    "--explain", is_flag=True, help="Add the three history items that contribute most to a score."
)
@click.option("--rated", is_flag=True, help="Include the items that the user has rated.")
@click.option(
    "--min-ratings",
    type=click.IntRange(0),
    help="Rank items with fewer training ratings than this last.  [default: 6 for a rating "
    "model, and 0 for a ranking model]",
)
@options.threads_option
@options.plugins_option
@options.add_read_options(*_HISTORY_READ_OPTIONS)
def recommend_items(
    model_path: Path,
    user_ids: tuple[str, ...],
    all_users: bool,
    history_paths: tuple[Path, ...],
    include_titles: bool,
    explain: bool,
    plugins: tuple[Path, ...],
    read_options: dict[str, Any],
    **recommend_options: Any,
) -> None:
    """Print each user's top items, best first, as CSV.

    `fallback` is 1 for a user who is unknown or has no evidence, and so gets popular items.
    """
    import numpy as np

    from mfbench.io.arrow_arrays import to_arrow
    from mfbench.utils.console import log_info

    if all_users == bool(user_ids):
        raise InputError("Pass exactly one of --user ID and --all.")
    predictor = _load_predictor(model_path, plugins, history_paths, read_options)

    def iter_columns() -> Iterable[list[Any]]:
        fallback_count = 0
        for batch in predictor.recommend_all(users=user_ids or None, **recommend_options):
            is_listed = np.bincount(batch.items) > 0
            item_ids = [predictor.item_ids[item] for item in np.flatnonzero(is_listed).tolist()]
            item_codes = to_arrow((is_listed.cumsum() - 1)[batch.items])
            columns = [
                _format_ids(batch.user_ids).take(to_arrow(batch.users)),
                _format_ids(item_ids).take(item_codes),
                batch.values.astype("float32"),
            ]
            if include_titles:
                columns.append(_format_titles(predictor, item_ids).take(item_codes))
            if explain:
                columns.append(_format_ids(list(map("|".join, predictor.explain_batch(batch)))))
            yield [*columns, batch.is_fallback.astype("int8")]
            fallback_count += len(set(batch.users[batch.is_fallback].tolist()))
        if fallback_count:
            log_info(
                "Users who get the most popular items, because they are unknown or have no "
                f"evidence: {fallback_count:,}"
            )

    column_names = ["user", "item", "prediction" if predictor.recommends_by_rating else "score"]
    if include_titles:
        column_names.append("title")
    if explain:
        column_names.append("history_items")
    _print_csv([*column_names, "fallback"], iter_columns())


@click.command("similar")
@_model_argument
@click.option(
    "--item",
    "item_ids",
    multiple=True,
    required=True,
    metavar="ID",
    help="The item to compare with; repeatable.",
)
@_count_option
@_add_item_filter_options
@_titles_option
@options.plugins_option
def list_similar_items(
    model_path: Path,
    item_ids: tuple[str, ...],
    include_titles: bool,
    plugins: tuple[Path, ...],
    **similar_options: Any,
) -> None:
    """Print the items that are most similar to an item, best first, as CSV."""
    predictor = _load_predictor(model_path, plugins)
    batches = []
    for item_id in item_ids:
        frame = predictor.similar(item_id, **similar_options)
        query_ids, similar_ids = (list(map(str, frame[name])) for name in ("item", "similar_item"))
        columns = [
            _format_ids(query_ids),
            _format_ids(similar_ids),
            frame.score.to_numpy("float32"),
        ]
        if include_titles:
            columns.append(_format_titles(predictor, similar_ids))
        batches.append(columns)
    column_names = ["item", "similar_item", "score"]
    _print_csv([*column_names, "title"] if include_titles else column_names, batches)


@click.command("export")
@_model_argument
@click.option("--output", required=True, type=Path, metavar="DIR", help="A new or empty directory.")
@_add_history_option
@options.plugins_option
@options.add_read_options(*_HISTORY_READ_OPTIONS)
def export_factors(
    model_path: Path,
    output: Path,
    history_paths: tuple[Path, ...],
    plugins: tuple[Path, ...],
    read_options: dict[str, Any],
) -> None:
    """Write the biases and latent factors, with their ids, to users.csv and items.csv."""
    _load_predictor(model_path, plugins, history_paths, read_options).export(output)


@click.command("update")
@_model_argument
@_add_history_option
@click.option(
    "--output",
    required=True,
    type=Path,
    metavar="MODEL",
    help="The file to write; it may be MODEL.",
)
@click.option("--force", is_flag=True, help="Overwrite the output even if it is not a model.")
@options.plugins_option
@options.add_read_options(*_HISTORY_READ_OPTIONS)
def update_model(
    model_path: Path,
    history_paths: tuple[Path, ...],
    output: Path,
    force: bool,
    plugins: tuple[Path, ...],
    read_options: dict[str, Any],
) -> None:
    """Save a model with a history, so that later commands need no --history."""
    if not history_paths:
        raise InputError("Pass --history FILE, with the interactions to add to the model.")
    _load_predictor(model_path, plugins, history_paths, read_options).save(output, force=force)
