"""The `mfbench run` command that records store. It holds no directory and no in-memory data."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from mfbench.algorithms.plugins import Plugin, PluginFile
from mfbench.utils.config_document import convert_numpy_values

_PYTHON_CALL = "mfbench.run, from Python"


class _NotRepresentableError(Exception):
    """A value, such as a DataFrame, has no equivalent on the command line."""


def format_command(
    config: Any,
    settings: Mapping[str, Any],
    plugins: Sequence[Plugin],
    read_options: Mapping[str, Any],
) -> str:
    """Return the command that is equivalent to a call of `run`, or a placeholder if none is.

    The values of `read_options` must be validated, so that each file is a `Path`.
    """
    plugin_paths = [plugin.path for plugin in plugins if isinstance(plugin, PluginFile)]
    if not isinstance(config, str | Path) or len(plugin_paths) < len(plugins):
        return _PYTHON_CALL
    config_path = Path(config).expanduser()
    arguments = ["mfbench", "run", config_path.name if config_path.exists() else str(config)]
    try:
        for name, value in read_options.items():
            arguments += _format_read_option(name, value)
        for key, value in settings.items():
            arguments += _format_setting(key, value)
    except _NotRepresentableError:
        return _PYTHON_CALL
    for path in plugin_paths:
        arguments += ["--plugin", path.name]
    return shlex.join(arguments)


def _format_read_option(name: str, value: Any) -> list[str]:
    """Return the command-line arguments of one read option."""
    flag = f"--{name.replace('_', '-')}"
    if value is None:
        return []
    if name == "features":
        return [flag] if value else []
    if name == "test":  # it has no option of its own
        return _format_setting("datasets.0.test", value)
    if name == "scale":
        return [flag, *map(str, value)]
    if isinstance(value, dict):
        value = [f"{key}={element}" for key, element in value.items()]
    if isinstance(value, list | tuple):
        return [flag, ",".join(map(str, value))]
    return [flag, str(value) if isinstance(value, str | int | float) else _get_file_name(value)]


def _format_setting(dotted_path: str, value: Any) -> list[str]:
    """Return the command-line arguments of one override."""
    value = _strip_directories(convert_numpy_values(value), dotted_path.rpartition(".")[2])
    return ["--set", f"{dotted_path}={json.dumps(value)}"]


def _strip_directories(value: Any, key: str = "") -> Any:
    """Return `value`, the setting `key`, with each absolute path reduced to its file name."""
    if key == "data":
        raise _NotRepresentableError
    if isinstance(value, dict):
        return {name: _strip_directories(element, name) for name, element in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strip_directories, value))
    if isinstance(value, str):
        is_absolute = value.startswith("~") or Path(value).is_absolute()
        return Path(value).name if is_absolute else value
    return value if isinstance(value, int | float | None) else _get_file_name(value)


def _get_file_name(value: object) -> str:
    if not isinstance(value, PurePath):
        raise _NotRepresentableError
    return value.name
