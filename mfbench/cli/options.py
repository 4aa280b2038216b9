"""Options that several commands have in common."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from mfbench.utils.errors import InputError

CommandCallback = Callable[..., None]

threads_option = click.option(
    "--threads", type=click.IntRange(1), help="The maximum number of threads.  [default: all cores]"
)
plugins_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="A Python file that defines custom algorithms or metrics.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, help="The random seed.  [default: 0]"
)


def _parse_column_roles(_context: object, _parameter: object, text: str | None) -> list[str] | None:
    if not text:
        return None
    entries = (entry.partition("=") for entry in text.split(","))
    return [role.strip().lower() + equals + name.strip() for role, equals, name in entries]


def _parse_list_format(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> bool | str | None:
    return text if text in (None, "baskets") else bool(click.BOOL.convert(text, parameter, context))


_BOOLEAN_OPTION_KWARGS = {"type": bool, "metavar": "yes|no"}
# The `click.option` arguments of each read option, keyed by its field name in a dataset config.
_READ_OPTIONS: dict[str, dict[str, Any]] = {
    "columns": {
        "metavar": "ROLES",
        "callback": _parse_column_roles,
        "help": "The role of each column, such as item,user,skip,rating, or the columns of some "
        "roles, such as user=visitorid,item=itemid.",
    },
    "time_format": {"metavar": "CODES", "help": "The date format, such as %d/%m/%Y."},
    "scale": {
        "nargs": 2,
        "type": float,
        "metavar": "LOW HIGH",
        "help": "Reject ratings outside this range, and clip predictions to it.",
    },
    "missing": {"metavar": "MARKER", "help": "The value that marks a missing rating, such as 99."},
    "wide": {
        "type": click.Choice(["users", "items"]),
        "help": "Read a matrix whose rows are users and columns are items, or the reverse.",
    },
    "lists": {
        "metavar": "yes|no|baskets",
        "callback": _parse_list_format,
        "help": "Whether each line has a user id and that user's item ids, or only the item ids.",
    },
    "threshold": {"type": float, "help": "For ranking, keep only ratings of at least this value."},
    "core": {"type": int, "metavar": "K", "help": "Keep the users and items with at least K rows."},
    "user_core": {"type": int, "metavar": "K", "help": "Like --core, for the users only."},
    "item_core": {"type": int, "metavar": "K", "help": "Like --core, for the items only."},
    "user_fraction": {
        "type": float,
        "metavar": "FRACTION",
        "help": "Keep a random fraction of the users.",
    },
    "user_seed": {"type": int, "help": "The random seed of --user-fraction.  [default: 0]"},
    "user_features": {
        "type": Path,
        "metavar": "FILE",
        "help": "A table of user features, with a column of their ids.",
    },
    "item_features": {
        "type": Path,
        "metavar": "FILE",
        "help": "A table of item features, with a column of their ids.",
    },
    "features": {
        "is_flag": True,
        "default": None,
        "help": "Use the features included in a MovieLens dataset from the catalogue.",
    },
    "header": {**_BOOLEAN_OPTION_KWARGS, "help": "Whether the first row has the column names."},
    "row_names": {
        **_BOOLEAN_OPTION_KWARGS,
        "help": "Whether the first column of a wide table has the row names.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet to read from a workbook."},
    "variable": {"metavar": "NAME", "help": "The matrix to read from a .mat or .npz file."},
}


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without those that are None, which the user did not pass."""
    return {name: value for name, value in options.items() if value is not None}


def add_read_options(*names: str, prefix: str = "") -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds the read options in `names`, or all of them by default.

    The command receives the options that the user passed as one dict, `read_options`. A `prefix`
    precedes that name and the options' names, for a command that reads a second file.
    """
    name_prefix = f"{prefix}_" if prefix else ""
    option_names = names or tuple(_READ_OPTIONS)

    def decorate_command(command: CommandCallback) -> CommandCallback:
        @wraps(command)
        def invoke_command(**kwargs: Any) -> None:
            read_options = {name: kwargs.pop(name_prefix + name) for name in option_names}
            kwargs[f"{name_prefix}read_options"] = drop_unset_options(read_options)
            command(**kwargs)

        decorated_command: CommandCallback = invoke_command
        for name in reversed(option_names):
            settings = _READ_OPTIONS[name]
            if prefix:
                settings = settings | {"help": f"For --{prefix}. {settings['help']}"}
            add_option = click.option(f"--{name_prefix}{name}".replace("_", "-"), **settings)
            decorated_command = add_option(decorated_command)
        return decorated_command

    return decorate_command


def add_split_file_options(is_test_required: bool) -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds the files which complete a given split."""
    help_texts = {
        "history": "The items of held-out test users, to fold in.",
        "validation": "The validation set, which is also trained on in the end.",
        "test": "The test set.",
    }

    def decorate_command(command: CommandCallback) -> CommandCallback:
        for name, help_text in help_texts.items():
            is_required = is_test_required and name == "test"
            command = click.option(
                f"--{name}", type=Path, required=is_required, metavar="FILE", help=help_text
            )(command)
        return command

    return decorate_command


def add_settings_option(example: str) -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds `--set KEY=VALUE`, with `example` in its help text."""
    return click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_parse_settings,
        help=f"Set any key, such as {example}.",
    )


def _parse_settings(
    _context: object, _parameter: object, assignments: tuple[str, ...]
) -> dict[str, Any]:
    return dict(map(_parse_setting, assignments))


def _parse_setting(assignment: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`, and parse the value as YAML."""
    from mfbench.utils.config_document import ConfigDocument

    key, separator, value = assignment.partition("=")
    if not key or not separator:
        raise InputError(f"--set needs KEY=VALUE, such as split.repeats=1; got '{assignment}'.")
    return key, ConfigDocument.from_text(f"--set {key}", value).data
