"""Discovery of algorithms by module name, so that adding one changes no other file."""

import inspect
import json
from functools import cache
from importlib import import_module
from pathlib import Path
from textwrap import wrap
from typing import Literal, cast, get_args, get_origin

from pydantic_core import to_jsonable_python

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.plugins import (
    get_algorithm_class,
    get_entry_points,
    load_entry_point,
    loaded_algorithms,
)
from mfbench.serialization.tags import CLASS_BY_TAG
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.settings import get_help_texts


@cache
def _discover_modules() -> dict[str, str]:
    """Map each built-in algorithm's name to its module. Names with a leading `_` are skipped."""
    paths = sorted(Path(__file__).parent.glob("[a-z]*/[a-z]*.py"))
    return {
        path.stem.replace("_", "-"): f"{__package__}.{path.parent.name}.{path.stem}"
        for path in paths
    }


def list_algorithm_names() -> list[str]:
    """Return the names of the built-in algorithms, the entry points and the loaded plugins."""
    return list(dict.fromkeys([*_discover_modules(), *get_entry_points(), *loaded_algorithms]))


def group_algorithm_names() -> dict[str, list[str]]:
    """Return the names grouped by each algorithm's first task, then `peers` and `plugins`."""
    builtin_modules = _discover_modules()
    names = sorted(
        list_algorithm_names(), key=lambda name: (name not in builtin_modules, is_peer(name))
    )
    groups: dict[str, list[str]] = {"rating": []}
    for name in names:
        group = "peers" if is_peer(name) else find_algorithm(name).tasks[0]
        if name not in builtin_modules:
            group = "plugins"
        groups.setdefault(group, []).append(name)
    return groups


def is_builtin(name: str) -> bool:
    return name in _discover_modules()


def is_peer(name: str) -> bool:
    """Return whether `name` is a built-in wrapper of a third-party library."""
    return ".peers." in _discover_modules().get(name, "")


def find_algorithm(name: str) -> type[Algorithm]:
    """Return the algorithm class called `name`, importing it if necessary."""
    if name in _discover_modules():
        return get_algorithm_class(import_module(_discover_modules()[name]), name)
    if name not in loaded_algorithms and name in get_entry_points():
        load_entry_point(name)
    if name not in loaded_algorithms:
        suggestion = format_suggestion(name, list_algorithm_names())
        raise InputError(
            f"unknown algorithm '{name}'. {suggestion} For a custom algorithm, add --plugin FILE."
        )
    return loaded_algorithms[name]


def find_class_by_tag(tag: str, algorithm: str = "") -> type:
    """Return the class with the type tag `tag` from a saved model or a checkpoint.

    The module of `algorithm` is searched first, then `_legacy`, then the other algorithms. A file
    can trigger the import of built-in algorithms and of packages installed as plugins only.
    """
    module_name, separator, class_name = tag.partition(":")
    if separator:
        plugin_modules = [cls.__module__ for cls in loaded_algorithms.values()]
        plugin_modules += [entry_point.module for entry_point in get_entry_points().values()]
        allowed_packages = {name.partition(".")[0] for name in plugin_modules} - {"mfbench"}
        if module_name.partition(".")[0] not in allowed_packages:
            raise InputError(
                f"it needs the plugin that defines {class_name[:60]}. Add --plugin FILE, or pass "
                "`plugins` in Python."
            )
        return cast(type, getattr(import_module(module_name), class_name))
    module_names = [f"{__package__}._legacy", *_discover_modules().values()]
    if algorithm in _discover_modules():
        module_names.insert(0, _discover_modules()[algorithm])
    for module_name in module_names:
        if tag not in CLASS_BY_TAG:
            import_module(module_name)
    return CLASS_BY_TAG[tag]


def describe_algorithm(name: str) -> str:
    """Return the help text of the algorithm `name`: its docstring, tasks and parameters."""
    algorithm_class = find_algorithm(name)
    help_texts = get_help_texts(algorithm_class)
    tasks_line = f"Tasks: {', '.join(algorithm_class.tasks)}."
    lines = [inspect.cleandoc(algorithm_class.__doc__ or ""), "", tasks_line, ""]
    for parameter, field in algorithm_class.model_fields.items():
        default = to_jsonable_python(field.get_default(call_default_factory=True))
        default_text = "automatic" if default is None else json.dumps(default).strip('"')
        choices: list[str] = []
        for annotation in (field.annotation, *get_args(field.annotation)):
            if get_origin(annotation) is Literal:
                choices.extend(get_args(annotation))
        heading = f"{parameter}: {default_text}"
        if choices:
            heading += f"  ({', '.join(choices)})"
        lines.append(heading)
        lines += wrap(help_texts[parameter], 96, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines).rstrip()
