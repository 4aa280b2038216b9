"""Exceptions that every layer may raise, and functions that format their messages."""

import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

from mfbench.utils.resources import get_available_memory


class DivergenceError(Exception):
    """A fit diverged. The message names the quantity that diverged."""


class InputError(ValueError):
    """The input is invalid. The message gives the location and how to correct it."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Suggest the valid name that is closest to `name`, or list all of them if none is close."""
    sorted_names = sorted(valid_names)
    close_matches = get_close_matches(name.lower(), sorted_names, n=1)
    if close_matches:
        return f"Did you mean '{close_matches[0]}'?"
    if sorted_names:
        return f"Choose from: {', '.join(sorted_names)}."
    return "Remove it."


def describe_missing_extra(module: str, extra: str) -> str:
    """Return an error message with an installation hint, or "" if `module` is installed."""
    if find_spec(module):
        return ""
    return f"it needs {module}. {format_install_hint(extra)}"


def format_install_hint(extra: str) -> str:
    """Return the pip command for `extra`.

    It lists the packages of the extra, so it works regardless of where mfbench was installed from.
    """
    from importlib.metadata import requires

    packages = []
    for requirement in requires("mfbench") or ():
        package, _, marker = requirement.partition(";")
        if extra in re.split("['\"]", marker):
            packages.append(package.strip())
    return f"Install the `{extra}` extra: pip install {shlex.join(packages)}"


def check_memory(
    source: object, required_bytes: int, hint: str = "Use a subset of the data"
) -> None:
    """Raise InputError if `required_bytes` exceeds the available memory. Call before reading."""
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{source} would need about {required_bytes / 2**30:,.1f} GiB of memory, "
            f"and {available_bytes / 2**30:,.1f} GiB is free. {hint}."
        )


def check_positive_counts(**counts: int | None) -> None:
    """Raise InputError if one of the named arguments is below 1."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1, not {count}.")
